//! What the launcher tells the shim.

use std::path::PathBuf;

use gpu_offload_common::policy::CpuTime;
use gpu_offload_common::policy::Level;
use gpu_offload_common::verdict::Kernel;
use serde::{Deserialize, Serialize};

use crate::Address;

/// What the shim does with calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// Routes them by the profile and by what it observes.
    #[default]
    Learn,
    /// Routes them by the profile alone.
    Frozen,
    /// Offloads all that it can.
    Force,
    /// Records them, and offloads none.
    Record,
}

/// The shim's settings. The default is for a shim that was preloaded by hand.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ShimConfig {
    /// What it does with calls.
    pub mode: Mode,
    /// The number of the [`Level`].
    pub level: u8,
    /// Whether even the smallest calls are looked at and counted, which slows them down.
    pub count_all: bool,
    /// Whether offloaded calls are computed on the CPU too.
    pub verify: bool,
    /// The most device memory to hold; zero for no limit.
    pub max_gpu_memory: u64,
    /// Whether every call sends all its inputs.
    pub no_keep: bool,
    /// Whether 32-bit level-3 calls may use TF32.
    pub tf32: bool,
    /// Whether 64-bit level-3 calls may be emulated.
    pub emulate_fp64: bool,
    /// The program keys of the processes that start the GPU ahead of their first call.
    pub warm: Vec<String>,
    /// The kernels that they load then.
    pub kernels: Vec<Kernel>,
    /// The CPU times that a trace of the command showed.
    pub cpu_times: Vec<CpuTime>,
    /// The hash of the command.
    pub command: Option<String>,
    /// The launcher's id. The command's server stays while that lives.
    pub launcher: Option<u32>,
    /// The folder of Python packages that the launcher was installed with, where CUDA may be too.
    pub own_packages: Option<PathBuf>,
    /// Whether `attach` made them. They then lapse once their ledger is closed.
    pub is_attached: bool,
    /// Where the counts go.
    pub ledger: Option<Address>,
    /// Those of the runs that this one is nested in, which get the counts too.
    pub enclosing_ledgers: Vec<Address>,
}

impl ShimConfig {
    /// The environment variable that holds them.
    pub const VARIABLE: &str = "GPU_OFFLOAD_RUN";
    /// The one that sets the level of a shim that was preloaded by hand.
    pub(crate) const LEVEL_VARIABLE: &str = "GPU_OFFLOAD_LEVEL";

    /// The settings that this process was given.
    pub fn from_environment() -> Self {
        let json = std::env::var(Self::VARIABLE).ok();
        let by_hand = || Self {
            level: std::env::var(Self::LEVEL_VARIABLE)
                .map_or(0, |it| it.trim().parse().unwrap_or(0)),
            ..Self::default()
        };
        json.and_then(|json| serde_json::from_str(&json).ok())
            .unwrap_or_else(by_hand)
    }

    /// Every ledger that gets the counts.
    pub fn ledgers(&self) -> impl Iterator<Item = &Address> {
        self.ledger.iter().chain(&self.enclosing_ledgers)
    }

    /// The level.
    pub fn level(&self) -> Level {
        Level::new(self.level).unwrap_or_default()
    }
}
