//! The estimate. Its field names are the keys of `gpu-offload estimate --json`.

use gpu_offload_common::policy::CpuTime;
use gpu_offload_common::verdict::Kernel;
use serde::Serialize;

use crate::baseline::Baseline;
use crate::breakdown::Part;
use crate::call_sites::Site;
use crate::prediction::{Comparison, Gpu, LevelEstimate, Range};
use crate::routines::Row;
use crate::spent::Spent;
use crate::verdict::Verdict;

/// What a GPU would do for a workload.
#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    /// The version of this format.
    pub format_version: u32,
    /// The answer.
    pub verdict: Verdict,
    /// Whether offloading pays, if only marginally.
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
    /// The part in which the job slept. The other wall times have it too, and no speed-up does.
    pub idle_s: f64,
    /// The part that was lost to other programs. No other time has it.
    pub starved_s: f64,
    /// What the GPU is compared with.
    pub baseline: Baseline,
    /// Where the rest went.
    #[serde(flatten)]
    pub spent: Spent,
    /// The traced time in parts that add up to it, longest first.
    pub breakdown: Vec<Part>,
    /// The places whose calls cost most, longest first.
    pub call_sites: Vec<Site>,
    /// The speed-up if the calls that can be offloaded took no time; none if they are the whole run.
    pub ceiling: Option<f64>,
    /// The predicted time.
    pub predicted_wall_s: f64,
    /// How far off that may be.
    pub predicted_range: Range,
    /// The time in which the job worked, over the predicted.
    pub speedup: f64,
    /// The longest that a process waits for the GPU's start-up and for routines' first calls.
    pub startup_s: f64,
    /// The part of the predicted saving that is on NumPy's copies around its solvers.
    pub copy_saving_s: f64,
    /// The bytes that go to the GPU and back.
    pub bytes_moved: f64,
    /// About how much of its memory the calls would take.
    pub gpu_memory_bytes: f64,
    /// The process to attach to, if one that was running already was traced.
    #[serde(skip)]
    pub(crate) running_pid: Option<u32>,
    /// The prediction at each level.
    pub levels: Vec<LevelEstimate>,
    /// The calls by routine and size, longest first.
    pub routines: Vec<Row>,
    /// The program keys of the processes that should start the GPU ahead.
    pub warm: Vec<String>,
    /// The kernels that they should load, in the order of first use.
    pub kernels: Vec<Kernel>,
    /// The traced times that the shim should begin with.
    pub cpu_times: Vec<CpuTime>,
    /// What limits the estimate.
    pub notes: Vec<String>,
    /// What else could make the program faster.
    pub advice: Vec<String>,
    /// Every GPU that was asked for, the first included.
    pub gpus: Vec<Comparison>,
    /// The hashes of the commands that were traced.
    pub commands: Vec<String>,
}

impl Estimate {
    /// The time in which the job worked, on a quiet machine.
    pub fn working_s(&self) -> f64 {
        self.wall_s - self.idle_s - self.starved_s
    }

    /// A predicted wall time, without the time in which the job sleeps.
    pub fn at_work(&self, wall_s: f64) -> f64 {
        wall_s - self.idle_s
    }

    /// `seconds` as a part of the time in which the job worked.
    pub(crate) fn share(&self, seconds: f64) -> f64 {
        if self.working_s() > 0.0 {
            seconds / self.working_s()
        } else {
            0.0
        }
    }
}
