//! Balancing a general matrix, as LAPACK does before it looks for eigenvalues. Without it, the small
//! eigenvalues of a badly scaled matrix lose their digits.

use std::ops::Range;

use gpu_offload_call::View;
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Result, require};

use crate::host_matrix::in_parallel;

/// The diagonal similarity D⁻¹ A D that gives each row and its column similar norms.
pub struct Balance {
    /// The diagonal of D: powers of two, so that scaling is exact.
    pub scale: Vec<f64>,
    /// The fewest nonzero entries that any row or column has off the diagonal.
    pub sparsest: usize,
    /// The one-norm of the balanced matrix.
    pub norm: f64,
}

/// What a pass over some columns of a scaled matrix finds.
struct Norms {
    /// Of each row, and of each of those columns.
    rows: Vec<Line>,
    cols: Vec<Line>,
    /// The largest one-norm of a column.
    one_norm: f64,
}

#[derive(Clone, Copy, Default)]
struct Line {
    squared_norm: f64,
    /// Its nonzero entries off the diagonal.
    nonzeros: usize,
}

impl Balance {
    /// Declines if the factors grow beyond what 32-bit numbers could be scaled by safely.
    pub fn of(a: View) -> Result<Self> {
        const EXTREME: f64 = 1e12;
        let mut scale = vec![1.0; a.rows()];
        loop {
            // One pass finds whether any index needs a change; most matrices need none.
            let mut norms = Norms::of(a, &scale)?;
            let mut changed = false;
            for i in 0..a.rows() {
                let [col, row] = [norms.cols[i], norms.rows[i]].map(|it| it.squared_norm.sqrt());
                let factor = factor(col, row);
                if factor != 1.0 {
                    norms.rescale(a, &mut scale, i, factor);
                    changed = true;
                }
            }
            let moderate = |factor| (1.0 / EXTREME..EXTREME).contains(factor);
            require(scale.iter().all(moderate), Reason::ExtremeScale)?;
            if !changed {
                let lines = norms.rows.iter().chain(&norms.cols);
                return Ok(Self {
                    scale,
                    sparsest: lines.map(|it| it.nonzeros).min().unwrap_or(0),
                    norm: norms.one_norm,
                });
            }
        }
    }

    pub fn is_identity(&self) -> bool {
        self.scale.iter().all(|&factor| factor == 1.0)
    }
}

impl Norms {
    /// The columns are grouped by their number alone, so the sums do not depend on the threads.
    fn of(a: View, scale: &[f64]) -> Result<Self> {
        const MOST_GROUPS: usize = 32;
        const NARROWEST: usize = 32;
        let n = a.cols();
        let width = n.div_ceil(MOST_GROUPS).max(NARROWEST);
        let groups = in_parallel(n.div_ceil(width), |group| {
            Self::of_columns(a, scale, group * width..n.min((group + 1) * width))
        });
        let whole = groups.into_iter().reduce(Self::join);
        whole.ok_or(Reason::NothingToCompute.into())
    }

    fn of_columns(a: View, scale: &[f64], cols: Range<usize>) -> Self {
        let (mut rows, mut one_norm) = (vec![Line::default(); a.rows()], 0.0_f64);
        let cols = cols.map(|col| {
            let (mut column, mut sum) = (Line::default(), 0.0);
            for (row, line) in rows.iter_mut().enumerate() {
                let squared_norm = scaled_square(a, scale, row, col);
                let entry = Line {
                    squared_norm,
                    nonzeros: usize::from(row != col && squared_norm > 0.0),
                };
                line.add(entry);
                column.add(entry);
                sum += squared_norm.sqrt();
            }
            one_norm = one_norm.max(sum);
            column
        });
        let cols = cols.collect();
        Self {
            rows,
            cols,
            one_norm,
        }
    }

    fn join(mut self, next: Self) -> Self {
        for (line, more) in self.rows.iter_mut().zip(next.rows) {
            line.add(more);
        }
        self.cols.extend(next.cols);
        self.one_norm = self.one_norm.max(next.one_norm);
        self
    }

    /// Scales index `i`, and mends the norms of those that follow it.
    fn rescale(&mut self, a: View, scale: &mut [f64], i: usize, factor: f64) {
        let square = factor * factor;
        for j in i + 1..a.rows() {
            self.rows[j].squared_norm += scaled_square(a, scale, j, i) * (square - 1.0);
            self.cols[j].squared_norm += scaled_square(a, scale, i, j) * (1.0 / square - 1.0);
        }
        scale[i] *= factor;
    }
}

impl Line {
    fn add(&mut self, more: Self) {
        self.squared_norm += more.squared_norm;
        self.nonzeros += more.nonzeros;
    }
}

fn scaled_square(a: View, scale: &[f64], row: usize, col: usize) -> f64 {
    (a.get(row, col) * (scale[col] / scale[row])).norm_sqr()
}

/// The power of two that evens out a column's and a row's norm, if it shrinks their sum by 5%.
fn factor(col: f64, row: f64) -> f64 {
    if !(col > 0.0 && row > 0.0) {
        return 1.0;
    }
    let factor = ((row / col).log2() / 2.0).round().exp2();
    if col * factor + row / factor < 0.95 * (col + row) {
        factor
    } else {
        1.0
    }
}
