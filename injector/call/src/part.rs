//! Which entries of an array belong to a call, and the pieces that they travel in.
//!
//! Nothing else is read or written: callers keep data in the other triangle and in the padding, and
//! other threads may be using it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The entries of an array that a routine refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// All of them.
    Whole,
    /// The diagonal and what is above it.
    Upper(Diagonal),
    /// The diagonal and what is below it.
    Lower(Diagonal),
}

/// What a triangle's diagonal holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Diagonal {
    /// Numbers like the others.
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

    /// What its diagonal holds.
    pub fn diagonal(self) -> Diagonal {
        match self {
            Self::Whole => Diagonal::Stored,
            Self::Upper(diagonal) | Self::Lower(diagonal) => diagonal,
        }
    }

    /// Those of `rows` that are in it in a column, with or without the diagonal entry.
    pub fn rows(self, rows: &Range<usize>, col: usize, with_diagonal: bool) -> Range<usize> {
        let gap = usize::from(!with_diagonal);
        let within = |row: usize| row.clamp(rows.start, rows.end);
        match self {
            Self::Whole => rows.clone(),
            Self::Upper(_) => rows.start..within(col + 1 - gap),
            Self::Lower(_) => within(col + gap)..rows.end,
        }
    }
}

/// A rectangle of an array, of which only what is in the part counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    /// That of the whole array.
    pub part: Part,
    /// Its rows in the array.
    pub rows: Range<usize>,
    /// Its columns in the array.
    pub cols: Range<usize>,
}

impl Piece {
    /// Cuts the `part` of an array into pieces of at most `entries`. Each costs the link a fixed
    /// delay, so those of a triangle are wider where it is shorter.
    pub fn cut((rows, cols): (usize, usize), part: Part, entries: usize) -> Vec<Self> {
        let (all, mut left, mut pieces) = (0..rows, 0..cols, Vec::new());
        // From the longest column on, so that the first of a piece says how high that is.
        let backwards = matches!(part, Part::Upper(_));
        while !left.is_empty() {
            let rows = part.rows(
                &all,
                if backwards { left.end - 1 } else { left.start },
                true,
            );
            let width = (entries / rows.len().max(1)).clamp(1, left.len());
            let cols = if backwards {
                left.end -= width;
                left.end..left.end + width
            } else {
                left.start += width;
                left.start - width..left.start
            };
            pieces.extend(rows.clone().step_by(entries).map(|top| Self {
                part,
                rows: top..rows.end.min(top + entries),
                cols: cols.clone(),
            }));
        }
        pieces
    }

    /// How many entries it has when packed, with zeros for the other triangle.
    pub fn entries(&self) -> usize {
        self.rows.len() * self.cols.len()
    }
}
