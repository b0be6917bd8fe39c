//! Why a step could not be taken.

use std::fmt;

use gpu_offload_common::Reason;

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
