//! QR: geqrf, geqrt, orgqr and ormqr. cuSOLVER stores reflectors as LAPACK does.

use std::rc::Rc;

use gpu_offload_call::Diagonal;
use gpu_offload_call::Part::{self, Whole};
use gpu_offload_cuda::{Matrix, Result, Step};
use gpu_offload_verify::equations::Equations;

use super::check::{Check, Operator, letter};
use super::reflectors::Reflectors;
use crate::job::Job;
use crate::link::arrive;

/// A factored matrix that has passed its check.
pub struct Qr {
    /// R above the diagonal, and the reflectors below it.
    pub factors: Matrix,
    pub tau: Matrix,
    pub q: Rc<Reflectors>,
}

impl Qr {
    /// Factors A in place.
    pub fn of(job: &Job, a: Matrix) -> Result<Self> {
        Self::while_storing(job, a, |_, _| Ok(())).map(|(qr, ())| qr)
    }

    /// Likewise. `store` gets the factors and `tau` first, so that their download overlaps the check.
    pub fn while_storing<T>(
        job: &Job,
        a: Matrix,
        store: impl FnOnce(&Matrix, &Matrix) -> Result<T>,
    ) -> Result<(Self, T)> {
        let check = Check::new(job);
        let input = check.input(&a)?;
        let tau = factor_unchecked(job, &a)?;
        let storing = store(&a, &tau)?;
        let unpivoted = Operator::identity(a.cols());
        Ok((
            Self::checked(job, &check, [&input, &unpivoted], a, tau)?,
            storing,
        ))
    }

    /// Checks A P = Q R, for factors that are in place of A.
    pub fn checked<'a>(
        job: &'a Job<'a>,
        check: &Check<'a>,
        [input, p]: [&Operator<'a>; 2],
        a: Matrix,
        tau: Matrix,
    ) -> Result<Self> {
        let (rows, short) = (a.rows(), tau.rows());
        let q = Rc::new(Reflectors::new(job, &a, &tau)?);
        let columns_of_q = Operator::new(rows, short, 1.0, {
            let q = Rc::clone(&q);
            move |x: Result<Matrix>, adjoint| {
                let (x, y) = (x?, job.zeros(rows, 1)?);
                job.assign(&y.top(x.rows()), &x, b'N')?;
                q.apply(job, letter(adjoint), &y)?;
                Ok(if adjoint { y.top(short) } else { y })
            }
        });
        let r = &check.factor(&a, b'U', b'N') * &p.adjoint();
        let residual = check.qr(input, [&columns_of_q, &r]);
        check.require(residual, job.noise(rows.max(a.cols())))?;
        Ok(Self { factors: a, tau, q })
    }

    /// The square block that holds R, for a matrix that is not wide.
    pub fn triangle(&self) -> Matrix {
        self.factors.top(self.factors.cols())
    }
}

/// Factors A in place and gives `tau`, as a step toward a result that has a check of its own.
pub fn factor_unchecked(job: &Job, a: &Matrix) -> Result<Matrix> {
    let tau = job.matrix(a.rows().min(a.cols()), 1)?;
    job.gpu.solver()?.geqrf(a, &tau).map(|()| tau)
}

/// Replaces the factors by as many columns of Q.
pub fn form_q(job: &Job, factors: &Matrix, tau: &Matrix) -> Result<()> {
    Reflectors::new(job, factors, tau)?.generate(job, factors)
}

/// Likewise, as a result.
pub fn form_checked_q(job: &Job, factors: &Matrix, tau: &Matrix) -> Result<()> {
    form_q(job, factors, tau)?;
    let check = Check::new(job);
    check.require(
        check.orthonormal(&check.result(factors)),
        job.noise(factors.rows()),
    )
}

pub fn factor(job: &Job) -> Result<()> {
    let (rows, cols) = job.sizes();
    job.require_room(Step::Geqrf, rows, cols)?;
    let a = job.load_whole("a")?;
    job.prepare_output("a", Whole)?;
    let (_, storing) = Qr::while_storing(job, a, |factors, tau| {
        job.store(tau, Whole, "tau")?;
        job.start_storing(factors, Whole, job.call.array("a"))
    })?;
    arrive([storing])
}

/// geqrt, which gives the triangular T of each block of reflectors in place of `tau`.
pub fn factor_in_blocks(job: &Job) -> Result<()> {
    let (rows, cols) = job.sizes();
    job.require_room(Step::Geqrf, rows, cols)?;
    let a = job.load_whole("a")?;
    job.prepare_output("a", Whole)?;
    let store =
        |factors: &Matrix, _: &Matrix| job.start_storing(factors, Whole, job.call.array("a"));
    let (qr, storing) = Qr::while_storing(job, a, store)?;
    let blocks = Reflectors::in_blocks_of(job.shape.k as usize, job, &qr.factors, &qr.tau)?;
    for (start, t) in blocks.triangles() {
        let host = job
            .call
            .array("t")
            .block(0..t.rows(), start..start + t.cols());
        arrive([job.start_storing(t, Part::Upper(Diagonal::Stored), host)?])?;
    }
    arrive([storing])
}

pub fn generate(job: &Job) -> Result<()> {
    let (factors, tau) = load(job)?;
    job.prepare_output("a", Whole)?;
    let (rows, cols) = (factors.rows(), job.shape.n as usize);
    let q = if cols == factors.cols() {
        factors
    } else {
        let wider = job.matrix(rows, cols)?;
        job.assign(&wider.columns(0..factors.cols()), &factors, b'N')
            .map(|()| wider)?
    };
    form_checked_q(job, &q, &tau)?;
    job.store(&q, Whole, "a")
}

pub fn multiply(job: &Job) -> Result<()> {
    let (factors, tau) = load(job)?;
    let q = Reflectors::new(job, &factors, &tau)?;
    let c = job.load_whole("c")?;
    job.prepare_output("c", Whole)?;
    let plain = job.shape.flag("trans") == b'N';
    if job.shape.flag("side") == b'L' {
        q.apply(job, letter(!plain), &c)?;
    } else {
        let adjoint = job.adjoint(&c)?;
        q.apply(job, letter(plain), &adjoint)?;
        job.assign(&c, &adjoint, b'C')?;
    }
    job.store(&c, Whole, "c")
}

/// Loads the reflectors alone, and `tau`: the rest of `a` may be uninitialised.
fn load(job: &Job) -> Result<(Matrix, Matrix)> {
    let a = job.call.array("a");
    let reflectors = a.block(0..a.rows(), 0..job.shape.k as usize);
    let factors = job.load(reflectors, Part::Lower(Diagonal::Unit))?.0;
    Ok((factors, job.load_whole("tau")?))
}
