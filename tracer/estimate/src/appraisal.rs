//! An estimate's figures without its explanations, for callers with very many workloads.

use std::sync::Arc;

use gpu_offload_common::policy::{LEAST_SPEEDUP, Level, verdict};
use gpu_offload_common::profile::{Model, Profile, Source};

use crate::free_gain::{FreeGain, paying};
use crate::gpu_memory::MemoryNeed;
use crate::prediction::{Gpu, Range};
use crate::replay::{Fate, Outcome, Replay};
use crate::{Baseline, MinSpeedup, Spent, Verdict, Workload};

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
    /// The part in which the job slept.
    pub idle_s: f64,
    /// The part that was lost to other programs.
    pub starved_s: f64,
    /// Where the rest went.
    pub spent: Spent,
    /// The predicted time.
    pub predicted_wall_s: f64,
    /// How far off that may be.
    pub predicted_range: Range,
    /// About how much of the GPU's memory the calls would take.
    pub gpu_memory_bytes: f64,
    /// The longest that a process waits for the GPU's start-up and for routines' first calls.
    pub startup_s: f64,
    /// The time of the calls on the GPU, copies included.
    pub gpu_s: f64,
    /// How many GPUs they would have.
    pub gpus: usize,
    /// The CPU time of all processes.
    pub cpu_s: f64,
    /// Why offloading does not pay, in a few words; empty if it does.
    pub why_not: &'static str,
    /// What the GPU is compared with.
    pub baseline: Baseline,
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
        let (mut gpu_s, mut need) = (0.0, MemoryNeed::new(&workload.kinds));
        let scenarios = Range::scenarios(self.level, &self.gpu);
        let best_gain_s = replay.best_gain_s(self.level);
        // Most workloads have no call that the level accepts.
        let [outcome, low, high] = if best_gain_s == 0.0 {
            scenarios.map(|_| Outcome {
                wall_s: workload.wall_s,
                ..Outcome::default()
            })
        } else {
            replay.run(scenarios, |call, fate| {
                need.add(call, fate);
                if let Fate::Gpu { seconds, .. } = fate {
                    gpu_s += seconds;
                }
            })
        };
        let (wall_s, predicted_wall_s) = (workload.wall_s, outcome.wall_s);
        let range = Range::new(workload, [&outcome, &low, &high]);
        let gpu_memory_bytes = need.bytes(workload, &self.model);
        let baseline = Baseline::new(workload);
        let rival = FreeGain::rival(workload, &baseline, predicted_wall_s);
        let pays = verdict(wall_s, predicted_wall_s, range.high_s);
        let spent = Spent::new(workload);
        let why_not = match () {
            () if pays => "",
            () if spent.unreachable_s > spent.offloadable_s => "its calls cannot be reached",
            () if spent.unattributed_s > spent.calls_s => "its BLAS work is of unknown size",
            () if spent.long_calls_s < spent.calls_s / 2.0 => "its calls are too small",
            () if wall_s > LEAST_SPEEDUP * (wall_s - spent.offloadable_s) && best_gain_s == 0.0 => {
                "this GPU is no faster at its calls"
            }
            () if wall_s > LEAST_SPEEDUP * (wall_s - best_gain_s) => {
                "too short to repay the GPU's start-up"
            }
            () => "too little of its time is in large calls",
        };
        Appraisal {
            why_not,
            gpus: workload.gpus(),
            cpu_s: workload.processes.iter().map(|it| it.cpu_s()).sum(),
            verdict: if pays {
                paying(workload, rival.as_ref(), predicted_wall_s, self.min_speedup)
            } else {
                Verdict::No
            },
            pays,
            wall_s: workload.traced_s(),
            idle_s: workload.idle_s,
            starved_s: workload.starved_s,
            spent,
            predicted_wall_s: predicted_wall_s + workload.idle_s,
            predicted_range: range.plus(workload.idle_s),
            gpu_memory_bytes,
            startup_s: outcome.startup_s,
            gpu_s,
            baseline,
        }
    }
}
