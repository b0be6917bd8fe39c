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
    pub fn new(view: View, part: Part, piece_bytes: usize) -> Self {
        let entries = piece_bytes / view.number().bytes();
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
        let (mut end, mut largest) = (0, Peak::default());
        for (col, host, packed) in self.runs() {
            buffer[end..packed.start].fill(0);
            end = packed.end;
            // SAFETY: a run lies inside the caller's array, and the buffer is no part of that.
            unsafe {
                host.copy_to_nonoverlapping(buffer[packed.clone()].as_mut_ptr(), packed.len())
            };
            self.make_diagonal_real(buffer, col);
            largest = largest.max(peak(&buffer[packed], number));
        }
        buffer[end..].fill(0);
        if self.part.diagonal() == Diagonal::Unit {
            self.cols
                .clone()
                .for_each(|col| self.change_diagonal(buffer, col, |_| 1.0));
            largest = largest.max(Peak(1.0));
        }
        largest
    }

    /// Unpacks it from `buffer`.
    pub fn scatter(&self, buffer: &mut [u8]) -> Peak {
        self.runs()
            .fold(Peak::default(), |largest, (col, host, packed)| {
                self.make_diagonal_real(buffer, col);
                let packed = &buffer[packed];
                // SAFETY: as in `gather`.
                unsafe { host.copy_from_nonoverlapping(packed.as_ptr(), packed.len()) };
                largest.max(peak(packed, self.view.number()))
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

    /// Its stretches of contiguous memory, in order: the first column, the address, and the place
    /// when packed. Short columns are joined, as far as a stretch stays in the cache for its scan.
    fn runs(&self) -> impl Iterator<Item = (usize, *mut u8, Range<usize>)> {
        const CACHED: usize = 128 << 10;
        let (entry, height) = (self.view.number().bytes(), self.rows.len());
        let contiguous = self.part == Part::Whole && self.view.stride() == height;
        let joined = if contiguous {
            CACHED.div_ceil(height * entry)
        } else {
            1
        };
        self.cols.clone().step_by(joined).map(move |col| {
            let rows = self.part.stored(&self.rows, col);
            let start = (col - self.cols.start) * height + rows.start - self.rows.start;
            let end = start + rows.len() * joined.min(self.cols.end - col);
            (
                col,
                self.view.at(rows.start, col),
                start * entry..end * entry,
            )
        })
    }

    fn make_diagonal_real(&self, buffer: &mut [u8], col: usize) {
        if self.part.diagonal() == Diagonal::Real {
            self.change_diagonal(buffer, col, |entry| entry.re);
        }
    }

    /// Changes a column's packed diagonal entry, if the piece has it.
    fn change_diagonal(&self, buffer: &mut [u8], col: usize, change: fn(Number) -> f64) {
        if self.rows.contains(&col) {
            let number = self.view.number();
            let place = (col - self.cols.start) * self.rows.len() + col - self.rows.start;
            let entry = &mut buffer[place * number.bytes()..][..number.bytes()];
            let changed = number.encode(change(number.decode(entry)).into());
            entry.copy_from_slice(&changed.to_le_bytes()[..number.bytes()]);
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
