//! The routine table. Probes, exported symbols, costs, calibration and the docs' coverage table
//! all derive from these rows.

mod arg;
mod eigen;
mod level2;
mod level3;
mod memory;
mod pivoted;
mod qr;
mod schur;
mod solvers;
mod svd;

pub(crate) use arg::Only;
pub use arg::{Access, Arg, Array, Element, Example, Extent, Integer, Kind, Size};

use crate::{Precision, Shape};

/// The most arguments that a routine has in its Fortran form.
pub const MAX_ARGS: usize = 24;
/// The most options that a routine has.
pub const MAX_FLAGS: usize = 4;

/// A routine in all its precisions.
#[derive(Debug)]
pub struct Row {
    /// The name without its precision letter, for real and for complex matrices.
    pub names: [&'static str; 2],
    /// Another name that some libraries have for it, with the same arguments and the same result up
    /// to rounding, for real and for complex matrices.
    pub(crate) synonyms: [Option<&'static str>; 2],
    /// The precisions that exist.
    pub precisions: &'static [Precision],
    /// Which libraries have it.
    pub source: Source,
    /// Which kind of routine it is.
    pub group: Group,
    pub(crate) args: &'static [Arg],
    /// Floating-point operations for real matrices. For iterative routines, a customary estimate.
    pub(crate) ops: fn(&Shape) -> f64,
    /// Whether the call computes a full set of vectors, which has a cost curve of its own.
    pub(crate) vectors: fn(&Shape) -> bool,
    /// The device memory that a call holds at its peak.
    pub(crate) device_bytes: fn(&Shape) -> f64,
    /// What LAPACK asks of the options and sizes together.
    pub(crate) valid: fn(&Shape) -> bool,
    /// Whether the engine serves these options.
    pub(crate) served: fn(&Shape) -> bool,
    /// The family whose GPU body it shares, if that is another's.
    pub(crate) twin: Option<Family>,
}

/// Which libraries have a routine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Every BLAS or LAPACK.
    Standard,
    /// Some, such as MKL and recent OpenBLAS.
    Extension,
    /// R's own library.
    R,
}

impl Source {
    /// A function that the file must also define. Other codes use R's names, with other arguments.
    pub fn marker(self) -> Option<&'static str> {
        (self == Self::R).then_some("Rf_allocVector")
    }
}

/// The kinds of routine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Level-2 BLAS.
    Level2,
    /// Level-3 BLAS.
    Level3,
    /// Linear systems: LU, Cholesky, symmetric indefinite, triangular and Sylvester's.
    Solver,
    /// QR and least squares.
    Qr,
    /// Symmetric and Hermitian eigenproblems.
    SymmetricEigen,
    /// Singular value decomposition.
    Svd,
    /// General eigenproblems.
    GeneralEigen,
    /// Reduction to Hessenberg form.
    Hessenberg,
}

impl Row {
    const fn new(
        group: Group,
        name: &'static str,
        ops: fn(&Shape) -> f64,
        args: &'static [Arg],
    ) -> Self {
        Self {
            names: [name, name],
            synonyms: [None; 2],
            precisions: &Precision::ALL,
            source: Source::Standard,
            group,
            args,
            ops,
            vectors: |_| false,
            device_bytes: Shape::footprint,
            valid: |_| true,
            served: |_| true,
            twin: None,
        }
    }

    const fn complex_name(self, name: &'static str) -> Self {
        Self {
            names: [self.names[0], name],
            ..self
        }
    }

    const fn synonyms(self, synonyms: [Option<&'static str>; 2]) -> Self {
        Self { synonyms, ..self }
    }

    const fn only(self, precisions: &'static [Precision]) -> Self {
        Self { precisions, ..self }
    }

    const fn from(self, source: Source) -> Self {
        Self { source, ..self }
    }

    const fn vectors(self, vectors: fn(&Shape) -> bool) -> Self {
        Self { vectors, ..self }
    }

    const fn holds(self, device_bytes: fn(&Shape) -> f64) -> Self {
        Self {
            device_bytes,
            ..self
        }
    }

    const fn valid_if(self, valid: fn(&Shape) -> bool) -> Self {
        Self { valid, ..self }
    }

    const fn served_if(self, served: fn(&Shape) -> bool) -> Self {
        Self { served, ..self }
    }

    const fn twin_of(self, family: Family) -> Self {
        Self {
            twin: Some(family),
            ..self
        }
    }
}

macro_rules! families {
    ($($module:ident: $($family:ident = $row:ident),+;)+) => {
        /// A row of the table, by its name for real matrices.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum Family {
            $($(#[doc = concat!("`?", stringify!($family), "`.")] $family,)+)+
        }

        impl Family {
            /// Every family, in the table's order.
            pub const ALL: &[Self] = &[$($(Self::$family,)+)+];

            /// Its row.
            pub const fn row(self) -> &'static Row {
                match self {
                    $($(Self::$family => &$module::$row,)+)+
                }
            }
        }
    };
}

families! {
    level3: Gemm = GEMM, Gemmt = GEMMT, GemmBatch = GEMM_BATCH, GemmBatchStrided = GEMM_BATCH_STRIDED,
        Symm = SYMM, Hemm = HEMM, Syrk = SYRK, Herk = HERK,
        Syr2k = SYR2K, Her2k = HER2K, Trmm = TRMM, Trsm = TRSM;
    level2: Gemv = GEMV, Symv = SYMV, Trmv = TRMV, Trsv = TRSV;
    solvers: Gesv = GESV, Getrf = GETRF, Getrs = GETRS, Getri = GETRI, Posv = POSV, Potrf = POTRF,
        Potrs = POTRS, Potri = POTRI, Trtrs = TRTRS, Trtri = TRTRI;
    qr: Geqrf = GEQRF, Geqrt = GEQRT, Orgqr = ORGQR, Ormqr = ORMQR, Gels = GELS, Gelsd = GELSD;
    pivoted: Sytrf = SYTRF, Hetrf = HETRF, Sysv = SYSV, Hesv = HESV, Sytrs = SYTRS, Hetrs = HETRS,
        Pstrf = PSTRF, Geqp3 = GEQP3, Gelsy = GELSY, Qrdc2 = QRDC2, Qrls = QRLS;
    eigen: Syev = SYEV, Syevd = SYEVD, Syevr = SYEVR, Syevx = SYEVX, Sygv = SYGV, Sygvd = SYGVD,
        Sygvx = SYGVX;
    svd: Gesdd = GESDD, Gesvd = GESVD;
    eigen: Geev = GEEV, Geevx = GEEVX;
    schur: Gehrd = GEHRD, Orghr = ORGHR, Gees = GEES, Trsyl = TRSYL;
}

/// `m`, `n` and `k`, for operation counts.
fn sizes(s: &Shape) -> (f64, f64, f64) {
    (s.m as f64, s.n as f64, s.k as f64)
}

/// The `real` or the `complex` figure, as the routine's numbers are.
fn by_type(s: &Shape, real: f64, complex: f64) -> f64 {
    if s.routine.precision.is_complex() {
        complex
    } else {
        real
    }
}

/// A square routine's order, or another's columns.
fn order(s: &Shape) -> f64 {
    s.n as f64
}

/// The cube of a square routine's order.
fn cube(s: &Shape) -> f64 {
    let n = s.n as f64;
    n * n * n
}

/// The operations of one triangular solve for all right-hand sides.
fn sweep(s: &Shape) -> f64 {
    let (_, n, k) = sizes(s);
    n * n * k
}

/// The longer and the shorter side of an `m` by `n` matrix.
fn long_short(s: &Shape) -> (f64, f64) {
    (s.m.max(s.n) as f64, s.m.min(s.n) as f64)
}

/// The operations of a Householder QR or LQ factorisation of an `m` by `n` matrix.
fn qr_ops(s: &Shape) -> f64 {
    let (long, short) = long_short(s);
    2.0 * short * short * (long - short / 3.0)
}
