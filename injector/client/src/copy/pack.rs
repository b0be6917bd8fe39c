//! Packing a piece of an array into a buffer, and unpacking it.

use std::ops::Range;

use gpu_offload_call::{Diagonal, Number, Part, Piece, View};

use super::copier::{Copier, Target};
use super::scan::{Peak, peak};

/// A piece of an array in this process's memory.
#[derive(Clone, Debug)]
pub struct HostPiece {
    view: View,
    part: Part,
    rows: Range<usize>,
    cols: Range<usize>,
}

impl HostPiece {
    /// Panics if the piece reaches outside.
    pub fn new(view: View, Piece { part, rows, cols }: Piece) -> Self {
        assert!(rows.end <= view.rows() && cols.end <= view.cols());
        Self {
            view,
            part,
            rows,
            cols,
        }
    }

    /// Packs it into `buffer`, with zeros for the other triangle. It also goes to its place in
    /// `backup`, another array of the same sizes.
    pub fn gather(&self, buffer: &mut [u8], backup: Option<View>) -> Peak {
        /// A larger piece has mostly left the core's cache by the time that the GPU reads it.
        const STAYS_IN_CACHE: usize = 1280 << 10;
        let number = self.view.number();
        assert!(backup.is_none_or(|backup| self.is_like(backup)));
        let buffer = &mut buffer[..self.bytes()];
        let is_spread_row = self.rows.len() == 1 && self.view.stride() > 1;
        if self.part == Part::Whole && is_spread_row && backup.is_none() {
            // Each entry of a row, such as a diagonal, misses the cache. In a bare loop those overlap.
            let row = self.view.block(self.rows.clone(), self.cols.clone());
            // SAFETY: the buffer has that many entries.
            unsafe { View::packed(buffer.as_mut_ptr(), 1, row.cols(), number) }.copy_from(row);
            return peak(buffer, number);
        }
        let (mut end, mut largest) = (0, Peak::default());
        let (copier, past_cache) = (self.copier(), buffer.len() <= STAYS_IN_CACHE);
        let join = backup.is_none_or(|backup| backup.stride() == self.view.stride());
        for ((row, col), packed) in self.runs(join) {
            buffer[end..packed.start].fill(0);
            end = packed.end;
            let packed = &mut buffer[packed];
            let sent = Target {
                address: packed.as_mut_ptr(),
                past_cache,
            };
            let saved = backup.map(|backup| Target {
                address: backup.at(row, col),
                past_cache: true,
            });
            let (host, targets) = (self.view.at(row, col), [sent].into_iter().chain(saved));
            // SAFETY: a run lies inside the caller's array, and inside the backup, which has its
            // sizes. Neither those nor the buffer overlap.
            let seen = unsafe { copier.copy_and_scan(host, targets, packed.len(), number) };
            largest = largest.max(seen);
        }
        drop(copier);
        buffer[end..].fill(0);
        for (index, packed) in self.special_diagonal() {
            let value = match self.part.diagonal() {
                Diagonal::Unit => Number::ONE,
                _ => self.view.get(index, index).re.into(),
            };
            let entry = &mut buffer[packed];
            entry.copy_from_slice(&number.encode(value).to_le_bytes()[..number.bytes()]);
            largest = largest.max(peak(entry, number));
            if let (Some(backup), Diagonal::Real) = (backup, self.part.diagonal()) {
                let place = |view: View| view.block(index..index + 1, index..index + 1);
                place(backup).copy_from(place(self.view));
            }
        }
        largest
    }

    /// Unpacks it from `buffer`.
    pub fn scatter(&self, buffer: &[u8]) -> Peak {
        /// A result up to this size is of use to the program in the cache.
        const WORTH_CACHING: usize = 1 << 20;
        let (number, mut largest) = (self.view.number(), Peak::default());
        let (copier, past_cache) = (Copier::new(), self.view.bytes() > WORTH_CACHING);
        for ((row, col), packed) in self.runs(true) {
            let (packed, address) = (&buffer[packed], self.view.at(row, col));
            let host = std::iter::once(Target {
                address,
                past_cache,
            });
            // SAFETY: as in `gather`.
            let seen = unsafe { copier.copy_and_scan(packed.as_ptr(), host, packed.len(), number) };
            largest = largest.max(seen);
        }
        drop(copier);
        if self.part.diagonal() == Diagonal::Real {
            for (index, packed) in self.special_diagonal() {
                let entry = &buffer[packed];
                self.view.set(index, index, number.decode(entry).re);
                largest = largest.max(peak(entry, number));
            }
        }
        largest
    }

    /// Copies it, bit for bit, to the same place in `target`, another array of the same sizes.
    pub fn copy_to(&self, target: View) {
        assert!(self.is_like(target));
        let copier = self.copier();
        for col in self.cols.clone() {
            let stored = self.part.diagonal() != Diagonal::Unit;
            let rows = self.part.rows(&self.rows, col, stored);
            let [from, to] = [self.view, target].map(|it| it.block(rows.clone(), col..col + 1));
            let to = Target {
                address: to.at(0, 0),
                past_cache: true,
            };
            // SAFETY: both are columns of that size, in different arrays.
            unsafe { copier.copy(from.at(0, 0), to, from.bytes()) };
        }
    }

    /// For reading it from its array.
    fn copier(&self) -> Copier {
        let entry = self.view.number().bytes();
        Copier::by_columns(self.rows.len() * entry, self.view.stride() * entry)
    }

    fn is_like(&self, other: View) -> bool {
        let sizes = |view: View| (view.rows(), view.cols(), view.number());
        sizes(other) == sizes(self.view)
    }

    /// Its size when packed.
    pub fn bytes(&self) -> usize {
        self.rows.len() * self.cols.len() * self.view.number().bytes()
    }

    /// Where an entry is when packed.
    fn offset(&self, row: usize, col: usize) -> usize {
        ((col - self.cols.start) * self.rows.len() + row - self.rows.start)
            * self.view.number().bytes()
    }

    /// The stretches of contiguous memory that travel as they are, in order: the first entry of
    /// each, and its place when packed. Columns with no padding are one stretch if `join` allows.
    fn runs(&self, join: bool) -> impl Iterator<Item = ((usize, usize), Range<usize>)> {
        let contiguous = self.part == Part::Whole && self.view.stride() == self.rows.len();
        let joined = if join && contiguous {
            self.cols.len()
        } else {
            1
        };
        self.cols.clone().step_by(joined).map(move |col| {
            let plain = self.part.diagonal() == Diagonal::Stored;
            let rows = self.part.rows(&self.rows, col, plain);
            let start = self.offset(rows.start, col);
            let bytes = rows.len() * joined * self.view.number().bytes();
            ((rows.start, col), start..start + bytes)
        })
    }

    /// The diagonal entries that the runs leave out: the index of each, and its place when packed.
    fn special_diagonal(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let special = self.part.diagonal() != Diagonal::Stored;
        let indexes = self.cols.clone();
        indexes
            .filter(move |index| special && self.rows.contains(index))
            .map(|index| {
                let start = self.offset(index, index);
                (index, start..start + self.view.number().bytes())
            })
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
        fn pieces_carry_their_part_and_nothing_else(n in 1..20_usize, cols in 1..20_usize, padding in 0..3_usize, room in 1..90_usize, part in 0..5_usize) {
            let (part, stride) = (PARTS[part], n + padding);
            let mut source: Vec<f64> = (0..stride * cols).map(|i| i as f64 + 2.0).collect();
            let (mut target, mut saved) = (vec![-1.0; stride * cols], vec![-1.0; n * cols]);
            let view = |memory: &mut [f64], stride| {
                // SAFETY: the vector has that many entries and outlives the view.
                let view = unsafe { View::packed(memory.as_mut_ptr().cast(), stride, cols, NumberType::Float(Precision::D)) };
                view.block(0..n, 0..cols)
            };
            let [from, to] = [&mut source, &mut target].map(|memory| view(memory, stride));
            let backup = Some(view(&mut saved, n));
            let mut buffer = vec![0xff; room * 8];
            for piece in Piece::cut((n, cols), part, room) {
                let [from, to] = [from, to].map(|view| HostPiece::new(view, piece.clone()));
                prop_assert!(from.gather(&mut buffer, backup).0.is_finite());
                to.scatter(&buffer);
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
                prop_assert!(row >= n || saved[col * n + row] == got);
            }
        }
    }
}
