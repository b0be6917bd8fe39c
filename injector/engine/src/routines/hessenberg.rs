//! Hessenberg form: gehrd and orghr.

use std::ops::Range;

use gpu_offload_call::Diagonal;
use gpu_offload_call::Part::{self, Whole};
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Matrix, Result, require};
use gpu_offload_kernels::Array;
use gpu_offload_kernels::householder::{MakeReflector, ReflectColumns, ReflectRows, gain_for};
use gpu_offload_verify::equations::Equations;

use super::check::{Check, Operator, letter};
use super::qr::form_checked_q;
use super::reflectors::Reflectors;
use crate::job::Job;

/// The rows and columns from `ilo` to `ihi`. Outside them the matrix is triangular already.
fn active(job: &Job) -> Result<Range<usize>> {
    let active = job.call.int("ilo") as usize - 1..job.call.int("ihi") as usize;
    require(active.len() > 1, Reason::NothingToCompute).map(|()| active)
}

pub fn reduce(job: &Job) -> Result<()> {
    let (Range { start, end }, n) = (active(job)?, job.shape.n as usize);
    let (a, peak) = job.load(job.call.array("a"), Whole)?;
    job.prepare_output("a", Whole)?;
    let (check, core, gain) = (
        Check::new(job),
        a.block(start..end, start..end),
        gain_for(peak),
    );
    let input = check.input(&job.copy(&core)?)?;

    let (all_tau, room, image) = (job.zeros(n - 1, 1)?, job.matrix(n, 1)?, job.matrix(end, 1)?);
    for k in start..end - 1 {
        let (whole_v, tau) = (room.top(end - k - 1), all_tau.below(k).array());
        let (x, v) = (a.block(k + 1..end, k..k + 1).array(), whole_v.array());
        job.launch(MakeReflector { x, tau, v, gain })?;
        let columns = a.block(0..end, k + 1..end);
        job.gpu
            .blas
            .gemm(1.0, (&columns, b'N'), (&whole_v, b'N'), 0.0, &image)?;
        job.launch(ReflectRows {
            v,
            tau,
            c: columns.array(),
            image: image.array(),
        })?;
        let c = a.block(k + 1..end, k + 1..n).array();
        job.launch(ReflectColumns {
            v,
            tau,
            c,
            squares: Array::default(),
            gain,
        })?;
    }

    let (order, h) = (core.rows(), job.upper(&core)?);
    job.assign(&h.below(1).diagonal(), &core.below(1).diagonal(), b'N')?;
    let reflectors = Reflectors::new(job, &core.below(1), &all_tau.block(start..end - 1, 0..1))?;
    let q = Operator::new(order, order, 1.0, move |x: Result<Matrix>, adjoint| {
        let y = job.copy(&x?)?;
        reflectors
            .apply(job, letter(adjoint), &y.below(1))
            .map(|()| y)
    });
    check.require(
        check.similarity(&input, [&q, &check.result(&h)]),
        job.noise(order),
    )?;
    job.store(&all_tau, Whole, "tau")?;
    job.store(&a, Whole, "a")
}

pub fn generate(job: &Job) -> Result<()> {
    let (Range { start, end }, n) = (active(job)?, job.shape.n as usize);
    let vectors = job.call.array("a").block(start + 1..end, start..end - 1);
    let (core, _) = job.load(vectors, Part::Lower(Diagonal::Unit))?;
    let (tau, _) = job.load(job.call.array("tau").block(start..end - 1, 0..1), Whole)?;
    job.prepare_output("a", Whole)?;
    form_checked_q(job, &core, &tau)?;
    let q = job.identity(n, n)?;
    job.assign(&q.block(start + 1..end, start + 1..end), &core, b'N')?;
    job.store(&q, Whole, "a")
}
