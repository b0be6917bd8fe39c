//! The route of one call.

use std::collections::HashSet;

use gpu_offload_model::{Model, Reason};
use gpu_offload_routines::table::MAX_FLAGS;

use crate::call::{
    Candidate, Conditions, Contention, Decision, Readiness, Route, Sample, Side, SizeClass,
};
use crate::history::History;
use crate::level::Level;

/// A call on every core can slow the GPU's copies threefold, so a CPU that is slower than the GPU by
/// more than this would take more from a queue's pace than it adds.
const WORTH_THE_CORES: f64 = 3.0;
/// A first call is excused this many times the profile's allowance for it, and a start-up's time,
/// or two seconds, for the buffers and libraries that all routines share.
const LOADING: f64 = 3.0;

/// What routes may depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The call's times and the level, so that results repeat.
    Frozen,
    /// The conditions and the one-off costs too. The estimator's times need no checking.
    Trusting,
    /// The times may be wrong, so each side is also tried now and then.
    Learning,
}

/// What the policy keeps for one process.
#[derive(Clone, Debug)]
pub struct State {
    level: Level,
    mode: Mode,
    startup_s: f64,
    /// Whether a call at the profile's speed occupies every core.
    is_threaded: bool,
    /// What the GPU could have saved on the calls so far.
    possible_s: f64,
    /// By [`Model::curve_index`].
    kernels: Vec<Kernels>,
    /// The kinds of call that the GPU has made. cuBLAS loads other kernels for other sizes and options.
    loaded: HashSet<(SizeClass, [u8; MAX_FLAGS])>,
    history: History,
}

/// The GPU code of one routine, which its first call loads.
#[derive(Clone, Copy, Debug, Default)]
struct Kernels {
    possible_s: f64,
    is_requested: bool,
}

impl State {
    /// That of a process that has made no call. `is_threaded` is false if its CPU library has one thread.
    pub fn new(model: &Model, level: Level, mode: Mode, is_threaded: bool) -> Self {
        Self {
            level,
            mode,
            startup_s: model.startup_s(),
            is_threaded: is_threaded && model.is_threaded(),
            possible_s: 0.0,
            kernels: vec![Kernels::default(); Model::CURVES],
            loaded: HashSet::new(),
            history: History::default(),
        }
    }
}

/// Routes a call.
#[inline(always)]
pub fn decide(state: &State, call: &Candidate, now: &Conditions) -> Decision {
    let gains = state.level.accepts(call.cpu_s, call.gpu_s);
    let kernels = state.kernels[call.curve];
    let mut decision = Decision {
        route: if gains {
            Route::Gpu
        } else {
            Route::Cpu(Reason::SmallGain)
        },
        first_call_s: if kernels.is_requested {
            0.0
        } else {
            call.profile.first_call_s
        },
        loading_s: 0.0,
        spin_s: 0.0,
        trial: None,
    };
    if state.mode == Mode::Learning {
        if now.is_loading {
            decision.loading_s = f64::INFINITY;
        } else if !state.loaded.contains(&(call.class, call.flags)) {
            decision.loading_s = LOADING * call.profile.first_call_s + state.startup_s.max(2.0);
        }
        decision.loading_s += LOADING * call.upload_s;
        let is_cold = now.readiness == Readiness::Cold;
        let startup_s = if is_cold { state.startup_s } else { 0.0 };
        (state.history).revise(
            &mut decision,
            call,
            state.level,
            state.is_threaded,
            startup_s,
        );
    }
    if decision.route != Route::Gpu {
        return decision;
    }

    // A trial is not there to gain, so it need repay nothing, and no queue turns it away.
    let refusal = match now.readiness {
        _ if now.obstacle.is_some() || state.mode == Mode::Frozen => now.obstacle,
        Readiness::Starting(left_s) if left_s > call.gain_s() => Some(Reason::StartUp),
        _ if gains && !call.repays_upload(state.level) => Some(Reason::NotReused),
        _ if gains && !repays(state, call, decision.first_call_s, now.readiness) => {
            Some(Reason::StartUp)
        }
        _ if gains && !may_queue(state, call, now.contention) => Some(Reason::Queued),
        _ => None,
    };
    decision.route = refusal.map_or(Route::Gpu, Route::Cpu);
    decision
}

/// Rent or buy: a one-off cost is paid once as much has been forgone for want of it. That is never
/// worse than twice the best choice in hindsight.
#[inline]
fn repays(state: &State, call: &Candidate, first_call_s: f64, readiness: Readiness) -> bool {
    let startup_s = match readiness {
        Readiness::Cold => state.startup_s,
        _ => 0.0,
    };
    state.kernels[call.curve].possible_s + call.gain_s() >= first_call_s
        && state.possible_s + call.gain_s() >= startup_s + first_call_s
}

/// Whether a call gains enough to wait behind others.
///
/// The profile's CPU time is for a call that has every core, which tells nothing of a pool. An
/// observed one is taken to grow in step with any calls beyond those that it was seen among.
#[inline]
fn may_queue(state: &State, call: &Candidate, others: Contention) -> bool {
    let Some(overlap) = call.evidence.cpu_overlap.filter(|_| others.wait_s > 0.0) else {
        return true;
    };
    let is_as_calibrated = (0.5..2.0).contains(&(call.cpu_s / call.profile.cpu_s));
    if state.is_threaded && is_as_calibrated && call.cpu_s / overlap > WORTH_THE_CORES * call.gpu_s
    {
        return true;
    }
    let cpu_s = call.cpu_s * (f64::from(others.cpu_calls + 1) / overlap).max(1.0);
    (state.level).accepts(call.calls * cpu_s, others.wait_s + call.calls * call.gpu_s)
}

/// What has happened to a call.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// It has been sent where it was decided. This comes first, and at once.
    Routed,
    /// It has been made there.
    Finished(&'a Sample),
    /// The GPU has turned it down, after this many seconds.
    Declined(f64),
}

/// Takes in what has happened to a call.
#[inline(always)]
pub fn observe(state: &mut State, call: &Candidate, decision: &Decision, event: Event) {
    let kernels = &mut state.kernels[call.curve];
    match event {
        Event::Routed => {
            let is_forgone = decision.route != Route::Cpu(Reason::NotReused);
            let saving_s =
                call.calls * state.level.saving_s(call.cpu_s, call.gpu_s) * f64::from(is_forgone);
            state.possible_s += saving_s;
            kernels.possible_s += saving_s;
            kernels.is_requested |= decision.route == Route::Gpu;
            if state.mode == Mode::Learning {
                state.history.note_route(
                    call,
                    decision,
                    state.loaded.contains(&(call.class, call.flags)),
                );
            }
        }
        Event::Finished(sample) => {
            if sample.side == Side::Gpu {
                state.loaded.insert((call.class, call.flags));
            }
            state
                .history
                .note_sample(call, decision, sample, state.level);
        }
        Event::Declined(seconds) => state.history.note_decline(call, decision, seconds),
    }
}
