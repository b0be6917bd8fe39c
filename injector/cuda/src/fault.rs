//! Why a step could not be taken.

use std::fmt;

use gpu_offload_common::{Problem, Reason};

/// A step's outcome.
pub type Result<T> = std::result::Result<T, Fault>;

/// Why a step could not be taken. Every fault ends in the call being made on the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The input or the size calls for the CPU.
    Declined(Reason),
    /// A library or a function is not there.
    Missing(&'static str),
    /// A CUDA function gave this status.
    Status(&'static str, u32),
}

impl Fault {
    /// What the call is counted under.
    pub fn reason(self) -> Reason {
        match self {
            Self::Declined(reason) => reason,
            Self::Missing(_) => Reason::MissingFunction,
            Self::Status(..) => Reason::GpuError,
        }
    }
}

impl From<Reason> for Fault {
    fn from(reason: Reason) -> Self {
        Self::Declined(reason)
    }
}

impl From<Fault> for Problem {
    fn from(fault: Fault) -> Self {
        const NO_DEVICE: u32 = 100;
        const INVALID_DEVICE: u32 = 101;
        let cause = format!("the GPU could not be started: {fault}");
        match fault {
            Fault::Missing(_) => Self::new(cause, "install an NVIDIA driver for CUDA 12 or later"),
            Fault::Status(_, NO_DEVICE | INVALID_DEVICE) => Self::new(
                "CUDA shows no such GPU",
                "check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
            ),
            Fault::Declined(_) => Self::new(
                cause,
                "wait for the GPU's other users, whom `nvidia-smi` lists",
            ),
            Fault::Status(..) => Self::new(
                cause,
                "check that `nvidia-smi` works and that the GPU is not held exclusively",
            ),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Declined(reason) => f.write_str(reason.words()),
            Self::Missing(name) => write!(f, "{name} was not found"),
            Self::Status(function, status) => write!(f, "{function} gave status {status}"),
        }
    }
}

/// Declines for `reason` unless `condition` holds.
pub fn require(condition: bool, reason: Reason) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(reason.into())
    }
}
