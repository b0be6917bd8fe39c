//! Symmetric and Hermitian eigenproblems, standard and generalised.
//!
//! All go through cuSOLVER's syevd. Most of its time is the reduction to tridiagonal form, so a
//! subset is cut from the whole spectrum.

use std::ops::Range;

use gpu_offload_call::{Diagonal, Part};
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Fault, Matrix, Result, Step, Triangular, require};
use gpu_offload_verify::equations::Equations;

use super::check::Check;
use super::cholesky;
use super::similarity::Reflection;
use crate::job::Job;

pub fn run(job: &Job) -> Result<()> {
    let (call, n) = (job.call, job.shape.n as usize);
    let vectors = job.shape.flag("jobz") == b'V';
    job.require_room(Step::Syevd { vectors }, n, n)?;
    let target = if call.has("z") { "z" } else { "a" };
    let a = job.hermitian(&job.load_lower("a", Diagonal::Real)?)?;
    let factor = call
        .has("b")
        .then(|| cholesky::load_and_factor(job, "b"))
        .transpose()?;
    // Where eigenvalues are chosen by value, the caller may have made room for only a few vectors.
    if vectors && job.shape.flag("range") != b'V' {
        job.prepare_output(target, Part::Whole)?;
    }
    if let Some(lower) = &factor {
        to_standard_form(job, &a, lower)?;
    }

    let (values, all_vectors) = decompose(job, a, vectors)?;
    let chosen = choose(job, &values)?;
    require_accuracy(job, &values, &chosen)?;

    if vectors && !chosen.is_empty() {
        let z = all_vectors.columns(chosen.clone());
        match factor.as_ref().map(|lower| (lower, call.int("itype"))) {
            Some((lower, 3)) => {
                job.multiply_triangular(Triangular::new(b'L', b'L', b'N'), 1.0, lower, &z)?
            }
            Some((lower, _)) => {
                job.gpu
                    .blas
                    .trsm(Triangular::new(b'L', b'L', b'C'), 1.0, lower, &z)?
            }
            None => {}
        }
        job.store(&z, Part::Whole, target)?;
    }
    if let Some(lower) = factor {
        job.store_lower(lower, "b")?;
    }

    job.put("w", values[chosen.clone()].iter().copied());
    if call.has("m") {
        job.put("m", [chosen.len() as f64]);
    }
    if vectors && call.has("ifail") {
        job.put("ifail", chosen.map(|_| 0.0));
    } else if vectors && call.has("isuppz") && job.shape.flag("range") != b'V' && chosen.len() == n
    {
        // LAPACK gives supports only for the whole spectrum. Every row may be nonzero.
        job.put("isuppz", chosen.flat_map(|_| [1.0, n as f64]));
    }
    Ok(())
}

/// The rising eigenvalues of a Hermitian matrix, and a matrix that holds its eigenvectors if asked.
///
/// cuSOLVER's reduction to tridiagonal form silently loses orthogonality where a column is
/// or becomes so small that its squares underflow. In another basis rounding errors keep every
/// column above that. They also spoil exact zeros, so that is only the second try.
pub fn decompose(job: &Job, a: Matrix, vectors: bool) -> Result<(Vec<f64>, Matrix)> {
    let (check, n, norm) = (Check::new(job), a.rows(), job.gpu.blas.norm(&a)?);
    let attempt = |basis: Option<Reflection>| {
        let (z, w) = (job.copy(&a)?, Matrix::new(&job.gpu.pool, n, 1, job.real())?);
        basis.iter().try_for_each(|it| it.transform(job, &z))?;
        job.gpu.solver()?.syevd(vectors, &z, &w)?;
        let found = job.fetch(&w)?;
        let values: Vec<f64> = found.iter().map(|value| value.re).collect();
        let residual = if vectors {
            basis.iter().try_for_each(|it| it.apply(job, &z))?;
            let (z, w) = (check.result(&z), check.diagonal(&values));
            check.hermitian_eigenvectors(&check.matrix(&a, norm), [&z, &w])
        } else {
            check.traces(&a, norm, &found)?
        };
        check.require(residual, job.noise(n))?;
        require(values.is_sorted(), Reason::FailedCheck).map(|()| (values, z))
    };
    match attempt(None) {
        Err(Fault::Declined(Reason::FailedCheck | Reason::NotFinite | Reason::NoConvergence)) => {
            attempt(Some(Reflection::new(job, n)?))
        }
        first => first,
    }
}

/// With B = L Lᴴ, replaces A by L⁻¹ A L⁻ᴴ for the first type of problem, and by Lᴴ A L for the others.
fn to_standard_form(job: &Job, a: &Matrix, lower: &Matrix) -> Result<()> {
    let blas = &job.gpu.blas;
    if job.call.int("itype") == 1 {
        blas.trsm(Triangular::new(b'L', b'L', b'N'), 1.0, lower, a)?;
        blas.trsm(Triangular::new(b'R', b'L', b'C'), 1.0, lower, a)?;
    } else {
        job.multiply_triangular(Triangular::new(b'L', b'L', b'C'), 1.0, lower, a)?;
        job.multiply_triangular(Triangular::new(b'R', b'L', b'N'), 1.0, lower, a)?;
    }
    // The mean with its adjoint is exactly Hermitian.
    blas.add(0.5, (&job.adjoint(a)?, b'N'), 0.5, a)?;
    job.require_moderate(blas.norm(a)?)
}

/// The places, among the rising `values`, of those that the call asks for.
fn choose(job: &Job, values: &[f64]) -> Result<Range<usize>> {
    match job.shape.flag("range") {
        b'I' => Ok(job.call.int("il") as usize - 1..job.call.int("iu") as usize),
        b'V' => {
            let doubt = job.noise(values.len()) * largest(values);
            let bounds = ["vl", "vu"].map(|name| job.call.scalar(name).re);
            let clear = |bound: &f64| values.iter().all(|value| (value - bound).abs() > doubt);
            require(bounds.iter().all(clear), Reason::Borderline)?;
            let [start, end] = bounds.map(|bound| values.partition_point(|&value| value <= bound));
            Ok(start..end)
        }
        _ => Ok(0..values.len()),
    }
}

/// A program that sets a tiny `abstol` wants small eigenvalues to their own digits, which bisection
/// can give. Ours are accurate relative to the largest, so one that loses half of them is declined.
fn require_accuracy(job: &Job, values: &[f64], chosen: &Range<usize>) -> Result<()> {
    let asked = job.call.has("abstol").then(|| job.call.scalar("abstol").re);
    let Some(abstol) = asked.filter(|&abstol| abstol > 0.0) else {
        return Ok(());
    };
    let error = job.epsilon() * largest(values);
    let is_met = |value: &f64| error <= abstol + job.epsilon().sqrt() * value.abs();
    require(
        values[chosen.clone()].iter().all(is_met),
        Reason::Borderline,
    )
}

fn largest(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |peak, value| value.abs().max(peak))
}
