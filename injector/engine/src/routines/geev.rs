//! General eigenproblems: geev, and geevx with balancing and no condition numbers.

use std::ops::Range;

use gpu_offload_call::Part::Whole;
use gpu_offload_call::{Number, View};
use gpu_offload_common::{Precision, Reason};
use gpu_offload_cuda::{Matrix, Result, Step, require};
use gpu_offload_verify::HostOperator;
use gpu_offload_verify::equations::Equations;

use super::balance::Balance;
use super::check::Check;
use crate::host_matrix::in_parallel;
use crate::job::Job;

pub fn run(job: &Job) -> Result<()> {
    let (call, n) = (job.call, job.shape.n as usize);
    let vectors = job.shape.vectors();
    job.require_room(Step::Geev { vectors }, n, n)?;
    let a = job.load_whole("a")?;
    let balance = balance(job, &a)?;
    if !balance.is_identity() {
        job.scale(b'L', balance.scale.iter().map(|factor| 1.0 / factor), &a)?;
        job.scale(b'R', balance.scale.iter().copied(), &a)?;
    }

    let complex = job.precision.is_complex();
    job.prepare_output("vr", Whole)?;
    let Eigen {
        values,
        right,
        schur,
        norm,
    } = decompose(job, &a)?;
    let columns = columns_of_vectors(&values, complex)?;
    if let Some(right) = right {
        if call.has("scale") {
            store_schur_form(job, &schur, norm, &values)?;
        }
        if !balance.is_identity() {
            job.scale(b'L', balance.scale.iter().copied(), &right)?;
        }
        let host = job.fetch_whole(&right)?;
        let vector = |index: usize| host.view.block(0..n, columns[index].clone());
        let sound = in_parallel(columns.len(), |index| normalise(vector(index), complex));
        require(!sound.contains(&false), Reason::FailedCheck)?;
        host.send(job.gpu.stream, &right)?;
        job.store(&right, Whole, "vr")?;
    }
    put_eigenvalues(job, values);
    if call.has("scale") {
        job.put("ilo", [1.0]);
        job.put("ihi", [n as f64]);
        job.put("abnrm", [balance.norm]);
        job.put("scale", balance.scale);
    }
    Ok(())
}

/// How LAPACK would balance `a`. This declines a matrix that is not for cuSOLVER.
pub fn balance(job: &Job, a: &Matrix) -> Result<Balance> {
    let n = job.shape.n as usize;
    let balance = Balance::of(job.fetch_whole(a)?.view)?;
    // LAPACK reads some eigenvalues of such a matrix off its diagonal, exactly, and reports which.
    require(balance.sparsest > 0, Reason::UnsupportedOption)?;
    // On sparse matrices that stall the QR algorithm's usual shifts, such as a cyclic permutation,
    // cuSOLVER's zgeev traps, which ends the server. Another basis would avoid
    // that, but also cost banded and block matrices the digits that their zeros protect.
    let may_trap = job.precision == Precision::Z && 2 * balance.sparsest < n - 1;
    require(!may_trap, Reason::UnsupportedOption)?;
    Ok(balance)
}

/// cuSOLVER's eigenvalues of A, which it overwrites, and its right eigenvectors if there is a place.
pub fn eigenvalues(job: &Job, a: &Matrix, right: Option<&Matrix>) -> Result<Vec<Number>> {
    let w = job.matrix(a.rows(), if job.precision.is_complex() { 1 } else { 2 })?;
    job.gpu.solver()?.geev(a, &w, right)?;
    let mut values = job.fetch(&w)?;
    for (row, imaginary) in values.split_off(a.rows()).into_iter().enumerate() {
        values[row].im = imaginary.re;
    }
    Ok(values)
}

pub fn put_eigenvalues(job: &Job, values: Vec<Number>) {
    if job.precision.is_complex() {
        job.put("w", values);
    } else {
        job.put("wr", values.iter().map(|value| value.re));
        job.put("wi", values.iter().map(|value| value.im));
    }
}

struct Eigen {
    values: Vec<Number>,
    /// The right eigenvectors, if the call asks for them.
    right: Option<Matrix>,
    /// What cuSOLVER left in place of its input.
    schur: Matrix,
    /// The Frobenius norm of that input.
    norm: f64,
}

/// Checks cuSOLVER's results against A, which is kept.
fn decompose(job: &Job, a: &Matrix) -> Result<Eigen> {
    let (n, complex) = (a.rows(), job.precision.is_complex());
    let schur = job.copy(a)?;
    let right = job.shape.vectors().then(|| job.matrix(n, n)).transpose()?;
    let values = eigenvalues(job, &schur, right.as_ref())?;

    let (check, norm) = (Check::new(job), job.gpu.blas.norm(a)?);
    let mut residual = check.traces(a, norm, &values)?;
    if let Some(right) = &right {
        let w = check.on_host(match complex {
            true => HostOperator::diagonal(values.clone()),
            false => HostOperator::paired_eigenvalues(values.clone()),
        });
        let pairs = check.eigenvectors(&check.matrix(a, norm), [&check.result(right), &w]);
        residual = residual.max(pairs);
    }
    check.require(residual, job.noise(n))?;
    Ok(Eigen {
        values,
        right,
        schur,
        norm,
    })
}

/// Stores in `a` the Schur form of a matrix with this `norm`, which cuSOLVER leaves without
/// promising it. It is taken if it has that norm, the eigenvalues on its diagonal in LAPACK's
/// standard blocks, and zeros below those.
pub fn store_schur_form(job: &Job, schur: &Matrix, norm: f64, values: &[Number]) -> Result<()> {
    let (n, blocks) = (
        schur.rows(),
        columns_of_vectors(values, job.precision.is_complex())?,
    );
    let doubt = job.noise(n) * norm;
    require(
        (job.gpu.blas.norm(schur)? - norm).abs() <= doubt,
        Reason::FailedCheck,
    )?;
    let host = job.fetch_whole(schur)?;
    let t = host.view;
    let is_standard = |block: &Range<usize>| {
        let (first, last, value) = (block.start, block.end - 1, values[block.start]);
        let found = match block.len() {
            1 => t.get(first, first),
            _ => Number::new(
                t.get(first, first).re,
                (-t.get(first, last).re * t.get(last, first).re).sqrt(),
            ),
        };
        let mut below = block
            .clone()
            .flat_map(|col| t.block(block.end..n, col..col + 1).entries());
        (found - value).norm() <= doubt
            && t.get(first, first) == t.get(last, last)
            && below.all(|entry| entry == Number::ZERO)
    };
    require(blocks.iter().all(is_standard), Reason::FailedCheck)?;
    job.store(schur, Whole, "a")
}

/// The columns of each eigenvector. For a real matrix, conjugate eigenvalues are side by side, the
/// positive imaginary part first, and share two columns: a vector's real and imaginary part.
fn columns_of_vectors(values: &[Number], complex: bool) -> Result<Vec<Range<usize>>> {
    let (mut col, mut columns) = (0, Vec::new());
    while let Some(value) = values.get(col) {
        let paired = !complex && value.im != 0.0;
        let has_partner = value.im > 0.0 && values.get(col + 1) == Some(&value.conj());
        require(!paired || has_partner, Reason::FailedCheck)?;
        columns.push(col..col + 1 + usize::from(paired));
        col += 1 + usize::from(paired);
    }
    Ok(columns)
}

/// Gives an eigenvector, in one column or two, a norm of 1 and a real largest entry, as LAPACK does.
/// Says whether it could, which it cannot for a vector of zeros.
fn normalise(vector: View, complex: bool) -> bool {
    let paired = vector.cols() == 2;
    let entry = |row| {
        if paired {
            Number::new(vector.get(row, 0).re, vector.get(row, 1).re)
        } else {
            vector.get(row, 0)
        }
    };
    let (mut sum, mut largest, mut at) = (0.0, 0.0, 0);
    for row in 0..vector.rows() {
        let square = entry(row).norm_sqr();
        sum += square;
        if square > largest {
            (largest, at) = (square, row);
        }
    }
    let phase = if paired || complex {
        entry(at).conj() / largest.sqrt()
    } else {
        Number::ONE
    };
    let factor = phase / sum.sqrt();
    for row in 0..vector.rows() {
        let mut value = entry(row) * factor;
        if row == at {
            value.im = 0.0;
        }
        vector.set(row, 0, value);
        if paired {
            vector.set(row, 1, value.im);
        }
    }
    factor.is_finite()
}
