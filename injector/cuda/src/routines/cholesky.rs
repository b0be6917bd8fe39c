//! Cholesky: posv, potrf, potrs and potri.

use gpu_offload_common::Reason;

use super::lu::right_hand_sides;
use crate::cuda::Triangular;
use crate::fault::{Result, require};
use crate::job::Job;
use crate::matrix::Matrix;
use crate::transfer::{Diagonal, Part};

/// potrf, and posv, which also solves.
pub fn factor(job: &Job) -> Result<()> {
    let b = job
        .call
        .has("b")
        .then(|| right_hand_sides(job))
        .transpose()?;
    let lower = load_and_factor(job, "a")?;
    if let Some(b) = b {
        substitute(job, &lower, &b)?;
    }
    job.store_lower(lower, "a")
}

pub fn solve(job: &Job) -> Result<()> {
    job.require_nonzero_diagonal()?;
    substitute(
        job,
        &job.load_lower("a", Diagonal::Stored)?,
        &right_hand_sides(job)?,
    )
}

pub fn invert(job: &Job) -> Result<()> {
    job.require_nonzero_diagonal()?;
    let lower = job.load_lower("a", Diagonal::Stored)?;
    job.expect("a", job.triangle(Diagonal::Stored))?;
    let inverse = job.identity(lower.rows(), lower.cols())?;
    job.gpu
        .blas
        .trsm(Triangular::new(b'R', b'L', b'N'), 1.0, &lower, &inverse)?;
    job.gpu
        .blas
        .rank_k(true, [b'L', b'C'], 1.0, (&inverse, None), 0.0, &lower)?;
    drop(inverse);
    job.store_lower(lower, "a")
}

/// The lower factor of the argument `name`, which the factor will replace.
pub fn load_and_factor(job: &Job, name: &'static str) -> Result<Matrix> {
    let lower = job.load_lower(name, Diagonal::Real)?;
    job.expect(name, job.triangle(Diagonal::Real))?;
    job.gpu.solver()?.potrf(&lower)?;
    // Each pivot is what cancellation leaves of its diagonal entry. If that is only rounding
    // errors, the CPU might find it negative, and the program expects that error.
    let noise = job.noise(lower.rows());
    let mut pivots = job
        .fetch_diagonal(&lower)?
        .into_iter()
        .zip(job.call.view(name).diagonal());
    require(
        pivots.all(|(root, entry)| root.re * root.re > noise * entry.re),
        Reason::Singular,
    )?;
    Ok(lower)
}

fn substitute(job: &Job, lower: &Matrix, b: &Matrix) -> Result<()> {
    for trans in [b'N', b'C'] {
        job.gpu
            .blas
            .trsm(Triangular::new(b'L', b'L', trans), 1.0, lower, b)?;
    }
    job.store(b, Part::Whole, "b")
}
