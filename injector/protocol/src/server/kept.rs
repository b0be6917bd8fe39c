//! Matrices that stay on the GPU between calls.
//!
//! The client knows what has changed, and the server what it holds. A matrix's columns are cut into
//! bands, each with a version that the client raises when it sees a write. A band on the GPU is
//! current if it was sent at that version or a later one. So either side may forget a matrix at any time.

use std::ops::Range;
use std::time::Duration;

use gpu_offload_call::Region;
use serde::{Deserialize, Serialize};

/// How many bands a matrix has. Some are empty if it has fewer columns.
pub const BANDS: usize = 128;
/// How long a matrix is kept after its last use.
pub const KEPT_FOR: Duration = Duration::from_secs(5);

/// Names a kept matrix. It is random, so no other client can ask for that matrix.
pub type Key = u128;

/// What a client says of kept matrices, beside a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Keeping {
    /// The call's arguments that are kept, or are to be.
    pub tags: Vec<Tag>,
    /// Matrices that it will not name again.
    pub forgotten: Vec<Key>,
}

/// Says that an argument lies in a matrix whose every change the client sees.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tag {
    /// The argument's position.
    pub argument: usize,
    /// The matrix.
    pub key: Key,
    /// Its rows and columns.
    pub sizes: (usize, usize),
    /// Where the argument begins in it, in entries, once it has no padding.
    pub offset: usize,
    /// The argument's leading dimension there.
    pub stride: usize,
    /// The version of each band.
    pub versions: Vec<u32>,
}

/// What the server did about that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Kept {
    /// The tagged matrices that the call has used, and that it now holds.
    pub keys: Vec<Key>,
    /// The bytes that did not have to be sent.
    pub spared_bytes: u64,
}

impl Tag {
    /// Where a block of the argument begins in the matrix, and the bands that it touches. Gives
    /// `None` if it reaches outside.
    pub fn locate(&self, block: Region) -> Option<(usize, Range<usize>)> {
        let (rows, cols) = self.sizes;
        let sides = [rows, cols, self.stride, block.sizes.0, block.sizes.1];
        let is_possible = sides
            .iter()
            .all(|side| (1..i32::MAX as usize).contains(side))
            && self.versions.len() == BANDS
            && block.sizes.0 <= self.stride
            && !block.is_diagonal;
        is_possible.then_some(())?;
        let place = |from: usize, (row, col): (usize, usize)| {
            col.checked_mul(self.stride)?
                .checked_add(row)?
                .checked_add(from)
        };
        let first = place(self.offset, block.corner)?;
        let last =
            place(first, (block.sizes.0 - 1, block.sizes.1 - 1)).filter(|&it| it < rows * cols)?;
        Some((first, bands_of(first / rows..last / rows + 1, cols)))
    }

    /// Whether a block of the argument is the whole matrix.
    pub fn is_all_of(&self, block: Region) -> bool {
        (block.sizes, self.stride) == (self.sizes, self.sizes.0) && self.locate(block).is_some()
    }
}

/// The bands that hold some columns, at least one, out of `cols`.
pub fn bands_of(columns: Range<usize>, cols: usize) -> Range<usize> {
    columns.start * BANDS / cols..(columns.end - 1) * BANDS / cols + 1
}

/// The columns in some bands, out of `cols`.
pub fn columns_of(bands: Range<usize>, cols: usize) -> Range<usize> {
    (bands.start * cols).div_ceil(BANDS)..(bands.end * cols).div_ceil(BANDS)
}
