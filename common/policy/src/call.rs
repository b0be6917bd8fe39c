//! What the policy is told of a call, and what it answers.

use gpu_offload_model::{Model, Prediction, Reason};
use gpu_offload_routines::{Routine, Shape};
use serde::{Deserialize, Serialize};

/// A call with fewer operations never goes to the GPU: one core finishes it in about the time of
/// the shortest round trip. This does not depend on the profile, so it can be tested without one.
pub const LEAST_OPS: f64 = 4e6;

/// Calls of one routine whose operations and bytes agree within a factor of two. What is learned of
/// one holds for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SizeClass {
    /// The routine.
    pub routine: Routine,
    /// Whether they compute eigenvectors or singular vectors.
    pub vectors: bool,
    pub(crate) log2_ops: i32,
    pub(crate) log2_bytes: i32,
}

impl SizeClass {
    /// That of a call.
    pub fn of(shape: &Shape) -> Self {
        Self {
            routine: shape.routine,
            vectors: shape.vectors(),
            log2_ops: shape.ops().log2() as i32,
            log2_bytes: shape.bytes().log2() as i32,
        }
    }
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
    /// What those two rest on.
    pub evidence: Evidence,
    /// How many such calls in a row it stands for. A trace sums short ones up.
    pub calls: f64,
    /// The calls that it is like.
    pub class: SizeClass,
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
                evidence: Evidence::default(),
                calls: 1.0,
                class: SizeClass::of(shape),
                curve: Model::curve_index(shape),
            })
        }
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
    /// The most that loading kernels may add.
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
        use Reason::{GpuBusy, OftenDeclined, Queued, Remeasured, SmallGain, StartUp};
        matches!(
            self.route,
            Route::Gpu
                | Route::Cpu(SmallGain | StartUp | Remeasured | GpuBusy | Queued | OftenDeclined)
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
