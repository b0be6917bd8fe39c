//! What the policy is told of a call, and what it answers.

use gpu_offload_model::{Model, Prediction, Reason};
use gpu_offload_routines::table::MAX_FLAGS;
use gpu_offload_routines::{Routine, Shape};
use serde::{Deserialize, Serialize};

use crate::level::Level;

/// A call with fewer operations never goes to the GPU: one core finishes it in about the time of
/// the shortest round trip. This does not depend on the profile, so it can be tested without one.
pub const LEAST_OPS: f64 = 4e6;
/// The same in a statically linked program, where even asking takes tens of microseconds.
pub const LEAST_PROXIED_OPS: f64 = 1e9;

/// Calls of one routine whose operations and bytes agree within a factor of two. What is learned of
/// one holds for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SizeClass {
    /// The routine.
    pub routine: Routine,
    /// Whether they compute eigenvectors or singular vectors.
    pub vectors: bool,
    /// Whether they are priced with an operand that stays on the GPU.
    pub is_resident: bool,
    pub(crate) log2_ops: i32,
    pub(crate) log2_bytes: i32,
}

impl SizeClass {
    /// That of a call.
    pub fn of(shape: &Shape) -> Self {
        Self {
            routine: shape.routine,
            vectors: shape.vectors(),
            is_resident: false,
            log2_ops: shape.ops().log2() as i32,
            log2_bytes: shape.bytes().log2() as i32,
        }
    }
}

/// What is known of one of a call's [operands](Shape::OPERANDS). By default it is new.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reuse {
    /// How many calls before have read it unchanged, if it can be kept on the GPU.
    pub repeats: u32,
    /// Whether it is there.
    pub is_kept: bool,
}

impl Reuse {
    /// A trace counts repeats up to this.
    pub const MOST_TRACED: u8 = 15;
}

/// A call that the GPU could serve.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    /// The profile's times.
    pub profile: Prediction,
    /// Its time on the CPU, as best known.
    pub cpu_s: f64,
    /// Likewise on a GPU that is ready, copies included.
    pub gpu_s: f64,
    /// What it takes more, once, to send the operands that are to stay there.
    pub upload_s: f64,
    /// The fewest repeats among those.
    pub(crate) repeats: u32,
    /// What the times rest on.
    pub evidence: Evidence,
    /// How many such calls in a row it stands for. A trace sums short ones up.
    pub calls: f64,
    /// The calls that it is like.
    pub class: SizeClass,
    pub(crate) flags: [u8; MAX_FLAGS],
    pub(crate) curve: usize,
}

/// What has been seen of calls like a candidate. The default is nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// If the CPU has been timed, how many such calls it made at once in that time.
    pub cpu_overlap: Option<f64>,
    /// Whether that was only in a trace, and of lone calls.
    pub cpu_is_only_traced: bool,
    /// Whether the GPU has been timed more than once.
    pub gpu_is_timed: bool,
}

impl Candidate {
    /// A call with the profile's times, or why it stays on the CPU whatever its times are.
    pub fn new(model: &Model, shape: &Shape) -> Result<Self, Reason> {
        if shape.ops() < LEAST_OPS {
            Err(Reason::TooSmall)
        } else if !shape.is_valid() {
            Err(Reason::InvalidArgument)
        } else if !shape.is_served() {
            Err(Reason::UnsupportedOption)
        } else if shape.is_too_large() {
            Err(Reason::TooLarge)
        } else if !model.fits(shape) {
            Err(Reason::OutOfMemory)
        } else {
            let profile = model.predict(shape).ok_or(Reason::NotCalibrated)?;
            Ok(Self {
                profile,
                cpu_s: profile.cpu_s,
                gpu_s: profile.gpu_s,
                upload_s: 0.0,
                repeats: 0,
                evidence: Evidence::default(),
                calls: 1.0,
                class: SizeClass::of(shape),
                flags: shape.flags,
                curve: Model::curve_index(shape),
            })
        }
    }

    /// A call from [`Candidate::new`], priced with its repeated operands on the GPU.
    pub fn reusing(self, model: &Model, shape: &Shape, reuse: [Reuse; 2]) -> Self {
        let resident_bytes = shape.operand_bytes(reuse.map(|it| it.repeats > 0));
        let is_resident = resident_bytes > 0.0 && model.keeps(resident_bytes);
        let Some(profile) = is_resident
            .then(|| model.predict_resident(shape, resident_bytes))
            .flatten()
        else {
            return self;
        };
        let unsent = reuse.map(|it| (it.repeats > 0 && !it.is_kept).then_some(it.repeats));
        Self {
            profile,
            gpu_s: profile.gpu_s,
            upload_s: model.sending_s(shape.operand_bytes(unsent.map(|it| it.is_some()))),
            repeats: unsent.into_iter().flatten().min().unwrap_or(0),
            class: SizeClass {
                is_resident,
                ..self.class
            },
            ..self
        }
    }

    /// Whether to send the operands that are to stay. Either the call gains even so, or, rent or buy,
    /// as much has been forgone for want of them as that takes.
    #[inline]
    pub fn repays_upload(&self, level: Level) -> bool {
        self.upload_s == 0.0
            || level.accepts(self.cpu_s, self.gpu_s + self.upload_s)
            || f64::from(self.repeats) * (self.cpu_s - self.gpu_s) >= self.upload_s
    }

    /// What a GPU that is ready and free would save.
    #[inline]
    pub fn gain_s(&self) -> f64 {
        self.calls * (self.cpu_s - self.gpu_s)
    }
}

/// The state of the process and of the GPU as a call arrives. By default all is ready and free.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    /// What keeps the call off the GPU, whatever it would gain.
    pub obstacle: Option<Reason>,
    /// How far the GPU's start has come.
    pub readiness: Readiness,
    /// Whether kernels are being loaded ahead, which a call may have to wait for.
    pub is_loading: bool,
    /// The run's other calls.
    pub contention: Contention,
}

/// How far the GPU's start has come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Readiness {
    /// It has not begun.
    Cold,
    /// It should end in this many seconds.
    Starting(f64),
    /// It has ended.
    #[default]
    Ready,
}

/// The run's other large calls that are under way at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Contention {
    /// How many are on the CPU.
    pub cpu_calls: u32,
    /// The predicted time of those that are on the same GPU, or are waiting for it.
    pub gpu_s: f64,
    /// The part of that which a new call should have to wait for.
    pub wait_s: f64,
}

/// Where a call is to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// On the GPU.
    Gpu,
    /// In the program's own library.
    Cpu(Reason),
}

/// A route, and the delays that a call may meet on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    /// Where the call runs.
    pub route: Route,
    /// What it should cost more, if it is the routine's first on the GPU.
    pub first_call_s: f64,
    /// The most that loading kernels, or operands that stay, may add.
    pub(crate) loading_s: f64,
    /// The most that the CPU library's spinning threads may add.
    pub(crate) spin_s: f64,
    /// The side that it tries although the other is thought better.
    pub(crate) trial: Option<Side>,
}

impl Decision {
    /// Whether the call's time should be observed. Where the GPU cannot take such a call at all, a
    /// long time on the CPU would promise a saving that is none.
    pub fn is_worth_timing(&self) -> bool {
        use Reason::{GpuBusy, NotReused, OftenDeclined, Queued, Remeasured, SmallGain, StartUp};
        matches!(
            self.route,
            Route::Gpu
                | Route::Cpu(
                    SmallGain | StartUp | Remeasured | GpuBusy | Queued | OftenDeclined | NotReused
                )
        )
    }
}

/// Where a call ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// In the program's own library.
    Cpu,
    /// On the GPU.
    Gpu,
}

/// How long a call took.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Where.
    pub side: Side,
    /// Its time, with any wait behind other calls.
    pub seconds: f64,
    /// Those, when it began and when it ended.
    pub contention: [Contention; 2],
}

impl Sample {
    pub(crate) fn is_alone(&self) -> bool {
        self.contention == [Contention::default(); 2]
    }
}
