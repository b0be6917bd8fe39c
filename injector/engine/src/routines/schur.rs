//! gees: A = Z T Zᴴ.
//!
//! cuSOLVER's geev leaves T in place of its input, but keeps Z to itself. So A is given to it inside
//! a matrix that is block triangular already:
//!
//! ```text
//! | E  ones  0    0    |
//! | 0  A     I    0    |
//! | 0  0     4 I  ones |
//! | 0  0     0    E    |
//! ```
//!
//! Every rotation of A's rows also turns the I beside it, which so ends as Zᴴ.
//!
//! The rest keeps geev from balancing A, after which Z would not be unitary. A is scaled to be small
//! beside the row and the column of ones, so each row of the whole is about as long as its column.
//! E is large, full and of order two, so geev cannot first set the border aside as triangular. No
//! entry of the border ever mixes with one of A, so it costs no accuracy.

use std::iter::repeat_n;
use std::ops::Range;

use gpu_offload_call::Part::Whole;
use gpu_offload_cuda::{Result, Step};
use gpu_offload_verify::equations::Equations;

use super::check::Check;
use super::geev;
use crate::job::Job;

pub fn run(job: &Job) -> Result<()> {
    let (blas, n) = (&job.gpu.blas, job.shape.n as usize);
    let (order, middle, beside) = (2 * n + 4, 2..n + 2, n + 2..2 * n + 2);
    job.require_room(Step::Geev { vectors: true }, order, order)?;
    let a = job.load_whole("a")?;
    geev::balance(job, &a)?;
    job.prepare_output("a", Whole)?;
    job.prepare_output("vs", Whole)?;

    // Powers of two scale exactly.
    let norm = blas.norm(&a)?;
    let unit = (norm * (n as f64).sqrt()).log2().ceil().exp2();
    let bordered = job.zeros(order, order)?;
    let block =
        |rows: &Range<usize>, cols: &Range<usize>| bordered.block(rows.clone(), cols.clone());
    let (t, turned) = (block(&middle, &middle), block(&middle, &beside));
    blas.add(1.0 / unit, (&a, b'N'), 0.0, &t)?;
    let ones = job.send(repeat_n(1.0, n), job.own())?;
    job.assign(&block(&(0..1), &middle), &ones, b'T')?;
    job.assign(&turned.diagonal(), &ones, b'T')?;
    blas.add(4.0, (&ones, b'T'), 0.0, &block(&beside, &beside).diagonal())?;
    job.assign(&block(&beside, &(order - 1..order)), &ones, b'N')?;
    let e = job.send(
        [8.0, 4.0, 4.0, 0.0].map(|entry| entry * (n + 1) as f64),
        job.own(),
    )?;
    for start in [0, order - 2] {
        let corner = block(&(start..start + 2), &(start..start + 2));
        job.assign(&corner.columns(0..1), &e.top(2), b'N')?;
        job.assign(&corner.columns(1..2), &e.below(2), b'N')?;
    }

    // Without eigenvectors to find, geev would not finish T.
    let values = geev::eigenvalues(job, &bordered, Some(&job.matrix(order, order)?))?;
    let values: Vec<_> = values[middle].iter().map(|value| value * unit).collect();
    let (z, schur) = (job.adjoint(&turned)?, job.matrix(n, n)?);
    blas.add(unit, (&t, b'N'), 0.0, &schur)?;
    let check = Check::new(job);
    let residual = check.similarity(
        &check.matrix(&a, norm),
        [&check.result(&z), &check.result(&schur)],
    );
    check.require(residual, job.noise(n))?;

    geev::store_schur_form(job, &schur, norm, &values)?;
    if job.shape.vectors() {
        job.store(&z, Whole, "vs")?;
    }
    geev::put_eigenvalues(job, values);
    job.put("sdim", [0.0]);
    Ok(())
}
