//! A copy of an input that results will overwrite. The GPU can fail halfway through a download,
//! and then the CPU needs the input back.

use gpu_offload_call::View;

use super::batch::Work;
use super::crew::Urgency;
use super::host::{HostPool, Spare};
use super::part::pieces;
use super::{Crew, Part, Pending};
use crate::fault::Result;

/// Room for an input, and how much of it has been saved there.
pub struct Undo {
    // Declared first, so that the copying has stopped before its memory goes.
    saving: Option<Pending>,
    by_uploads: bool,
    /// The rows and columns, from the first, that may be overwritten.
    saved: (usize, usize),
    original: View,
    copy: View,
    part: Part,
    _memory: Spare,
}

impl Undo {
    /// Saves an input while the GPU computes, when the threads are idle.
    pub fn begin(crew: &Crew, pool: &HostPool, original: View, part: Part) -> Result<Self> {
        let mut undo = Self::vacant(pool, original, part)?;
        undo.saving = Some(copy_part(crew, original, part, undo.copy));
        undo.by_uploads = false;
        Ok(undo)
    }

    /// Leaves it to the input's uploads to fill [`Undo::backup`].
    pub fn vacant(pool: &HostPool, original: View, part: Part) -> Result<Self> {
        let mut memory = pool.take(original.bytes())?;
        // SAFETY: the memory is large enough, and is kept beside the view.
        let copy = unsafe {
            View::packed(
                memory.address(),
                original.rows(),
                original.cols(),
                original.number(),
            )
        };
        Ok(Self {
            saving: None,
            by_uploads: true,
            saved: (0, 0),
            original,
            copy,
            part,
            _memory: memory,
        })
    }

    pub fn backup(&self) -> View {
        self.copy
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
            self.saved = (self.original.rows(), self.original.cols());
        }
        Ok(())
    }

    /// Puts back what may have been overwritten.
    pub fn restore(self, crew: &Crew) {
        let (rows, cols) = self.saved;
        let [copy, original] = [self.copy, self.original].map(|it| it.block(0..rows, 0..cols));
        // Copying between host arrays has no way to fail.
        let _ = copy_part(crew, copy, self.part, original).wait();
    }
}

fn copy_part(crew: &Crew, source: View, part: Part, target: View) -> Pending {
    let pieces = pieces(source, part, 1 << 20);
    let count = pieces.len();
    let copy = move |index: usize| pieces[index].copy_to(target);
    crew.submit(Urgency::Spare, count, Work::Host(Box::new(copy)))
}
