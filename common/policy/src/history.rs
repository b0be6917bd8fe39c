//! What earlier calls of a process change about a route.
//!
//! - **Trials.** The side that calls run on corrects itself. The other is tried when that costs no
//!   more than a set share of the time spent since it was last tried.
//! - **Hysteresis.** A few slow calls reverse a belief within milliseconds, and the next trial is
//!   many seconds away. So a side may spend some of its gains on staying through a hiccup.
//! - **Back-off.** Calls that the GPU begins and then turns down must not lose more than they gain.
//! - **Spin-wait.** After a call on the CPU, the library's threads spin on the cores that copies
//!   need, and a short call on the GPU takes several times as long. Were that learned, calls would
//!   return to the CPU, and every later trial of the GPU would meet spinning threads too.

use std::collections::HashMap;

use gpu_offload_model::Reason;

use crate::call::{Candidate, Decision, Route, Sample, Side, SizeClass};
use crate::level::Level;

/// The share of the time that trying a side may take, if it has never been timed, and if it has.
const TRIAL_SHARE: [f64; 2] = [0.1, 0.01];
/// The GPU is tried only if it would win were its predicted time too long by this factor.
const DOUBT: f64 = 10.0;
/// The share of a side's gains that hysteresis may spend, and the most at one time.
const HYSTERESIS_SHARE: f64 = 0.1;
const MOST_HYSTERESIS_S: f64 = 0.2;
/// The share of declined calls' time on the CPU that may go on trying the GPU again.
const RETRY_SHARE: f64 = 0.02;
/// How many calls' gains are kept to set against later declines.
const KEPT_GAINS: f64 = 10.0;
/// OpenBLAS spins for 2²⁸ cycles, and Intel's OpenMP for 0.2 s. A longer call mostly outlasts that.
pub const SPIN_S: f64 = 0.2;

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    classes: HashMap<SizeClass, Class>,
    /// Spinning is timed in calls on the GPU, which bounds what a wrong belief can lose meanwhile.
    gpu_time_s: f64,
    /// When, in that time, the spinning after the last trial of the CPU ends. Every class meets it.
    trial_spin_end_s: f64,
}

/// Arrays are indexed by [`Side`].
#[derive(Clone, Copy, Debug, Default)]
struct Class {
    /// The time spent on the other side since each was last tried.
    untried_s: [f64; 2],
    /// A trial of the GPU lasts until the spinning has ended.
    gpu_trial_goes_on: bool,
    /// Only a trial that follows another is priced with the spinning that it causes.
    cpu_call_was_trial: bool,
    hysteresis: [Hysteresis; 2],
    /// Once a call has been declined, what that has lost beyond what calls have since gained.
    declined_s: Option<f64>,
    /// That of its own last call on the CPU. Other classes' is a lasting cost, and is learned.
    spin: Option<Spin>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Hysteresis {
    /// How long calls may yet stay against the belief.
    left_s: f64,
    /// The corrections to the CPU's and the GPU's time when they last favoured this side.
    ratios: [f64; 2],
}

#[derive(Clone, Copy, Debug)]
struct Spin {
    end_s: f64,
    /// How much more of the class's time on the GPU may be excused. Its calls may keep to both sides.
    excuse_s: f64,
}

impl History {
    /// Changes a decision that goes by the level alone. `startup_s` is what starting the GPU would cost.
    pub fn revise(
        &self,
        decision: &mut Decision,
        call: &Candidate,
        level: Level,
        is_threaded: bool,
        startup_s: f64,
    ) {
        let class = self.classes.get(&call.class).copied().unwrap_or_default();
        let mut whole_spin_s = 0.0;
        if is_threaded && call.gpu_s < SPIN_S {
            let own_s = |spin: Spin| spin.excuse_s.min(spin.end_s - self.gpu_time_s);
            let trial_s = (self.trial_spin_end_s - self.gpu_time_s).max(0.0);
            (decision.spin_s, whole_spin_s) = (class.spin.map_or(0.0, own_s).max(trial_s), SPIN_S);
        }
        if decision.route == Route::Gpu {
            if decision.first_call_s == 0.0 && class.stays(Side::Cpu, call, level) {
                decision.route = Route::Cpu(Reason::SmallGain);
            } else if class.is_cpu_due(call, level, whole_spin_s) {
                (decision.route, decision.trial) =
                    (Route::Cpu(Reason::Remeasured), Some(Side::Cpu));
            }
        } else if class.stays(Side::Gpu, call, level) {
            decision.route = Route::Gpu;
        } else if is_in_doubt(call, level) {
            let cost_s =
                call.gpu_s + call.upload_s + decision.spin_s + decision.first_call_s + startup_s;
            if class.gpu_trial_goes_on
                || class.is_due(Side::Gpu, cost_s, call.evidence.gpu_is_timed)
            {
                (decision.route, decision.trial) = (Route::Gpu, Some(Side::Gpu));
            }
        }
        let is_in_debt = |lost_s| lost_s > call.gain_s().max(0.0);
        if decision.route == Route::Gpu && class.declined_s.is_some_and(is_in_debt) {
            decision.route = Route::Cpu(Reason::OftenDeclined);
        }
    }

    pub fn note_route(&mut self, call: &Candidate, decision: &Decision, is_loaded: bool) {
        let class = self.classes.entry(call.class).or_default();
        class.gpu_trial_goes_on = decision.trial == Some(Side::Gpu) && decision.spin_s > 0.0;
        // A first call on the GPU says little about later ones, so the next is a trial too.
        if let Some(side) = decision
            .trial
            .filter(|&side| side == Side::Cpu || is_loaded)
        {
            class.untried_s[side as usize] = 0.0;
        }
    }

    pub fn note_sample(
        &mut self,
        call: &Candidate,
        decision: &Decision,
        sample: &Sample,
        level: Level,
    ) {
        self.note_spin(call, decision, sample);
        let (class, seconds) = (self.classes.entry(call.class).or_default(), sample.seconds);
        if sample.side == Side::Cpu {
            class.untried_s[Side::Gpu as usize] += seconds;
            class.gpu_trial_goes_on = false;
            class.cpu_call_was_trial = decision.trial == Some(Side::Cpu);
            // This may have shown that the GPU's gains were none.
            if !class.cpu_call_was_trial || !level.accepts(seconds, call.gpu_s) {
                class.hysteresis[Side::Gpu as usize] = Hysteresis::default();
            }
            if decision.route == Route::Cpu(Reason::SmallGain) {
                class.note_stay(call, sample, level);
            }
            if let Some(lost_s) = class.declined_s.as_mut().filter(|lost_s| **lost_s > 0.0) {
                *lost_s -= RETRY_SHARE * seconds;
            }
        } else {
            class.untried_s[Side::Cpu as usize] += seconds;
            class.hysteresis[Side::Cpu as usize] = Hysteresis::default();
            class.note_stay(call, sample, level);
            let gain_s = call.cpu_s - seconds;
            if let Some(lost_s) = class.declined_s.as_mut().filter(|_| gain_s > 0.0) {
                *lost_s = (*lost_s - gain_s).max(-KEPT_GAINS * gain_s);
            }
        }
    }

    /// The first call that is turned down is not charged for loading kernels.
    pub fn note_decline(&mut self, call: &Candidate, decision: &Decision, seconds: f64) {
        let class = self.classes.entry(call.class).or_default();
        class.gpu_trial_goes_on = false;
        class.hysteresis[Side::Gpu as usize] = Hysteresis::default();
        let first_s = (seconds - decision.loading_s).max(0.0);
        class.declined_s = Some(class.declined_s.map_or(first_s, |lost_s| lost_s + seconds));
    }

    fn note_spin(&mut self, call: &Candidate, decision: &Decision, sample: &Sample) {
        let spin = &mut self.classes.entry(call.class).or_default().spin;
        match sample.side {
            // A pool keeps cores busy on either side, so its calls are taken as they come.
            _ if !sample.is_alone() => self.gpu_time_s += SPIN_S,
            Side::Cpu => {
                let (end_s, excuse_s) = (self.gpu_time_s + SPIN_S, SPIN_S);
                spin.get_or_insert(Spin { end_s, excuse_s }).end_s = end_s;
                if decision.trial == Some(Side::Cpu) {
                    self.trial_spin_end_s = end_s;
                }
            }
            Side::Gpu => {
                self.gpu_time_s += sample.seconds;
                match spin {
                    Some(spin) if decision.spin_s > 0.0 => spin.excuse_s -= sample.seconds,
                    _ => *spin = None,
                }
            }
        }
    }
}

/// Whether the GPU might win after all. A level-2 call that sends its matrix takes what the link does.
fn is_in_doubt(call: &Candidate, level: Level) -> bool {
    (call.class.is_resident || !call.class.routine.is_level2())
        && level.accepts(call.cpu_s, call.gpu_s.min(call.profile.gpu_s) / DOUBT)
}

impl Class {
    fn is_due(&self, side: Side, cost_s: f64, is_timed: bool) -> bool {
        self.untried_s[side as usize] * TRIAL_SHARE[usize::from(is_timed)] >= cost_s
    }

    /// A trace may come from a slower machine, or from one with fewer threads. Where only it speaks
    /// for the GPU, the CPU is soon tried, at a price between its time and the profile's.
    fn is_cpu_due(&self, call: &Candidate, level: Level, spin_s: f64) -> bool {
        if call.evidence.cpu_is_only_traced && !level.accepts(call.profile.cpu_s, call.gpu_s) {
            self.is_due(Side::Cpu, (call.cpu_s * call.profile.cpu_s).sqrt(), false)
        } else if self.cpu_call_was_trial {
            self.is_due(Side::Cpu, call.cpu_s + spin_s, true)
        } else {
            self.is_due(Side::Cpu, call.cpu_s, call.evidence.cpu_overlap.is_some())
        }
    }

    /// Whether a call stays on `side` against the belief. Only one does that would have gone there
    /// before the hiccup, by the profile's times as they were then corrected.
    fn stays(&self, side: Side, call: &Candidate, level: Level) -> bool {
        let Hysteresis { left_s, ratios } = self.hysteresis[side as usize];
        let was_accepted = level.accepts(
            ratios[0] * call.profile.cpu_s,
            ratios[1] * call.profile.gpu_s,
        );
        left_s >= [call.cpu_s, call.gpu_s][side as usize] && was_accepted == (side == Side::Gpu)
    }

    /// Takes in a call that ran on the side that the belief favours, or that stayed against it.
    fn note_stay(&mut self, call: &Candidate, sample: &Sample, level: Level) {
        let own = &mut self.hysteresis[sample.side as usize];
        if level.accepts(call.cpu_s, call.gpu_s) == (sample.side == Side::Gpu) {
            let gain_s = [call.gpu_s, call.cpu_s][sample.side as usize] - sample.seconds;
            own.left_s = (own.left_s + HYSTERESIS_SHARE * gain_s).clamp(0.0, MOST_HYSTERESIS_S);
            own.ratios = [
                call.cpu_s / call.profile.cpu_s,
                call.gpu_s / call.profile.gpu_s,
            ];
        } else {
            own.left_s = (own.left_s - sample.seconds).max(0.0);
        }
    }
}
