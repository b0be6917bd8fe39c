//! QR with column pivoting: geqp3, and the least squares of gelsy.
//!
//! Each pivot depends on the last reflector's effect on every column, so there is one pass over the
//! matrix for each. That is bound by the memory's speed, where a GPU is far ahead.

use gpu_offload_call::Diagonal;
use gpu_offload_call::NumberType;
use gpu_offload_call::Part::{self, Whole};
use gpu_offload_common::Precision;
use gpu_offload_cuda::{Matrix, Result, Triangular};
use gpu_offload_kernels::Array;
use gpu_offload_kernels::householder::{
    ColumnNorms, MakeReflector, PivotColumn, ReflectColumns, gain_for,
};
use gpu_offload_verify::HostOperator;

use super::check::Check;
use super::condition::effective_rank;
use super::permutation::{counted_from_one, inverse, natural};
use super::qr::Qr;
use crate::job::Job;
use crate::link::arrive;

/// Which column is eliminated next.
pub enum Pivoting<'a> {
    /// So many stay where they are. After those, the longest.
    LongestAfter(usize),
    /// The earliest whose norm has not fallen below its own threshold.
    EarliestAbove(&'a [f64]),
}

pub fn factor(job: &Job) -> Result<()> {
    let (qr, order) = load_and_factor(job)?;
    job.store(&qr.tau, Whole, "tau")?;
    job.put("jpvt", counted_from_one(&order));
    Ok(())
}

pub fn least_squares(job: &Job) -> Result<()> {
    let ((rows, cols), host) = (job.sizes(), job.call.array("b"));
    let (b, _) = job.load(host.block(0..rows, 0..host.cols()), Whole)?;
    job.prepare_output("b", Whole)?;
    let (qr, order) = load_and_factor(job)?;
    let (rcond, noise) = (job.call.scalar("rcond").re, job.noise(rows.max(cols)));
    let rank = effective_rank(
        job.fetch_whole(&qr.factors.top(rows.min(cols)))?.view,
        rcond,
        noise,
    )?;

    qr.q.apply(job, b'C', &b)?;
    let y = if rank == cols {
        let r = Triangular::new(b'L', b'U', b'N');
        job.gpu.blas.trsm(r, 1.0, &qr.triangle(), &b.top(rank))?;
        b.top(rank)
    } else {
        shortest_solution(job, &job.upper(&qr.factors.top(rank))?, &b.top(rank))?
    };
    let x = job.gather_rows(&y, &inverse(&order))?;
    if rows > cols {
        job.assign(&b.top(cols), &x, b'N')?;
    }
    job.store(if rows > cols { &b } else { &x }, Whole, "b")?;
    job.put("rank", [rank as f64]);
    job.put("jpvt", counted_from_one(&order));
    Ok(())
}

/// Factors `a` and stores its factors there. Gives them, and the columns' order.
fn load_and_factor(job: &Job) -> Result<(Qr, Vec<usize>)> {
    let (mut a, peak) = job.load(job.call.array("a"), Whole)?;
    job.prepare_output("a", Whole)?;
    let check = Check::new(job);
    let input = check.input(&a)?;
    let (mut first_order, mut fixed) = (natural(a.cols(), false), 0);
    for (col, flag) in job.read(job.call.array("jpvt"))?.iter().enumerate() {
        if flag.re != 0.0 {
            first_order.swap(col, fixed);
            fixed += 1;
        }
    }
    if fixed > 0 {
        a = job.gather_columns(&a, &first_order)?;
    }
    let (tau, order) = eliminate(job, &a, peak, Pivoting::LongestAfter(fixed))?;
    let order: Vec<_> = order.into_iter().map(|col| first_order[col]).collect();
    let storing = job.start_storing(&a, Whole, job.call.array("a"))?;
    let p = check.on_host(HostOperator::permutation(order.clone()));
    let qr = Qr::checked(job, &check, [&input, &p], a, tau)?;
    arrive([storing]).map(|()| (qr, order))
}

/// Factors A in place, as `geqp3` does, where no entry is far above `peak`. Gives `tau` and the
/// columns' order.
pub fn eliminate(
    job: &Job,
    a: &Matrix,
    peak: f64,
    pivoting: Pivoting,
) -> Result<(Matrix, Vec<usize>)> {
    let (rows, cols, gain) = (a.rows(), a.cols(), gain_for(peak));
    let (tau, squares) = (job.matrix(rows.min(cols), 1)?, squared_norms(job, a, gain)?);
    let origins = job.send_indexes(&natural(cols, false))?;
    let (fixed, thresholds) = match pivoting {
        Pivoting::LongestAfter(fixed) => (fixed, None),
        Pivoting::EarliestAbove(norms) => {
            let squared = norms.iter().map(|norm| (norm * gain).powi(2).min(f64::MAX));
            (0, Some(job.send(squared, squares.number())?))
        }
    };
    for k in 0..tau.rows() {
        let (v, tau) = (a.block(k..rows, k..k + 1).array(), tau.below(k).array());
        let reflector = MakeReflector {
            x: v,
            tau,
            v: Array::default(),
            gain,
        };
        if k < fixed {
            job.launch(reflector)?;
        } else {
            job.launch(PivotColumn {
                a: a.columns(k..cols).array(),
                squares: squares.below(k).array(),
                origins: origins.below(k).array(),
                thresholds: thresholds.as_ref().map(Matrix::array).unwrap_or_default(),
                reflector,
            })?;
        }
        let (c, squares) = (
            a.block(k..rows, k + 1..cols).array(),
            squares.below(k + 1).array(),
        );
        job.launch(ReflectColumns {
            v,
            tau,
            c,
            squares,
            gain,
        })?;
    }
    Ok((tau, job.fetch_indexes(&origins)?))
}

/// The norm of each column of A, whose largest entry is `peak`.
pub fn column_norms(job: &Job, a: &Matrix, peak: f64) -> Result<Vec<f64>> {
    let squares = job.fetch(&squared_norms(job, a, gain_for(peak))?)?;
    Ok(squares
        .iter()
        .map(|it| it.re.sqrt() / gain_for(peak))
        .collect())
}

fn squared_norms(job: &Job, a: &Matrix, gain: f64) -> Result<Matrix> {
    let squares = Matrix::new(&job.gpu.pool, a.cols(), 1, NumberType::Float(Precision::D))?;
    job.launch(ColumnNorms {
        a: a.array(),
        squares: squares.array(),
        gain,
    })?;
    Ok(squares)
}

/// The shortest Y with R Y = C, for a wide, upper trapezoidal R. It leaves R = [T 0] Z in the top
/// rows of `a`, as `tzrzf` does. With T's rows and columns reversed, that is a QR of R's adjoint.
fn shortest_solution(job: &Job, r: &Matrix, c: &Matrix) -> Result<Matrix> {
    let (rank, cols) = (r.rows(), r.cols());
    let reversed = natural(rank, true);
    let order: Vec<_> = reversed.iter().copied().chain(rank..cols).collect();
    let qr = Qr::of(job, job.gather(&job.adjoint(r)?, &order, &reversed)?)?;
    let y = job.zeros(cols, c.cols())?;
    job.assign(&y.top(rank), &job.gather_rows(c, &reversed)?, b'N')?;
    job.gpu.blas.trsm(
        Triangular::new(b'L', b'U', b'C'),
        1.0,
        &qr.triangle(),
        &y.top(rank),
    )?;
    qr.q.apply(job, b'N', &y)?;

    let factors = job.gather(&qr.factors, &order, &reversed)?;
    job.assign(&r.columns(0..rank), &factors.top(rank), b'C')?;
    job.assign(&r.columns(rank..cols), &factors.below(rank), b'T')?;
    job.store(r, Part::Upper(Diagonal::Stored), "a")?;
    job.gather_rows(&y, &order)
}
