//! Level-2 BLAS. These pay where the matrix is kept, so that only vectors move.

use gpu_offload_call::{Diagonal, Number, Part};
use gpu_offload_common::{Family, Reason};
use gpu_offload_cuda::{Matrix, Result, Triangular, Vector, require};

use crate::job::Job;
use crate::link::arrive;

pub fn run(job: &Job) -> Result<()> {
    let (call, blas, family) = (job.call, &job.gpu.blas, job.shape.routine.family);
    let [uplo, trans, diag] = ["uplo", "trans", "diag"].map(|name| job.shape.flag(name));
    let part = match family {
        Family::Gemv => Part::Whole,
        Family::Symv => job.triangle(Diagonal::Real),
        _ if diag == b'U' => job.triangle(Diagonal::Unit),
        _ => job.triangle(Diagonal::Stored),
    };
    let result = if call.has("y") { "y" } else { "x" };
    if call.reads(result) {
        job.prepare_output_by_blocks(result, Part::Whole)?;
    }
    let start = |name| -> Result<_> {
        let (host, is_read) = (call.array(name), call.reads(name));
        let row = job.matrix(1, host.cols())?;
        Ok((
            is_read.then(|| job.operands.upload(host, Part::Whole, &row)),
            row,
        ))
    };
    let (x, y) = (start("x")?, call.has("y").then(|| start("y")).transpose()?);
    let a = job.operands.read_only(call.array("a"), part)?;
    let arrived = |(loading, row), increment| -> Result<_> {
        arrive(loading)?;
        let entries = conjugate_if_asked(job, row)?;
        Ok(Vector {
            entries,
            is_reversed: call.int(increment) < 0,
        })
    };
    let x = arrived(x, "incx")?;
    let computed = match y {
        Some(y) => {
            let (y, alpha, beta) = (
                arrived(y, "incy")?,
                scalar(job, "alpha")?,
                scalar(job, "beta")?,
            );
            match family {
                Family::Gemv => blas.gemv(alpha, (&a, trans), &x, beta, &y)?,
                _ => blas.symv(alpha, (&a, uplo), &x, beta, &y)?,
            }
            y
        }
        None => {
            let how = Triangular {
                diag,
                ..Triangular::new(b'L', uplo, trans)
            };
            blas.trmv_or_trsv(family == Family::Trsv, how, &a, &x)?;
            x
        }
    };
    job.store(
        &conjugate_if_asked(job, computed.entries)?,
        Part::Whole,
        result,
    )
}

/// A call with the conjugate of A is the conjugate of a call with A on the conjugates of all else.
fn conjugate_if_asked(job: &Job, row: Matrix) -> Result<Matrix> {
    if !job.call.is_conjugate() {
        return Ok(row);
    }
    let column = job.adjoint(&row)?;
    Ok(column.window(0, (1, column.rows()), 1))
}

fn scalar(job: &Job, name: &str) -> Result<Number> {
    let value = job.call.scalar(name);
    require(value.is_finite(), Reason::NotFinite)?;
    Ok(if job.call.is_conjugate() {
        value.conj()
    } else {
        value
    })
}
