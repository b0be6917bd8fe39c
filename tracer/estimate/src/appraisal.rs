//! An estimate's figures without its explanations, for callers with very many workloads.

use std::sync::Arc;

use gpu_offload_common::policy::{Level, verdict};
use gpu_offload_common::profile::{Model, Profile, Source};

use crate::prediction::{Gpu, Range};
use crate::replay::{Fate, Outcome, Replay};
use crate::{MinSpeedup, Spent, Verdict, Workload, advice};

/// Appraises workloads for one GPU and one level.
#[derive(Clone, Debug)]
pub struct Appraiser {
    model: Arc<Model>,
    gpu: Gpu,
    level: Level,
    min_speedup: MinSpeedup,
}

/// Where [`Estimate`](crate::Estimate) has a field of the same name, it has the same value.
#[derive(Clone, Debug)]
pub struct Appraisal {
    /// The answer, which is never unknown.
    pub verdict: Verdict,
    /// Whether offloading pays, if only marginally.
    pub pays: bool,
    /// The time that was traced.
    pub wall_s: f64,
    /// Where it went.
    pub spent: Spent,
    /// The predicted time.
    pub predicted_wall_s: f64,
    /// The longest that a process waits for the GPU's start-up and for routines' first calls.
    pub startup_s: f64,
    /// The time of the calls on the GPU, copies included.
    pub gpu_s: f64,
    /// A CPU library that is slower than it need be, and its operations a second on one core.
    pub slow_library: Option<(String, f64)>,
}

impl Appraiser {
    /// The work that does not depend on a workload is done here, once.
    pub fn new(profile: &Profile, source: &Source, level: Level, min_speedup: MinSpeedup) -> Self {
        Self {
            model: Arc::new(Model::new(profile)),
            gpu: Gpu::new(profile, source),
            level,
            min_speedup,
        }
    }

    /// Replays `workload` on the calling thread.
    pub fn appraise(&self, workload: &Workload) -> Appraisal {
        let replay = Replay::with_model(workload, Arc::clone(&self.model));
        let mut gpu_s = 0.0;
        let scenarios = Range::scenarios(self.level, &self.gpu);
        // Most workloads have no call that the level accepts.
        let [outcome, low, high] = if replay.best_gain_s(self.level) == 0.0 {
            scenarios.map(|_| Outcome {
                wall_s: workload.wall_s,
                ..Outcome::default()
            })
        } else {
            replay.run(scenarios, |_, fate| {
                if let Fate::Gpu { seconds, .. } = fate {
                    gpu_s += seconds;
                }
            })
        };
        let (wall_s, predicted_wall_s) = (workload.wall_s, outcome.wall_s);
        let range = Range::new(workload, [&outcome, &low, &high]);
        let slow = workload.processes.iter().find_map(advice::slow_rate);
        let pays = verdict(wall_s, predicted_wall_s, range.high_s);
        Appraisal {
            verdict: Verdict::of(pays, wall_s / predicted_wall_s, self.min_speedup),
            pays,
            wall_s,
            spent: Spent::new(workload),
            predicted_wall_s,
            startup_s: outcome.startup_s,
            gpu_s,
            slow_library: slow.map(|(library, rate)| (library.to_owned(), rate)),
        }
    }
}
