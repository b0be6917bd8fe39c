//! The estimate. Its field names are the keys of `gpu-offload estimate --json`.

use std::collections::BTreeMap;
use std::thread::ScopedJoinHandle;

use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::{Profile, Source};
use gpu_offload_common::verdict::Kernel;
use gpu_offload_format::{Cut, Reach};
use serde::Serialize;

use crate::breakdown::{Row, Tally};
use crate::judgement::{Case, judge};
use crate::replay::{Luck, Outcome, Replay};
use crate::workload::Workload;
use crate::{advice, notes};

/// What a GPU would do for a workload. Times in calls count overlapping calls once.
#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    /// The version of this format.
    pub format_version: u32,
    /// Whether offloading pays.
    pub pays: bool,
    /// False if the trace leaves too much unexplained for a "no" to be trusted.
    pub conclusive: bool,
    /// The verdict, in one sentence.
    pub reason: String,
    /// The GPU that it is for.
    pub gpu: Gpu,
    /// The level that it is for.
    pub level: u8,
    /// The time that was traced.
    pub wall_s: f64,
    /// The part of it in traced calls.
    pub calls_s: f64,
    /// The part in calls of 1 ms or more.
    pub long_calls_s: f64,
    /// The part in those long calls that the shim can take and the GPU can serve.
    pub offloadable_s: f64,
    /// The part in calls that no preload can take.
    pub unreachable_s: f64,
    /// The part inside BLAS libraries whose call is unknown, or of unknown size.
    pub unattributed_s: f64,
    /// The predicted time.
    pub predicted_wall_s: f64,
    /// How far off that may be.
    pub predicted_range: Range,
    /// The traced time over the predicted.
    pub speedup: f64,
    /// The longest that a process waits for the GPU's start-up and for routines' first calls.
    pub startup_s: f64,
    /// The bytes that go to the GPU and back.
    pub bytes_moved: f64,
    /// The prediction at each level.
    pub levels: Vec<LevelEstimate>,
    /// The calls by routine and size, longest first.
    pub routines: Vec<Row>,
    /// The program keys of the processes that should start the GPU ahead.
    pub warm: Vec<String>,
    /// The kernels that they should load, in the order of first use.
    pub kernels: Vec<Kernel>,
    /// What limits the estimate.
    pub notes: Vec<String>,
    /// What else could make the program faster.
    pub advice: Vec<String>,
    /// Every GPU that was asked for, the first included.
    pub gpus: Vec<Comparison>,
}

/// A profile, and how far it is trusted.
#[derive(Clone, Debug, Serialize)]
pub struct Gpu {
    /// The profile's name.
    pub name: String,
    /// The GPU's model.
    pub model: String,
    /// `calibration`, `built-in`, or `file`.
    pub source: &'static str,
    /// Whether its timings were worked out from a data sheet.
    pub derived: bool,
    /// The factor by which its times are allowed to be wrong, either way, in the range.
    pub error_factor: f64,
}

impl Gpu {
    /// Describes a profile.
    pub fn new(profile: &Profile, source: &Source) -> Self {
        let (source, error_factor) = match source {
            Source::Calibration(_) => ("calibration", 1.25),
            Source::BuiltIn => ("built-in", 1.5),
            Source::File(_) => ("file", 1.5),
        };
        Self {
            name: profile.name.clone(),
            model: profile.machine.gpu.clone(),
            source,
            derived: profile.derived,
            error_factor: if profile.derived { 2.0 } else { error_factor },
        }
    }

    /// Where its timings come from, in words.
    pub fn origin(&self) -> &'static str {
        match (self.derived, self.source) {
            (true, _) => "derived from a data sheet",
            (_, "calibration") => "this machine's calibration",
            (_, "built-in") => "built-in",
            _ => "from a file",
        }
    }
}

/// The ends of a predicted time's range.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Range {
    /// If all goes well.
    pub low_s: f64,
    /// If the GPU is slower than its profile and start-up overlaps with nothing.
    pub high_s: f64,
}

/// The prediction at one level.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct LevelEstimate {
    /// From 1 to 10.
    pub level: u8,
    /// The predicted time.
    pub predicted_wall_s: f64,
    /// The traced time less the predicted.
    pub saved_s: f64,
    /// The traced time over the predicted.
    pub speedup: f64,
}

/// One GPU's line in a comparison.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// The GPU.
    #[serde(flatten)]
    pub gpu: Gpu,
    /// Whether it pays.
    pub pays: bool,
    /// The predicted time.
    pub predicted_wall_s: f64,
    /// How far off that may be.
    pub predicted_range: Range,
    /// The traced time over the predicted.
    pub speedup: f64,
}

impl Estimate {
    /// The estimate for one GPU, with its verdict for `level`.
    pub fn new(workload: &Workload, profile: &Profile, source: &Source, level: Level) -> Self {
        let (replay, gpu) = (Replay::new(workload, profile), Gpu::new(profile, source));
        let wall_s = workload.wall_s;
        let mut tally = Tally::new(&workload.kinds);
        let (outcome, predicted_range, levels) = std::thread::scope(|scope| {
            let levels = scope.spawn(|| LevelEstimate::all(&replay, wall_s));
            let outcome = replay.run(level, Luck::EXPECTED, |call, fate| tally.add(call, fate));
            let range = Range::new(workload, &replay, level, &gpu, &outcome);
            (outcome, range, joined(levels))
        });

        let routines = tally.rows();
        let calls_s = workload.covered_s(|_, _| true);
        let sampled_s = workload
            .processes
            .iter()
            .map(|p| p.facts.unattributed_ns as f64 * 1e-9);
        let served: Vec<_> = workload
            .kinds
            .iter()
            .map(|k| k.is_routable() && k.shape.is_served())
            .collect();
        let mut estimate = Self {
            format_version: 1,
            pays: false,
            conclusive: true,
            reason: String::new(),
            level: level.get(),
            wall_s,
            calls_s,
            long_calls_s: workload.covered_s(|call, _| call.is_long()),
            offloadable_s: workload
                .covered_s(|call, _| call.is_long() && served[call.kind as usize]),
            unreachable_s: workload.covered_s(|_, kind| kind.reach != Reach::Preload),
            unattributed_s: sampled_s.sum::<f64>().min(wall_s - calls_s)
                + workload
                    .covered_s(|_, kind| kind.cut == Cut::Start && kind.reach == Reach::Preload),
            predicted_wall_s: outcome.wall_s,
            predicted_range,
            speedup: speedup(wall_s, outcome.wall_s),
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
            notes: Vec::new(),
            advice: Vec::new(),
            gpus: Vec::new(),
            gpu,
        };

        let best_gain_s = replay.gains(level).fold(0.0, f64::max);
        let (case, reason) = judge(&estimate, best_gain_s, profile.startup_s);
        (estimate.pays, estimate.conclusive) = (case == Case::Pays, case != Case::Unexplained);
        estimate.reason = reason;
        if !estimate.pays {
            estimate.warm.clear();
            estimate.kernels.clear();
        }
        estimate.notes = notes::notes(workload, &estimate);
        estimate.advice = advice::advice(workload, &estimate, case);
        estimate.gpus.push(Comparison::new(
            workload,
            estimate.gpu.clone(),
            outcome.wall_s,
            predicted_range,
        ));
        estimate
    }

    /// Adds another GPU to [`Estimate::gpus`].
    pub fn compare(&mut self, workload: &Workload, profile: &Profile, source: &Source) {
        let (replay, gpu) = (Replay::new(workload, profile), Gpu::new(profile, source));
        let level = Level::new(self.level).unwrap_or_default();
        let outcome = replay.run(level, Luck::EXPECTED, |_, _| {});
        let range = Range::new(workload, &replay, level, &gpu, &outcome);
        self.gpus
            .push(Comparison::new(workload, gpu, outcome.wall_s, range));
    }

    /// `seconds` as a part of the traced time.
    pub(crate) fn share(&self, seconds: f64) -> f64 {
        if self.wall_s > 0.0 {
            seconds / self.wall_s
        } else {
            0.0
        }
    }
}

impl Range {
    fn new(
        workload: &Workload,
        replay: &Replay,
        level: Level,
        gpu: &Gpu,
        expected: &Outcome,
    ) -> Self {
        let with = |gpu_factor, startup_overlaps| {
            replay
                .run(
                    level,
                    Luck {
                        gpu_factor,
                        startup_overlaps,
                    },
                    |_, _| {},
                )
                .wall_s
        };
        let (low_s, high_s) = (
            with(1.0 / gpu.error_factor, true),
            with(gpu.error_factor, false),
        );
        // Two standard errors of the time in calls, but never more than is at stake.
        let variance_s2: f64 = workload.traces.iter().map(|trace| trace.variance_s2).sum();
        let sampling_s = (2.0 * variance_s2.sqrt()).min((workload.wall_s - expected.wall_s).abs());
        Self {
            low_s: (low_s - sampling_s).max(low_s / 2.0).min(expected.wall_s),
            high_s: (high_s + sampling_s).max(expected.wall_s),
        }
    }
}

impl LevelEstimate {
    fn all(replay: &Replay, wall_s: f64) -> Vec<Self> {
        let distinct = Level::all().filter(|&level| replay.lowest_alike(level) == level);
        let predicted_s: BTreeMap<_, _> = std::thread::scope(|scope| {
            let run = |level| (level, replay.run(level, Luck::EXPECTED, |_, _| {}).wall_s);
            let threads: Vec<_> = distinct
                .map(|level| scope.spawn(move || run(level)))
                .collect();
            threads.into_iter().map(joined).collect()
        });
        let at = |level: Level| {
            let predicted_wall_s = predicted_s[&replay.lowest_alike(level)];
            let (saved_s, speedup) = (wall_s - predicted_wall_s, speedup(wall_s, predicted_wall_s));
            Self {
                level: level.get(),
                predicted_wall_s,
                saved_s,
                speedup,
            }
        };
        Level::all().map(at).collect()
    }
}

fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Comparison {
    fn new(workload: &Workload, gpu: Gpu, predicted_wall_s: f64, predicted_range: Range) -> Self {
        let speedup = speedup(workload.wall_s, predicted_wall_s);
        let pays = crate::judgement::pays(workload.wall_s, predicted_wall_s, predicted_range);
        Self {
            gpu,
            pays,
            predicted_wall_s,
            predicted_range,
            speedup,
        }
    }
}

fn speedup(wall_s: f64, predicted_wall_s: f64) -> f64 {
    if predicted_wall_s > 0.0 {
        wall_s / predicted_wall_s
    } else {
        1.0
    }
}
