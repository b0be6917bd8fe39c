//! A copy of an input that results will overwrite. The GPU can fail halfway through a download,
//! and then the CPU needs the input back.

use gpu_offload_call::View;

use super::batch::Work;
use super::copy_pool::Urgency;
use super::host::{HostPool, Spare};
use super::part::pieces;
use super::{CopyPool, Part, Pending};
use crate::fault::Result;

/// Room for an input, and how much of it has been saved there.
pub struct Undo {
    // Declared first, so that the copying has stopped before its memory goes.
    saving: Option<Pending>,
    by_uploads: bool,
    /// The rows and columns, from the first, that may be overwritten.
    saved: (usize, usize),
    /// Each array and its copy. Only a batch has several.
    arrays: Vec<[View; 2]>,
    part: Part,
    _memory: Spare,
}

impl Undo {
    /// Saves an input while the GPU computes, when the threads are idle.
    pub fn begin(
        copy_pool: &CopyPool,
        pool: &HostPool,
        originals: &[View],
        part: Part,
    ) -> Result<Self> {
        let mut undo = Self::vacant(pool, originals, part)?;
        undo.saving = Some(copy_parts(copy_pool, undo.arrays.iter().copied(), part));
        undo.by_uploads = false;
        Ok(undo)
    }

    /// Leaves it to the input's uploads to fill [`Undo::backup`].
    pub fn vacant(pool: &HostPool, originals: &[View], part: Part) -> Result<Self> {
        let mut memory = pool.take(originals.iter().map(|it| it.bytes()).sum())?;
        let mut next = memory.address();
        let with_copy = |&original: &View| {
            // SAFETY: the memory is large enough for all, and is kept beside the views.
            let copy =
                unsafe { View::packed(next, original.rows(), original.cols(), original.number()) };
            next = next.wrapping_add(copy.bytes());
            [original, copy]
        };
        Ok(Self {
            saving: None,
            by_uploads: true,
            saved: (0, 0),
            arrays: originals.iter().map(with_copy).collect(),
            part,
            _memory: memory,
        })
    }

    pub fn backup(&self) -> View {
        self.arrays[0][1]
    }

    /// Notes that uploads have saved this many rows and columns, from the first, if it is theirs to fill.
    pub fn reach(&mut self, rows: usize, cols: usize) {
        if self.by_uploads {
            self.saved = (rows, cols);
        }
    }

    /// Waits for what [`Undo::begin`] began.
    pub fn secure(&mut self) -> Result<()> {
        if let Some(saving) = self.saving.take() {
            saving.wait()?;
            self.saved = (usize::MAX, usize::MAX);
        }
        Ok(())
    }

    /// Puts back what may have been overwritten.
    pub fn restore(self, copy_pool: &CopyPool) {
        let (rows, cols) = self.saved;
        let saved = |it: View| it.block(0..rows.min(it.rows()), 0..cols.min(it.cols()));
        let back = |&[original, copy]: &[View; 2]| [copy, original].map(saved);
        // Copying between host arrays has no way to fail.
        let _ = copy_parts(copy_pool, self.arrays.iter().map(back), self.part).wait();
    }
}

/// Copies the first array of each pair to the second.
fn copy_parts(copy_pool: &CopyPool, pairs: impl Iterator<Item = [View; 2]>, part: Part) -> Pending {
    let cut = |[source, target]: [View; 2]| {
        let pieces = pieces(source, part, 1 << 20).into_iter();
        pieces.map(move |piece| (piece, target))
    };
    let pieces: Vec<_> = pairs.flat_map(cut).collect();
    let count = pieces.len();
    let copy = move |index: usize| pieces[index].0.copy_to(pieces[index].1);
    copy_pool.submit(Urgency::Spare, count, Work::Host(Box::new(copy)))
}
