//! The lines of JSON in which `gpu-offload-inject record` hands calls to `gpu-offload measure`.
//!
//! They spare the launcher from knowing Parquet. Their file lives only between two programs of one
//! release, and is not a stored format.

use serde::{Deserialize, Serialize};

use crate::command::Identity;

/// One line: first the run, then its processes, then their calls.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// The command as a whole.
    Run(RunEvent),
    /// One program in one process.
    Process(ProcessEvent),
    /// One call, or several short ones of one shape.
    Call(CallEvent),
}

/// The command as a whole.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RunEvent {
    /// When it was started.
    pub start_unix_ns: i64,
    /// From start to end.
    pub wall_ns: u64,
    /// Its CPU time, with that of the children that it waited for.
    pub cpu_ns: u64,
    /// Whether it ended by a signal, or with a status other than 0.
    #[serde(default)]
    pub failed: bool,
    /// Whether some of its processes outlasted it, so that its status does not say how the work ended.
    pub left_running: bool,
    /// The command as it was typed.
    #[serde(with = "IdentityFields")]
    pub identity: Identity,
    /// Its first process.
    pub pid: u32,
    /// Calls for which there was no room.
    pub lost_calls: u64,
    /// Calls with arguments that the library would refuse.
    pub invalid_calls: u64,
    /// Why calls could not reach the shim.
    pub not_injected: Option<String>,
}

/// One program in one process: `exec` begins another with the same pid.
#[derive(Debug, Serialize, Deserialize)]
pub struct ProcessEvent {
    /// Its id.
    pub pid: u32,
    /// Its parent's.
    pub ppid: u32,
    /// Whether it is a fork that has not called `exec`.
    pub forked: bool,
    /// When the shim was loaded into it, or it was forked.
    pub start_unix_ns: i64,
    /// When it was last seen.
    pub end_unix_ns: i64,
    /// The CPU time of all its threads until then.
    pub cpu_ns: u64,
    /// The most threads that it was seen to have.
    pub threads: u32,
    /// Its rank in a parallel job.
    pub rank: Option<u32>,
    /// What it ran.
    #[serde(with = "IdentityFields")]
    pub identity: Identity,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Identity")]
struct IdentityFields {
    program: String,
    script: Option<String>,
    hash: String,
}

/// One call, or `count` short calls of one shape.
#[derive(Debug, Serialize, Deserialize)]
pub struct CallEvent {
    /// When the first began.
    pub start_unix_ns: i64,
    /// Their time together.
    pub duration_ns: u64,
    /// How many.
    pub count: u64,
    /// It never returned, and its duration runs to the end of its process.
    pub cut: bool,
    /// The calling process.
    pub pid: u32,
    /// The calling thread.
    pub tid: u32,
    /// 0 for a call that the program made, more for one made inside another.
    pub depth: u8,
    /// The routine, such as `dgemm`.
    pub routine: String,
    /// The [repeats](crate::policy::Reuse) of its operands.
    pub repeats: [u8; 2],
    /// [`Shape::m`](crate::Shape::m).
    pub m: u64,
    /// [`Shape::n`](crate::Shape::n).
    pub n: u64,
    /// [`Shape::k`](crate::Shape::k).
    pub k: u64,
    /// [`Shape::batch`](crate::Shape::batch).
    pub batch: u64,
    /// [`Shape::letters`](crate::Shape::letters).
    pub flags: String,
    /// The address to which they returned.
    pub caller: u64,
    /// The path of the file that was called.
    pub library: String,
}
