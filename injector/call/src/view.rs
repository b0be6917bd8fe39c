//! An array in the caller's memory.

use std::ops::Range;

use crate::{Number, NumberType};

/// A column-major array in host memory. A vector has one column.
///
/// Views come from a [`Call`](crate::Call) and, like it, are not used once that call has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    pub(crate) address: *mut u8,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) stride: usize,
    pub(crate) number: NumberType,
}

// SAFETY: a view is an address and sizes; the memory belongs to no one thread.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

impl View {
    /// A view of contiguous memory.
    ///
    /// # Safety
    /// `address` has room for `rows * cols` numbers for as long as the view and its copies are used.
    pub unsafe fn packed(address: *mut u8, rows: usize, cols: usize, number: NumberType) -> Self {
        Self {
            address,
            rows,
            cols,
            stride: rows.max(1),
            number,
        }
    }

    /// Its rows.
    pub fn rows(self) -> usize {
        self.rows
    }

    /// Its columns.
    pub fn cols(self) -> usize {
        self.cols
    }

    /// Its leading dimension, in entries.
    pub fn stride(self) -> usize {
        self.stride
    }

    /// The type of its entries.
    pub fn number(self) -> NumberType {
        self.number
    }

    /// The size of its entries together, without padding.
    #[inline]
    pub fn bytes(self) -> usize {
        self.rows * self.cols * self.number.bytes()
    }

    /// The address of an entry.
    #[inline]
    pub fn at(self, row: usize, col: usize) -> *mut u8 {
        self.address
            .wrapping_add((col * self.stride + row) * self.number.bytes())
    }

    /// A block of it. Panics if that reaches outside.
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && cols.end <= self.cols);
        Self {
            address: self.at(rows.start, cols.start),
            rows: rows.len(),
            cols: cols.len(),
            ..self
        }
    }

    /// Its diagonal, as a row.
    pub fn diagonal_row(self) -> Self {
        Self {
            rows: 1,
            cols: self.rows.min(self.cols),
            stride: self.stride + 1,
            ..self
        }
    }

    /// Whether the two may share an entry. Blocks of one array that only interleave do not.
    pub fn overlaps(self, other: Self) -> bool {
        let (low, high) = if self.address <= other.address {
            (self, other)
        } else {
            (other, self)
        };
        if low.bytes() == 0 || high.bytes() == 0 || low.at(low.rows, low.cols - 1) <= high.address {
            return false;
        }
        let (offset, entry) = (high.address.addr() - low.address.addr(), low.number.bytes());
        if (low.stride, low.number) != (high.stride, high.number) || offset % entry != 0 {
            return true;
        }
        // Where `high` begins in the grid of `low`. Its columns may run on into the next ones.
        let (row, col) = (offset / entry % low.stride, offset / entry / low.stride);
        row < low.rows || (row + high.rows > low.stride && col + 1 < low.cols)
    }

    /// An entry. Panics if it is outside.
    #[inline]
    pub fn get(self, row: usize, col: usize) -> Number {
        assert!(row < self.rows && col < self.cols);
        // SAFETY: the entry is inside the array.
        unsafe { self.number.read(self.at(row, col)) }
    }

    /// Changes an entry. Panics if it is outside.
    #[inline]
    pub fn set(self, row: usize, col: usize, value: impl Into<Number>) {
        assert!(row < self.rows && col < self.cols);
        // SAFETY: the entry is inside the array.
        unsafe { self.number.write(self.at(row, col), value.into()) }
    }

    /// The entries of its first column.
    pub fn entries(self) -> impl Iterator<Item = Number> + Clone {
        (0..self.rows).map(move |row| self.get(row, 0))
    }

    /// The entries of its diagonal.
    pub fn diagonal(self) -> impl Iterator<Item = Number> + Clone {
        (0..self.rows.min(self.cols)).map(move |i| self.get(i, i))
    }

    /// Takes the bits of `source`. Panics if its sizes or type differ.
    pub fn copy_from(self, source: Self) {
        assert!((self.rows, self.cols, self.number) == (source.rows, source.cols, source.number));
        for col in (0..self.cols).filter(|_| self.rows > 0) {
            // SAFETY: both columns have that many entries.
            unsafe {
                self.at(0, col)
                    .copy_from(source.at(0, col), self.rows * self.number.bytes())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_is_exact_for_blocks_with_one_stride() {
        const STRIDE: usize = 4;
        let mut memory = [0_i64; 6 * STRIDE];
        let address = memory.as_mut_ptr();
        let mut views = Vec::new();
        for start in 0..3 * STRIDE {
            for (rows, cols) in (0..=STRIDE).flat_map(|rows| (0..3).map(move |cols| (rows, cols))) {
                let view = View {
                    address: address.wrapping_add(start).cast(),
                    rows,
                    cols,
                    stride: STRIDE,
                    number: NumberType::Int64,
                };
                let entries = (0..rows * cols).map(|i| start + i / rows * STRIDE + i % rows);
                views.push((view, entries.fold(0_u32, |set, entry| set | 1 << entry)));
            }
        }
        for (one, its) in &views {
            for (other, others) in &views {
                assert_eq!(one.overlaps(*other), its & others != 0, "{one:?} {other:?}");
            }
        }
    }
}
