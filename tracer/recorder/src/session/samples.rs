//! The wall time that a process spends in BLAS code outside any recorded call, from CPU samples.

use std::collections::{HashMap, HashSet};

use gpu_offload_probe::clock::MILLISECOND;

/// A library's own threads work for a call, and spin for up to about this long after it.
const SPIN_NS: u64 = 500 * MILLISECOND;
const MOST_CALLERS: usize = 4096;

#[derive(Default)]
pub struct Unattributed {
    /// Each thread's sampled time in BLAS code outside a call, since the last tick.
    samples: HashMap<u32, u64>,
    /// The threads that have made calls, as opposed to a library's own.
    callers: HashSet<u32>,
    /// When a call was last known to be running.
    active_ns: u64,
    sampled_ns: u64,
    /// The part of `sampled_ns` that rows turned out to account for.
    explained_ns: u64,
}

impl Unattributed {
    pub fn saw_caller(&mut self, tid: u32) {
        if self.callers.len() == MOST_CALLERS {
            self.callers.clear();
        }
        self.callers.insert(tid);
    }

    pub fn saw_activity(&mut self, now: u64) {
        self.active_ns = now;
    }

    pub fn sample(&mut self, tid: u32, period_ns: u64) {
        *self.samples.entry(tid).or_default() += period_ns;
    }

    /// Threads run side by side, so the busiest gives the wall time.
    pub fn tick(&mut self, pid: u32, now: u64) {
        let quiet = now.saturating_sub(self.active_ns) > SPIN_NS;
        let counted = self
            .samples
            .drain()
            .filter(|(tid, _)| quiet || *tid == pid || self.callers.contains(tid));
        self.sampled_ns += counted.map(|(_, time_ns)| time_ns).max().unwrap_or(0);
    }

    /// Takes off the time that a weighted row stands for beyond what was seen.
    pub fn explain(&mut self, duration_ns: u64) {
        self.explained_ns += duration_ns;
    }

    /// Takes off what has been sampled of a call that was under way from the start.
    pub fn explain_past(&mut self, duration_ns: u64) {
        self.explained_ns += duration_ns.min(self.total_ns());
    }

    pub fn total_ns(&self) -> u64 {
        self.sampled_ns.saturating_sub(self.explained_ns)
    }
}
