//! Putting rows and columns in another order. An order lists, for each new place, the old one.

use gpu_offload_call::NumberType;
use gpu_offload_cuda::{Matrix, Result};
use gpu_offload_kernels::permute::Gather;

use crate::job::Job;

/// The order that changes nothing, or if `reversed` puts the last first.
pub fn natural(length: usize, reversed: bool) -> Vec<usize> {
    let place = |index| if reversed { length - 1 - index } else { index };
    (0..length).map(place).collect()
}

/// The order that undoes `order`.
pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    (0..order.len()).for_each(|place| inverse[order[place]] = place);
    inverse
}

/// An order as LAPACK gives it.
pub fn counted_from_one(order: &[usize]) -> impl Iterator<Item = f64> {
    order.iter().map(|&place| (place + 1) as f64)
}

impl Job<'_> {
    /// A column of indexes, as kernels take them.
    pub(super) fn send_indexes(&self, indexes: &[usize]) -> Result<Matrix> {
        self.send(indexes.iter().map(|&index| index as f64), NumberType::Int32)
    }

    pub(super) fn fetch_indexes(&self, indexes: &Matrix) -> Result<Vec<usize>> {
        Ok(self
            .fetch(indexes)?
            .iter()
            .map(|it| it.re as usize)
            .collect())
    }

    /// A copy of these rows and columns of A, in this order.
    pub(super) fn gather(&self, a: &Matrix, rows: &[usize], cols: &[usize]) -> Result<Matrix> {
        assert!(rows.iter().all(|&row| row < a.rows()) && cols.iter().all(|&col| col < a.cols()));
        let target = self.matrix(rows.len(), cols.len())?;
        let (rows, cols) = (self.send_indexes(rows)?, self.send_indexes(cols)?);
        self.launch(Gather {
            source: a.array(),
            rows: rows.array(),
            cols: cols.array(),
            target: target.array(),
        })?;
        Ok(target)
    }

    pub(super) fn gather_rows(&self, a: &Matrix, rows: &[usize]) -> Result<Matrix> {
        self.gather(a, rows, &natural(a.cols(), false))
    }

    pub(super) fn gather_columns(&self, a: &Matrix, cols: &[usize]) -> Result<Matrix> {
        self.gather(a, &natural(a.rows(), false), cols)
    }

    /// A with its rows, its columns, both or neither in reverse.
    pub(super) fn reverse(&self, a: Matrix, [rows, cols]: [bool; 2]) -> Result<Matrix> {
        if rows || cols {
            self.gather(&a, &natural(a.rows(), rows), &natural(a.cols(), cols))
        } else {
            Ok(a)
        }
    }
}
