//! What bounds the cost of processes that come and go, beside the limit on each one's probes.

use std::collections::VecDeque;

use gpu_offload_probe::clock::{MILLISECOND, SECOND};
use gpu_offload_probe::governor::budget::Allowance;

/// The shares of one core that the agent spends on looking at processes and on setting and removing their
/// probes. It can save up this many seconds of them.
const LOOKING: f64 = 0.002;
const PROBING: f64 = 0.003;
const SAVED_S: f64 = 300.0;

/// A fork that ends sooner has not repaid its probes.
pub const BRIEF_NS: u64 = 100 * MILLISECOND;
/// With so many of those in a second, forks are probed only once they have lived longer.
const MANY_BRIEF: usize = 3;

/// The agent's allowances of its own CPU time. To set or remove a probe, the kernel visits every process that
/// has the library, so on a crowded host there is not enough for all.
pub struct Budget {
    pub looking: Allowance,
    pub probing: Allowance,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            looking: Allowance::new(LOOKING, SAVED_S),
            probing: Allowance::new(PROBING, SAVED_S),
        }
    }
}

impl Budget {
    /// Whether a process is probed before it has been seen in BLAS code, so that its first calls count.
    pub fn is_ample(&self) -> bool {
        self.probing.left_ns > self.probing.capacity_ns / 2.0
    }
}

/// When the last few forks ended that did so soon.
#[derive(Default)]
pub struct BriefForks(VecDeque<u64>);

impl BriefForks {
    pub fn add(&mut self, ended_ns: u64) {
        self.0.truncate(MANY_BRIEF - 1);
        self.0.push_front(ended_ns);
    }

    pub fn are_many(&self, now: u64) -> bool {
        self.0
            .get(MANY_BRIEF - 1)
            .is_some_and(|&at| now.saturating_sub(at) < SECOND)
    }
}
