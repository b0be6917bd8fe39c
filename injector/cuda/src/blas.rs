//! cuBLAS, with one function for the four precisions.
//!
//! Every call here relies on the same things: sizes come from the [`Matrix`] arguments, which are
//! allocated and at most `i32::MAX` a side; the only host memory passed is the scalars, which
//! cuBLAS reads before it returns.

use std::ptr::null_mut;

use cudarc::cublas::sys;
use gpu_offload_call::{Number, NumberType};
use gpu_offload_common::table::Element;
use gpu_offload_common::{Precision, Shape};

use crate::fault::Result;
use crate::library::Library;
use crate::matrix::Matrix;
use crate::{Installation, Stream, call, letters, typed};

letters!();

fn side(letter: u8) -> sys::cublasSideMode_t {
    match letter {
        b'L' => sys::cublasSideMode_t::CUBLAS_SIDE_LEFT,
        _ => sys::cublasSideMode_t::CUBLAS_SIDE_RIGHT,
    }
}

/// A handle whose work goes to one stream. It is never destroyed.
#[derive(Debug)]
pub struct Blas {
    library: Library,
    handle: sys::cublasHandle_t,
}

// SAFETY: a handle may move between threads.
unsafe impl Send for Blas {}

/// How products are computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Math {
    /// In the matrices' own precision.
    Native,
    /// With 32-bit operands rounded to TF32.
    Tf32,
    /// With 64-bit numbers as sums of integers.
    EmulatedFp64,
}

/// LAPACK's four letters for multiplying or solving with a triangular matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Triangular {
    /// `L` or `R`.
    pub side: u8,
    /// `L` or `U`.
    pub uplo: u8,
    /// `N`, `T` or `C`.
    pub trans: u8,
    /// `U` for a diagonal of ones, else `N`.
    pub diag: u8,
}

impl Triangular {
    /// A triangle whose diagonal is stored.
    pub const fn new(side: u8, uplo: u8, trans: u8) -> Self {
        Self {
            side,
            uplo,
            trans,
            diag: b'N',
        }
    }

    fn diagonal(self) -> sys::cublasDiagType_t {
        match self.diag {
            b'U' => sys::cublasDiagType_t::CUBLAS_DIAG_UNIT,
            _ => sys::cublasDiagType_t::CUBLAS_DIAG_NON_UNIT,
        }
    }
}

/// A row or a column with no padding, as level 2 takes it.
pub struct Vector {
    /// Its entries, as they are stored.
    pub entries: Matrix,
    /// Whether the last comes first.
    pub is_reversed: bool,
}

impl Vector {
    fn forward(entries: &Matrix) -> Self {
        Self {
            entries: entries.clone(),
            is_reversed: false,
        }
    }

    fn ptr<T>(&self) -> *mut T {
        self.entries.ptr()
    }

    fn increment(&self) -> i32 {
        if self.is_reversed { -1 } else { 1 }
    }
}

/// A scalar in a matrix's type. Its start is also its real part in the real type.
struct Scalar(u128);

impl Scalar {
    fn new(value: impl Into<Number>, like: &Matrix) -> Self {
        Self(like.number().encode(value.into()))
    }

    fn ptr<T>(&self) -> *const T {
        (&raw const self.0).cast()
    }
}

impl Blas {
    /// A new one, which computes natively.
    pub fn new(installation: &Installation, stream: Stream) -> Result<Self> {
        let mut blas = Self {
            library: installation.blas,
            handle: null_mut(),
        };
        // SAFETY: the first writes one handle; the stream outlives it.
        unsafe {
            call!(blas.library, cublasCreate_v2(&raw mut blas.handle))?;
            call!(
                blas.library,
                cublasSetStream_v2(blas.handle, stream.handle())
            )?;
        }
        blas.set_math(Math::Native)?;
        Ok(blas)
    }

    /// cuBLAS's version, such as `13.1.0`.
    pub fn version(&self) -> Result<String> {
        let mut version = 0;
        // SAFETY: it writes one integer.
        unsafe {
            call!(
                self.library,
                cublasGetVersion_v2(self.handle, &raw mut version)
            )
        }?;
        Ok(format!(
            "{}.{}.{}",
            version / 10000,
            version % 10000 / 100,
            version % 100
        ))
    }

    /// Sets how later products are computed.
    pub fn set_math(&self, math: Math) -> Result<()> {
        let mode = match math {
            Math::Native => sys::cublasMath_t::CUBLAS_DEFAULT_MATH,
            Math::Tf32 => sys::cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH,
            Math::EmulatedFp64 => sys::cublasMath_t::CUBLAS_FP64_EMULATED_FIXEDPOINT_MATH,
        };
        // SAFETY: it takes no pointer.
        unsafe { call!(self.library, cublasSetMathMode(self.handle, mode)) }
    }

    /// C = alpha op(A) op(B) + beta C.
    pub fn gemm(
        &self,
        alpha: impl Into<Number>,
        (a, ta): (&Matrix, u8),
        (b, tb): (&Matrix, u8),
        beta: impl Into<Number>,
        c: &Matrix,
    ) -> Result<()> {
        let (p, alpha, beta) = (c.precision(), Scalar::new(alpha, c), Scalar::new(beta, c));
        let k = if ta == b'N' { a.n() } else { a.m() };
        // SAFETY: see the module's note.
        unsafe {
            call!(self.library, by p => typed!("cublas", "gemm_v2"), cublasZgemm_v2(
                self.handle, operation(ta, p), operation(tb, p), c.m(), c.n(), k,
                alpha.ptr(), a.ptr(), a.ld(), b.ptr(), b.ld(), beta.ptr(), c.ptr(), c.ld(),
            ))
        }
    }

    /// `count` products with the options and sizes of `shape`. Each matrix holds its members side by side, or
    /// only one that they share.
    pub fn gemm_batch(
        &self,
        count: usize,
        [alpha, beta]: [Number; 2],
        [a, b, c]: [&Matrix; 3],
        shape: &Shape,
    ) -> Result<()> {
        let (p, alpha, beta) = (c.precision(), Scalar::new(alpha, c), Scalar::new(beta, c));
        let [ta, tb] = ["transa", "transb"].map(|name| shape.flag(name));
        let [m, n, k] = [shape.m, shape.n, shape.k].map(|size| size as i32);
        let step = |it: &Matrix, cols: i32| {
            if it.n() == cols {
                0
            } else {
                i64::from(it.ld()) * i64::from(cols)
            }
        };
        let (a_step, b_step) = (
            step(a, if ta == b'N' { k } else { m }),
            step(b, if tb == b'N' { n } else { k }),
        );
        // SAFETY: see the module's note.
        unsafe {
            call!(self.library, by p => typed!("cublas", "gemmStridedBatched"), cublasZgemmStridedBatched(
                self.handle, operation(ta, p), operation(tb, p), m, n, k, alpha.ptr(), a.ptr(), a.ld(), a_step,
                b.ptr(), b.ld(), b_step, beta.ptr(), c.ptr(), c.ld(), i64::from(c.ld()) * i64::from(n), count as i32,
            ))
        }
    }

    /// C = alpha A B + beta C, or B A, for a symmetric or Hermitian A.
    pub fn symm(
        &self,
        hermitian: bool,
        [at, uplo]: [u8; 2],
        alpha: Number,
        [a, b]: [&Matrix; 2],
        beta: Number,
        c: &Matrix,
    ) -> Result<()> {
        let (p, alpha, beta) = (c.precision(), Scalar::new(alpha, c), Scalar::new(beta, c));
        macro_rules! symm {
            ($complex:literal) => {
                call!(self.library, by p => typed!("cublas", "symm_v2", $complex), cublasZsymm_v2(
                    self.handle, side(at), fill(uplo), c.m(), c.n(),
                    alpha.ptr(), a.ptr(), a.ld(), b.ptr(), b.ld(), beta.ptr(), c.ptr(), c.ld(),
                ))
            };
        }
        // SAFETY: see the module's note.
        unsafe {
            if hermitian {
                symm!("hemm_v2")
            } else {
                symm!("symm_v2")
            }
        }
    }

    /// A symmetric or Hermitian update of one triangle of C: of rank k from A, or 2k with B.
    pub fn rank_k(
        &self,
        hermitian: bool,
        [uplo, trans]: [u8; 2],
        alpha: impl Into<Number>,
        (a, b): (&Matrix, Option<&Matrix>),
        beta: impl Into<Number>,
        c: &Matrix,
    ) -> Result<()> {
        let (p, alpha, beta) = (c.precision(), Scalar::new(alpha, c), Scalar::new(beta, c));
        let (op, k) = (
            operation(trans, p),
            if trans == b'N' { a.n() } else { a.m() },
        );
        macro_rules! update {
            ($single:literal, $double:literal) => {
                match b {
                    None => call!(self.library, by p => typed!("cublas", "syrk_v2", $single), cublasZsyrk_v2(
                        self.handle, fill(uplo), op, c.n(), k, alpha.ptr(), a.ptr(), a.ld(), beta.ptr(), c.ptr(), c.ld(),
                    )),
                    Some(b) => call!(self.library, by p => typed!("cublas", "syr2k_v2", $double), cublasZsyr2k_v2(
                        self.handle, fill(uplo), op, c.n(), k,
                        alpha.ptr(), a.ptr(), a.ld(), b.ptr(), b.ld(), beta.ptr(), c.ptr(), c.ld(),
                    )),
                }
            };
        }
        // SAFETY: see the module's note.
        unsafe {
            if hermitian {
                update!("herk_v2", "her2k_v2")
            } else {
                update!("syrk_v2", "syr2k_v2")
            }
        }
    }

    /// C = alpha op(A) B, or B op(A).
    pub fn trmm(
        &self,
        how: Triangular,
        alpha: impl Into<Number>,
        [a, b]: [&Matrix; 2],
        c: &Matrix,
    ) -> Result<()> {
        assert!((b.rows(), b.cols()) == (c.rows(), c.cols()));
        let (p, alpha) = (b.precision(), Scalar::new(alpha, b));
        // SAFETY: see the module's note. cuBLAS allows the result to be B itself.
        unsafe {
            call!(self.library, by p => typed!("cublas", "trmm_v2"), cublasZtrmm_v2(
                self.handle, side(how.side), fill(how.uplo), operation(how.trans, p), how.diagonal(), b.m(), b.n(),
                alpha.ptr(), a.ptr(), a.ld(), b.ptr(), b.ld(), c.ptr(), c.ld(),
            ))
        }
    }

    /// y = alpha op(A) x + beta y.
    pub fn gemv(
        &self,
        alpha: Number,
        (a, trans): (&Matrix, u8),
        x: &Vector,
        beta: Number,
        y: &Vector,
    ) -> Result<()> {
        let (p, alpha, beta) = (a.precision(), Scalar::new(alpha, a), Scalar::new(beta, a));
        // SAFETY: see the module's note.
        unsafe {
            call!(self.library, by p => typed!("cublas", "gemv_v2"), cublasZgemv_v2(
                self.handle, operation(trans, p), a.m(), a.n(), alpha.ptr(), a.ptr(), a.ld(),
                x.ptr(), x.increment(), beta.ptr(), y.ptr(), y.increment(),
            ))
        }
    }

    /// y = alpha A x + beta y, for the Hermitian A that a triangle stands for.
    pub fn symv(
        &self,
        alpha: Number,
        (a, uplo): (&Matrix, u8),
        x: &Vector,
        beta: Number,
        y: &Vector,
    ) -> Result<()> {
        let (alpha, beta) = (Scalar::new(alpha, a), Scalar::new(beta, a));
        // SAFETY: see the module's note.
        unsafe {
            call!(self.library, by a.precision() => typed!("cublas", "symv_v2", "hemv_v2"), cublasZhemv_v2(
                self.handle, fill(uplo), a.m(), alpha.ptr(), a.ptr(), a.ld(),
                x.ptr(), x.increment(), beta.ptr(), y.ptr(), y.increment(),
            ))
        }
    }

    /// x = op(A) x, or op(A)⁻¹ x to `solve`.
    pub fn trmv_or_trsv(&self, solve: bool, how: Triangular, a: &Matrix, x: &Vector) -> Result<()> {
        let p = a.precision();
        macro_rules! apply {
            ($name:literal) => {
                call!(self.library, by p => typed!("cublas", $name), cublasZtrmv_v2(
                    self.handle, fill(how.uplo), operation(how.trans, p), how.diagonal(), a.m(), a.ptr(), a.ld(), x.ptr(), x.increment(),
                ))
            };
        }
        // SAFETY: see the module's note. The two have one signature.
        unsafe {
            if solve {
                apply!("trsv_v2")
            } else {
                apply!("trmv_v2")
            }
        }
    }

    /// x = op(A) x, for a column x.
    pub fn trmv(&self, how: Triangular, a: &Matrix, x: &Matrix) -> Result<()> {
        self.trmv_or_trsv(false, how, a, &Vector::forward(x))
    }

    /// y = A x + y, for columns x and y and the Hermitian A that a lower triangle stands for.
    pub fn hemv(&self, lower: &Matrix, x: &Matrix, y: &Matrix) -> Result<()> {
        let [x, y] = [x, y].map(Vector::forward);
        self.symv(Number::ONE, (lower, b'L'), &x, Number::ONE, &y)
    }

    /// B = alpha op(A)⁻¹ B, or B op(A)⁻¹.
    pub fn trsm(
        &self,
        how: Triangular,
        alpha: impl Into<Number>,
        a: &Matrix,
        b: &Matrix,
    ) -> Result<()> {
        let (p, alpha) = (b.precision(), Scalar::new(alpha, b));
        // SAFETY: see the module's note.
        unsafe {
            call!(self.library, by p => typed!("cublas", "trsm_v2"), cublasZtrsm_v2(
                self.handle, side(how.side), fill(how.uplo), operation(how.trans, p), how.diagonal(), b.m(), b.n(),
                alpha.ptr(), a.ptr(), a.ld(), b.ptr(), b.ld(),
            ))
        }
    }

    /// C = alpha op(A) + beta C. With `beta` zero, C is not read.
    pub fn add(&self, alpha: f64, (a, trans): (&Matrix, u8), beta: f64, c: &Matrix) -> Result<()> {
        let (p, alpha, beta) = (c.precision(), Scalar::new(alpha, c), Scalar::new(beta, c));
        // SAFETY: see the module's note. cuBLAS allows the result to be an operand that is not transposed.
        unsafe {
            call!(self.library, by p => typed!("cublas", "geam"), cublasZgeam(
                self.handle, operation(trans, p), operation(b'N', p), c.m(), c.n(),
                alpha.ptr(), a.ptr(), a.ld(), beta.ptr(), c.ptr(), c.ld(), c.ptr(), c.ld(),
            ))
        }
    }

    /// Multiplies the rows (from the left) or columns of A by the entries of a column.
    pub fn scale(&self, at: u8, by: &Matrix, a: &Matrix) -> Result<()> {
        // SAFETY: see the module's note. cuBLAS allows the result to be A itself.
        unsafe {
            call!(self.library, by a.precision() => typed!("cublas", "dgmm"), cublasZdgmm(
                self.handle, side(at), a.m(), a.n(), a.ptr(), a.ld(), by.ptr(), 1, a.ptr(), a.ld(),
            ))
        }
    }

    /// The Frobenius norm of a matrix with no padding and at most `i32::MAX` entries.
    pub fn norm(&self, a: &Matrix) -> Result<f64> {
        const NAMES: [&str; 4] = [
            "cublasSnrm2_v2",
            "cublasDnrm2_v2",
            "cublasScnrm2_v2",
            "cublasDznrm2_v2",
        ];
        let (p, mut norm): (Precision, _) = (a.precision(), 0_u64);
        // SAFETY: see the module's note. It waits, and writes one real number.
        unsafe {
            call!(self.library, by p => NAMES, cublasDznrm2_v2(self.handle, a.m() * a.n(), a.ptr(), 1, (&raw mut norm).cast()))
        }?;
        Ok(NumberType::of(Element::Real, p, false)
            .decode(&norm.to_le_bytes())
            .re)
    }
}
