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
    /// That of each class's own last call.
    own: HashMap<Class, Wake>,
    /// When that of the last trial of the CPU ends, which every class meets.
    trial_end_s: f64,
}

#[derive(Debug)]
struct Wake {
    end_s: f64,
    /// How much more of the class's time on the GPU may be excused. Its calls may keep to both sides.
    excuse_s: f64,
}

impl Wakes {
    /// How much of a wake a call of `class` may yet meet.
    pub fn left_s(&self, class: &Class) -> f64 {
        let own = self.own.get(class);
        let own_s = own.map_or(0.0, |it| it.excuse_s.min(it.end_s - self.now_s));
        own_s.max(self.trial_end_s - self.now_s).max(0.0)
    }

    pub fn note_cpu(&mut self, class: &Class, was_trial: bool) {
        let (end_s, excuse_s) = (self.now_s + WAKE_S, WAKE_S);
        let wake = self.own.entry(class.clone());
        wake.or_insert(Wake { end_s, excuse_s }).end_s = end_s;
        if was_trial {
            self.trial_end_s = end_s;
        }
    }

    pub fn note_gpu(&mut self, class: &Class, seconds: f64, was_excused: bool) {
        self.now_s += seconds;
        match self.own.get_mut(class) {
            Some(wake) if was_excused => wake.excuse_s -= seconds,
            _ => _ = self.own.remove(class),
        }
    }

    /// A pool keeps cores busy on either side, so its calls are taken as they come.
    pub fn note_pool(&mut self) {
        self.now_s += WAKE_S;
    }
}
