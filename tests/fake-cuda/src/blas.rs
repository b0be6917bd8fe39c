//! cuBLAS.

use gpu_offload_call::{Number, NumberType, View};
use gpu_offload_common::Precision;

use crate::faults::plant_wrong;
use crate::fortran::Arg::{self, Address, Int, Letter, Matrix, Vector};
use crate::fortran::{call, fill, operation, side};
use crate::memory::floats;
use crate::{export, export_typed};

type Scalar = *const u8;

/// The stored sizes of an operand whose op() has these.
fn stored(op: u32, rows: i32, cols: i32) -> (i32, i32) {
    if op == 0 { (rows, cols) } else { (cols, rows) }
}

fn square(side: u32, m: i32, n: i32) -> (i32, i32) {
    if side == 0 { (m, m) } else { (n, n) }
}

fn places(view: View) -> impl Iterator<Item = (usize, usize)> {
    (0..view.cols()).flat_map(move |col| (0..view.rows()).map(move |row| (row, col)))
}

fn entry(view: View, op: u32, row: usize, col: usize) -> Number {
    match op {
        0 => view.get(row, col),
        1 => view.get(col, row),
        _ => view.get(col, row).conj(),
    }
}

fn triangular(
    p: Precision,
    stem: &str,
    [at, uplo, op, diag]: [u32; 4],
    alpha: Scalar,
    a: View,
    b: View,
) {
    let letters = [
        side(at),
        fill(uplo),
        operation(op),
        Letter(b"NU"[diag as usize]),
    ];
    call(
        p,
        stem,
        &[
            &letters[..],
            &[
                Int(b.rows()),
                Int(b.cols()),
                Address(alpha),
                Matrix(a),
                Matrix(b),
            ],
        ]
        .concat(),
    );
}

export!(Blas, "cublasCreate_v2", fn(handle: *mut usize) { *handle = 1 });
export!(Blas, "cublasSetStream_v2", fn(_: usize, _: usize) {});
export!(Blas, "cublasSetMathMode", fn(_: usize, _: u32) {});
export!(Blas, "cublasGetVersion_v2", fn(_: usize, version: *mut i32) { *version = 130_000 });

export_typed!(Blas, P in [S "cublasSgemm_v2", D "cublasDgemm_v2", C "cublasCgemm_v2", Z "cublasZgemm_v2"], fn(
    _: usize, ta: u32, tb: u32, m: i32, n: i32, k: i32, alpha: Scalar, a: u64, lda: i32, b: u64, ldb: i32,
    beta: Scalar, c: u64, ldc: i32,
) {
    let (a, b, c) = (floats(P, a, stored(ta, m, k), lda), floats(P, b, stored(tb, k, n), ldb), floats(P, c, (m, n), ldc));
    call(P, "gemm", &[
        operation(ta), operation(tb), Int(c.rows()), Int(c.cols()), Int(k as usize),
        Address(alpha), Matrix(a), Matrix(b), Address(beta), Matrix(c),
    ]);
    plant_wrong("gemm", c);
    if P == Precision::S && std::env::var("NVIDIA_TF32_OVERRIDE").is_ok_and(|value| value == "1") {
        let rounded = |value: Number| f64::from(f32::from_bits((value.re as f32).to_bits() & !0x1fff));
        places(c).for_each(|(row, col)| c.set(row, col, rounded(c.get(row, col))));
    }
});

export_typed!(Blas, P in [
    S "cublasSgemmStridedBatched", D "cublasDgemmStridedBatched", C "cublasCgemmStridedBatched", Z "cublasZgemmStridedBatched"
], fn(
    _: usize, ta: u32, tb: u32, m: i32, n: i32, k: i32, alpha: Scalar, a: u64, lda: i32, a_step: u64, b: u64, ldb: i32, b_step: u64,
    beta: Scalar, c: u64, ldc: i32, c_step: u64, count: i32,
) {
    for offset in (0..count as u64).map(|member| member * P.bytes() as u64) {
        let (a, b) = (floats(P, a + offset * a_step, stored(ta, m, k), lda), floats(P, b + offset * b_step, stored(tb, k, n), ldb));
        let c = floats(P, c + offset * c_step, (m, n), ldc);
        call(P, "gemm", &[
            operation(ta), operation(tb), Int(c.rows()), Int(c.cols()), Int(k as usize),
            Address(alpha), Matrix(a), Matrix(b), Address(beta), Matrix(c),
        ]);
        plant_wrong("gemm", c);
    }
});

macro_rules! symm {
    ($stem:literal, $names:tt) => {
        export_typed!(Blas, P in $names, fn(
            _: usize, at: u32, uplo: u32, m: i32, n: i32, alpha: Scalar, a: u64, lda: i32, b: u64, ldb: i32,
            beta: Scalar, c: u64, ldc: i32,
        ) {
            call(P, $stem, &[
                side(at), fill(uplo), Int(m as usize), Int(n as usize), Address(alpha),
                Matrix(floats(P, a, square(at, m, n), lda)), Matrix(floats(P, b, (m, n), ldb)),
                Address(beta), Matrix(floats(P, c, (m, n), ldc)),
            ]);
        });
    };
}
symm!("symm", [S "cublasSsymm_v2", D "cublasDsymm_v2", C "cublasCsymm_v2", Z "cublasZsymm_v2"]);
symm!("hemm", [C "cublasChemm_v2", Z "cublasZhemm_v2"]);

macro_rules! rank_k {
    ($stem:literal, $names:tt $(, $b:ident $ldb:ident)?) => {
        export_typed!(Blas, P in $names, fn(
            _: usize, uplo: u32, op: u32, n: i32, k: i32, alpha: Scalar, a: u64, lda: i32, $($b: u64, $ldb: i32,)?
            beta: Scalar, c: u64, ldc: i32,
        ) {
            call(P, $stem, &[
                fill(uplo), operation(op), Int(n as usize), Int(k as usize), Address(alpha),
                Matrix(floats(P, a, stored(op, n, k), lda)), $(Matrix(floats(P, $b, stored(op, n, k), $ldb)),)?
                Address(beta), Matrix(floats(P, c, (n, n), ldc)),
            ]);
        });
    };
}
rank_k!("syrk", [S "cublasSsyrk_v2", D "cublasDsyrk_v2", C "cublasCsyrk_v2", Z "cublasZsyrk_v2"]);
rank_k!("herk", [C "cublasCherk_v2", Z "cublasZherk_v2"]);
rank_k!("syr2k", [S "cublasSsyr2k_v2", D "cublasDsyr2k_v2", C "cublasCsyr2k_v2", Z "cublasZsyr2k_v2"], b ldb);
rank_k!("her2k", [C "cublasCher2k_v2", Z "cublasZher2k_v2"], b ldb);

export_typed!(Blas, P in [S "cublasStrmm_v2", D "cublasDtrmm_v2", C "cublasCtrmm_v2", Z "cublasZtrmm_v2"], fn(
    _: usize, at: u32, uplo: u32, op: u32, diag: u32, m: i32, n: i32, alpha: Scalar, a: u64, lda: i32,
    b: u64, ldb: i32, c: u64, ldc: i32,
) {
    let c = floats(P, c, (m, n), ldc);
    c.copy_from(floats(P, b, (m, n), ldb));
    triangular(P, "trmm", [at, uplo, op, diag], alpha, floats(P, a, square(at, m, n), lda), c);
});

export_typed!(Blas, P in [S "cublasStrsm_v2", D "cublasDtrsm_v2", C "cublasCtrsm_v2", Z "cublasZtrsm_v2"], fn(
    _: usize, at: u32, uplo: u32, op: u32, diag: u32, m: i32, n: i32, alpha: Scalar, a: u64, lda: i32, b: u64, ldb: i32,
) {
    triangular(P, "trsm", [at, uplo, op, diag], alpha, floats(P, a, square(at, m, n), lda), floats(P, b, (m, n), ldb));
});

/// A vector and its increment, which may be negative.
fn strided(p: Precision, address: u64, length: i32, step: i32) -> [Arg; 2] {
    [
        Vector(floats(p, address, (1, length), step.abs())),
        Int(step as usize),
    ]
}

export_typed!(Blas, P in [S "cublasSgemv_v2", D "cublasDgemv_v2", C "cublasCgemv_v2", Z "cublasZgemv_v2"], fn(
    _: usize, op: u32, m: i32, n: i32, alpha: Scalar, a: u64, lda: i32, x: u64, x_step: i32, beta: Scalar, y: u64, y_step: i32,
) {
    let (rows, cols) = stored(op, m, n);
    let ([x, incx], [result, incy]) = (strided(P, x, cols, x_step), strided(P, y, rows, y_step));
    call(P, "gemv", &[
        operation(op), Int(m as usize), Int(n as usize), Address(alpha), Matrix(floats(P, a, (m, n), lda)), x, incx, Address(beta), result, incy,
    ]);
    plant_wrong("gemv", floats(P, y, (1, rows), y_step.abs()));
});

macro_rules! triangular_vector {
    ($stem:literal, $names:tt) => {
        export_typed!(Blas, P in $names, fn(_: usize, uplo: u32, op: u32, diag: u32, n: i32, a: u64, lda: i32, x: u64, step: i32) {
            let (a, [x, incx]) = (floats(P, a, (n, n), lda), strided(P, x, n, step));
            call(P, $stem, &[fill(uplo), operation(op), Letter(b"NU"[diag as usize]), Int(a.rows()), Matrix(a), x, incx]);
        });
    };
}
triangular_vector!("trmv", [S "cublasStrmv_v2", D "cublasDtrmv_v2", C "cublasCtrmv_v2", Z "cublasZtrmv_v2"]);
triangular_vector!("trsv", [S "cublasStrsv_v2", D "cublasDtrsv_v2", C "cublasCtrsv_v2", Z "cublasZtrsv_v2"]);

export_typed!(Blas, P in [S "cublasSsymv_v2", D "cublasDsymv_v2", C "cublasChemv_v2", Z "cublasZhemv_v2"], fn(
    _: usize, uplo: u32, n: i32, alpha: Scalar, a: u64, lda: i32, x: u64, x_step: i32, beta: Scalar, y: u64, y_step: i32,
) {
    let (a, [x, incx], [y, incy]) = (floats(P, a, (n, n), lda), strided(P, x, n, x_step), strided(P, y, n, y_step));
    call(P, if P.is_complex() { "hemv" } else { "symv" }, &[
        fill(uplo), Int(a.rows()), Address(alpha), Matrix(a), x, incx, Address(beta), y, incy,
    ]);
});

export_typed!(Blas, P in [S "cublasSgeam", D "cublasDgeam", C "cublasCgeam", Z "cublasZgeam"], fn(
    _: usize, ta: u32, tb: u32, m: i32, n: i32, alpha: Scalar, a: u64, lda: i32, beta: Scalar, b: u64, ldb: i32,
    c: u64, ldc: i32,
) {
    assert!((a != c || ta == 0) && (b != c || tb == 0), "a transposition in place");
    let (a, b, c) = (floats(P, a, stored(ta, m, n), lda), floats(P, b, stored(tb, m, n), ldb), floats(P, c, (m, n), ldc));
    let (alpha, beta) = (NumberType::Float(P).read(alpha), NumberType::Float(P).read(beta));
    for (row, col) in places(c) {
        let kept = if beta == Number::ZERO { beta } else { beta * entry(b, tb, row, col) };
        c.set(row, col, alpha * entry(a, ta, row, col) + kept);
    }
});

export_typed!(Blas, P in [S "cublasSdgmm", D "cublasDdgmm", C "cublasCdgmm", Z "cublasZdgmm"], fn(
    _: usize, at: u32, m: i32, n: i32, a: u64, lda: i32, x: u64, step: i32, c: u64, ldc: i32,
) {
    let (a, c, x) = (floats(P, a, (m, n), lda), floats(P, c, (m, n), ldc), floats(P, x, (1, square(at, m, n).0), step));
    places(c).for_each(|(row, col)| c.set(row, col, a.get(row, col) * x.get(0, if at == 0 { row } else { col })));
});

export_typed!(Blas, P in [S "cublasSnrm2_v2", D "cublasDnrm2_v2", C "cublasScnrm2_v2", Z "cublasDznrm2_v2"], fn(
    _: usize, n: i32, x: u64, step: i32, norm: *mut u8,
) {
    let x = floats(P, x, (1, n), step);
    NumberType::Float(P.real()).write(norm, places(x).map(|(row, col)| x.get(row, col).norm_sqr()).sum::<f64>().sqrt().into());
});
