//! What a trace says apart from its calls. Times are nanoseconds of Unix time.

use gpu_offload_common::command::Identity;
use serde::{Deserialize, Serialize};

use crate::sampled::{Activity, CallSite, Cpu, Work};

/// The run as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// How the trace was made.
    pub source: Source,
    /// The machine's name.
    pub host: String,
    /// When watching began.
    pub start_ns: i64,
    /// How far the system's clock had been set forward by then, since the agent started.
    pub clock_step_ns: i64,
    /// How long it lasted.
    pub wall_ns: u64,
    /// The part during which the recorder kept some thread paused.
    pub paused_ns: u64,
    /// The CPU time of every process that was followed, those not in `processes` included.
    pub cpu_ns: u64,
    /// In the agent's files, the CPU time of all that ran on the machine.
    pub host_cpu_ns: u64,
    /// False if the recorder is still running, was killed, or could not write.
    pub complete: bool,
    /// Whether a command that was launched failed, was interrupted or outlasted the trace.
    pub command_unfinished: bool,
    /// The limit on the slowdown, as a fraction, if there was one.
    pub max_overhead: Option<f64>,
    /// How far the duration of one call can be off; 0 if unknown.
    pub resolution_ns: u64,
    /// The processes that were asked for, and their descendants that had a BLAS library.
    pub processes: Vec<Process>,
    /// The files that define a routine.
    pub libraries: Vec<Library>,
    /// The machine's CPU.
    pub cpu: Cpu,
    /// Whether the processes ran or waited.
    pub activity: Activity,
    /// Where the time outside the calls went, longest first.
    pub work: Vec<Work>,
    /// Why threads could not be sampled, if so.
    pub unsampled: Option<String>,
    /// The costliest places that made calls, longest first.
    pub call_sites: Vec<CallSite>,
    /// What is missing from the rows.
    pub lost: Lost,
    /// Whether the footer was gone, so that this holds only what the rows say: processes that made
    /// no call are missing, and its times may be too short.
    #[serde(skip)]
    pub is_rebuilt: bool,
}

impl Summary {
    /// When `process` was first watched, by the clock as it is in this file.
    pub fn start_of(&self, process: &Process) -> i64 {
        process
            .start_ns
            .saturating_add(self.clock_step_ns.saturating_sub(process.clock_step_ns))
    }

    /// What names `process` among those of all hosts and all files.
    pub fn process_id(&self, process: &Process) -> String {
        let start_us = process.start_ns.div_euclid(1000);
        format!("{}:{}:{start_us}", self.host, process.pid)
    }
}

/// How a trace was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Probes on processes that were running already.
    Attach,
    /// Probes on a command, from its start.
    Command,
    /// The shim, on a command.
    Measure,
    /// The footer is gone or does not say.
    #[default]
    #[serde(other)]
    Unknown,
}

impl Source {
    /// The word for it in a trace.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Attach => "attach",
            Self::Command => "command",
            Self::Measure => "measure",
            Self::Unknown => "unknown",
        }
    }

    pub(crate) fn from_key(key: &str) -> Self {
        serde_json::from_value(key.into()).unwrap_or_default()
    }
}

/// One program in one process: `exec` begins another with the same pid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Its id, as the recorder saw it.
    pub pid: u32,
    /// Its parent's.
    pub ppid: u32,
    /// Its real user.
    pub uid: u32,
    /// That user's name, or the number if it has none. This and the next four are empty if unknown.
    pub user: String,
    /// The path of its control group.
    pub cgroup: String,
    /// The id of its container.
    pub container: String,
    /// The id of its Slurm job.
    pub job: String,
    /// The same for all processes of its host that are one run: a script and its workers, or a job's ranks.
    pub group: String,
    /// Its rank in a parallel job.
    pub rank: Option<u32>,
    /// For a worker, the script that it works for.
    pub main_script: Option<String>,
    /// [`Identity::program`].
    pub program: String,
    /// [`Identity::script`].
    pub script: Option<String>,
    /// [`Identity::hash`], under a [`Key`](gpu_offload_common::command::Key) unless the command line
    /// is stored too.
    pub command_hash: String,
    /// The whole command line, if it was asked for.
    pub command_line: Option<Vec<String>>,
    /// When it was first watched. Rows name their process by `pid` and this time's microsecond.
    pub start_ns: i64,
    /// [`Summary::clock_step_ns`] at that time.
    pub clock_step_ns: i64,
    /// How long it was watched.
    pub wall_ns: u64,
    /// The CPU time of all its threads meanwhile.
    pub cpu_ns: u64,
    /// Wall time inside BLAS libraries that no row accounts for, from CPU samples.
    pub unattributed_ns: u64,
    /// What `cpu_ns` came to in the agent's earlier files. The rows give the two together.
    pub earlier_cpu_ns: u64,
    /// The same for `unattributed_ns`.
    pub earlier_unattributed_ns: u64,
    /// Whether it is a fork that has not called `exec`.
    pub forked: bool,
    /// Whether it was watched from its start.
    pub saw_start: bool,
    /// Whether it was watched to its end.
    pub saw_exit: bool,
    /// The CPUs that its affinity and its cgroup's quota allow; 0 if unknown.
    pub cpus: f64,
    /// The most threads that it was seen to have; 0 if unknown.
    pub threads: u32,
}

impl Process {
    /// Its command.
    pub fn identity(&self) -> Identity {
        Identity {
            program: self.program.clone(),
            script: self.script.clone(),
            hash: self.command_hash.clone(),
        }
    }

    /// Sets its command.
    pub fn set_identity(&mut self, identity: Identity) {
        self.program = identity.program;
        self.script = identity.script;
        self.command_hash = identity.hash;
    }
}

/// A file that defines routines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Library {
    /// Its path, as the process saw it.
    pub path: String,
    /// CPU time in its code, over all threads and processes, from CPU samples.
    pub cpu_ns: u64,
    /// The function in which its calls multiplied matrices, or else spent most time; empty if unknown.
    pub kernel: String,
    /// Whether the file is known to be a program or module with BLAS linked in, rather than a BLAS library.
    pub is_linked_in: bool,
    /// Whether it is known to have been built without threads.
    pub is_sequential: bool,
}

/// What a trace lacks, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lost {
    /// Calls for which the buffer to the recorder had no room.
    pub buffer_full: u64,
    /// Calls whose arguments could not be read.
    pub unreadable: u64,
    /// Calls with an absurd size or an unknown option.
    pub invalid: u64,
    /// Calls nested too deep.
    pub too_deep: u64,
    /// Calls of threads for which the table of threads had no room.
    pub table_full: u64,
    /// Calls of a cause that is not known, because the footer is gone.
    pub other: u64,
    /// CPU samples for which the buffer had no room.
    pub samples: u64,
    /// Mapped files that were malformed, beyond a limit or unreadable.
    pub skipped_files: u64,
    /// Functions that could not be probed.
    pub skipped_functions: u64,
    /// Processes that could not be followed.
    pub skipped_processes: u64,
    /// Times that a library was probed while its process ran on, so that first calls may be missing.
    pub late_attachments: u64,
}

impl Lost {
    /// The calls that were made and are in no row.
    pub fn calls(&self) -> u64 {
        [
            self.buffer_full,
            self.unreadable,
            self.invalid,
            self.too_deep,
            self.table_full,
            self.other,
        ]
        .into_iter()
        .fold(0, u64::saturating_add)
    }
}

/// A host's name as it stands in the path of an agent's file.
pub fn host_folder(host: &str) -> String {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let bytes = host
        .bytes()
        .map(|byte| if is_safe(byte) { byte } else { b'_' });
    let name: String = bytes.map(char::from).collect();
    if name.bytes().all(|byte| byte == b'.') {
        name.replace('.', "_")
    } else {
        name
    }
}
