//! Hessenberg and Schur forms, and Sylvester's equation.

use super::Group::{GeneralEigen, Hessenberg, Solver};
use super::arg::Access::{In, InOut, Out};
use super::arg::Element::{Int, Own, Real};
use super::arg::Example::{Derived, Reflectors, UpperTriangular};
use super::arg::*;
use super::memory::{reflectors, square};
use super::{Row, by_type, cube, order, sizes};
use crate::Shape;

const A: Arg = matrix("a", InOut, |s| s.n, |s| s.n);
const ILO: Arg = int("ilo", |_| 1, is_first);
const IHI: Arg = int("ihi", |s| s.n, is_last);

const fn tau(access: Access) -> Arg {
    vector("tau", Own, access, |s| s.n.saturating_sub(1)).example(Derived)
}

fn hessenberg_bytes(s: &Shape) -> f64 {
    3.0 * square(s) + reflectors(s, order(s))
}

#[rustfmt::skip]
pub(super) static GEHRD: Row = Row::new(Hessenberg, "gehrd", |s| 10.0 * cube(s) / 3.0, &[
    N, ILO, IHI, A, LDA, tau(Out), WORK.enough(order), LWORK, INFO,
]).holds(hessenberg_bytes);

#[rustfmt::skip]
pub(super) static ORGHR: Row = Row::new(Hessenberg, "orghr", |s| 4.0 * cube(s) / 3.0, &[
    N, ILO, IHI, A.example(Reflectors(1)), LDA, tau(In), WORK.enough(order), LWORK, INFO,
]).complex_name("unghr").holds(hessenberg_bytes);

fn has_vectors(s: &Shape) -> bool {
    s.flag("jobvs") == b'V'
}

fn schur_order(s: &Shape) -> u64 {
    when(has_vectors(s), s.n)
}

/// Sorting would call the program's `select`, and the engine never runs the program's code.
#[rustfmt::skip]
pub(super) static GEES: Row = Row::new(GeneralEigen, "gees", |s| cube(s) * if has_vectors(s) { 25.0 } else { 10.0 }, &[
    flag("jobvs", b"NV"), flag("sort", b"NS"), arg("select", Kind::Opaque), N, A, LDA, result("sdim", Int),
    vector("wr", Real, Out, |s| s.n).if_real(), vector("wi", Real, Out, |s| s.n).if_real(),
    vector("w", Own, Out, |s| s.n).if_complex(), matrix("vs", Out, schur_order, schur_order), arg("ldvs", Kind::LeadingDim),
    WORK.enough(|s| by_type(s, 3.0, 2.0) * order(s)), LWORK, rwork(|s| s.n), arg("bwork", Kind::Opaque), INFO,
]).vectors(has_vectors).served_if(|s| s.flag("sort") == b'N').holds(|s| 14.0 * square(s));

fn trsyl_ops(s: &Shape) -> f64 {
    let (m, n, _) = sizes(s);
    m * n * (m + n)
}

#[rustfmt::skip]
pub(super) static TRSYL: Row = Row::new(Solver, "trsyl", trsyl_ops, &[
    flag("trana", b"NTC").if_real(), flag("trana", b"NC").if_complex(),
    flag("tranb", b"NTC").if_real(), flag("tranb", b"NC").if_complex(),
    int("isgn", |_| 1, |_, [_, sign]| sign == 1 || sign == -1), M, N,
    matrix("a", In, |s| s.m, |s| s.m).example(UpperTriangular), LDA,
    matrix("b", In, |s| s.n, |s| s.n).example(UpperTriangular), LDB,
    matrix("c", InOut, |s| s.m, |s| s.n), LDC, result("scale", Real), INFO,
]).holds(|s| 2.0 * s.footprint());
