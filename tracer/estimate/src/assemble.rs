//! Putting an estimate together from replays, a verdict, notes and advice.

use std::array::from_fn;

use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::Profile;

use crate::breakdown::Parts;
use crate::cpu_times::cpu_times;
use crate::estimate::Estimate;
use crate::judgement::{Case, judge};
use crate::prediction::{Comparison, Gpu, LevelEstimate, Range};
use crate::replay::{Replay, Scenario};
use crate::routines::{Row, Tally};
use crate::spent::Spent;
use crate::verdict::{MinSpeedup, Verdict};
use crate::workload::Workload;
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
        let replay = Replay::new(workload, profile);
        let wall_s = workload.wall_s;
        let mut tally = Tally::new(&workload.kinds);
        let mut parts = Parts::new(&workload.kinds);
        let others: [_; 9] = from_fn(|i| {
            let mut others = Level::all().filter(|&other| other != level);
            others.nth(i).unwrap_or(level)
        });
        let (at_others, ([outcome, low, high], spent, cpu_times)) = parallel::join(
            || replay.run(others.map(Scenario::expected), |_, _| {}),
            || {
                let scenarios = Range::scenarios(level, &gpu);
                let outcomes = replay.run(scenarios, |call, fate| {
                    tally.add(call, fate);
                    parts.add(call, fate);
                });
                (outcomes, Spent::new(workload), cpu_times(workload))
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
            .map(|(level, outcome)| LevelEstimate::new(level, wall_s, outcome.wall_s))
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
            wall_s,
            spent,
            breakdown: parts.finish(workload, &spent),
            ceiling: Some(wall_s / (wall_s - spent.offloadable_s)).filter(|it| it.is_finite()),
            gpu_memory_bytes: gpu_memory_bytes(workload, &routines, profile),
            running_pid: workload.running_pid(),
            predicted_wall_s: outcome.wall_s,
            predicted_range: own.predicted_range,
            speedup: own.speedup,
            startup_s: outcome.startup_s,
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

        let (case, reason) = judge(
            &estimate,
            workload.is_rewritten(),
            replay.best_gain_s(level),
            profile.starting_s(),
            min_speedup,
        );
        estimate.pays = case == Case::Pays;
        estimate.conclusive = !matches!(case, Case::Unexplained | Case::Emptied);
        estimate.verdict = match estimate.conclusive {
            true => Verdict::of(estimate.pays, estimate.speedup, min_speedup),
            false => Verdict::Unknown,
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

/// The largest call's share, for as many as overlap, and a gibibyte for CUDA. A kept matrix leaves as much
/// free as it takes.
fn gpu_memory_bytes(workload: &Workload, routines: &[Row], profile: &Profile) -> f64 {
    const GIB: f64 = (1 << 30) as f64;
    let needs = routines
        .iter()
        .filter(|row| row.gpu_s.is_some())
        .map(|row| {
            let bytes = row.largest.device_bytes().max(row.largest.footprint());
            bytes * if row.bytes_spared > 0.0 { 2.0 } else { 1.0 }
        });
    // Calls are tiled, or take turns, to fit the card.
    let card = Some(profile.machine.gpu_memory_bytes as f64).filter(|&it| it > 0.0);
    needs.reduce(f64::max).map_or(0.0, |bytes| {
        ((bytes * workload.overlap().round() / GIB + 1.0).ceil() * GIB)
            .min(card.unwrap_or(f64::INFINITY))
    })
}
