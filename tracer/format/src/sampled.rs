//! What a trace says of the machine, and of the time beside its calls.

use serde::{Deserialize, Serialize};

/// The machine's CPU. All is empty or 0 if it is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cpu {
    /// Its name.
    pub model: String,
    /// The width of its vectors: 128, 256 with AVX2, or 512.
    pub vector_bits: u32,
    /// The most operations in double precision that one core was measured to do in a second.
    pub core_flops: f64,
    /// How many of the kernel's CPUs make a core.
    pub threads_per_core: u32,
}

/// Whether all the processes together ran or waited. All is 0 if that is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    /// The time that threads ran, added up.
    pub ran_ns: u64,
    /// The time that they waited for a CPU.
    pub queued_ns: u64,
    /// The part of that in which other programs had it.
    pub denied_ns: u64,
    /// The wall time that this cost.
    pub starved_ns: u64,
    /// The wall time in long stretches in which all slept.
    pub idle_ns: u64,
    /// The start and length of the first thousand of those.
    pub idle: Vec<(i64, u64)>,
    /// The other wall time in which none wanted a CPU.
    pub waiting_ns: u64,
    /// The wall time in BLAS's `copy`, outside the calls.
    pub copy_ns: u64,
    /// The most threads that computed at once, for a good part of the time.
    pub threads: u32,
    /// The CPUs that they were allowed.
    pub cpus: f64,
    /// The numbers of those in their affinity, with commas between.
    pub cpu_ids: String,
}

/// Wall time outside the calls, from CPU samples.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    /// What it went to.
    pub kind: WorkKind,
    /// A routine's name, or a library's.
    pub name: String,
    /// Threads that ran at once share their time.
    pub wall_ns: u64,
}

/// What time outside the calls went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkKind {
    /// BLAS and LAPACK code.
    Blas,
    /// The routines of level 1, which are never traced.
    Vector,
    /// BLAS code on a thread whose calls were sampled, beyond what its rows stand for.
    Sampled,
    /// Fourier transforms.
    Fft,
    /// An MPI library, which also polls while it waits.
    Mpi,
    /// Page faults and system calls.
    Kernel,
    /// Any other code.
    #[serde(other)]
    Own,
}

/// A place in the program from which calls were made.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct CallSite {
    /// Empty if it is unknown.
    pub function: String,
    /// The source file's name, its path in an installed Python package, or else the binary's name.
    pub file: String,
    /// 0 if it is unknown.
    pub line: u32,
    /// The time of the calls, added up over threads.
    pub duration_ns: u64,
}
