//! Copying the part of a matrix that a routine refers to.

use crate::{Array, Grid, Kernel, Scalar, Thread};

/// Copies a matrix or one of its triangles, with zeros for the other.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CopyPart {
    /// Where it goes.
    pub target: Array,
    /// A matrix of the same sizes.
    pub source: Array,
    /// For each column, the largest magnitude of a real or imaginary part in the copy.
    pub peaks: Array,
    /// Whether to copy what is above the diagonal.
    pub above: bool,
    /// Likewise what is below it.
    pub below: bool,
    /// Whether the diagonal becomes ones.
    pub is_unit: bool,
    /// Whether it loses its imaginary parts.
    pub is_real: bool,
}

impl Kernel for CopyPart {
    #[inline]
    fn grid(&self) -> Grid {
        Grid::Blocks(self.target.cols, self.target.rows)
    }

    #[inline(always)]
    fn run<T: Scalar>(&self, thread: impl Thread) {
        let (source, target) = (thread.open::<T>(self.source), thread.open::<T>(self.target));
        let larger = |one: f64, other: f64| if other > one { other } else { one };
        for col in thread.tasks_of_block(0..target.cols) {
            let mut peak = 0.0;
            for row in thread.share_of_block(0..target.rows) {
                let entry = if (row < col && !self.above) || (row > col && !self.below) {
                    T::real(0.0)
                } else if row == col && self.is_unit {
                    T::real(1.0)
                } else if row == col && self.is_real {
                    T::real(source.get(row, col).wide().re)
                } else {
                    source.get(row, col)
                };
                target.set(row, col, entry);
                peak = larger(peak, larger(entry.wide().re.abs(), entry.wide().im.abs()));
            }
            let [peak, _] =
                thread.reduce([peak, 0.0], |one, other| [larger(one[0], other[0]), 0.0]);
            if thread.leads() {
                thread.open::<T>(self.peaks).set(col, 0, T::real(peak));
            }
        }
    }
}
