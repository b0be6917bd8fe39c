//! Level-3 BLAS.

use super::arg::Access::{In, InOut, Update};
use super::arg::*;
use super::{Group::Level3, Row, Source, sizes};
use crate::{Precision, Shape};

const COMPLEX: &[Precision] = &[Precision::C, Precision::Z];
const REAL_ALPHA: Arg = arg("alpha", Kind::Scalar(Element::Real));
const REAL_BETA: Arg = arg("beta", Kind::Scalar(Element::Real));
const C: Arg = matrix("c", Update, |s| s.m, |s| s.n);
const C_TRIANGLE: Arg = triangle("c", Update, |s| s.n);
const REAL_TRANS: Arg = TRANS.if_real();
const SYMMETRIC_TRANS: Arg = flag("trans", b"NT").if_complex();
const HERMITIAN_TRANS: Arg = flag("trans", b"NC");

/// An `n` by `k` operand of a rank-k update, or its transpose.
const fn panel(name: &'static str) -> Arg {
    matrix(
        name,
        In,
        |s| pick(s, "trans", s.n, s.k),
        |s| pick(s, "trans", s.k, s.n),
    )
}

fn side_ops(s: &Shape) -> f64 {
    let (m, n, _) = sizes(s);
    m * n * side_order(s) as f64
}

fn rank_k_ops(s: &Shape) -> f64 {
    let (_, n, k) = sizes(s);
    n * n * k
}

fn gemm_ops(s: &Shape) -> f64 {
    let (m, n, k) = sizes(s);
    2.0 * m * n * k
}

const TRANSA: Arg = flag("transa", b"NTC");
const TRANSB: Arg = flag("transb", b"NTC");
const A: Arg = matrix(
    "a",
    In,
    |s| pick(s, "transa", s.m, s.k),
    |s| pick(s, "transa", s.k, s.m),
);
const B: Arg = matrix(
    "b",
    In,
    |s| pick(s, "transb", s.k, s.n),
    |s| pick(s, "transb", s.n, s.k),
);
const BATCH: Arg = arg("batch_size", Kind::Size(Size::Batch));

#[rustfmt::skip]
pub(super) static GEMM: Row = Row::new(Level3, "gemm", gemm_ops, &[
    TRANSA, TRANSB, M, N, K, ALPHA, A, LDA, B, LDB, BETA, C, LDC,
]).synonyms([None, Some("gemm3m")]);

fn batch_ops(s: &Shape) -> f64 {
    gemm_ops(s) * s.batch as f64
}

/// A cost needs one shape, so a batch of several groups stays on the CPU.
#[rustfmt::skip]
pub(super) static GEMM_BATCH: Row = Row::new(Level3, "gemm_batch", batch_ops, &[
    TRANSA, TRANSB, M, N, K, ALPHA, A, LDA, B, LDB, BETA, C, LDC, arg("group_count", Kind::Groups), BATCH,
]).from(Source::Extension).served_if(|s| !s.flags.contains(&Shape::SEVERAL_GROUPS));

#[rustfmt::skip]
pub(super) static GEMM_BATCH_STRIDED: Row = Row::new(Level3, "gemm_batch_strided", batch_ops, &[
    TRANSA, TRANSB, M, N, K, ALPHA, A, LDA, arg("stridea", Kind::BatchStride),
    B, LDB, arg("strideb", Kind::BatchStride), BETA, C, LDC, arg("stridec", Kind::BatchStride), BATCH,
]).from(Source::Extension);

/// One triangle of a product.
#[rustfmt::skip]
pub(super) static GEMMT: Row = Row::new(Level3, "gemmt", rank_k_ops, &[
    UPLO, TRANSA, TRANSB, N, K, ALPHA,
    matrix("a", In, |s| pick(s, "transa", s.n, s.k), |s| pick(s, "transa", s.k, s.n)), LDA,
    matrix("b", In, |s| pick(s, "transb", s.k, s.n), |s| pick(s, "transb", s.n, s.k)), LDB,
    BETA, C_TRIANGLE, LDC,
]).synonyms([Some("gemmtr"); 2]).from(Source::Extension);

#[rustfmt::skip]
const SYMM_ARGS: &[Arg] = &[
    SIDE, UPLO, M, N, ALPHA, triangle("a", In, side_order), LDA,
    matrix("b", In, |s| s.m, |s| s.n), LDB, BETA, C, LDC,
];
pub(super) static SYMM: Row = Row::new(Level3, "symm", |s| 2.0 * side_ops(s), SYMM_ARGS);
pub(super) static HEMM: Row =
    Row::new(Level3, "hemm", |s| 2.0 * side_ops(s), SYMM_ARGS).only(COMPLEX);

#[rustfmt::skip]
pub(super) static SYRK: Row = Row::new(Level3, "syrk", rank_k_ops, &[
    UPLO, REAL_TRANS, SYMMETRIC_TRANS, N, K, ALPHA, panel("a"), LDA, BETA, C_TRIANGLE, LDC,
]);

#[rustfmt::skip]
pub(super) static HERK: Row = Row::new(Level3, "herk", rank_k_ops, &[
    UPLO, HERMITIAN_TRANS, N, K, REAL_ALPHA, panel("a"), LDA, REAL_BETA, C_TRIANGLE, LDC,
]).only(COMPLEX);

#[rustfmt::skip]
pub(super) static SYR2K: Row = Row::new(Level3, "syr2k", |s| 2.0 * rank_k_ops(s), &[
    UPLO, REAL_TRANS, SYMMETRIC_TRANS, N, K, ALPHA, panel("a"), LDA, panel("b"), LDB,
    BETA, C_TRIANGLE, LDC,
]);

#[rustfmt::skip]
pub(super) static HER2K: Row = Row::new(Level3, "her2k", |s| 2.0 * rank_k_ops(s), &[
    UPLO, HERMITIAN_TRANS, N, K, ALPHA, panel("a"), LDA, panel("b"), LDB,
    REAL_BETA, C_TRIANGLE, LDC,
]).only(COMPLEX);

#[rustfmt::skip]
const TRIANGULAR_ARGS: &[Arg] = &[
    SIDE, UPLO, TRANSA, DIAG, M, N, ALPHA, triangle("a", In, side_order), LDA,
    matrix("b", InOut, |s| s.m, |s| s.n), LDB,
];
pub(super) static TRMM: Row = Row::new(Level3, "trmm", side_ops, TRIANGULAR_ARGS);
pub(super) static TRSM: Row = Row::new(Level3, "trsm", side_ops, TRIANGULAR_ARGS);
