//! LU: gesv, getrf, getrs and getri.

use gpu_offload_call::NumberType;
use gpu_offload_call::Part::Whole;
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Matrix, Result, Step, require};
use gpu_offload_verify::HostOperator;
use gpu_offload_verify::equations::Equations;

use super::check::Check;
use crate::job::Job;
use crate::link::arrive;

/// getrf, and gesv, which also solves.
pub fn factor(job: &Job) -> Result<()> {
    let (solver, (rows, cols)) = (job.gpu.solver()?, job.sizes());
    job.require_room(Step::Getrf, rows, cols)?;
    let (a, peak) = job.load(job.call.array("a"), Whole)?;
    let b = job
        .call
        .has("b")
        .then(|| right_hand_sides(job))
        .transpose()?;
    job.prepare_output("a", Whole)?;
    let pivots = Matrix::new(&job.gpu.pool, a.rows().min(a.cols()), 1, NumberType::Int64)?;
    let check = Check::new(job);
    let input = check.input(&a)?;
    solver.getrf(&a, &pivots)?;
    job.require_pivots(&a, peak)?;
    let swaps = job.fetch(&pivots)?;
    job.put("ipiv", swaps.iter().copied());
    let storing = job.start_storing(&a, Whole, job.call.array("a"))?;

    let p = check.on_host(HostOperator::pivots(a.rows(), swaps));
    let (l, u) = (check.factor(&a, b'L', b'U'), check.factor(&a, b'U', b'N'));
    let tolerance = job.elimination_noise(pivots.rows());
    check.require(check.lu(&input, [&p, &l, &u]), tolerance)?;
    if let Some(b) = b {
        solver.getrs(b'N', &a, &pivots, &b)?;
        job.store(&b, Whole, "b")?;
    }
    arrive([storing])
}

pub fn solve(job: &Job) -> Result<()> {
    let (lu, pivots) = load_factors(job)?;
    let b = right_hand_sides(job)?;
    job.gpu
        .solver()?
        .getrs(job.shape.flag("trans"), &lu, &pivots, &b)?;
    job.store(&b, Whole, "b")
}

pub fn invert(job: &Job) -> Result<()> {
    let (lu, pivots) = load_factors(job)?;
    job.prepare_output("a", Whole)?;
    // LAPACK solves X A = I, which makes the left residual the small one.
    let adjoint = job.identity(lu.rows(), lu.cols())?;
    job.gpu.solver()?.getrs(b'C', &lu, &pivots, &adjoint)?;
    job.assign(&lu, &adjoint, b'C')?;
    job.store(&lu, Whole, "a")
}

/// Loads `b`, which the solution will replace.
pub fn right_hand_sides(job: &Job) -> Result<Matrix> {
    let b = job.load_whole("b")?;
    job.prepare_output("b", Whole).map(|()| b)
}

fn load_factors(job: &Job) -> Result<(Matrix, Matrix)> {
    let pivots = job.read(job.call.array("ipiv"))?;
    // A pivot outside the matrix would be a wild access on the device.
    require(
        pivots
            .iter()
            .all(|row| (1.0..=job.shape.n as f64).contains(&row.re)),
        Reason::InvalidArgument,
    )?;
    job.require_nonzero_diagonal()?;
    Ok((job.load_whole("a")?, job.send(pivots, NumberType::Int64)?))
}
