//! Corrects the router's predictions by the timings that it observes.
//!
//! The side that calls run on corrects itself. The other side is tried now and then, when that
//! costs no more than a set share of the time spent since it was last tried.

#![forbid(unsafe_code)]

mod corrections;

use std::collections::HashMap;
use std::sync::Arc;

use gpu_offload_common::policy::{Candidate, Decision, Level, Route, Router};
use gpu_offload_common::profile::Model;
use gpu_offload_common::{Reason, Shape};
use serde::{Deserialize, Serialize};

use corrections::Class;
pub use corrections::Corrections;

/// The share of the time that trying a side may take, if it has never been timed.
const FIRST_TRIAL_SHARE: f64 = 0.1;
/// The same, if it has.
const LATER_TRIAL_SHARE: f64 = 0.01;
/// The GPU is tried only if it would win were its predicted time too long by this factor.
const DOUBT: f64 = 10.0;

/// Where a call ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// In the program's own library.
    Cpu,
    /// On the GPU.
    Gpu,
}

/// Where a call is to run, and the times that this rests on.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The route and the corrected times.
    pub decision: Decision,
    candidate: Candidate,
    /// Whether its time on the GPU would include loading kernels, and so say little of later calls.
    pub cold: bool,
}

/// The router of one process.
#[derive(Debug)]
pub struct Learner {
    model: Arc<Model>,
    level: Level,
    router: Router,
    /// Routes the same calls again once their times are known, with the GPU started ahead.
    hindsight: Router,
    warm: Vec<bool>,
    /// For each class, the time spent on the other side since its own was last tried.
    untried_s: HashMap<Class, f64>,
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
            router,
            hindsight,
            warm,
            untried_s,
        }
    }

    /// Takes the GPU as started.
    pub fn mark_started(&mut self) {
        self.router.mark_started();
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
            candidate,
            cold: false,
        })
    }

    /// Routes a call by the corrected profile, or says why no timings could send it to the GPU.
    pub fn plan(&mut self, shape: &Shape, corrections: &Corrections) -> Result<Plan, Reason> {
        let candidate = Candidate::weigh(&self.model, shape)?;
        let curve = Model::curve_index(shape);
        let first = !self.warm[curve];
        let first_call_s = if first {
            candidate.times.first_call_s
        } else {
            0.0
        };
        let mut corrected = candidate;
        corrected.times = corrections.correct(shape, candidate.times);
        corrected.times.first_call_s = first_call_s;
        let mut decision = self.router.decide(corrected);
        let Decision {
            route,
            cpu_s,
            gpu_s,
            ..
        } = decision;
        if route == Route::Gpu && self.trial_due(shape, Side::Cpu, cpu_s, corrections) {
            self.untried_s.remove(&Class::new(shape, Side::Cpu));
            decision.route = Route::Cpu(Reason::Remeasured);
        } else if route == Route::Cpu(Reason::SmallGain) && self.level.accepts(cpu_s, gpu_s / DOUBT)
        {
            let startup_s = if self.router.started() {
                0.0
            } else {
                self.model.startup_s()
            };
            if self.trial_due(
                shape,
                Side::Gpu,
                gpu_s + first_call_s + startup_s,
                corrections,
            ) {
                // A first call says little about later ones, so the next call is a trial too.
                if !first {
                    self.untried_s.remove(&Class::new(shape, Side::Gpu));
                }
                self.router.mark_started();
                decision.route = Route::Gpu;
            }
        }
        self.warm[curve] |= decision.route == Route::Gpu;
        Ok(Plan {
            decision,
            candidate,
            cold: first,
        })
    }

    /// Takes in how long a planned call took. Returns what a GPU started ahead saves on it.
    pub fn observe(
        &mut self,
        shape: &Shape,
        plan: &Plan,
        side: Side,
        seconds: f64,
        corrections: &mut Corrections,
    ) -> f64 {
        let predicted = plan.candidate.times;
        let (predicted_s, other) = match side {
            Side::Cpu => (predicted.cpu_s, Side::Gpu),
            Side::Gpu => (predicted.gpu_s, Side::Cpu),
        };
        if side == Side::Cpu || !plan.cold || seconds < plan.decision.gpu_s {
            corrections.observe(Class::new(shape, side), seconds / predicted_s);
        }
        *self.untried_s.entry(Class::new(shape, other)).or_default() += seconds;

        let mut known = plan.candidate;
        known.times = corrections.correct(shape, predicted);
        if side == Side::Cpu {
            known.times.cpu_s = seconds;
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

    fn trial_due(&self, shape: &Shape, side: Side, cost_s: f64, known: &Corrections) -> bool {
        let class = Class::new(shape, side);
        let share = if known.knows(&class) {
            LATER_TRIAL_SHARE
        } else {
            FIRST_TRIAL_SHARE
        };
        self.untried_s
            .get(&class)
            .is_some_and(|spent_s| spent_s * share >= cost_s)
    }
}
