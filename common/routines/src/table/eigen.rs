//! Eigenproblems.

use super::Group::{GeneralEigen, SymmetricEigen};
use super::arg::Access::{Consumed, InOut, Out};
use super::arg::Element::{Int, Own, Real};
use super::arg::*;
use super::memory::square;
use super::{Family, Row, by_type, cube, order};
use crate::Shape;

const ITYPE: Arg = int("itype", |_| 1, |_, [_, itype]| (1..=3).contains(&itype));
const JOBZ: Arg = flag("jobz", b"NV");
const RANGE: Arg = flag("range", b"AVI");
const A: Arg = triangle("a", Consumed, |s| s.n).example(Example::Random);
const B: Arg = triangle("b", InOut, |s| s.n);
const W: Arg = vector("w", Real, Out, |s| s.n);
const VL: Arg = arg("vl", Kind::Scalar(Real));
const VU: Arg = arg("vu", Kind::Scalar(Real));
const IL: Arg = int(
    "il",
    |_| 1,
    |s, it| s.flag("range") != b'I' || is_first(s, it),
);
const IU: Arg = int(
    "iu",
    |s| s.n,
    |s, it| s.flag("range") != b'I' || is_last(s, it),
);
const ABSTOL: Arg = arg("abstol", Kind::Scalar(Real));
const FOUND: Arg = result("m", Int);
const Z: Arg = vectors_if("z", |s| when(s.flag("jobz") == b'V', s.n));
const LDZ: Arg = arg("ldz", Kind::LeadingDim);
const IFAIL: Arg = vector("ifail", Int, Out, |s| s.n);
const RWORK: Arg = arg("rwork", Kind::Work(Real)).if_complex();
const LRWORK: Arg = arg("lrwork", Kind::WorkLen).if_complex();
const IWORK: Arg = arg("iwork", Kind::Work(Int));
const LIWORK: Arg = arg("liwork", Kind::WorkLen);

// The workspaces of the QR algorithm, of bisection, and of divide and conquer.
const QR_WORK: Arg = WORK.enough(|s| by_type(s, 3.0, 2.0) * order(s) - 1.0);
const BISECTION_WORK: Arg = WORK.enough(|s| by_type(s, 8.0, 2.0) * order(s));
const DC_WORK: Arg = WORK.enough(|s| match (order(s), s.flag("jobz")) {
    (n, b'V') => by_type(s, 1.0 + 6.0 * n + 2.0 * n * n, 2.0 * n + n * n),
    (n, _) => by_type(s, 2.0 * n + 1.0, n + 1.0),
});
const DC_RWORK: Arg = RWORK.enough(|s| match (order(s), s.flag("jobz")) {
    (n, b'V') => 1.0 + 5.0 * n + 2.0 * n * n,
    (n, _) => n,
});
const DC_IWORK: Arg = IWORK.enough(|s| match s.flag("jobz") {
    b'V' => 3.0 + 5.0 * order(s),
    _ => 1.0,
});

const fn vectors_if(name: &'static str, order: Extent) -> Arg {
    matrix(name, Out, order, order)
}

/// A few vectors cost little more than none: the reduction to tridiagonal form is most of the work.
fn all_vectors(s: &Shape) -> bool {
    s.flag("jobz") == b'V' && !matches!(s.flag("range"), b'V' | b'I')
}

fn standard_ops(s: &Shape) -> f64 {
    cube(s)
        * if all_vectors(s) {
            14.0 / 3.0
        } else {
            4.0 / 3.0
        }
}

fn generalised_ops(s: &Shape) -> f64 {
    standard_ops(s) + cube(s) * if all_vectors(s) { 7.0 / 3.0 } else { 4.0 / 3.0 }
}

const fn symmetric(names: [&'static str; 2], ops: fn(&Shape) -> f64, args: &'static [Arg]) -> Row {
    Row::new(SymmetricEigen, names[0], ops, args)
        .complex_name(names[1])
        .vectors(all_vectors)
        .holds(|s| {
            square(s)
                * if s.routine.position("b").is_some() {
                    7.5
                } else {
                    6.5
                }
        })
}

#[rustfmt::skip]
pub(super) static SYEV: Row = symmetric(["syev", "heev"], standard_ops, &[
    JOBZ, UPLO, N, A, LDA, W, QR_WORK, LWORK, rwork(|s| 3 * s.n), INFO,
]).twin_of(Family::Syevd);

#[rustfmt::skip]
pub(super) static SYEVD: Row = symmetric(["syevd", "heevd"], standard_ops, &[
    JOBZ, UPLO, N, A, LDA, W, DC_WORK, LWORK, DC_RWORK, LRWORK, DC_IWORK, LIWORK, INFO,
]);

#[rustfmt::skip]
pub(super) static SYEVR: Row = symmetric(["syevr", "heevr"], standard_ops, &[
    JOBZ, RANGE, UPLO, N, A, LDA, VL, VU, IL, IU, ABSTOL, FOUND, W, Z, LDZ,
    vector("isuppz", Int, Out, |s| 2 * s.n), WORK.enough(|s| by_type(s, 26.0, 2.0) * order(s)), LWORK,
    RWORK.enough(|s| 24.0 * order(s)), LRWORK, IWORK.enough(|s| 10.0 * order(s)), LIWORK, INFO,
]).twin_of(Family::Syevd);

#[rustfmt::skip]
pub(super) static SYEVX: Row = symmetric(["syevx", "heevx"], standard_ops, &[
    JOBZ, RANGE, UPLO, N, A, LDA, VL, VU, IL, IU, ABSTOL, FOUND, W, Z, LDZ,
    BISECTION_WORK, LWORK, rwork(|s| 7 * s.n), iwork(|s| 5 * s.n), IFAIL, INFO,
]).twin_of(Family::Syevd);

#[rustfmt::skip]
pub(super) static SYGV: Row = symmetric(["sygv", "hegv"], generalised_ops, &[
    ITYPE, JOBZ, UPLO, N, A, LDA, B, LDB, W, QR_WORK, LWORK, rwork(|s| 3 * s.n), INFO,
]).twin_of(Family::Sygvd);

#[rustfmt::skip]
pub(super) static SYGVD: Row = symmetric(["sygvd", "hegvd"], generalised_ops, &[
    ITYPE, JOBZ, UPLO, N, A, LDA, B, LDB, W, DC_WORK, LWORK, DC_RWORK, LRWORK, DC_IWORK, LIWORK, INFO,
]);

#[rustfmt::skip]
pub(super) static SYGVX: Row = symmetric(["sygvx", "hegvx"], generalised_ops, &[
    ITYPE, JOBZ, RANGE, UPLO, N, A, LDA, B, LDB, VL, VU, IL, IU, ABSTOL, FOUND, W, Z, LDZ,
    BISECTION_WORK, LWORK, rwork(|s| 7 * s.n), iwork(|s| 5 * s.n), IFAIL, INFO,
]).twin_of(Family::Sygvd);

const JOBVL: Arg = flag("jobvl", b"NV");
const JOBVR: Arg = flag("jobvr", b"NV");
const GENERAL: Arg = matrix("a", Consumed, |s| s.n, |s| s.n);
const WR: Arg = vector("wr", Real, Out, |s| s.n).if_real();
const WI: Arg = vector("wi", Real, Out, |s| s.n).if_real();
const WC: Arg = vector("w", Own, Out, |s| s.n).if_complex();
const LEFT: Arg = vectors_if("vl", |s| when(s.flag("jobvl") == b'V', s.n));
const RIGHT: Arg = vectors_if("vr", |s| when(s.flag("jobvr") == b'V', s.n));
const LDVL: Arg = arg("ldvl", Kind::LeadingDim);
const LDVR: Arg = arg("ldvr", Kind::LeadingDim);
const GENERAL_WORK: Arg =
    WORK.enough(|s| by_type(s, if any_vectors(s) { 4.0 } else { 3.0 }, 2.0) * order(s));

fn any_vectors(s: &Shape) -> bool {
    s.flag("jobvl") == b'V' || s.flag("jobvr") == b'V'
}

/// The engine has no left eigenvectors and no condition numbers, and it always balances.
fn is_served(s: &Shape) -> bool {
    s.flag("jobvl") != b'V'
        && matches!(s.flag("sense"), 0 | b'N')
        && matches!(s.flag("balanc"), 0 | b'B')
}

fn general_bytes(s: &Shape) -> f64 {
    s.footprint() + 2.15 * square(s)
}

fn general_ops(s: &Shape) -> f64 {
    cube(s) * if any_vectors(s) { 26.0 } else { 10.0 }
}

#[rustfmt::skip]
pub(super) static GEEV: Row = Row::new(GeneralEigen, "geev", general_ops, &[
    JOBVL, JOBVR, N, GENERAL, LDA, WR, WI, WC, LEFT, LDVL, RIGHT, LDVR,
    GENERAL_WORK, LWORK, rwork(|s| 2 * s.n), INFO,
]).vectors(any_vectors).served_if(is_served).holds(general_bytes);

#[rustfmt::skip]
pub(super) static GEEVX: Row = Row::new(GeneralEigen, "geevx", general_ops, &[
    flag("balanc", b"BNPS"), JOBVL, JOBVR, flag("sense", b"NEVB"), N, GENERAL, LDA, WR, WI, WC,
    LEFT, LDVL, RIGHT, LDVR, result("ilo", Int), result("ihi", Int),
    vector("scale", Real, Out, |s| s.n), result("abnrm", Real),
    vector("rconde", Real, Out, |s| when(matches!(s.flag("sense"), b'E' | b'B'), s.n)),
    vector("rcondv", Real, Out, |s| when(matches!(s.flag("sense"), b'V' | b'B'), s.n)),
    GENERAL_WORK, LWORK, rwork(|s| 2 * s.n), iwork(|s| 2 * s.n).if_real(), INFO,
]).vectors(any_vectors).served_if(is_served).holds(general_bytes).twin_of(Family::Geev);
