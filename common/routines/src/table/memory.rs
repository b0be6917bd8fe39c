//! The words in which rows say how many bytes of device memory a call holds at its peak.
//!
//! The factors are the engine's own copies and cuSOLVER's workspaces, as measured with CUDA 13.0.

use super::long_short;
use crate::Shape;

/// The pool rounds sizes up.
pub(super) const ROUNDED: f64 = 1.05;

/// The bytes of one number.
pub(super) fn entry(s: &Shape) -> f64 {
    s.routine.precision.bytes() as f64
}

/// A matrix of order `n`.
pub(super) fn square(s: &Shape) -> f64 {
    entry(s) * s.n as f64 * s.n as f64
}

/// An `m` by `n` matrix.
pub(super) fn oblong(s: &Shape) -> f64 {
    entry(s) * s.m as f64 * s.n as f64
}

/// The operands, and one more matrix of order `n`.
pub(super) fn with_square(s: &Shape) -> f64 {
    s.footprint() + square(s)
}

/// The operands, of which an upper triangle is turned into a lower one.
pub(super) fn with_mirror(s: &Shape) -> f64 {
    if s.flag("uplo") == b'U' {
        with_square(s)
    } else {
        s.footprint()
    }
}

/// One row of a block of reflectors, out of `count`.
pub(super) fn block_row(s: &Shape, count: f64) -> f64 {
    entry(s) * count.min(512.0)
}

/// What applying `count` reflectors takes. Each block keeps two squares of its width, and four more
/// are allowed for temporaries.
pub(super) fn reflectors(s: &Shape, count: f64) -> f64 {
    block_row(s, count) * (2.0 * count + 4.0 * count.min(512.0))
}

/// The QR factorisation of an `m` by `n` matrix, or if that is wide of its adjoint. Its check holds
/// three columns.
pub(super) fn qr(s: &Shape) -> f64 {
    let (long, short) = long_short(s);
    let copies = if s.m < s.n { 2.0 } else { 1.0 };
    ROUNDED * copies * oblong(s) + reflectors(s, short) + 3.0 * entry(s) * long
}

/// The SVD of a square matrix with the shorter side's order.
pub(super) fn square_svd(s: &Shape) -> f64 {
    let (_, short) = long_short(s);
    7.5 * entry(s) * short * short
}

/// That QR factorisation, and then the SVD of its R.
pub(super) fn svd_of_r(s: &Shape) -> f64 {
    qr(s).max(oblong(s) + square_svd(s) + reflectors(s, long_short(s).1))
}
