//! One call's changes to the program's arrays: all of its results, or else its inputs as they were.
//!
//! The server can fail or die halfway through a result that replaces an input. So no input is
//! overwritten before it has been saved here, where the program's process can put it back.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Mutex, OnceLock};
use std::thread;

use gpu_offload_call::{Call, Part, Piece, View};
use gpu_offload_common::Reason;
use gpu_offload_common::table::{Access, Arg};
use gpu_offload_protocol::server::{Step, Task};

use super::arrays::Arrays;
use super::host_pool::{HostPool, Spare};
use super::pack::HostPiece;
use super::scan::Peak;
use crate::lock;

/// How much of an array is saved, or gets its pages, at a time.
const CHUNK_BYTES: usize = 1 << 20;

pub struct Transaction {
    arguments: Vec<Argument>,
    pool: HostPool,
    /// Pieces that are yet to be saved, each with its backup, and how many are not yet there.
    to_save: Mutex<VecDeque<(HostPiece, View)>>,
    unsaved: AtomicUsize,
    /// The addresses of a pure output's chunks that may have no pages yet.
    to_populate: Mutex<VecDeque<usize>>,
    /// The steps that have overwritten an input.
    overwritten: Mutex<Vec<Step>>,
    /// Small results, which are written only on success.
    deferred: Mutex<Vec<(Step, Vec<u8>)>>,
}

struct Argument {
    arg: &'static Arg,
    arrays: Arrays,
    is_read: bool,
    backup: OnceLock<Backup>,
}

struct Backup {
    arrays: Arrays,
    is_filled_on_gather: bool,
    _memory: Spare,
}

impl Transaction {
    pub fn new(call: &Call, pool: HostPool) -> Self {
        let argument = |(position, arg): (usize, &'static Arg)| Argument {
            arg,
            arrays: Arrays(call.arrays(position)),
            is_read: call.reads(arg.name),
            backup: OnceLock::new(),
        };
        Self {
            arguments: call
                .shape()
                .routine
                .args()
                .enumerate()
                .map(argument)
                .collect(),
            pool,
            to_save: Mutex::default(),
            unsaved: AtomicUsize::new(0),
            to_populate: Mutex::default(),
            overwritten: Mutex::default(),
            deferred: Mutex::default(),
        }
    }

    /// Whether a batch lists a member with no address.
    pub fn has_null_array(&self) -> bool {
        let mut views = self.arguments.iter().flat_map(|it| &it.arrays.0);
        views.any(|view| view.bytes() > 0 && view.at(0, 0).is_null())
    }

    /// How much a step moves.
    pub fn bytes_of(&self, step: &Step) -> usize {
        let first = self.arguments[step.region.argument].arrays.0.first();
        first.map_or(0, |view| step.piece.entries() * view.number().bytes())
    }

    /// Takes a step with its slot's buffer. Panics if it reaches outside the call's arrays.
    pub fn take(&self, step: Step, buffer: &mut [u8]) -> Result<Peak, Reason> {
        let argument = &self.arguments[step.region.argument];
        let is_constant = argument
            .arg
            .array()
            .is_some_and(|it| it.access == Access::In);
        match step.task {
            Task::Gather => return Ok(argument.gather(&step, buffer)),
            _ if is_constant => return Err(Reason::GpuError),
            Task::Scatter if argument.is_read => {
                argument.backup.get().ok_or(Reason::GpuError)?;
                while self.unsaved.load(Acquire) > 0 {
                    if !self.save_next() {
                        thread::yield_now();
                    }
                }
                lock(&self.overwritten).push(step.clone());
                return Ok(argument.scatter(&step, buffer));
            }
            Task::Scatter => return Ok(argument.scatter(&step, buffer)),
            Task::Commit => {
                let pieces = argument.arrays.locate(step.region, &step.piece);
                let bytes = pieces.iter().map(|(_, piece)| piece.bytes()).sum();
                lock(&self.deferred).push((step, buffer[..bytes].to_vec()));
            }
            Task::PrepareOutput if !argument.is_read => self.queue_page_faults(argument),
            Task::PrepareOutput | Task::SaveOnGather => self.back_up(argument, &step)?,
        }
        Ok(Peak::default())
    }

    /// Does a little of what can wait, and says whether there was any.
    pub fn work_ahead(&self) -> bool {
        self.save_next() || {
            let address = lock(&self.to_populate).pop_front();
            // SAFETY: this changes no contents. It fails, harmlessly, before Linux 5.14.
            let populate =
                |at| unsafe { libc::madvise(at as *mut _, CHUNK_BYTES, libc::MADV_POPULATE_WRITE) };
            address.map(populate).is_some()
        }
    }

    /// Writes what was held back for success.
    pub fn commit(self) {
        for argument in &self.arguments {
            let is_consumed = argument
                .arg
                .array()
                .is_some_and(|it| it.access == Access::Consumed);
            match argument.arrays.0[..] {
                [info] if argument.arg.name == "info" => info.set(0, 0, 0.0),
                // LAPACK destroys it. Programs, such as SciPy's tests, look for a change to see
                // whether their array was used in place.
                [input] if is_consumed && argument.backup.get().is_none() => {
                    let first = input.get(0, 0).re;
                    input.set(0, 0, if first == 0.0 { 1.0 } else { -first });
                }
                _ => {}
            }
        }
        for (step, bytes) in lock(&self.deferred).iter() {
            self.arguments[step.region.argument].scatter(step, bytes);
        }
    }

    /// Puts back what was overwritten.
    pub fn roll_back(self) {
        for Step { region, piece, .. } in lock(&self.overwritten).iter() {
            let argument = &self.arguments[region.argument];
            let saved = argument
                .backup
                .get()
                .map(|it| it.arrays.locate(*region, piece));
            for ((_, saved), (original, _)) in saved
                .iter()
                .flatten()
                .zip(argument.arrays.locate(*region, piece))
            {
                saved.copy_to(original);
            }
        }
    }

    fn back_up(&self, argument: &Argument, step: &Step) -> Result<(), Reason> {
        if argument.backup.get().is_some() {
            return Ok(());
        }
        let mut memory = self.pool.take(argument.arrays.bytes())?;
        // SAFETY: the memory is that large, and is kept beside the arrays.
        let arrays = unsafe { argument.arrays.packed_at(memory.address()) };
        let is_filled_on_gather = step.task == Task::SaveOnGather;
        let backup = argument.backup.get_or_init(|| Backup {
            arrays,
            is_filled_on_gather,
            _memory: memory,
        });
        if !is_filled_on_gather {
            let pairs = argument.arrays.0.iter().zip(&backup.arrays.0);
            let chunks = pairs.flat_map(|(&view, &saved)| {
                chunks(view, step.piece.part).map(move |it| (it, saved))
            });
            let chunks = Vec::from_iter(chunks);
            self.unsaved.fetch_add(chunks.len(), AcqRel);
            lock(&self.to_save).extend(chunks);
        }
        Ok(())
    }

    fn save_next(&self) -> bool {
        let Some((piece, backup)) = lock(&self.to_save).pop_front() else {
            return false;
        };
        piece.copy_to(backup);
        self.unsaved.fetch_sub(1, AcqRel);
        true
    }

    fn queue_page_faults(&self, argument: &Argument) {
        const PAGE: usize = 4096;
        for view in argument
            .arrays
            .0
            .iter()
            .filter(|view| view.stride() == view.rows())
        {
            let (start, end) = (
                view.at(0, 0).addr().next_multiple_of(PAGE),
                view.at(0, view.cols()).addr(),
            );
            lock(&self.to_populate)
                .extend((start..end.saturating_sub(CHUNK_BYTES)).step_by(CHUNK_BYTES));
        }
    }
}

impl Argument {
    fn gather(&self, step: &Step, mut buffer: &mut [u8]) -> Peak {
        let backup = self
            .backup
            .get()
            .filter(|it| it.is_filled_on_gather && !step.region.is_diagonal);
        let saved = backup.map(|it| it.arrays.locate(step.region, &step.piece));
        let mut largest = Peak::default();
        for (index, (_, piece)) in self
            .arrays
            .locate(step.region, &step.piece)
            .iter()
            .enumerate()
        {
            largest = largest.max(piece.gather(buffer, saved.as_ref().map(|it| it[index].0)));
            buffer = &mut buffer[piece.bytes()..];
        }
        largest
    }

    fn scatter(&self, step: &Step, mut buffer: &[u8]) -> Peak {
        let mut largest = Peak::default();
        for (_, piece) in self.arrays.locate(step.region, &step.piece) {
            largest = largest.max(piece.scatter(buffer));
            buffer = &buffer[piece.bytes()..];
        }
        largest
    }
}

fn chunks(view: View, part: Part) -> impl Iterator<Item = HostPiece> {
    let pieces = Piece::cut(
        (view.rows(), view.cols()),
        part,
        CHUNK_BYTES / view.number().bytes(),
    );
    pieces
        .into_iter()
        .map(move |piece| HostPiece::new(view, piece))
}
