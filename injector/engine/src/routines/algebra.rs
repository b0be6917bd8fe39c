//! Small steps on the device that several routines share, composed from cuBLAS.

use gpu_offload_call::Number;
use gpu_offload_call::{Diagonal, Part};
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Fault, Matrix, Result, Triangular, require};

use crate::job::Job;

impl Job<'_> {
    /// Copies A, or its adjoint for `b'C'`, into `target`.
    pub(super) fn assign(&self, target: &Matrix, a: &Matrix, trans: u8) -> Result<()> {
        self.gpu.blas.add(1.0, (a, trans), 0.0, target)
    }

    pub(super) fn copy(&self, a: &Matrix) -> Result<Matrix> {
        let copy = self.matrix(a.rows(), a.cols())?;
        self.assign(&copy, a, b'N').map(|()| copy)
    }

    pub(super) fn adjoint(&self, a: &Matrix) -> Result<Matrix> {
        let adjoint = self.matrix(a.cols(), a.rows())?;
        self.assign(&adjoint, a, b'C').map(|()| adjoint)
    }

    /// The Hermitian matrix that a lower triangle with zeros above it stands for.
    pub(super) fn hermitian(&self, lower: &Matrix) -> Result<Matrix> {
        let full = self.adjoint(lower)?;
        self.gpu.blas.add(1.0, (lower, b'N'), 1.0, &full)?;
        self.assign(&full.diagonal(), &lower.diagonal(), b'N')
            .map(|()| full)
    }

    /// op(A) B.
    pub(super) fn product(&self, (a, trans): (&Matrix, u8), b: &Matrix) -> Result<Matrix> {
        let c = self.matrix(if trans == b'N' { a.rows() } else { a.cols() }, b.cols())?;
        self.gpu
            .blas
            .gemm(1.0, (a, trans), (b, b'N'), 0.0, &c)
            .map(|()| c)
    }

    /// Replaces B by alpha op(A) B, or B op(A), for a triangular A. cuBLAS is up to five times
    /// slower at that in place, so it reads a copy of B where there is room for one.
    pub(super) fn multiply_triangular(
        &self,
        how: Triangular,
        alpha: impl Into<Number>,
        a: &Matrix,
        b: &Matrix,
    ) -> Result<()> {
        let bytes = std::iter::once(b.rows() * b.cols() * self.precision.bytes());
        let source = match self.copy(b) {
            Err(Fault::Declined(Reason::OutOfMemory)) if !self.gpu.pool.has_room_for(bytes)? => {
                b.clone()
            }
            copy => copy?,
        };
        self.gpu.blas.trmm(how, alpha, [a, &source], b)
    }

    /// The triangle `uplo` of C = alpha op(A) op(B) + beta C. Some of the other triangle changes too.
    pub(super) fn multiply_into_triangle(
        &self,
        uplo: u8,
        alpha: impl Into<Number> + Copy,
        (a, ta): (&Matrix, u8),
        (b, tb): (&Matrix, u8),
        beta: impl Into<Number> + Copy,
        c: &Matrix,
    ) -> Result<()> {
        /// Narrower strips waste less on the other triangle, and take more calls.
        const STRIP: usize = 1024;
        let n = c.rows();
        for start in (0..n).step_by(STRIP) {
            let cols = start..n.min(start + STRIP);
            let rows = if uplo == b'L' { start..n } else { 0..cols.end };
            let a = if ta == b'N' {
                a.block(rows.clone(), 0..a.cols())
            } else {
                a.columns(rows.clone())
            };
            let b = if tb == b'N' {
                b.columns(cols.clone())
            } else {
                b.block(cols.clone(), 0..b.cols())
            };
            self.gpu
                .blas
                .gemm(alpha, (&a, ta), (&b, tb), beta, &c.block(rows, cols))?;
        }
        Ok(())
    }

    /// A copy of a matrix that is not tall, with zeros below the diagonal.
    pub(super) fn upper(&self, a: &Matrix) -> Result<Matrix> {
        let (rows, cols) = (a.rows(), a.cols());
        let upper = self.identity(rows, cols)?;
        let how = Triangular::new(b'L', b'U', b'N');
        self.multiply_triangular(how, 1.0, &a.columns(0..rows), &upper.columns(0..rows))?;
        if rows < cols {
            self.assign(&upper.columns(rows..cols), &a.columns(rows..cols), b'N')?;
        }
        Ok(upper)
    }

    pub(super) fn identity(&self, rows: usize, cols: usize) -> Result<Matrix> {
        let ones = self.send(std::iter::repeat_n(1.0, rows.min(cols)), self.own())?;
        let identity = self.zeros(rows, cols)?;
        self.assign(&identity.diagonal(), &ones, b'T')
            .map(|()| identity)
    }

    pub(super) fn fetch_diagonal(&self, a: &Matrix) -> Result<Vec<Number>> {
        let diagonal = a.diagonal();
        let column = self.matrix(diagonal.cols(), 1)?;
        self.assign(&column, &diagonal, b'T')?;
        self.fetch(&column)
    }

    /// The entries just below a square matrix's diagonal.
    pub(super) fn fetch_subdiagonal(&self, a: &Matrix) -> Result<Vec<Number>> {
        if a.rows() == 1 {
            Ok(Vec::new())
        } else {
            self.fetch_diagonal(&a.below(1))
        }
    }

    pub(super) fn set_subdiagonal(&self, a: &Matrix, entries: Vec<Number>) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        self.assign(
            &a.below(1).diagonal(),
            &self.send(entries, self.own())?,
            b'T',
        )
    }

    /// Multiplies the rows (from the left) or the columns of A by `factors`.
    pub(super) fn scale(
        &self,
        side: u8,
        factors: impl IntoIterator<Item = impl Into<Number>>,
        a: &Matrix,
    ) -> Result<()> {
        self.gpu
            .blas
            .scale(side, &self.send(factors, self.own())?, a)
    }

    /// The triangle of the call's `uplo`.
    pub(super) fn triangle(&self, diagonal: Diagonal) -> Part {
        Part::triangle(self.shape.flag("uplo"), diagonal)
    }

    /// Turns the triangle of the call's `uplo` into a lower one, and back. Working on lower
    /// triangles alone halves the cases, and cuSOLVER is faster on them.
    pub(super) fn mirror_if_upper(&self, a: Matrix) -> Result<Matrix> {
        if self.shape.flag("uplo") == b'U' {
            self.adjoint(&a)
        } else {
            Ok(a)
        }
    }

    /// Loads the triangular or Hermitian argument `name` as a lower triangle, with zeros above.
    pub(super) fn load_lower(&self, name: &str, diagonal: Diagonal) -> Result<Matrix> {
        self.mirror_if_upper(self.load(self.call.array(name), self.triangle(diagonal))?.0)
    }

    /// Stores a lower triangle with a real diagonal in the call's triangle of the argument `name`.
    pub(super) fn store_lower(&self, lower: Matrix, name: &'static str) -> Result<()> {
        self.store(
            &self.mirror_if_upper(lower)?,
            self.triangle(Diagonal::Real),
            name,
        )
    }

    /// Relative to the entries, the size of the rounding errors in a factorisation of order `n`.
    pub(super) fn noise(&self, n: usize) -> f64 {
        16.0 * (n as f64).sqrt() * self.epsilon()
    }

    /// Likewise for elimination, which lets entries grow, so that errors rise with the order itself.
    pub(super) fn elimination_noise(&self, n: usize) -> f64 {
        self.noise(n) + 4.0 * n as f64 * self.epsilon()
    }

    /// Declines if a pivot of a factored matrix, whose largest entry was `peak`, is no larger than
    /// rounding errors. On the CPU it might be exactly zero, and the program expects that error.
    pub(super) fn require_pivots(&self, factors: &Matrix, peak: f64) -> Result<()> {
        let pivots: Vec<f64> = self
            .fetch_diagonal(factors)?
            .iter()
            .map(|pivot| pivot.norm())
            .collect();
        let negligible = self.noise(pivots.len()) * pivots.iter().copied().fold(peak, f64::max);
        require(
            pivots.iter().all(|&pivot| pivot > negligible),
            Reason::Singular,
        )
    }

    /// Declines if the caller's factor `a` has a zero on its diagonal, which cuBLAS does not notice.
    pub(super) fn require_nonzero_diagonal(&self) -> Result<()> {
        let diagonal = self.read(self.call.array("a").diagonal())?;
        require(!diagonal.contains(&Number::ZERO), Reason::Singular)
    }
}
