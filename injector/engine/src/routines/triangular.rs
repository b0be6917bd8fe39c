//! Triangular matrices: trtrs and trtri.

use gpu_offload_call::{Diagonal, Part};
use gpu_offload_cuda::{Matrix, Result, Triangular};

use super::lu::right_hand_sides;
use crate::job::Job;

pub fn solve(job: &Job) -> Result<()> {
    let (a, _) = load(job)?;
    let b = right_hand_sides(job)?;
    job.gpu.blas.trsm(
        Triangular::new(b'L', job.shape.flag("uplo"), job.shape.flag("trans")),
        1.0,
        &a,
        &b,
    )?;
    job.store(&b, Part::Whole, "b")
}

pub fn invert(job: &Job) -> Result<()> {
    let (a, part) = load(job)?;
    job.prepare_output("a", part)?;
    let inverse = job.identity(a.rows(), a.cols())?;
    job.gpu.blas.trsm(
        Triangular::new(b'R', job.shape.flag("uplo"), b'N'),
        1.0,
        &a,
        &inverse,
    )?;
    job.store(&inverse, part, "a")
}

/// A unit diagonal arrives on the device as ones.
fn load(job: &Job) -> Result<(Matrix, Part)> {
    let unit = job.shape.flag("diag") == b'U';
    if !unit {
        job.require_nonzero_diagonal()?;
    }
    let part = job.triangle(if unit {
        Diagonal::Unit
    } else {
        Diagonal::Stored
    });
    Ok((job.load(job.call.array("a"), part)?.0, part))
}
