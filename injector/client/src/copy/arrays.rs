//! An argument's arrays in this process, and the pieces of them that a step means.

use gpu_offload_call::{Piece, Region, View};

use super::pack::HostPiece;

/// Arrays of equal sizes, side by side. Only a batch has several.
#[derive(Clone)]
pub struct Arrays(pub Vec<View>);

impl Arrays {
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|view| view.bytes()).sum()
    }

    /// Arrays of the same sizes with no padding, one after the other.
    ///
    /// # Safety
    /// `address` has room for [`Arrays::bytes`] for as long as they are used.
    pub unsafe fn packed_at(&self, address: *mut u8) -> Self {
        let packed = |(index, like): (usize, &View)| {
            // SAFETY: the caller's promise.
            unsafe {
                View::packed(
                    address.add(index * like.bytes()),
                    like.rows(),
                    like.cols(),
                    like.number(),
                )
            }
        };
        Self(self.0.iter().enumerate().map(packed).collect())
    }

    /// What a piece of a region takes of each array, in the order of packing, and the block of that
    /// array which it is counted in. Panics if it reaches outside.
    pub fn locate(&self, region: Region, piece: &Piece) -> Vec<(View, HostPiece)> {
        let ((top, left), (rows, cols)) = (region.corner, region.sizes);
        if let [view] = self.0[..] {
            let block = match region.is_diagonal {
                true => view
                    .block(top..top + cols, left..left + cols)
                    .diagonal_row(),
                false => view.block(top..top + rows, left..left + cols),
            };
            return vec![(block, HostPiece::new(block, piece.clone()))];
        }
        let (width, start, end) = (
            self.0[0].cols(),
            left + piece.cols.start,
            left + piece.cols.end,
        );
        let of_member = |member: usize| {
            let (block, first) = (
                self.0[member].block(top..top + rows, 0..width),
                member * width,
            );
            let cols = start.max(first) - first..end.min(first + width) - first;
            (
                block,
                HostPiece::new(
                    block,
                    Piece {
                        cols,
                        ..piece.clone()
                    },
                ),
            )
        };
        (start / width..end.div_ceil(width))
            .map(of_member)
            .collect()
    }
}
