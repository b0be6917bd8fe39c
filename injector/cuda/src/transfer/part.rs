//! Which entries of an array belong to a call, and the pieces that they travel in.
//!
//! Nothing else is read or written: callers keep data in the other triangle and in the padding, and
//! other threads may be using it.

use std::ops::Range;

use gpu_offload_call::{Number, View};

use super::scan::{Peak, peak};
use crate::cuda::Rectangle;

/// The entries of an array that a routine refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Whole,
    /// The diagonal and what is above it.
    Upper(Diagonal),
    /// The diagonal and what is below it.
    Lower(Diagonal),
}

/// What a triangle's diagonal holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagonal {
    Stored,
    /// Imaginary parts are taken to be zero, whatever is stored.
    Real,
    /// It is taken to be ones, and not referred to.
    Unit,
}

impl Part {
    /// The triangle that LAPACK's letter names.
    pub fn triangle(uplo: u8, diagonal: Diagonal) -> Self {
        if uplo == b'U' {
            Self::Upper(diagonal)
        } else {
            Self::Lower(diagonal)
        }
    }

    fn diagonal(self) -> Diagonal {
        match self {
            Self::Whole => Diagonal::Stored,
            Self::Upper(diagonal) | Self::Lower(diagonal) => diagonal,
        }
    }

    /// Those of `rows` that are stored in a column.
    fn stored(self, rows: &Range<usize>, col: usize) -> Range<usize> {
        let unit = usize::from(self.diagonal() == Diagonal::Unit);
        let within = |row: usize| row.clamp(rows.start, rows.end);
        match self {
            Self::Whole => rows.clone(),
            Self::Upper(_) => rows.start..within(col + 1 - unit),
            Self::Lower(_) => within(col + unit)..rows.end,
        }
    }
}

/// A part cut into rectangles that each fit a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Pieces {
    view: View,
    part: Part,
    height: usize,
    width: usize,
}

/// One such rectangle.
#[derive(Clone, Debug)]
pub struct Piece {
    view: View,
    part: Part,
    rows: Range<usize>,
    cols: Range<usize>,
}

impl Pieces {
    pub fn new(view: View, part: Part, buffer_bytes: usize) -> Self {
        /// A small array is still shared between threads, down to pieces of this size.
        const SMALLEST: usize = 256 << 10;
        let entries = (view.bytes() / 16).max(SMALLEST).min(buffer_bytes) / view.number().bytes();
        let height = view.rows().clamp(1, entries);
        Self {
            view,
            part,
            height,
            width: entries / height,
        }
    }

    fn down(&self) -> usize {
        self.view.rows().div_ceil(self.height)
    }

    pub fn count(&self) -> usize {
        self.down() * self.view.cols().div_ceil(self.width)
    }

    /// A piece, unless it lies wholly in the other triangle.
    pub fn get(&self, index: usize) -> Option<Piece> {
        let (top, left) = (
            index % self.down() * self.height,
            index / self.down() * self.width,
        );
        let (bottom, right) = (
            (top + self.height).min(self.view.rows()),
            (left + self.width).min(self.view.cols()),
        );
        let rows = match self.part {
            Part::Whole => top..bottom,
            Part::Upper(_) => top..bottom.min(right),
            Part::Lower(_) => top.max(left)..bottom,
        };
        (!rows.is_empty()).then_some(Piece {
            view: self.view,
            part: self.part,
            rows,
            cols: left..right,
        })
    }
}

impl Piece {
    /// The same rectangle of a matrix on the device.
    pub fn of(&self, device: Rectangle) -> Rectangle {
        let entry = self.view.number().bytes();
        let offset = self.cols.start * device.stride_bytes + self.rows.start * entry;
        Rectangle {
            address: device.address + offset as u64,
            column_bytes: self.rows.len() * entry,
            cols: self.cols.len(),
            ..device
        }
    }

    /// Packs it into `buffer`, with zeros for the other triangle.
    pub fn gather(&self, buffer: &mut [u8]) -> Peak {
        let number = self.view.number();
        let buffer = &mut buffer[..self.rows.len() * self.cols.len() * number.bytes()];
        let mut end = 0;
        for (host, packed) in self.runs() {
            buffer[end..packed.start].fill(0);
            end = packed.end;
            let packed = &mut buffer[packed];
            // SAFETY: a run lies inside the caller's array, and the buffer is no part of that.
            unsafe { host.copy_to_nonoverlapping(packed.as_mut_ptr(), packed.len()) };
        }
        buffer[end..].fill(0);
        self.mend_diagonal(buffer);
        peak(buffer, number)
    }

    /// Unpacks it from `buffer`.
    pub fn scatter(&self, buffer: &mut [u8]) -> Peak {
        self.mend_diagonal(buffer);
        self.runs()
            .fold(Peak::default(), |largest, (host, packed)| {
                let packed = &buffer[packed];
                let found = peak(packed, self.view.number());
                // SAFETY: as in `gather`.
                unsafe { host.copy_from_nonoverlapping(packed.as_ptr(), packed.len()) };
                largest.max(found)
            })
    }

    /// Copies it, bit for bit, to the same place in `target`, which has the array's sizes.
    pub fn copy_to(&self, target: View) {
        for col in self.cols.clone() {
            let rows = self.part.stored(&self.rows, col);
            target
                .block(rows.clone(), col..col + 1)
                .copy_from(self.view.block(rows, col..col + 1));
        }
    }

    /// Its stretches of contiguous memory, in order, and their places when packed.
    fn runs(&self) -> impl Iterator<Item = (*mut u8, Range<usize>)> {
        let (entry, height) = (self.view.number().bytes(), self.rows.len());
        let joined = if self.part == Part::Whole && self.view.stride() == height {
            self.cols.len()
        } else {
            1
        };
        self.cols.clone().step_by(joined).map(move |col| {
            let rows = self.part.stored(&self.rows, col);
            let start = (col - self.cols.start) * height + rows.start - self.rows.start;
            (
                self.view.at(rows.start, col),
                start * entry..(start + rows.len() * joined) * entry,
            )
        })
    }

    fn mend_diagonal(&self, buffer: &mut [u8]) {
        let (number, diagonal) = (self.view.number(), self.part.diagonal());
        for i in self
            .cols
            .clone()
            .filter(|i| diagonal != Diagonal::Stored && self.rows.contains(i))
        {
            let start =
                ((i - self.cols.start) * self.rows.len() + i - self.rows.start) * number.bytes();
            let entry = &mut buffer[start..start + number.bytes()];
            let value = if diagonal == Diagonal::Unit {
                1.0
            } else {
                number.decode(entry).re
            };
            entry.copy_from_slice(
                &number.encode(Number::from(value)).to_le_bytes()[..number.bytes()],
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use gpu_offload_call::NumberType;
    use gpu_offload_common::Precision;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PARTS: [Part; 5] = [
        Part::Whole,
        Part::Upper(Diagonal::Stored),
        Part::Lower(Diagonal::Real),
        Part::Upper(Diagonal::Unit),
        Part::Lower(Diagonal::Unit),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn pieces_carry_their_part_and_nothing_else(n in 1..20_usize, padding in 0..3_usize, room in 1..90_usize, part in 0..5_usize) {
            let (part, stride) = (PARTS[part], n + padding);
            let mut source: Vec<f64> = (0..stride * n).map(|i| i as f64 + 2.0).collect();
            let mut target = vec![-1.0; stride * n];
            let pieces = |memory: &mut [f64]| {
                // SAFETY: the vector has that many entries and outlives the view.
                let view = unsafe { View::packed(memory.as_mut_ptr().cast(), stride, n, NumberType::Float(Precision::D)) };
                Pieces::new(view.block(0..n, 0..n), part, room * 8)
            };
            let (from, to) = (pieces(&mut source), pieces(&mut target));
            let mut buffer = vec![0xff; room * 8];
            for (from, to) in (0..from.count()).filter_map(|index| from.get(index).zip(to.get(index))) {
                prop_assert!(from.gather(&mut buffer).0.is_finite());
                to.scatter(&mut buffer);
            }
            for (i, (&sent, &got)) in source.iter().zip(&target).enumerate() {
                let (row, col) = (i % stride, i / stride);
                let belongs = row < n && match part {
                    Part::Whole => true,
                    _ if row == col => part.diagonal() != Diagonal::Unit,
                    Part::Upper(_) => row < col,
                    Part::Lower(_) => row > col,
                };
                prop_assert_eq!(got, if belongs { sent } else { -1.0 });
            }
        }
    }
}
