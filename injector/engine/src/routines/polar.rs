//! The SVD of a square matrix, through its polar decomposition.
//!
//! cuSOLVER's `gesvd` is slow, and its `gesvdp` perturbs a nearly singular matrix, which costs up
//! to ten digits. This is the QDWH iteration of Nakatsukasa, Bai and Gygi, started from a bound
//! that assumes the worst conditioning unless a better one is cheap to find, so rank-deficient
//! input needs no special care.

use gpu_offload_call::Number;
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Fault, Matrix, Result, Step, Triangular, require};
use gpu_offload_verify::equations::Equations;

use super::check::Check;
use super::qr::{self, Qr};
use super::similarity::Reflection;
use super::symmetric;
use crate::job::Job;

/// A = U diag(values) Vᴴ, with falling values.
pub struct Svd {
    pub u: Matrix,
    pub values: Vec<f64>,
    pub v: Matrix,
}

impl Svd {
    /// Declines unless cuSOLVER takes the steps that the SVD of the argument `a` needs.
    pub fn require_room(job: &Job) -> Result<()> {
        let (rows, cols) = job.sizes();
        let (long, short) = (rows.max(cols), rows.min(cols));
        job.require_room(Step::Geqrf, long.max(2 * short), short)?;
        job.require_room(Step::Syevd { vectors: true }, short, short)
    }

    pub fn of_square(job: &Job, a: Matrix) -> Result<Self> {
        Self::of(job, a, 0.0)
    }

    /// Of the R of a factored matrix. The norm of its inverse bounds its least singular value, which
    /// spares a well-conditioned one half of the iteration.
    pub fn of_r(job: &Job, qr: &Qr) -> Result<Self> {
        let r = job.upper(&qr.triangle())?;
        let inverse = job.identity(r.rows(), r.cols())?;
        let blas = &job.gpu.blas;
        blas.trsm(Triangular::new(b'L', b'U', b'N'), 1.0, &r, &inverse)?;
        let norm = blas.norm(&inverse)?;
        drop(inverse);
        // The half allows for the inverse's own error. That of a singular R is not finite.
        Self::of(job, r, if norm.is_normal() { 0.5 / norm } else { 0.0 })
    }

    /// No singular value is below `least`.
    fn of(job: &Job, a: Matrix, least: f64) -> Result<Self> {
        let norm = job.gpu.blas.norm(&a)?;
        require(norm > 0.0, Reason::NothingToCompute)?;
        let v = right_vectors(job, &a, norm, least)?;
        match Self::complete(job, &a, norm, &v, None) {
            Err(Fault::Declined(Reason::FailedCheck)) => {}
            first => return first,
        }
        // The iteration's QR steps lose accuracy on a few matrices for want of column pivoting.
        // The columns of A V are nearly orthogonal and in falling order, and so need none.
        let correction = right_vectors(job, &job.product((&a, b'N'), &v)?, norm, 0.0)?;
        let v = job.product((&v, b'N'), &correction)?;
        // The reflectors of a matrix with equal rows are so alike that their rounding errors add up.
        Self::complete(job, &a, norm, &v, Some(Reflection::new(job, a.rows())?))
    }

    /// Finds U and the values from V, unless the residual is larger than LAPACK's would be. If V is
    /// right, the R of A V = Q R is diagonal, and Q is orthogonal whatever the rank of A. That
    /// holds in any `basis` of the rows.
    fn complete(
        job: &Job,
        a: &Matrix,
        norm: f64,
        v: &Matrix,
        basis: Option<Reflection>,
    ) -> Result<Self> {
        let image = job.product((a, b'N'), v)?;
        let u = job.copy(&image)?;
        basis.iter().try_for_each(|it| it.apply(job, &u))?;
        let tau = qr::factor_unchecked(job, &u)?;
        let diagonal = job.fetch_diagonal(&u)?;
        qr::form_q(job, &u, &tau)?;
        basis.iter().try_for_each(|it| it.apply(job, &u))?;
        let phase = |entry: &Number| {
            if entry.norm() > 0.0 {
                entry / entry.norm()
            } else {
                Number::ONE
            }
        };
        job.scale(b'R', diagonal.iter().map(phase), &u)?;
        // Rounding can swap values that are all but equal. The residual covers that too.
        let mut values: Vec<f64> = diagonal.iter().map(|entry| entry.norm()).collect();
        values.sort_by(|a, b| b.total_cmp(a));

        let residual = job.copy(&u)?;
        job.scale(b'R', values.iter().copied(), &residual)?;
        job.gpu.blas.add(1.0, (&image, b'N'), -1.0, &residual)?;
        let allowed = (10.0 + 2.0 * (a.rows() as f64).sqrt()) * job.epsilon() * norm;
        require(
            job.gpu.blas.norm(&residual)? <= allowed,
            Reason::FailedCheck,
        )?;

        let check = Check::new(job);
        let factors = [
            &check.result(&u),
            &check.diagonal(&values),
            &check.result(v),
        ];
        check.require(
            check.svd(&check.matrix(a, norm), factors),
            job.noise(a.rows()),
        )?;
        Ok(Self {
            u,
            values,
            v: v.clone(),
        })
    }
}

/// The right singular vectors, by falling value: the eigenvectors of -(XᴴA + AᴴX), where X is near
/// the polar factor. X has A's singular vectors at every step, so it need only come near enough
/// that the eigenvalues keep the order and the spacing of the singular values.
fn right_vectors(job: &Job, a: &Matrix, norm: f64, least: f64) -> Result<Matrix> {
    let n = a.rows();
    let x = job.matrix(n, n)?;
    job.gpu.blas.add(1.0 / norm, (a, b'N'), 0.0, &x)?;
    let mut least = (least / norm).max(job.epsilon() / 2.0);
    while least < 0.9 {
        let weights = Weights::for_bound(least);
        weights.step(job, &x)?;
        least = weights.map(least);
    }
    let h = job.zeros(n, n)?;
    job.gpu
        .blas
        .rank_k(true, [b'L', b'C'], -1.0 / norm, (&x, Some(a)), 0.0, &h)?;
    drop(x);
    let full = job.hermitian(&h).inspect(|_| drop(h))?;
    Ok(symmetric::decompose(job, full, true)?.1)
}

/// One step, which maps each singular value x to x (a + b x²) / (1 + c x²).
struct Weights {
    a: f64,
    b: f64,
    c: f64,
}

impl Weights {
    /// The step that brings singular values between `least` and 1 nearest to 1.
    fn for_bound(least: f64) -> Self {
        let square = least * least;
        let d = (4.0 * (1.0 - square) / (square * square)).cbrt();
        let root = (1.0 + d).sqrt();
        let a = root + (2.0 - d + 2.0 * (2.0 - square) / (square * root)).sqrt();
        let b = (a - 1.0) * (a - 1.0) / 4.0;
        Self {
            a,
            b,
            c: a + b - 1.0,
        }
    }

    fn map(&self, x: f64) -> f64 {
        x * (self.a + self.b * x * x) / (1.0 + self.c * x * x)
    }

    fn step(&self, job: &Job, x: &Matrix) -> Result<()> {
        /// Up to this, I + c XᴴX is conditioned well enough for the cheaper Cholesky form.
        const MILD: f64 = 100.0;
        let (blas, n) = (&job.gpu.blas, x.rows());
        let (kept, added) = (self.b / self.c, self.a - self.b / self.c);
        let identity = job.identity(n, n)?;
        if self.c > MILD {
            let stacked = job.matrix(2 * n, n)?;
            blas.add(self.c.sqrt(), (x, b'N'), 0.0, &stacked.top(n))?;
            job.assign(&stacked.below(n), &identity, b'N')?;
            drop(identity);
            qr::form_q(job, &stacked, &qr::factor_unchecked(job, &stacked)?)?;
            return blas.gemm(
                added / self.c.sqrt(),
                (&stacked.top(n), b'N'),
                (&stacked.below(n), b'C'),
                kept,
                x,
            );
        }
        let lower = identity;
        blas.rank_k(true, [b'L', b'C'], self.c, (x, None), 1.0, &lower)?;
        job.gpu.solver()?.potrf(&lower)?;
        let quotient = job.copy(x)?;
        for trans in [b'C', b'N'] {
            blas.trsm(Triangular::new(b'R', b'L', trans), 1.0, &lower, &quotient)?;
        }
        blas.add(added, (&quotient, b'N'), kept, x)
    }
}

#[cfg(test)]
mod tests {
    use super::Weights;

    #[test]
    fn four_steps_bring_every_singular_value_near_one_and_keep_the_order() {
        let mut least = f64::EPSILON / 2.0;
        let originals: Vec<f64> = (0..=4000)
            .map(|i| least.powf(f64::from(i) / 4000.0))
            .collect();
        let mut mapped = originals.clone();
        for _ in 0..4 {
            let weights = Weights::for_bound(least);
            mapped.iter_mut().for_each(|x| *x = weights.map(*x));
            least = weights.map(least);
        }
        assert!(least > 0.9 && mapped.iter().all(|x| (0.9..1.0 + 1e-9).contains(x)));
        assert!(
            originals
                .iter()
                .zip(&mapped)
                .map(|(s, x)| s * x)
                .is_sorted_by(|a, b| a > b)
        );
    }
}
