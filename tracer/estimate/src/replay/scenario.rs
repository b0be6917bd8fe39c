//! The assumptions of one replay, and what becomes of a row under them.

use gpu_offload_common::Reason;
use gpu_offload_common::policy::Level;

use super::clock::later;
use crate::workload::Call;

/// A level, and what the routed calls turn out to cost. Routing itself always goes by the profile.
#[derive(Clone, Copy)]
pub(crate) struct Scenario {
    pub level: Level,
    /// The GPU's times, as a multiple of the profile's.
    pub gpu_factor: f64,
    /// Whether a GPU that is started ahead gets ready while the program does other things, operands that
    /// seem to repeat can be kept, and NumPy's copies get faster.
    pub goes_well: bool,
}

impl Scenario {
    pub fn expected(level: Level) -> Self {
        Self {
            level,
            gpu_factor: 1.0,
            goes_well: true,
        }
    }

    /// The shim learns, and takes calls back from a GPU that turns out slower than the CPU.
    #[inline]
    pub(super) fn gpu_s(&self, call: &Call, predicted_s: f64) -> f64 {
        let (found_s, most_s) = (
            predicted_s * self.gpu_factor,
            later(predicted_s, call.seconds.into()),
        );
        if found_s < most_s { found_s } else { most_s }
    }
}

/// What becomes of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    /// It runs on the GPU.
    Gpu {
        seconds: f64,
        /// What it need not send, since the GPU has kept it.
        spared_bytes: f64,
    },
    Cpu(Reason),
    /// The shim would not see it, or its size is unknown.
    Unrouted,
}
