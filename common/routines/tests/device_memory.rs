//! The device memory that the rows allow, against what was measured.

use gpu_offload_routines::{Routine, Shape};

/// Routine, options, m, n, k and the most MiB that the engine's pool held in use on an H100
/// or H200.
const MEASURED: &str = "
    dgesv - 0 4096 1 128
    dgetrs N- 0 4096 4096 256
    dgetri - 0 4096 0 256
    dpotrf U- 0 4096 0 256
    dpotrf L- 0 4096 0 128
    dpotrs U- 0 4096 1 256
    dpotri U- 0 4096 0 256
    dtrtri UN- 0 4096 0 256
    dtrtrs UNN- 0 4096 1 128
    dsyevd NU- 0 4096 0 832
    dsyevd VU- 0 4096 0 832
    dsyevr VAU- 0 4096 0 832
    dsygvd VL- 0 4096 0 960
    dgeev NN- 0 4096 0 400
    dgeev NV- 0 4096 0 528
    dgeqrf - 4096 4096 0 168
    dgels N- 4096 4096 1 168
    dgesdd S- 4096 4096 0 960
    dgesdd N- 4096 4096 0 960
    dgelsd - 4096 4096 1 1120
    dorgqr - 4096 4096 4096 178
    dormqr LN- 4096 4096 4096 320
    dormqr RN- 4096 4096 4096 448
    dgeqrf - 32768 1024 0 268
    dgels N- 32768 1024 1 268
    dgesdd S- 32768 1024 0 544
    dgesdd N- 32768 1024 0 324
    dgelsd - 32768 1024 1 324
    dorgqr - 32768 1024 1024 396
    dormqr LN- 32768 1024 1024 528
    dgeqrf - 1024 32768 0 544
    dgels N- 1024 32768 1 524
    dgesdd S- 1024 32768 0 544
    dgesdd N- 1024 32768 0 512
    dgelsd - 1024 32768 1 524
    dgeqrf - 8192 4096 0 296
    dgels N- 8192 4096 1 296
    dgesdd S- 8192 4096 0 1248
    dgesdd N- 8192 4096 0 1248
    dgelsd - 8192 4096 1 1248
    dorgqr - 8192 4096 4096 322
    dormqr LN- 8192 4096 4096 576
    dgeqrf - 1000000 16 0 152
    dgels N- 1000000 16 1 160
    dgesdd S- 1000000 16 0 256
    dgesdd N- 1000000 16 0 152
    dgelsd - 1000000 16 1 160
    dorgqr - 1000000 16 16 256
    dormqr LN- 1000000 16 16 256
    zheevd VU- 0 2048 0 416
    zgelsd - 2048 2048 1 576
    dgetrf - 12288 12288 0 1153
    dpotrf L- 0 12288 0 1152
";

#[test]
fn a_tall_svd_goes_by_the_job_of_its_long_side() {
    let peak = |name, flags: &str| {
        let routine = Routine::from_name(name).unwrap();
        Shape::new(routine, flags.as_bytes(), 32768, 1024, 0).device_bytes()
    };
    assert_eq!(peak("dgesdd", "O"), peak("dgesdd", "S"));
    assert_eq!(peak("dgesvd", "NS"), peak("dgesdd", "N"));
}

#[test]
fn it_is_within_an_eighth_of_what_was_measured() {
    for line in MEASURED.trim().lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let [m, n, k, mebibytes] = [2, 3, 4, 5].map(|at| words[at].parse().unwrap());
        let routine = Routine::from_name(words[0]).unwrap();
        let flags = words[1].trim_end_matches('-').as_bytes();
        let peak = Shape::new(routine, flags, m, n, k).device_bytes();
        let ratio = peak / (mebibytes << 20) as f64;
        assert!((0.98..1.13).contains(&ratio), "{line}: {ratio}");
    }
}
