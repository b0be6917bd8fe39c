//! What a report's row adds up.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use super::demand::Hold;

/// A sum that is the same in any order, so that a cluster gives the very same report.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sum(i128);

const UNIT: f64 = 1e9;

impl Sum {
    pub fn get(self) -> f64 {
        self.0 as f64 / UNIT
    }
}

impl AddAssign<f64> for Sum {
    fn add_assign(&mut self, more: f64) {
        self.0 = self.0.saturating_add(in_units(more));
    }
}

fn in_units(number: f64) -> i128 {
    (number * UNIT).round() as i128
}

/// A program and its script, which may be empty.
pub type Program = (String, String);

/// Some jobs together.
#[derive(Default)]
pub struct Sums {
    pub jobs: u64,
    pub paying_jobs: u64,
    pub marginal_jobs: u64,
    pub processes: u64,
    pub paying_processes: u64,
    pub marginal_processes: u64,
    /// The number of calls: its estimate, lower bound and upper bound.
    pub calls: [u64; 3],
    pub is_sampled: bool,
    pub calls_s: Sum,
    pub offloadable_s: Sum,
    pub unreachable_s: Sum,
    pub unattributed_s: Sum,
    pub wall_s: Sum,
    /// Without idle time.
    pub working_s: Sum,
    /// As predicted, at the least and at the most.
    pub savings_s: [Sum; 3],
    pub core_saving_s: Sum,
    pub free_saving_s: Sum,
    pub gpu_held_s: Sum,
    pub gpu_busy_s: Sum,
    pub gpu_memory_bytes: f64,
    /// One for each GPU of each job that pays.
    pub holds: Vec<Hold>,
    /// What each program saves.
    pub programs: BTreeMap<Program, Sum>,
    /// The time in BLAS of the jobs that do not pay, by why not.
    pub reasons: BTreeMap<String, Sum>,
}
