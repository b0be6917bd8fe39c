//! R's own QR, behind `qr`, `lm` and `glm`: dqrdc2 and dqrls.
//!
//! It keeps the columns in order, but a column that has shrunk below `tol` times its first norm
//! when its turn comes is aliased, and goes to the end. So once those are known, this is an ordinary
//! QR, whose R also shows whether they were chosen rightly.

use gpu_offload_call::Diagonal;
use gpu_offload_call::Part::{self, Whole};
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Matrix, Result, Step, Triangular, require};

use super::pivoted_qr::{Pivoting, column_norms, eliminate};
use super::qr::Qr;
use super::reflectors::Reflectors;
use crate::job::Job;

/// R's test of a column.
struct Rule {
    /// Each column's first norm.
    norms: Vec<f64>,
    /// The least that must be left of it.
    thresholds: Vec<f64>,
    /// Relative to a norm, the rounding errors in what is left of a column.
    noise: f64,
}

pub fn run(job: &Job) -> Result<()> {
    let ((rows, cols), tol) = (job.sizes(), job.call.scalar("tol").re);
    require(tol.is_finite(), Reason::NotFinite)?;
    job.require_room(Step::Geqrf, rows, cols)?;
    let (a, peak) = job.load(job.call.array("a"), Whole)?;
    let y = job.call.has("y").then(|| job.load_whole("y")).transpose()?;
    job.prepare_output("a", Whole)?;
    let norms = column_norms(job, &a, peak)?;
    // Each column is judged by its own scale.
    for (col, &norm) in norms.iter().enumerate() {
        let underflowed = norm == 0.0
            && job
                .fetch(&a.columns(col..col + 1))?
                .iter()
                .any(|it| it.re != 0.0);
        require(!underflowed, Reason::ExtremeScale)?;
        job.require_moderate(norm)?;
    }
    let thresholds = norms
        .iter()
        .map(|&norm| tol * if norm == 0.0 { 1.0 } else { norm })
        .collect();
    let rule = Rule {
        norms,
        thresholds,
        noise: job.noise(rows.max(cols)),
    };

    let mut qr = Qr::of(job, job.copy(&a)?)?;
    let mut aliased = Vec::new();
    if !rule.confirms(job, &qr, &aliased)? {
        aliased = rule.find_aliased(job, &qr, peak)?;
        drop(qr);
        qr = Qr::of(job, job.gather_columns(&a, &order_with(&aliased, cols))?)?;
        require(rule.confirms(job, &qr, &aliased)?, Reason::Borderline)?;
    }
    let rank = rows.min(cols - aliased.len());
    require(rank > 0, Reason::NothingToCompute)?;

    let signs = Signs::of(job, &qr)?;
    if let Some(y) = y {
        fit(job, &qr, &signs.rows[..rank], y)?;
    }
    signs.store_factors(job, &qr)?;
    let labels = job.read(job.call.array("jpvt"))?;
    job.put("rank", [rank as f64]);
    job.put(
        "jpvt",
        order_with(&aliased, cols)
            .into_iter()
            .map(|col| labels[col]),
    );
    Ok(())
}

/// The columns' order, where the rising list `aliased` goes last.
fn order_with(aliased: &[usize], cols: usize) -> Vec<usize> {
    let kept = (0..cols).filter(|col| aliased.binary_search(col).is_err());
    kept.chain(aliased.iter().copied()).collect()
}

impl Rule {
    /// The columns that seem aliased. R has the same norms and angles as the matrix, and fewer rows.
    fn find_aliased(&self, job: &Job, unpivoted: &Qr, peak: f64) -> Result<Vec<usize>> {
        let (rows, cols) = job.sizes();
        let r = job.upper(&unpivoted.factors.top(rows.min(cols)))?;
        let (_, order) = eliminate(job, &r, peak, Pivoting::EarliestAbove(&self.thresholds))?;
        let pivots = order.into_iter().zip(job.fetch_diagonal(&r)?);
        let kept = pivots.take_while(|(col, pivot)| pivot.norm() >= self.thresholds[*col]);
        let kept: Vec<_> = kept.map(|(col, _)| col).collect();
        // Once every row has its column, no more are looked at.
        let end = if kept.len() == rows {
            kept[rows - 1]
        } else {
            cols
        };
        Ok((0..end)
            .filter(|col| kept.binary_search(col).is_err())
            .collect())
    }

    /// Whether R's own code is sure to find just these columns `aliased`, given the factors for that.
    fn confirms(&self, job: &Job, qr: &Qr, aliased: &[usize]) -> Result<bool> {
        let ((rows, cols), diagonal) = (job.sizes(), job.fetch_diagonal(&qr.factors)?);
        for (place, col) in order_with(aliased, cols).into_iter().enumerate() {
            let (turn, is_aliased) = (
                col - aliased.partition_point(|&it| it < col),
                place >= cols - aliased.len(),
            );
            let clearly_kept = || {
                let [least, _] = self.bounds(col, diagonal[place].norm(), self.norms[col]);
                least > self.thresholds[col]
            };
            if turn >= rows || (!is_aliased && clearly_kept()) {
                continue;
            }
            let column = job.fetch(&qr.factors.block(0..rows.min(place + 1), place..place + 1))?;
            let mut left: Vec<_> = column.iter().map(|entry| entry.norm()).collect();
            (1..left.len())
                .rev()
                .for_each(|row| left[row - 1] = left[row - 1].hypot(left[row]));
            let [least, most] =
                self.bounds(col, left[turn], self.last_computed(col, &left[..=turn]));
            let is_sure = if is_aliased {
                most < self.thresholds[col]
            } else {
                least > self.thresholds[col]
            };
            if !is_sure {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// R updates a column's norm from step to step, and computes it anew only when one step takes
    /// away all but a thousandth. Given what is `left` before each step, this is the last norm that
    /// it is sure to have computed.
    fn last_computed(&self, col: usize, left: &[f64]) -> f64 {
        left.windows(2).fold(self.norms[col], |computed, step| {
            let ([before, _], [_, after]) = (
                self.bounds(col, step[0], computed),
                self.bounds(col, step[1], computed),
            );
            if after < 1e-3 * before {
                step[1]
            } else {
                computed
            }
        })
    }

    /// What R may take a column's norm to be, where `left` is left of one that was `computed`.
    fn bounds(&self, col: usize, left: f64, computed: f64) -> [f64; 2] {
        let (drift, rounding) = (
            self.noise / 4.0 * computed * computed,
            self.noise * self.norms[col],
        );
        [
            (left * left - drift).max(0.0).sqrt() - rounding,
            (left * left + drift).sqrt() + rounding,
        ]
    }
}

/// How LINPACK's factors differ from LAPACK's. It also reflects a column that is zero below the
/// diagonal, but never the last row. Its reflectors are LAPACK's times `tau`, which is `qraux`.
struct Signs {
    /// For each row of R, one or minus one.
    rows: Vec<f64>,
    qraux: Vec<f64>,
}

impl Signs {
    fn of(job: &Job, qr: &Qr) -> Result<Self> {
        let (rows, cols) = job.sizes();
        let steps = job
            .fetch(&qr.tau)?
            .into_iter()
            .zip(job.fetch_diagonal(&qr.factors)?);
        let (signs, mut qraux): (Vec<_>, Vec<_>) = steps
            .enumerate()
            .map(|(row, (tau, pivot))| match tau.re {
                0.0 if row + 1 < rows && pivot.re != 0.0 => (-1.0, 2.0),
                tau if row + 1 == rows && tau != 0.0 => (-1.0, tau),
                tau => (1.0, tau),
            })
            .unzip();
        if rows <= cols {
            // A column with no reflector has the norm of what was left of it there.
            qraux.truncate(rows - 1);
            let last_row = job.copy(&qr.factors.block(rows - 1..rows, rows - 1..cols))?;
            qraux.extend(job.fetch(&last_row)?.iter().map(|entry| entry.norm()));
        }
        Ok(Self { rows: signs, qraux })
    }

    fn store_factors(self, job: &Job, qr: &Qr) -> Result<()> {
        let r = job.copy(&qr.factors.top(self.rows.len()))?;
        job.scale(b'L', self.rows, &r)?;
        job.store(&r, Part::Upper(Diagonal::Stored), "a")?;
        let reflectors = qr.factors.columns(0..r.rows());
        job.gpu.blas.scale(b'R', &qr.tau, &reflectors)?;
        job.store(&reflectors, Part::Lower(Diagonal::Unit), "a")?;
        job.put("qraux", self.qraux);
        Ok(())
    }
}

/// Stores the coefficients, residuals and effects of a fit with the columns that have `signs`.
fn fit(job: &Job, qr: &Qr, signs: &[f64], y: Matrix) -> Result<()> {
    let (rank, blas) = (signs.len(), &job.gpu.blas);
    let q = Reflectors::new(job, &qr.factors, &qr.tau.top(rank))?;
    q.apply(job, b'C', &y)?;
    let b = job.zeros(qr.factors.cols(), y.cols())?;
    job.assign(&b.top(rank), &y.top(rank), b'N')?;
    blas.trsm(
        Triangular::new(b'L', b'U', b'N'),
        1.0,
        &qr.factors.block(0..rank, 0..rank),
        &b.top(rank),
    )?;
    job.store(&b, Whole, "b")?;

    let residuals = job.zeros(y.rows(), y.cols())?;
    if rank < y.rows() {
        job.assign(&residuals.below(rank), &y.below(rank), b'N')?;
        q.apply(job, b'N', &residuals)?;
    }
    job.store(&residuals, Whole, "rsd")?;
    job.scale(b'L', signs.iter().copied(), &y.top(rank))?;
    job.store(&y, Whole, "qty")
}
