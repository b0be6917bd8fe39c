//! What bounds the cost of processes that come and go, beside the limit on each one's probes.

use gpu_offload_probe::clock::{MILLISECOND, SECOND};
use gpu_offload_probe::governor::budget::Allowance;

/// The shares of one core that the agent spends on looking at processes and on setting and removing their
/// probes. It can save up this many seconds of them.
const LOOKING: f64 = 0.002;
const PROBING: f64 = 0.0015;
const SAVED_S: f64 = 300.0;

/// A fork that ends sooner has not repaid its probes.
pub const BRIEF_NS: u64 = 100 * MILLISECOND;
/// After two of those in a second, forks go unwatched for a while, which doubles each time up to this.
const LONGEST_REST_NS: u64 = 64 * SECOND;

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

/// Whether the forks of processes with BLAS end too soon to be worth watching.
#[derive(Default)]
pub struct BriefForks {
    last_ns: u64,
    rest_ns: u64,
    until_ns: u64,
}

impl BriefForks {
    pub fn add(&mut self, ended_ns: u64) {
        let before_ns = std::mem::replace(&mut self.last_ns, ended_ns);
        if ended_ns.abs_diff(before_ns) < SECOND && !self.are_many(ended_ns) {
            let goes_on = ended_ns.saturating_sub(self.until_ns) < SECOND;
            self.rest_ns = if goes_on {
                LONGEST_REST_NS.min(2 * self.rest_ns)
            } else {
                SECOND
            };
            self.until_ns = ended_ns + self.rest_ns;
        }
    }

    pub fn are_many(&self, now: u64) -> bool {
        now < self.until_ns
    }
}
