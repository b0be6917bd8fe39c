//! What goes through a channel.

use std::time::Duration;

use gpu_offload_call::{Header, Piece, Region};
use gpu_offload_common::verdict::Kernel;
use gpu_offload_common::{Problem, Reason};
use serde::{Deserialize, Serialize};

use super::{Keeping, Kept};

/// What a client asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// To start a GPU and load these kernels in the background, if one is free. The reply comes at once.
    StartEarly(Vec<Kernel>),
    /// To have a GPU for this channel, started if need be. With a timeout, it gives way to other
    /// programs that load the GPU for longer than that.
    Prepare(Option<Duration>),
    /// To make a call on that GPU.
    Offload(Header, Options, Keeping),
    /// To leave if it holds a GPU that admits only one process, which the client is about to use.
    Vacate,
}

/// What belongs to a client, and not to the server.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// The most device memory to hold for operands and workspaces; zero for no limit.
    pub max_gpu_memory: u64,
    /// Round the operands of 32-bit level-3 calls to TF32.
    pub tf32: bool,
    /// Let cuBLAS emulate 64-bit level-3 calls, where it can.
    pub emulate_fp64: bool,
    /// Cut calls into tiles by the device's whole memory, and not by what is free just now.
    pub is_frozen: bool,
    /// How many cores the client has to copy with.
    pub cores: usize,
}

/// The end of a request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// It has been done.
    Done,
    /// The call has been made.
    Made(Kept),
    /// The channel has this GPU.
    Ready(Description),
    /// It has not been done.
    Refused(Refusal),
}

/// Why a request was not met.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Refusal {
    /// For a reason that may pass.
    Declined(Reason),
    /// No GPU can be started.
    Failed(Problem),
}

impl Refusal {
    /// What a call that meets it is counted under.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Declined(reason) => *reason,
            Self::Failed(_) => Reason::NoGpu,
        }
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self::Declined(reason)
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Failed(problem) => problem,
            Refusal::Declined(reason) => Self::new(
                format!("the GPU could not be started: {}", reason.words()),
                "check `nvidia-smi`, and the limits that `ulimit -a` shows",
            ),
        }
    }
}

/// A GPU that has been started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// Its model.
    pub gpu: String,
    /// Its PCI address, as NVML takes it.
    pub pci_bus_id: String,
    /// The versions of the driver and libraries.
    pub cuda: String,
    /// The path of the cuBLAS in use.
    pub library: String,
    /// Its memory.
    pub memory_bytes: u64,
    /// Whether it admits only one process at a time.
    pub is_exclusive: bool,
}

/// Something for the client to do with a piece of one of its arrays, and with a slot's buffer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// What to do.
    pub task: Task,
    /// The array.
    pub region: Region,
    /// The piece, within that.
    pub piece: Piece,
}

/// The bits of the largest magnitude that a step saw, or why it failed.
pub type StepResult = Result<u64, Reason>;

/// What a step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Task {
    /// Packs the piece into the buffer.
    Gather,
    /// Unpacks the buffer into the piece. An input must have been saved.
    Scatter,
    /// The same, but only once the call has succeeded.
    Commit,
    /// Gets the argument ready for a result, when there is nothing else to do: saves an input, and
    /// takes the page faults of a pure output.
    PrepareOutput,
    /// Saves the argument piece by piece as it is gathered, which costs next to nothing.
    SaveOnGather,
}
