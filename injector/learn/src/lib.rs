//! Corrects the router's predictions by the timings that it observes.
//!
//! The side that calls run on corrects itself. The other side is tried now and then, when that
//! costs no more than a set share of the time spent since it was last tried.

#![forbid(unsafe_code)]

mod corrections;
mod declines;
mod grace;
mod plan;
mod wake;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gpu_offload_common::policy::{Candidate, Decision, Level, Route, Router};
use gpu_offload_common::profile::Model;
use gpu_offload_common::{Reason, Shape};

pub use corrections::Corrections;
use corrections::{Class, Finding};
use declines::Declines;
use grace::Grace;
pub use plan::{Company, Plan, Sample, Side};
use wake::{WAKE_S, Wakes};

/// The share of the time that trying a side may take, if it has never been timed.
const FIRST_TRIAL_SHARE: f64 = 0.1;
/// The same, if it has.
const LATER_TRIAL_SHARE: f64 = 0.01;
/// The GPU is tried only if it would win were its predicted time too long by this factor.
const DOUBT: f64 = 10.0;
/// A first call is excused this many times the profile's allowance for it, and a start-up's time,
/// or two seconds, for the buffers and libraries that all routines share.
const LOADING: f64 = 3.0;

/// The router of one process.
#[derive(Debug)]
pub struct Learner {
    model: Arc<Model>,
    level: Level,
    is_threaded: bool,
    router: Router,
    /// Routes the same calls again once their times are known, with the GPU started ahead.
    hindsight: Router,
    warm: Vec<bool>,
    /// For each class, the time spent on the other side since its own was last tried.
    untried_s: HashMap<Class, f64>,
    /// The classes whose trial of the GPU goes on until a wake has passed.
    on_trial: HashSet<Class>,
    /// Those whose last call on the CPU was a trial. Only another one is priced with its wake.
    checked: HashSet<Class>,
    wakes: Wakes,
    grace: Grace,
    declines: Declines,
}

impl Learner {
    /// The router of a process that has not started the GPU.
    pub fn new(model: Arc<Model>, level: Level) -> Self {
        let router = Router::new(Arc::clone(&model), level);
        let mut hindsight = router.clone();
        hindsight.mark_started();
        let (warm, untried_s) = (vec![false; Model::CURVES], HashMap::new());
        Self {
            model,
            level,
            is_threaded: true,
            router,
            hindsight,
            warm,
            untried_s,
            on_trial: HashSet::new(),
            checked: HashSet::new(),
            wakes: Wakes::default(),
            grace: Grace::default(),
            declines: Declines::default(),
        }
    }

    /// Takes the GPU as started.
    pub fn mark_started(&mut self) {
        self.router.mark_started();
    }

    /// Takes it that a call at the profile's speed does not occupy every core.
    pub fn mark_single_threaded(&mut self) {
        self.is_threaded = false;
    }

    /// Whether it has set about starting the GPU.
    pub fn started(&self) -> bool {
        self.router.started()
    }

    /// See [`Router::set_crowding`].
    pub fn set_crowding(&mut self, slowdown: f64) {
        self.router.set_crowding(slowdown);
    }

    /// Routes a call by the profile alone, whatever calls came before it.
    pub fn plan_frozen(&mut self, shape: &Shape) -> Result<Plan, Reason> {
        let mut candidate = Candidate::weigh(&self.model, shape)?;
        candidate.times.first_call_s = 0.0;
        self.router.mark_started();
        Ok(Plan {
            decision: self.router.decide(candidate),
            loading_s: 0.0,
            wake_s: 0.0,
            candidate,
            level: self.level,
            is_threaded: self.is_threaded,
            cpu_overlap: None,
        })
    }

    /// Routes a call by the corrected profile, or says why no timings could send it to the GPU.
    pub fn plan(&mut self, shape: &Shape, corrections: &Corrections) -> Result<Plan, Reason> {
        let candidate = Candidate::weigh(&self.model, shape)?;
        let cold = !self.warm[Model::curve_index(shape)];
        let mut corrected = candidate;
        corrected.times = corrections.correct(shape, candidate.times);
        let loading_s = if cold {
            LOADING * candidate.times.first_call_s + self.model.startup_s().max(2.0)
        } else {
            corrected.times.first_call_s = 0.0;
            0.0
        };
        let mut decision = self.router.decide(corrected);
        let Decision { cpu_s, gpu_s, .. } = decision;
        let [on_cpu, on_gpu] = [Side::Cpu, Side::Gpu].map(|side| Class::new(shape, side));
        let best_gpu_s = gpu_s.min(candidate.times.gpu_s) / DOUBT;
        let (wake_s, whole_wake_s) = match self.is_threaded && gpu_s < WAKE_S {
            true => (self.wakes.left_s(&on_gpu), WAKE_S),
            false => (0.0, 0.0),
        };
        let mut trial_s = gpu_s + wake_s + corrected.times.first_call_s;
        if !self.router.started() {
            trial_s += self.model.startup_s();
        }
        let on_trial = self.on_trial.remove(&on_gpu);
        // A trace may come from a slower machine, or from one with fewer threads. Where only it
        // speaks for the GPU, the CPU is soon tried, at a price between its time and the profile's.
        let profile_s = candidate.times.cpu_s;
        let cpu_trial_due = || {
            if corrections.is_only_traced(&on_cpu) && !self.level.accepts(profile_s, gpu_s) {
                self.trial_due(&on_cpu, (cpu_s * profile_s).sqrt(), false)
            } else if self.checked.contains(&on_cpu) {
                self.trial_due(&on_cpu, cpu_s + whole_wake_s, true)
            } else {
                self.trial_due(&on_cpu, cpu_s, corrections.knows(&on_cpu))
            }
        };
        // A trial of the GPU is not there to gain, so it gets none, and no queue turns it away.
        let cpu_overlap = match decision.route {
            Route::Gpu => corrections.overlap(&on_cpu),
            Route::Cpu(_) => None,
        };
        let stays = |class, seconds| {
            self.grace
                .keeps(class, self.level, candidate.times, seconds)
        };
        match decision.route {
            Route::Gpu if !cold && stays(&on_cpu, cpu_s) => {
                decision.route = Route::Cpu(Reason::SmallGain);
            }
            Route::Gpu if cpu_trial_due() => {
                self.untried_s.remove(&on_cpu);
                decision.route = Route::Cpu(Reason::Remeasured);
            }
            Route::Cpu(Reason::SmallGain) if stays(&on_gpu, gpu_s) => {
                decision.route = Route::Gpu;
            }
            Route::Cpu(Reason::SmallGain)
                if self.level.accepts(cpu_s, best_gpu_s)
                    && (on_trial
                        || self.trial_due(&on_gpu, trial_s, corrections.knows(&on_gpu))) =>
            {
                // A first call says little about later ones, so the next call is a trial too.
                if !cold {
                    self.untried_s.remove(&on_gpu);
                }
                if wake_s > 0.0 {
                    self.on_trial.insert(on_gpu.clone());
                }
                self.router.mark_started();
                decision.route = Route::Gpu;
            }
            _ => {}
        }
        if decision.route == Route::Gpu && !self.declines.allow(&on_gpu, cpu_s - gpu_s) {
            decision.route = Route::Cpu(Reason::OftenDeclined);
        }
        Ok(Plan {
            decision,
            loading_s,
            wake_s,
            candidate,
            level: self.level,
            is_threaded: self.is_threaded,
            cpu_overlap,
        })
    }

    /// Takes in how long a planned call took. Returns what a GPU started ahead saves on it.
    pub fn observe(
        &mut self,
        shape: &Shape,
        plan: &Plan,
        sample: &Sample,
        corrections: &mut Corrections,
    ) -> f64 {
        let (predicted, seconds) = (plan.candidate.times, sample.seconds);
        let [on_cpu, on_gpu] = [Side::Cpu, Side::Gpu].map(|side| Class::new(shape, side));
        let mut known = plan.candidate;
        let was_trial = plan.decision.route == Route::Cpu(Reason::Remeasured);
        match sample.side {
            _ if !sample.is_alone() => self.wakes.note_pool(),
            Side::Cpu => self.wakes.note_cpu(&on_gpu, was_trial),
            Side::Gpu => self.wakes.note_gpu(&on_gpu, seconds, plan.wake_s > 0.0),
        }
        if sample.side == Side::Cpu {
            let finding = Finding {
                ratio: seconds / predicted.cpu_s,
                overlap: f64::from(sample.company[0].cpu_calls + 1),
                is_private: !sample.is_alone(),
            };
            if !was_trial || !self.level.accepts(seconds, plan.decision.gpu_s) {
                self.grace.end(&on_gpu);
            }
            if plan.decision.route == Route::Cpu(Reason::SmallGain) {
                self.grace.note(&on_cpu, plan, seconds);
            }
            match was_trial {
                true => self.checked.insert(on_cpu.clone()),
                false => self.checked.remove(&on_cpu),
            };
            corrections.observe(on_cpu, finding);
            self.on_trial.remove(&on_gpu);
            self.declines.note_cpu(&on_gpu, seconds);
            *self.untried_s.entry(on_gpu).or_default() += seconds;
            if let Route::Cpu(Reason::Queued | Reason::OftenDeclined) = plan.decision.route {
                return 0.0;
            }
            known.times = corrections.correct(shape, predicted);
            known.times.cpu_s = seconds;
        } else {
            self.warm[Model::curve_index(shape)] = true;
            self.declines
                .note_gain(&on_gpu, plan.decision.cpu_s - seconds);
            self.grace.note(&on_gpu, plan, seconds);
            self.grace.end(&on_cpu);
            if let Some(own_s) = plan.own_gpu_s(sample) {
                let finding = Finding {
                    ratio: own_s / predicted.gpu_s,
                    overlap: 1.0,
                    is_private: !sample.is_alone(),
                };
                corrections.observe(on_gpu, finding);
            }
            *self.untried_s.entry(on_cpu).or_default() += seconds;
            known.times = corrections.correct(shape, predicted);
            if plan.loading_s == 0.0 && !sample.is_alone() {
                known.times.gpu_s = seconds;
            }
        }
        match self.hindsight.decide(known) {
            Decision {
                route: Route::Gpu,
                cpu_s,
                gpu_s,
                once_s,
            } => cpu_s - gpu_s - once_s,
            _ => 0.0,
        }
    }

    /// Takes in that the GPU turned a planned call down after `seconds`.
    pub fn observe_decline(&mut self, shape: &Shape, plan: &Plan, seconds: f64) {
        let class = Class::new(shape, Side::Gpu);
        self.on_trial.remove(&class);
        self.grace.end(&class);
        self.declines.note_loss(class, seconds, plan.loading_s);
    }

    fn trial_due(&self, class: &Class, cost_s: f64, is_known: bool) -> bool {
        let share = if is_known {
            LATER_TRIAL_SHARE
        } else {
            FIRST_TRIAL_SHARE
        };
        self.untried_s
            .get(class)
            .is_some_and(|spent_s| spent_s * share >= cost_s)
    }
}
