//! A matrix of a call that is large enough to be worth keeping.

use std::ops::Range;

use gpu_offload_call::{Call, View};
use gpu_offload_common::Shape;
use gpu_offload_common::table::{Access, Array, Kind};

use super::userfaultfd::PAGE;

/// Watching costs by the pages that a matrix spans, with all that lies between its columns.
const MOST_SPREAD: usize = 64;

/// It is remembered after its call, but read only during a call that has the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub view: View,
    /// The triangle that is referred to, or zero for all of it.
    pub uplo: u8,
}

impl Operand {
    /// Those of [`Shape::OPERANDS`], each with its argument's position.
    pub fn read_by(call: &Call) -> [Option<(usize, Self)>; 2] {
        let routine = call.shape().routine;
        Shape::OPERANDS.map(|name| {
            Some((
                routine.position(name)?,
                Self::new(call, name, routine.operand(name)?)?,
            ))
        })
    }

    /// Those that get results, likewise.
    pub fn written_by(call: &Call) -> impl Iterator<Item = (usize, Self)> {
        let routine = call.shape().routine;
        routine
            .args()
            .enumerate()
            .filter_map(move |(position, arg)| match &arg.kind {
                Kind::Matrix(array) if array.access != Access::In && !routine.is_batch() => {
                    Some((position, Self::new(call, arg.name, array)?))
                }
                _ => None,
            })
    }

    fn new(call: &Call, name: &str, array: &Array) -> Option<Self> {
        let (view, uplo) = (
            call.view(name),
            if array.triangle {
                call.shape().flag("uplo")
            } else {
                0
            },
        );
        (view.bytes() >= Shape::LEAST_KEPT_BYTES && view.stride() <= MOST_SPREAD * view.rows())
            .then_some(Self { view, uplo })
    }

    pub fn sizes(self) -> (usize, usize) {
        (self.view.rows(), self.view.cols())
    }

    /// The pages from its first entry to its last.
    pub fn pages(self) -> Range<usize> {
        let (start, end) = (
            self.view.at(0, 0),
            self.view.at(self.view.rows(), self.view.cols() - 1),
        );
        start.addr() / PAGE * PAGE..end.addr().next_multiple_of(PAGE)
    }

    /// The columns that lie, with their padding, in some of its pages.
    pub fn columns_in(self, pages: &Range<usize>) -> Range<usize> {
        let (start, step) = (
            self.view.at(0, 0).addr(),
            self.view.stride() * self.view.number().bytes(),
        );
        let column =
            |address: usize| (address.saturating_sub(start) / step).min(self.view.cols() - 1);
        column(pages.start)..column(pages.end - 1) + 1
    }

    /// If `inner` has only entries of it: where that begins and its leading dimension, once it has no padding.
    pub fn place_of(self, inner: Self) -> Option<(usize, usize)> {
        let (outer, (rows, cols), entry) = (self.view, inner.sizes(), self.view.number().bytes());
        if self == inner {
            return Some((0, rows));
        }
        let distance = inner
            .view
            .at(0, 0)
            .addr()
            .checked_sub(outer.at(0, 0).addr())?;
        (self.uplo == 0 && outer.number() == inner.view.number() && distance % entry == 0)
            .then_some(())?;
        let (offset, stride) = (distance / entry, inner.view.stride());
        if outer.stride() == outer.rows() {
            return (offset + (cols - 1) * stride + rows <= outer.rows() * outer.cols())
                .then_some((offset, stride));
        }
        let (row, col) = (offset % outer.stride(), offset / outer.stride());
        let is_inside =
            stride == outer.stride() && row + rows <= outer.rows() && col + cols <= outer.cols();
        is_inside.then_some((col * outer.rows() + row, outer.rows()))
    }

    /// A hash of a few entries, on the diagonal and off it. It tells what is not worth watching, and proves nothing.
    pub fn sample(self) -> u64 {
        const SAMPLES: usize = 32;
        const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;
        let (rows, cols) = self.sizes();
        (0..SAMPLES).fold(0, |hash: u64, index| {
            let col = (2 * index + 1) * cols / (2 * SAMPLES);
            let row = if index % 2 == 0 {
                col
            } else {
                (SCRAMBLE.wrapping_mul(index as u64) >> 32) as usize
            } % rows;
            let is_outside = self.uplo != 0 && (row < col) != (self.uplo == b'U');
            let entry = if is_outside {
                self.view.get(col, row)
            } else {
                self.view.get(row, col)
            };
            (hash.rotate_left(5) ^ entry.re.to_bits() ^ entry.im.to_bits().rotate_left(32))
                .wrapping_mul(SCRAMBLE)
        })
    }
}

#[cfg(test)]
mod tests {
    use gpu_offload_call::NumberType;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A block of an array with this leading dimension, which is never read.
    fn block((start, stride, rows, cols): (usize, usize, usize, usize)) -> Operand {
        // SAFETY: only its addresses are used.
        let whole = unsafe {
            View::packed(
                (PAGE + 8 * start) as *mut u8,
                stride,
                cols,
                NumberType::Int64,
            )
        };
        Operand {
            view: whole.block(0..rows.min(stride), 0..cols),
            uplo: 0,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 20_000, ..ProptestConfig::default() })]

        #[test]
        fn a_place_in_the_packed_matrix_has_the_same_entries(
            outer in (0..3_usize, 3..6_usize, 2..6_usize, 2..7_usize),
            inner in (0..12_usize, 3..6_usize, 1..4_usize, 1..4_usize),
        ) {
            let (outer, inner) = (block(outer), block(inner));
            if let Some((offset, stride)) = outer.place_of(inner) {
                let ((rows, cols), (outer_rows, outer_cols)) = (inner.sizes(), outer.sizes());
                for (row, col) in (0..rows * cols).map(|it| (it % rows, it / rows)) {
                    let packed = offset + col * stride + row;
                    prop_assert!(packed < outer_rows * outer_cols);
                    prop_assert_eq!(outer.view.at(packed % outer_rows, packed / outer_rows), inner.view.at(row, col));
                }
            }
        }
    }
}
