//! How far observed times lie from the profile's, by routine and size.

use std::cmp::Reverse;

use gpu_offload_model::{Model, Reason};
use gpu_offload_routines::{Routine, Shape};
use serde::{Deserialize, Serialize};

use crate::call::{Candidate, Decision, Evidence, Route, Sample, Side, SizeClass};
use crate::level::Level;

/// A time that was taken on a busy machine must not steer calls away for good.
const LIFETIME_S: u64 = 14 * 24 * 3600;
/// That of a traced time which no run has confirmed, and of one slow call on the GPU, which may have
/// met a cold disk or a passing load.
const UNPROVEN_LIFETIME_S: u64 = 3600;
/// How many doublings of work and bytes together a correction carries over.
const REACH: u32 = 8;
/// The weight of a new time, once there are several.
const LEAST_WEIGHT: f64 = 0.3;
/// How many corrections a file keeps. Commands come and go, and each may add its own.
const MOST: usize = 2000;

/// How long a kind of call took in a trace. The shim begins with it, and so routes as the estimate did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuTime {
    /// The routine, such as `dsyevd`.
    pub routine: String,
    /// Its options, such as `VL`.
    pub flags: String,
    /// Its `m`, `n` and `k`.
    pub sizes: [u64; 3],
    /// Its [`Shape::batch`].
    #[serde(default)]
    pub batch: u64,
    /// The time of one call.
    pub seconds: f64,
    /// How many calls were under way at once, on average.
    pub overlap: f64,
}

impl CpuTime {
    /// The call, if this release knows it.
    pub fn shape(&self) -> Option<Shape> {
        let (routine, [m, n, k]) = (Routine::from_name(&self.routine)?, self.sizes);
        Some(Shape::new(routine, self.flags.as_bytes(), m, n, k).with_batch(self.batch))
            .filter(Shape::is_valid)
    }
}

/// A [`SizeClass`] on one side, as it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Class {
    routine: String,
    vectors: bool,
    side: Side,
    /// Only on the GPU.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    resident: bool,
    log2_ops: i32,
    log2_bytes: i32,
}

impl Class {
    fn new(class: SizeClass, side: Side) -> Self {
        Self {
            routine: class.routine.to_string(),
            vectors: class.vectors,
            side,
            resident: class.is_resident && side == Side::Gpu,
            log2_ops: class.log2_ops,
            log2_bytes: class.log2_bytes,
        }
    }

    fn distance(&self, other: &Self) -> Option<u32> {
        let related = (self.side, self.vectors, self.resident)
            == (other.side, other.vectors, other.resident)
            && self.routine == other.routine;
        let steps = (self.log2_ops.abs_diff(other.log2_ops))
            .saturating_add(self.log2_bytes.abs_diff(other.log2_bytes));
        (related && steps <= REACH).then_some(steps)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Correction {
    #[serde(flatten)]
    class: Class,
    /// Observed time over predicted time.
    ratio: f64,
    /// Zero if it comes from a trace.
    samples: u32,
    /// When it was last observed, in seconds since 1970.
    updated: u64,
    /// The one command that it holds for. A time in a pool says nothing of other programs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    command: Option<String>,
    /// How many such calls are known to fit in that time at once, if more than one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    overlap: Option<f64>,
}

impl Correction {
    fn overlap(&self) -> f64 {
        self.overlap.unwrap_or(1.0).max(1.0)
    }

    fn holds(&self, now: u64) -> bool {
        let is_mishap = self.class.side == Side::Gpu && self.samples == 1 && self.ratio > 1.0;
        let lifetime_s = if is_mishap || self.samples == 0 {
            UNPROVEN_LIFETIME_S
        } else {
            LIFETIME_S
        };
        self.ratio > 0.0 && now.abs_diff(self.updated) < lifetime_s
    }

    fn update(&mut self, new: &Self) {
        let per_call = (self.ratio / self.overlap()).min(new.ratio / new.overlap());
        self.samples = self.samples.saturating_add(1);
        self.updated = new.updated;
        // Disturbances only ever slow a call down: one slow call proves little, one fast call much.
        let surprise = new.ratio / self.ratio;
        let weight = LEAST_WEIGHT.max(1.0 / f64::from(self.samples));
        self.ratio *= if surprise < 0.5 {
            surprise
        } else {
            surprise.min(3.0).powf(weight)
        };
        let most = self.overlap().max(new.overlap());
        self.overlap = (most > 1.0).then(|| (self.ratio / per_call).min(most));
    }
}

/// What has been learned of one profile with one CPU library. Moments are in seconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Corrections {
    format_version: u32,
    corrections: Vec<Correction>,
    /// The hash of the command that is running.
    #[serde(skip)]
    command: String,
}

impl Default for Corrections {
    fn default() -> Self {
        Self {
            format_version: Self::VERSION,
            corrections: Vec::new(),
            command: String::new(),
        }
    }
}

impl Corrections {
    /// The format version that this release writes.
    pub const VERSION: u32 = 1;

    /// Those that still hold.
    pub fn current(mut self, now: u64) -> Self {
        self.corrections.retain(|it| it.holds(now));
        self
    }

    /// Those that hold for the command that has this hash.
    pub fn for_command(mut self, hash: &str) -> Self {
        let is_usable = |it: &Correction| it.command.as_ref().is_none_or(|own| own == hash);
        self.corrections.retain(is_usable);
        self.command = hash.into();
        self
    }

    /// Begins with a time from a trace of the command, unless a run of it has timed such calls.
    pub fn adopt(&mut self, model: &Model, time: &CpuTime, now: u64) {
        let call = time.shape().and_then(|it| Candidate::new(model, &it).ok());
        let entry = |call: Candidate| {
            let class = Class::new(call.class, Side::Cpu);
            self.entry(class, time.seconds / call.cpu_s, time.overlap, true, now)
        };
        if let Some(new) = call.and_then(entry) {
            let new = Correction { samples: 0, ..new };
            match self.find(&new) {
                Some(known) if known.samples > 0 => {}
                Some(known) => *known = new,
                None => self.corrections.push(new),
            }
        }
    }

    /// Takes in those of `other`, but keeps whatever is more recent or better proven here.
    pub fn merge(&mut self, other: &Self) {
        for new in &other.corrections {
            match self.find(new) {
                Some(known) if known.updated > new.updated => {}
                Some(known) if known.samples > 0 && new.samples == 0 => {}
                Some(known) => *known = new.clone(),
                None => self.corrections.push(new.clone()),
            }
        }
        self.corrections.sort_by_key(|it| Reverse(it.updated));
        self.corrections.truncate(MOST);
    }

    /// A call with the profile's times as the nearest observations correct them.
    pub fn apply(&self, call: Candidate) -> Candidate {
        let [cpu, gpu] =
            [Side::Cpu, Side::Gpu].map(|side| self.nearest(&Class::new(call.class, side)));
        let ratio = |found: Option<&Correction>| found.map_or(1.0, |it| it.ratio);
        Candidate {
            cpu_s: call.profile.cpu_s * ratio(cpu),
            gpu_s: call.profile.gpu_s * ratio(gpu),
            evidence: Evidence {
                cpu_overlap: cpu.map(Correction::overlap),
                cpu_is_only_traced: cpu.is_some_and(|it| it.samples == 0 && it.overlap() < 1.5),
                gpu_is_timed: gpu.is_some_and(|it| it.samples > 1),
            },
            ..call
        }
    }

    /// Takes in how long a call took.
    pub fn learn(&mut self, call: &Candidate, decision: &Decision, sample: &Sample, now: u64) {
        let (ratio, overlap) = match sample.side {
            Side::Cpu => (
                sample.seconds / call.profile.cpu_s,
                sample.contention[0].cpu_calls + 1,
            ),
            Side::Gpu if let Some(own_s) = own_gpu_s(call, decision, sample) => {
                (own_s / call.profile.gpu_s, 1)
            }
            Side::Gpu => return,
        };
        let class = Class::new(call.class, sample.side);
        let is_private =
            !sample.is_alone() || self.nearest(&class).is_some_and(|it| it.command.is_some());
        if let Some(new) = self.entry(class, ratio, overlap.into(), is_private, now) {
            match self.find(&new) {
                Some(known) => known.update(&new),
                None => self.corrections.push(new),
            }
        }
    }

    /// What a GPU that was ready would have saved on a call, now that its time is known.
    pub fn saving_s(
        &self,
        level: Level,
        call: &Candidate,
        decision: &Decision,
        sample: &Sample,
    ) -> f64 {
        let Candidate { cpu_s, gpu_s, .. } = self.apply(*call);
        match decision.route {
            Route::Cpu(Reason::Queued | Reason::OftenDeclined | Reason::NotReused) => 0.0,
            Route::Cpu(_) => level.saving_s(sample.seconds, gpu_s),
            Route::Gpu if decision.loading_s > 0.0 || sample.is_alone() => {
                level.saving_s(cpu_s, gpu_s)
            }
            Route::Gpu => level.saving_s(cpu_s, sample.seconds),
        }
    }

    /// One that `is_private` holds for this command alone.
    fn entry(
        &self,
        class: Class,
        ratio: f64,
        overlap: f64,
        is_private: bool,
        now: u64,
    ) -> Option<Correction> {
        (ratio.is_normal() && ratio > 0.0).then(|| Correction {
            class,
            ratio,
            samples: 1,
            updated: now,
            command: is_private.then(|| self.command.clone()),
            overlap: Some(overlap).filter(|&overlap| overlap > 1.0),
        })
    }

    fn find(&mut self, like: &Correction) -> Option<&mut Correction> {
        (self.corrections.iter_mut())
            .find(|it| it.class == like.class && it.command == like.command)
    }

    /// The command's own come first.
    fn nearest(&self, class: &Class) -> Option<&Correction> {
        let related =
            (self.corrections.iter()).filter_map(|it| Some((it.class.distance(class)?, it)));
        let nearest = related.min_by_key(|&(steps, it)| (it.command.is_none(), steps));
        nearest.map(|(_, it)| it)
    }
}

/// What a sample shows of a warm call's own time on the GPU. Calls are interleaved there,
/// so among other calls there are only bounds, and a belief within them stands.
fn own_gpu_s(call: &Candidate, decision: &Decision, sample: &Sample) -> Option<f64> {
    let believed_s = call.gpu_s;
    let others_s = sample.contention[0].gpu_s.max(sample.contention[1].gpu_s);
    let excused_s = decision.loading_s + decision.spin_s;
    let least_s = (sample.seconds - excused_s) * (believed_s / (believed_s + others_s));
    if sample.seconds < believed_s {
        Some(sample.seconds)
    } else {
        (least_s >= believed_s || excused_s == 0.0).then_some(least_s.max(believed_s))
    }
}
