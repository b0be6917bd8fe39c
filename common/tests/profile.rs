//! Profiles and the cost model.

use gpu_offload_common::profile::{self, Model, Profile};
use gpu_offload_common::{Routine, Shape};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const VERSION_1: &str = include_str!("data/profile-v1.json");

fn model() -> Model {
    Model::new(&profile::parse(VERSION_1.as_bytes(), "test").unwrap())
}

fn dgemm(m: u64, n: u64, k: u64) -> Shape {
    Shape::new(Routine::from_name("dgemm").unwrap(), b"NN", m, n, k)
}

#[test]
fn a_version_1_profile_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/profile.json");
    let profile = profile::parse(VERSION_1.as_bytes(), "test").unwrap();
    assert_eq!(
        (
            profile.machine.threads,
            profile.startup_s,
            profile.curves[1].points[1].cpu_s
        ),
        (16, 0.5, Some(3.2))
    );
    profile::write(&profile, &path).unwrap();
    assert_eq!(profile::read(&path).unwrap(), Some(profile));
}

#[test]
fn a_damaged_or_newer_profile_is_refused_with_the_reason() {
    let cases = [
        (
            VERSION_1.replace("\"format_version\":1", "\"format_version\":2"),
            "format version 2",
        ),
        (VERSION_1[..300].into(), "not a whole profile"),
        (String::new(), "not a whole profile"),
        (
            VERSION_1.replace("\"gpu_s\":0.1", "\"gpu_s\":-0.1"),
            "not positive",
        ),
        (VERSION_1.replace("\"n\":1000", "\"n\":100"), "rising"),
        (VERSION_1.replace("20000000000.0", "0"), "link_bytes_per_s"),
    ];
    for (json, reason) in cases {
        let cause = profile::parse(json.as_bytes(), "test").unwrap_err().cause;
        assert!(cause.contains(reason), "{cause}");
    }
}

#[test]
fn measured_points_come_back_and_the_cpu_levels_off() {
    let at = |n| model().predict(&dgemm(n, n, n)).unwrap();
    let near = |got: f64, expected: f64| (got / expected - 1.0).abs() < 1e-9;
    assert!(near(at(1000).cpu_s, 0.005) && near(at(1000).gpu_s, 0.0015));
    assert!((1.7..2.0).contains(&at(8000).cpu_s) && near(at(8000).gpu_s, 0.1));
    assert!((at(2_000_000).cpu_s / at(1_000_000).cpu_s - 8.0).abs() < 0.05);
    assert!(near(at(10).gpu_s, 0.0002));
}

#[test]
fn a_thin_product_pays_for_its_bytes() {
    let (square, thin) = (dgemm(1000, 1000, 1000), dgemm(10_000, 10_000, 10));
    let (square_s, thin_s) = (
        model().predict(&square).unwrap(),
        model().predict(&thin).unwrap(),
    );
    assert_eq!(square_s.cpu_s, thin_s.cpu_s);
    assert!(thin_s.gpu_s > thin.bytes() / 2e10 && thin_s.gpu_s > thin_s.cpu_s);
}

#[test]
fn an_oblong_svd_costs_a_square_one_and_a_qr_factorisation() {
    let model = Model::new(&Profile::built_in("h200").unwrap());
    // Measured on an H200.
    for (name, flags, long, short, seconds) in [
        ("dgesdd", "S", 16000, 4000, 0.37),
        ("dgelsd", "", 15000, 4500, 0.38),
    ] {
        let routine = Routine::from_name(name).unwrap();
        let rhs = u64::from(name == "dgelsd");
        let with = |m, n, rhs| {
            let shape = Shape::new(routine, flags.as_bytes(), m, n, rhs);
            model.predict(&shape).unwrap().gpu_s
        };
        let gpu_s = |m, n| with(m, n, rhs);
        for oblong_s in [gpu_s(long, short), gpu_s(short, long)] {
            assert!((oblong_s / seconds - 1.0).abs() < 0.2, "{name} {oblong_s}");
        }
        for rhs in [rhs, rhs * short] {
            let step = with(short + 1, short, rhs) / with(short, short, rhs);
            assert!((0.999..1.05).contains(&step), "{name} {step}");
        }
    }
}

#[test]
fn the_built_in_profiles_cover_every_routine() {
    for name in Profile::built_in_names() {
        let profile = Profile::built_in(name).unwrap();
        assert_eq!(profile.derived, !["h100", "h200"].contains(&name));
        let model = Model::new(&profile);
        for routine in Routine::all() {
            for vectors in [false, true] {
                assert!(
                    model
                        .predict(&Shape::typical(routine, vectors, 3000))
                        .is_some(),
                    "{routine}"
                );
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_larger_call_is_never_predicted_to_be_faster(m in 1..30_000_u64, n in 1..30_000_u64, k in 1..30_000_u64) {
        let (small, large) = (model().predict(&dgemm(m, n, k)).unwrap(), model().predict(&dgemm(2 * m, 2 * n, 2 * k)).unwrap());
        prop_assert!(small.cpu_s > 0.0 && small.gpu_s > 0.0 && large.gpu_s.is_finite());
        prop_assert!(large.cpu_s > small.cpu_s && large.gpu_s >= small.gpu_s);
    }
}

#[test]
fn a_routine_gets_the_gpu_times_of_the_one_whose_body_it_shares() {
    let mut profile = profile::parse(VERSION_1.as_bytes(), "test").unwrap();
    let mut twin = profile.curves[1].clone();
    assert_eq!(twin.routine, "dsyevd");
    twin.routine = "dsyevr".into();
    twin.points.truncate(1);
    twin.points[0].gpu_s = Some(7.0);
    profile.curves.push(twin);
    let read = profile::parse(&serde_json::to_vec(&profile).unwrap(), "test").unwrap();
    let (leader, twin) = (&read.curves[1], read.curves.last().unwrap());
    assert_eq!(twin.points[0].gpu_s, Some(7.0));
    assert_eq!(twin.points[1].gpu_s, leader.points[1].gpu_s);
    assert_eq!(twin.points[1].cpu_s, None);
}

#[test]
fn a_gpu_may_be_named_as_its_driver_names_it() {
    let name = |model| profile::named(model).map(|(profile, _)| profile.name).ok();
    assert_eq!(name("NVIDIA GeForce RTX 4090").unwrap(), "rtx4090");
    assert_eq!(name("NVIDIA A100-SXM4-80GB").unwrap(), "a100");
    assert_eq!(
        [name("NVIDIA P40"), name("my-a100"), name("")],
        [None, None, None]
    );
}

#[test]
fn a_gpu_curve_without_its_last_point_still_predicts_it() {
    let mut profile = Profile::built_in("h100").unwrap();
    let mut hidden = Vec::new();
    for curve in &mut profile.curves {
        let last = curve.points.iter_mut().rfind(|it| it.gpu_s.is_some());
        let last = last.unwrap();
        let routine = Routine::from_name(&curve.routine).unwrap();
        let shape = Shape::typical(routine, curve.vectors, last.n);
        hidden.push((shape, last.gpu_s.take().unwrap()));
    }
    let model = Model::new(&profile);
    let error = |(shape, seconds): &(Shape, f64)| model.predict(shape).unwrap().gpu_s / seconds;
    let mut ratios: Vec<_> = hidden.iter().map(error).collect();
    ratios.sort_by(f64::total_cmp);
    let [low, median, high] = [1, 5, 9].map(|tenths| ratios[ratios.len() * tenths / 10]);
    assert!(
        low > 0.7 && (0.9..1.1).contains(&median) && high < 1.4,
        "{low} {median} {high}"
    );
}
