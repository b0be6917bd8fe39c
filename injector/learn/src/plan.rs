//! One call's route, and its time beside the other calls of a run.

use gpu_offload_common::policy::{Candidate, Decision, Level};
use serde::{Deserialize, Serialize};

/// A call on every core can slow the GPU's copies threefold, so a CPU that is slower than the GPU by
/// more than this would take more from a queue's pace than it adds.
const WORTH_THE_CORES: f64 = 3.0;

/// Where a call ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// In the program's own library.
    Cpu,
    /// On the GPU.
    Gpu,
}

/// The run's other large calls that are under way at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Company {
    /// How many are on the CPU.
    pub cpu_calls: u32,
    /// The predicted time of those that are on the same GPU, or are waiting for it.
    pub gpu_s: f64,
    /// The part of that which a new call should have to wait for.
    pub wait_s: f64,
}

/// How long a call took.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Where.
    pub side: Side,
    /// Its time, with any wait behind other calls.
    pub seconds: f64,
    /// Those, when it began and when it ended.
    pub company: [Company; 2],
}

impl Sample {
    pub(crate) fn is_alone(&self) -> bool {
        self.company == [Company::default(); 2]
    }
}

/// Where a call is to run, and the times that this rests on.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The route and the corrected times.
    pub decision: Decision,
    /// The most that loading kernels may add to its time on the GPU.
    pub loading_s: f64,
    /// The most that the spinning threads of a call on the CPU may add.
    pub(crate) wake_s: f64,
    pub(crate) candidate: Candidate,
    pub(crate) level: Level,
    pub(crate) is_threaded: bool,
    /// How many such calls the CPU is known to make at once in the corrected time, if it was timed.
    pub(crate) cpu_overlap: Option<f64>,
}

impl Plan {
    /// Whether a call for the GPU gains enough to wait behind `company`.
    ///
    /// The profile's CPU time is for a call that has every core, which tells nothing of a pool. An
    /// observed one is taken to grow in step with any calls beyond those that it was seen among.
    pub fn may_queue(&self, company: Company) -> bool {
        let Some(overlap) = self.cpu_overlap.filter(|_| company.wait_s > 0.0) else {
            return true;
        };
        let Decision { cpu_s, gpu_s, .. } = self.decision;
        let is_as_calibrated = (0.5..2.0).contains(&(cpu_s / self.candidate.times.cpu_s));
        let takes_every_core = self.is_threaded && is_as_calibrated;
        if takes_every_core && cpu_s / overlap > WORTH_THE_CORES * gpu_s {
            return true;
        }
        let cpu_s = cpu_s * (f64::from(company.cpu_calls + 1) / overlap).max(1.0);
        self.level.accepts(cpu_s, company.wait_s + gpu_s)
    }

    /// What a sample shows of a warm call's own time on the GPU. Threads take turns and processes
    /// are interleaved, so in company there are only bounds, and a belief within them stands.
    pub(crate) fn own_gpu_s(&self, sample: &Sample) -> Option<f64> {
        let believed_s = self.decision.gpu_s;
        let others_s = sample.company[0].gpu_s.max(sample.company[1].gpu_s);
        let excused_s = self.loading_s + self.wake_s;
        let least_s = (sample.seconds - excused_s) * (believed_s / (believed_s + others_s));
        if sample.seconds < believed_s {
            Some(sample.seconds)
        } else {
            (least_s >= believed_s || excused_s == 0.0).then_some(least_s.max(believed_s))
        }
    }
}
