//! Putting an estimate together from replays, a verdict, notes and advice.

use std::array::from_fn;
use std::sync::Arc;

use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::{Model, Profile};

use crate::baseline::Baseline;
use crate::breakdown::Parts;
use crate::call_sites::call_sites;
use crate::cpu_times::cpu_times;
use crate::estimate::Estimate;
use crate::gpu_memory::MemoryNeed;
use crate::judgement::{Case, judge};
use crate::prediction::{Comparison, Gpu, LevelEstimate, Range};
use crate::replay::{Replay, Scenario, retime};
use crate::routines::Tally;
use crate::spent::Spent;
use crate::verdict::{MinSpeedup, Verdict};
use crate::workload::{Call, Workload};
use crate::{advice, notes, parallel};

impl Estimate {
    /// The estimate for one GPU, with its verdict for `level`.
    pub fn new(
        workload: &Workload,
        profile: &Profile,
        gpu: Gpu,
        level: Level,
        min_speedup: MinSpeedup,
    ) -> Self {
        let model = Arc::new(Model::new(profile));
        let replay = Replay::with_model(workload, Arc::clone(&model));
        let mut need = MemoryNeed::new(&workload.kinds);
        let mut tally = Tally::new(&workload.kinds);
        let mut parts = Parts::new(&workload.kinds);
        let others: [_; 9] = from_fn(|i| {
            let mut others = Level::all().filter(|&other| other != level);
            others.nth(i).unwrap_or(level)
        });
        let (at_others, ([outcome, low, high], spent, cpu_times, baseline, ceiling)) =
            parallel::join(
                || replay.run(others.map(Scenario::expected), |_, _| {}),
                || {
                    let scenarios = Range::scenarios(level, &gpu);
                    let outcomes = replay.run(scenarios, |call, fate| {
                        tally.add(call, fate);
                        parts.add(call, fate);
                        need.add(call, fate);
                    });
                    (
                        outcomes,
                        Spent::new(workload),
                        cpu_times(workload),
                        Baseline::new(workload),
                        ceiling(workload, replay.copy_saving_s),
                    )
                },
            );
        let own = Comparison::new(
            workload,
            profile,
            gpu.clone(),
            level,
            [&outcome, &low, &high],
        );
        let levels = others
            .into_iter()
            .zip(&at_others)
            .chain([(level, &outcome)]);
        let mut levels: Vec<_> = levels
            .map(|(level, outcome)| LevelEstimate::new(level, workload, outcome.wall_s))
            .collect();
        levels.sort_by_key(|estimate| estimate.level);

        let routines = tally.rows();
        let mut estimate = Self {
            format_version: 1,
            verdict: Verdict::No,
            pays: false,
            conclusive: true,
            reason: String::new(),
            level: level.get(),
            wall_s: workload.traced_s(),
            idle_s: workload.idle_s,
            starved_s: workload.starved_s,
            baseline,
            call_sites: call_sites(workload),
            spent,
            breakdown: parts.finish(workload, &spent),
            ceiling,
            gpu_memory_bytes: need.bytes(workload, &model),
            running_pid: workload.running_pid(),
            predicted_wall_s: own.predicted_wall_s,
            predicted_range: own.predicted_range,
            speedup: own.speedup,
            startup_s: outcome.startup_s,
            copy_saving_s: outcome.copy_saving_s,
            bytes_moved: routines.iter().fold(0.0, |sum, row| sum + row.bytes_moved),
            levels,
            routines,
            warm: outcome
                .warm
                .into_iter()
                .filter(|key| !key.is_empty())
                .collect(),
            kernels: tally.kernels(),
            cpu_times,
            notes: Vec::new(),
            advice: Vec::new(),
            gpus: vec![own],
            commands: workload.commands().into_iter().map(str::to_owned).collect(),
            gpu,
        };

        let best_gain_s = replay.best_gain_s(level);
        let (case, reason) = judge(
            &estimate,
            workload,
            best_gain_s,
            profile.starting_s(),
            min_speedup,
        );
        estimate.pays = matches!(case, Case::Pays(_));
        estimate.conclusive = !matches!(case, Case::Unexplained | Case::Unprobed | Case::Emptied);
        estimate.verdict = match case {
            Case::Pays(verdict) => verdict,
            _ if estimate.conclusive => Verdict::No,
            _ => Verdict::Unknown,
        };
        estimate.reason = reason;
        if !estimate.pays {
            estimate.cpu_times.clear();
            estimate.warm.clear();
            estimate.kernels.clear();
        }
        estimate.notes = notes::notes(workload, &estimate, profile);
        estimate.advice = advice::advice(workload, &estimate, case);
        estimate
    }

    /// Adds another GPU to [`Estimate::gpus`].
    pub fn compare(&mut self, workload: &Workload, profile: &Profile, gpu: Gpu) {
        let replay = Replay::new(workload, profile);
        let level = Level::new(self.level).unwrap_or_default();
        let [outcome, low, high] = replay.run(Range::scenarios(level, &gpu), |_, _| {});
        self.gpus.push(Comparison::new(
            workload,
            profile,
            gpu,
            level,
            [&outcome, &low, &high],
        ));
    }
}

/// The speed-up if the long calls that a GPU can take cost nothing, and NumPy's copies took
/// `copy_saving_s` less. There is none if no time would be left.
fn ceiling(workload: &Workload, copy_saving_s: f64) -> Option<f64> {
    let is_served = Vec::from_iter(
        workload
            .kinds
            .iter()
            .map(|it| it.is_routable() && it.shape.is_served()),
    );
    let is_free = |call: &Call| call.is_long() && is_served[call.kind as usize];
    let [left_s] = retime(workload, |call| [f64::from(!is_free(call))]);
    let left_s = (left_s - copy_saving_s).max(0.0);
    Some(workload.wall_s / left_s).filter(|&it| it < 1e5)
}
