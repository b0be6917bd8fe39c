//! Level-2 BLAS: the routines that only read their matrix, which may then be on the GPU already.

use super::arg::Access::{In, InOut, Update};
use super::arg::*;
use super::{Group::Level2, Row, order, sizes};
use crate::Shape;

const INCX: Arg = arg("incx", Kind::Increment);
const INCY: Arg = arg("incy", Kind::Increment);
const TRIANGLE: Arg = triangle("a", In, |s| s.n);

/// A vector is a row, whose increment is its leading dimension.
const fn strided(name: &'static str, access: Access, length: Extent) -> Arg {
    matrix(name, access, |_| 1, length)
}

fn gemv_ops(s: &Shape) -> f64 {
    let (m, n, _) = sizes(s);
    2.0 * m * n
}

fn square(s: &Shape) -> f64 {
    order(s) * order(s)
}

#[rustfmt::skip]
pub(super) static GEMV: Row = Row::new(Level2, "gemv", gemv_ops, &[
    TRANS, M, N, ALPHA, matrix("a", In, |s| s.m, |s| s.n), LDA,
    strided("x", In, |s| pick(s, "trans", s.n, s.m)), INCX, BETA,
    strided("y", Update, |s| pick(s, "trans", s.m, s.n)), INCY,
]);

#[rustfmt::skip]
pub(super) static SYMV: Row = Row::new(Level2, "symv", |s| 2.0 * square(s), &[
    UPLO, N, ALPHA, TRIANGLE, LDA, strided("x", In, |s| s.n), INCX, BETA, strided("y", Update, |s| s.n), INCY,
]).complex_name("hemv");

#[rustfmt::skip]
const TRIANGULAR_ARGS: &[Arg] = &[UPLO, TRANS, DIAG, N, TRIANGLE, LDA, strided("x", InOut, |s| s.n), INCX];
pub(super) static TRMV: Row = Row::new(Level2, "trmv", square, TRIANGULAR_ARGS);
pub(super) static TRSV: Row = Row::new(Level2, "trsv", square, TRIANGULAR_ARGS);
