//! Predicted times: their range, at each level, and on each GPU.

use gpu_offload_common::policy::{Level, verdict};
use gpu_offload_common::profile::{Profile, Source};
use serde::Serialize;

use crate::replay::{Outcome, Replay, Scenario};
use crate::workload::Workload;

/// The error factor of a profile that was measured on another machine.
const FOREIGN_FACTOR: f64 = 1.5;

/// A profile, and how far it is trusted.
#[derive(Clone, Debug, Serialize)]
pub struct Gpu {
    /// The profile's name.
    pub name: String,
    /// The GPU's model.
    pub model: String,
    /// `calibration`, `built-in`, `microbenchmark`, or `file`.
    pub source: &'static str,
    /// Whether its timings were worked out from a data sheet.
    pub derived: bool,
    /// The factor by which its times are allowed to be wrong, either way, in the range.
    pub error_factor: f64,
}

impl Gpu {
    /// Describes a profile.
    pub fn new(profile: &Profile, source: &Source) -> Self {
        let name = match source {
            // It may well be another machine's.
            Source::File(_) if profile.name == Profile::UNNAMED => &profile.machine.gpu,
            _ => &profile.name,
        };
        let (source, error_factor) = match source {
            Source::Calibration(_) => ("calibration", 1.25),
            Source::BuiltIn => ("built-in", FOREIGN_FACTOR),
            Source::Microbenchmark => ("microbenchmark", FOREIGN_FACTOR),
            Source::File(_) => ("file", FOREIGN_FACTOR),
        };
        Self {
            name: name.clone(),
            model: profile.machine.gpu.clone(),
            source,
            derived: profile.derived,
            error_factor: if profile.derived { 2.0 } else { error_factor },
        }
    }

    /// A calibration that is stale is trusted no more than another machine's.
    pub fn stale_if(mut self, is_stale: bool) -> Self {
        if is_stale {
            self.error_factor = self.error_factor.max(FOREIGN_FACTOR);
        }
        self
    }

    /// Where its timings come from, in words.
    pub fn origin(&self) -> &'static str {
        match (self.derived, self.source) {
            (_, "microbenchmark") => "derived from a brief measurement",
            (true, _) => "derived from a data sheet",
            (_, "calibration") => "this machine's calibration",
            (_, "built-in") => "built-in",
            _ => "from a file",
        }
    }
}

/// The part by which a program's own work may take more or less time than in its trace. On shared
/// machines it varies by that much from run to run, and it can gain from cores that calls have left.
const OWN_WORK_ALLOWANCE: f64 = 0.2;

/// The ends of a predicted time's range.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Range {
    /// If all goes well.
    pub low_s: f64,
    /// If the GPU is slower than its profile, start-up overlaps with nothing, and no matrix can be kept.
    /// Or else, if the program's own work is slower than it was traced.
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

impl Range {
    /// The scenarios of the prediction at `level`, and of its range's low and high end.
    pub(crate) fn scenarios(level: Level, gpu: &Gpu) -> [Scenario; 3] {
        let with = |gpu_factor, goes_well| Scenario {
            level,
            gpu_factor,
            goes_well,
        };
        [
            Scenario::expected(level),
            with(1.0 / gpu.error_factor, true),
            with(gpu.error_factor, false),
        ]
    }

    /// Both ends later by so much.
    pub(crate) fn plus(self, seconds: f64) -> Self {
        Self {
            low_s: self.low_s + seconds,
            high_s: self.high_s + seconds,
        }
    }

    /// From the outcomes of [`Range::scenarios`].
    pub(crate) fn new(workload: &Workload, [expected, low, high]: [&Outcome; 3]) -> Self {
        let at_stake_s = (workload.wall_s - expected.wall_s).abs();
        let allowance_s = |of: &Outcome| (OWN_WORK_ALLOWANCE * of.wall_s).min(at_stake_s);
        let (low_s, high_s) = (low.wall_s - allowance_s(low), high.wall_s);
        // Two standard errors of the time in calls, but never more than is at stake.
        let variance_s2: f64 = workload.traces.iter().map(|trace| trace.variance_s2).sum();
        let sampling_s = (2.0 * variance_s2.sqrt()).min(at_stake_s);
        Self {
            low_s: (low_s - sampling_s).max(low_s / 2.0).min(expected.wall_s),
            high_s: (high_s + sampling_s).max(expected.wall_s + allowance_s(expected)),
        }
    }
}

/// The time if the GPU were as fast as its range allows, and calls were routed accordingly.
fn time_if_fastest(workload: &Workload, profile: &Profile, gpu: &Gpu, level: Level) -> f64 {
    let (mut fastest, factor) = (profile.clone(), gpu.error_factor);
    for curve in &mut fastest.curves {
        curve.first_call_s /= factor;
        for point in &mut curve.points {
            point.gpu_s = point.gpu_s.map(|seconds| seconds / factor);
        }
    }
    fastest.link_bytes_per_s *= factor;
    fastest.resident_bytes_per_s = profile.resident_bytes_per_s.map(|it| it * factor);
    fastest.startup_s /= factor;
    fastest.exit_s /= factor;
    let [outcome] = Replay::new(workload, &fastest).run([Scenario::expected(level)], |_, _| {});
    outcome.wall_s
}

impl LevelEstimate {
    pub(crate) fn new(level: Level, workload: &Workload, predicted_wall_s: f64) -> Self {
        let wall_s = workload.wall_s;
        Self {
            level: level.get(),
            predicted_wall_s: predicted_wall_s + workload.idle_s,
            saved_s: wall_s - predicted_wall_s,
            speedup: speedup(wall_s, predicted_wall_s),
        }
    }
}

impl Comparison {
    /// From the outcomes of [`Range::scenarios`] at `level`.
    pub(crate) fn new(
        workload: &Workload,
        profile: &Profile,
        gpu: Gpu,
        level: Level,
        outcomes: [&Outcome; 3],
    ) -> Self {
        let predicted_wall_s = outcomes[0].wall_s;
        let mut predicted_range = Range::new(workload, outcomes);
        let speedup = speedup(workload.wall_s, predicted_wall_s);
        let pays = verdict(workload.wall_s, predicted_wall_s, predicted_range.high_s);
        // A near miss keeps its calls on the CPU in every scenario, and so would look certain.
        if !pays {
            let fastest_s = time_if_fastest(workload, profile, &gpu, level);
            predicted_range.low_s = predicted_range.low_s.min(fastest_s);
        }
        Self {
            gpu,
            pays,
            predicted_wall_s: predicted_wall_s + workload.idle_s,
            predicted_range: predicted_range.plus(workload.idle_s),
            speedup,
        }
    }
}

pub(crate) fn speedup(wall_s: f64, predicted_wall_s: f64) -> f64 {
    if predicted_wall_s > 0.0 {
        wall_s / predicted_wall_s
    } else {
        1.0
    }
}
