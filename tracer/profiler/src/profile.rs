//! The samples of a job, and which of them fell in its calls.

use std::collections::HashMap;

use gpu_offload_format::{Activity, Call, CallSite};

use crate::code::{Files, Place, Space};
use crate::names::is_numpy_or_scipy;
use crate::series::Series;

/// Beyond this many, samples are thinned. They take 40 bytes each.
const MOST_SAMPLES: usize = 200_000;
/// The ended processes whose code is remembered, and the distinct lines and callers.
const MOST_KEPT: usize = 4096;

/// What a [`Profiler`](crate::Profiler) has seen.
#[derive(Default)]
pub struct Profile {
    /// Whether the job ran or waited.
    pub activity: Activity,
    /// Why threads could not be sampled, if none could.
    pub unsampled: Option<String>,
    pub(crate) files: Files,
    /// By pid.
    pub(crate) spaces: HashMap<u32, Space>,
    /// By thread id.
    pub(crate) threads: HashMap<u32, Thread>,
    /// The numbers of Python's lines.
    pub(crate) lines: HashMap<CallSite, u32>,
    /// The time of calls by the place that made them, and whether their threads run Python.
    pub(crate) callers: HashMap<(Place, bool), f64>,
    /// The time of calls whose moments are not known, and which routines those are.
    pub(crate) unplaced: HashMap<String, f64>,
    /// How often the samples have been thinned.
    thinnings: u32,
}

#[derive(Default)]
pub(crate) struct Thread {
    /// Whether it is known to be the program's, and not one that a library keeps for its calls.
    pub is_programs: bool,
    /// Whether it has rows that stand for calls which were not seen.
    pub has_sampled_calls: bool,
    pub places: Series<Place>,
    pub lines: Series<u32>,
}

/// An outermost call.
pub struct SeenCall {
    /// Its row.
    pub row: Call,
    /// Its process.
    pub pid: u32,
    /// The address to which it returned.
    pub caller: u64,
}

impl Profile {
    /// One in how many samples is kept.
    pub(crate) fn stride(&self) -> u64 {
        1 << self.thinnings
    }

    pub(crate) fn number_of(&mut self, line: CallSite) -> Option<u32> {
        let next = self.lines.len();
        (next < MOST_KEPT || self.lines.contains_key(&line))
            .then(|| *self.lines.entry(line).or_insert(next as u32))
    }

    /// Keeps the memory bounded, however long the job runs.
    pub(crate) fn prune(&mut self, is_running: impl Fn(u32) -> bool) {
        let count = |it: &Thread| 4 + it.places.samples.len() + it.lines.samples.len();
        if self.threads.values().map(count).sum::<usize>() > MOST_SAMPLES {
            self.thinnings += 1;
            self.threads.retain(|_, thread| {
                thread.places.thin();
                thread.lines.thin();
                !thread.places.samples.is_empty()
            });
        }
        if self.spaces.len() > MOST_KEPT / 16 {
            self.spaces.retain(|&pid, _| is_running(pid));
        }
    }

    /// Takes in a call that has ended. Its samples must have been taken.
    pub fn add_call(&mut self, SeenCall { row, pid, caller }: &SeenCall) {
        let start_ns = row.start_ns.cast_unsigned();
        let end_ns = start_ns.saturating_add(row.duration_ns);
        let (mut unplaced_ns, mut has_lines) = (row.weighted_ns(), false);
        if let Some(thread) = self.threads.get_mut(&row.tid) {
            thread.is_programs = true;
            thread.has_sampled_calls |= row.weight != 1.0;
            has_lines = !thread.lines.samples.is_empty();
            if row.count == 1 {
                thread.places.mark(start_ns, end_ns, row.library);
                thread.lines.mark(start_ns, end_ns, row.library);
                unplaced_ns -= row.duration_ns as f64;
            }
        }
        // OpenMP's threads work for the line at which the main thread stands.
        if let Some(main) = self
            .threads
            .get_mut(pid)
            .filter(|_| !has_lines && row.count == 1)
        {
            let meanwhile = main.lines.between(start_ns, end_ns);
            meanwhile.for_each(|it| it.native_workers = it.native_workers.saturating_add(1));
        }
        if unplaced_ns > 0.0 {
            *self
                .unplaced
                .entry(row.shape.routine.to_string())
                .or_default() += unplaced_ns;
        }
        if let Some(space) = self.spaces.get(pid) {
            // The instruction before the one that is returned to.
            let place = space.place(caller.saturating_sub(1));
            // Not every Python thread has its stack read, so a call from NumPy or SciPy also counts as Python's.
            let runs_python = has_lines
                || matches!(place, Place::File(file, _) if is_numpy_or_scipy(self.files.path(file)));
            let key = (place, space.is_python && runs_python);
            if self.callers.len() < MOST_KEPT || self.callers.contains_key(&key) {
                *self.callers.entry(key).or_default() += row.weighted_ns();
            }
        }
    }
}
