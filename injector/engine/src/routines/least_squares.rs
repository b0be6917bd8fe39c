//! Least squares: gels and gelsd. A wide matrix is handled through its adjoint, whose QR factors
//! are the adjoint of the LQ factors that LAPACK leaves.

use gpu_offload_call::Part::Whole;
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Matrix, Result, Step, Triangular, require};

use super::polar::Svd;
use super::qr::Qr;
use crate::job::Job;
use crate::link::{Pending, arrive};

/// The system T x = b, or with the adjoint of T, for a factored T that is not wide.
struct System {
    qr: Qr,
    peak: f64,
    /// The factors on their way to `a`, for a routine that leaves them there.
    storing: Option<Pending>,
    /// Whether it is T x = b, with at least as many equations as unknowns.
    overdetermined: bool,
    /// The right-hand sides, padded with zeros to T's rows.
    b: Matrix,
}

impl System {
    fn load(job: &Job, stores_factors: bool) -> Result<Self> {
        let (a, peak) = job.load(job.call.array("a"), Whole)?;
        let (wide, plain) = (
            a.rows() < a.cols(),
            matches!(job.shape.flag("trans"), 0 | b'N'),
        );
        let host = job.call.array("b");
        let equations = if plain { a.rows() } else { a.cols() };
        let (mut b, _) = job.load(host.block(0..equations, 0..host.cols()), Whole)?;
        if equations < host.rows() {
            let padded = job.zeros(host.rows(), host.cols())?;
            job.assign(&padded.top(equations), &b, b'N')?;
            b = padded;
        }
        job.prepare_output("b", Whole)?;
        if stores_factors {
            job.prepare_output("a", Whole)?;
        }
        let tall = if wide { job.adjoint(&a)? } else { a.clone() };
        let (qr, storing) = Qr::while_storing(job, tall, |factors, _| {
            let store = || {
                if wide {
                    job.assign(&a, factors, b'C')?;
                }
                job.start_storing(&a, Whole, job.call.array("a"))
            };
            stores_factors.then(store).transpose()
        })?;
        Ok(Self {
            qr,
            peak,
            storing,
            overdetermined: wide != plain,
            b,
        })
    }

    /// Solves it, given a way to solve with R (`b'N'`) or its adjoint (`b'C'`) in place. Below an
    /// overdetermined system's solution stay the residuals, as LAPACK leaves them.
    fn solve(&self, job: &Job, with_r: impl FnOnce(u8, &Matrix) -> Result<()>) -> Result<()> {
        let top = self.b.top(self.qr.factors.cols());
        if self.overdetermined {
            self.qr.q.apply(job, b'C', &self.b)?;
            with_r(b'N', &top)?;
        } else {
            with_r(b'C', &top)?;
            self.qr.q.apply(job, b'N', &self.b)?;
        }
        job.store(&self.b, Whole, "b")
    }
}

pub fn full_rank(job: &Job) -> Result<()> {
    let (rows, cols) = job.sizes();
    job.require_room(Step::Geqrf, rows.max(cols), rows.min(cols))?;
    let system = System::load(job, true)?;
    let r = system.qr.triangle();
    job.require_pivots(&r, system.peak)?;
    system.solve(job, |trans, b| {
        job.gpu
            .blas
            .trsm(Triangular::new(b'L', b'U', trans), 1.0, &r, b)
    })?;
    arrive(system.storing)
}

pub fn minimum_norm(job: &Job) -> Result<()> {
    Svd::require_room(job)?;
    let system = System::load(job, false)?;
    let Svd { u, values, v } = Svd::of_r(job, &system.qr)?;

    // As in LAPACK's ?lalsd, an `rcond` outside (0, 1) means the unit roundoff.
    let rcond = Some(job.call.scalar("rcond").re).filter(|&rcond| rcond > 0.0 && rcond < 1.0);
    let cutoff = rcond.unwrap_or(job.epsilon() / 2.0) * values[0];
    let doubt = 8.0 * job.epsilon() * values[0];
    require(
        values.iter().all(|value| (value - cutoff).abs() > doubt),
        Reason::Borderline,
    )?;
    let rank = values.partition_point(|&value| value > cutoff);

    system.solve(job, |trans, b| {
        let (first, second) = if trans == b'N' { (u, v) } else { (v, u) };
        let weights = job.product((&first.columns(0..rank), b'C'), b)?;
        job.scale(
            b'L',
            values[..rank].iter().map(|value| 1.0 / value),
            &weights,
        )?;
        job.gpu.blas.gemm(
            1.0,
            (&second.columns(0..rank), b'N'),
            (&weights, b'N'),
            0.0,
            b,
        )
    })?;
    job.put("rank", [rank as f64]);
    job.put("s", values);
    Ok(())
}
