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
