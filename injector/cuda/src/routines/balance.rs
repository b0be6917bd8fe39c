//! Balancing a general matrix, as LAPACK does before it looks for eigenvalues. Without it, the small
//! eigenvalues of a badly scaled matrix lose their digits.

use gpu_offload_call::View;

/// The diagonal similarity D⁻¹ A D that gives each row and its column similar norms.
pub struct Balance {
    /// The diagonal of D: powers of two, so that scaling is exact.
    pub scale: Vec<f64>,
    /// Whether a row or a column is zero off the diagonal, so that LAPACK would also permute.
    pub reducible: bool,
    /// The one-norm of the balanced matrix.
    pub norm: f64,
}

/// Squared norms of the rows and the columns of a scaled matrix.
struct Norms {
    rows: Vec<f64>,
    cols: Vec<f64>,
}

impl Balance {
    /// Gives `None` if the factors grow beyond what 32-bit numbers could be scaled by safely.
    pub fn of(a: View) -> Option<Self> {
        const EXTREME: f64 = 1e12;
        let n = a.rows();
        let mut scale = vec![1.0; n];
        let (mut norm, mut off_rows, mut off_cols) = (0.0, vec![false; n], vec![false; n]);
        loop {
            // One pass by columns finds whether any index needs a change; most matrices need none.
            let mut norms = Norms {
                rows: vec![0.0; n],
                cols: vec![0.0; n],
            };
            for (col, off_col) in off_cols.iter_mut().enumerate() {
                let mut sum = 0.0;
                for (row, off_row) in off_rows.iter_mut().enumerate() {
                    let square = scaled_square(a, &scale, row, col);
                    norms.rows[row] += square;
                    norms.cols[col] += square;
                    sum += square.sqrt();
                    *off_row |= row != col && square > 0.0;
                    *off_col |= row != col && square > 0.0;
                }
                norm = if col == 0 { sum } else { sum.max(norm) };
            }
            let mut changed = false;
            for i in 0..n {
                let factor = factor(norms.cols[i].sqrt(), norms.rows[i].sqrt());
                if factor != 1.0 {
                    norms.rescale(a, &mut scale, i, factor);
                    changed = true;
                }
            }
            if scale
                .iter()
                .any(|factor| !(1.0 / EXTREME..EXTREME).contains(factor))
            {
                return None;
            }
            if !changed {
                return Some(Self {
                    scale,
                    reducible: off_rows.contains(&false) || off_cols.contains(&false),
                    norm,
                });
            }
        }
    }

    pub fn is_identity(&self) -> bool {
        self.scale.iter().all(|&factor| factor == 1.0)
    }
}

impl Norms {
    /// Scales index `i`, and mends the norms of those that follow it.
    fn rescale(&mut self, a: View, scale: &mut [f64], i: usize, factor: f64) {
        let square = factor * factor;
        for j in i + 1..a.rows() {
            self.rows[j] += scaled_square(a, scale, j, i) * (square - 1.0);
            self.cols[j] += scaled_square(a, scale, i, j) * (1.0 / square - 1.0);
        }
        scale[i] *= factor;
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
