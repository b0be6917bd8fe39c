//! The wake of a call on the CPU: the library's threads spin on, on the cores that copies need.
//!
//! A short call on the GPU takes several times as long in it. Were that learned, calls would return to
//! the CPU, and every later trial of the GPU would fall in a wake too.

use std::collections::HashMap;

use crate::corrections::Class;

/// OpenBLAS spins for 2²⁸ cycles, and Intel's OpenMP for 0.2 s. A longer call mostly outlasts that.
pub(crate) const WAKE_S: f64 = 0.2;

/// The wakes that would pass if calls stayed on the GPU. That of other calls, which stay on the CPU
/// for good, is a lasting cost and is not among them.
///
/// Time is counted in calls on the GPU, which bounds what a wrong belief can lose meanwhile.
#[derive(Debug, Default)]
pub(crate) struct Wakes {
    now_s: f64,
    /// When the wake of a class's own last call ends.
    own_end_s: HashMap<Class, f64>,
    /// When that of the last trial of the CPU does, which every class meets.
    trial_end_s: f64,
}

impl Wakes {
    /// How much of a wake a call of `class` may yet meet.
    pub fn left_s(&self, class: &Class) -> f64 {
        let own_end_s = self.own_end_s.get(class).copied().unwrap_or(0.0);
        (own_end_s.max(self.trial_end_s) - self.now_s).max(0.0)
    }

    pub fn note_cpu(&mut self, class: Class, was_trial: bool) {
        let end_s = self.now_s + WAKE_S;
        self.own_end_s.insert(class, end_s);
        if was_trial {
            self.trial_end_s = end_s;
        }
    }

    pub fn note_gpu(&mut self, seconds: f64) {
        self.now_s += seconds;
    }

    /// A pool keeps cores busy on either side, so its calls are taken as they come.
    pub fn note_pool(&mut self) {
        self.now_s += WAKE_S;
    }
}
