//! Starting the user's command, with the shim or without.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, io};

use gpu_offload_common::Problem;
use gpu_offload_common::command::Identity;
use gpu_offload_protocol::{SHIM_FILE, Shared, ShimConfig};
use gpu_offload_proxy::{Program, Proxy};

use crate::child::{self, Ended, Wait};
use crate::program::{self, Obstacle};
use crate::{Failure, guests};

/// Programs whose job is to start the one among their arguments.
const WRAPPERS: [&str; 11] = [
    "env", "mpiexec", "mpirun", "nice", "nohup", "numactl", "srun", "stdbuf", "taskset", "time",
    "timeout",
];

/// The user's command.
pub struct Job<'a> {
    /// Its words, of which there is at least one.
    pub words: &'a [OsString],
    /// The file that the first names.
    pub program: PathBuf,
    /// What keeps the shim out of that.
    pub obstacle: Option<Obstacle>,
}

impl<'a> Job<'a> {
    /// Looks the command up.
    pub fn find(words: &'a [OsString]) -> Result<Self, Failure> {
        let program = program::find(&words[0])?;
        Ok(Self {
            words,
            obstacle: program::obstacle(&program),
            program,
        })
    }

    /// What is kept of it.
    pub fn identity(&self) -> Identity {
        Identity::of(self.words, &env::current_dir().unwrap_or_default())
    }

    /// Becomes the command. Returns only if that fails.
    pub fn replace(&self, mut command: Command) -> Failure {
        self.could_not_start(&child::replace(&mut command))
    }

    /// The command, with no shim.
    pub fn plain(&self) -> Command {
        let mut command = self.command();
        // The shim of an enclosing run stays, since that run may be recording.
        if env::var_os(ShimConfig::VARIABLE).is_none() {
            leave_shim_out(&mut command);
        }
        command
    }

    /// Makes the command ready to run under the shim, with room to record `rows` calls.
    pub fn prepare(
        &self,
        mut config: ShimConfig,
        rows: usize,
    ) -> Result<(Command, Shared), Problem> {
        let (shared, address) = Shared::create(rows).map_err(cannot_share)?;
        config.ledger = Some(address);
        Ok((self.injected(&config)?, shared))
    }

    /// What stands in for the shim, where the command is this static `program`.
    pub fn proxy(
        &self,
        program: Program,
        config: ShimConfig,
        shared: Shared,
    ) -> Result<Proxy, Problem> {
        Proxy::new(program, config, shared, self.identity(), guests::server()?)
            .map_err(cannot_share)
    }

    /// The command, with the shim.
    pub fn injected(&self, config: &ShimConfig) -> Result<Command, Problem> {
        let mut command = self.command();
        // A static program can have children that are within reach, but a foreign one is harmed.
        if self.obstacle != Some(Obstacle::Foreign) {
            command.env("LD_PRELOAD", preload_list(&guests::shim()?));
            command.env(
                ShimConfig::VARIABLE,
                serde_json::to_string(config).unwrap_or_default(),
            );
            if !config.warm.is_empty() {
                shorten_spinning(&mut command);
            }
        }
        // The command may change its folder.
        if let Some(Ok(home)) = env::var_os("GPU_OFFLOAD_HOME").map(path::absolute) {
            command.env("GPU_OFFLOAD_HOME", home);
        }
        Ok(command)
    }

    /// Runs the prepared command to its end.
    pub fn supervise(
        &self,
        mut command: Command,
        wait: Wait,
        proxy: Option<Proxy>,
    ) -> Result<Ended, Failure> {
        child::supervise(&mut command, wait, proxy).map_err(|error| self.could_not_start(&error))
    }

    /// Why calls could not reach the shim, in a run that has ended.
    pub fn out_of_reach(&self, shared: Shared) -> Option<String> {
        let noticed = shared.ledger.out_of_reach.get_if_set();
        let never_loaded = || match self.obstacle {
            Some(obstacle) => obstacle.explain(&self.program),
            None => format!("the shim was never loaded into {}", self.program.display()),
        };
        noticed.or_else(|| (shared.ledger.loaded.get() == 0).then(never_loaded))
    }

    /// Why the program that a wrapper such as `nice` or `mpirun` starts is out of reach.
    pub fn obstacle_behind_wrapper(&self) -> Option<String> {
        let is_wrapper = |program: &Path| WRAPPERS.iter().any(|name| program.ends_with(name));
        if !is_wrapper(&self.program) {
            return None;
        }
        let mut programs = self.words[1..]
            .iter()
            .filter_map(|word| program::find(word).ok());
        let program = programs.find(|program| !is_wrapper(program))?;
        Some(program::obstacle(&program)?.explain(&program))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }

    fn could_not_start(&self, error: &io::Error) -> Failure {
        let cause = format!("cannot run {}: {error}", self.program.display());
        let cure = limit_to_raise(error).unwrap_or(
            "check that it is a program for this machine, and that its interpreter exists",
        );
        let missing = error.kind() == io::ErrorKind::NotFound;
        Failure(Problem::new(cause, cure), if missing { 127 } else { 126 })
    }
}

/// The problem of shared memory that cannot be made.
pub fn cannot_share(error: io::Error) -> Problem {
    Problem::new(
        format!("cannot share memory with the command: {error}"),
        "mount /proc, and raise the limits of `ulimit -f`, `ulimit -v` and `ipcs -lm`",
    )
}

/// The cure for a process that could not be started, if a limit is the cause.
pub fn limit_to_raise(error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        io::ErrorKind::WouldBlock => Some("raise `ulimit -u`, or the cgroup's pids.max"),
        io::ErrorKind::OutOfMemory => Some("raise `ulimit -v`, or the cgroup's limit on memory"),
        _ => None,
    }
}

/// The problem of a file for results that cannot be written.
pub fn unwritable(path: &Path, error: &io::Error) -> Problem {
    Problem::new(
        format!("cannot write {}: {error}", path.display()),
        "name a file in a writable folder with room for it",
    )
}

/// Starts this program anew without a shim that was preloaded into it, as by a module file. That
/// would offload the products inside the CPU library's solvers while they are being timed.
pub fn shed_shim() -> Result<(), Problem> {
    let mut again = Command::new(env::current_exe().unwrap_or("/proc/self/exe".into()));
    if !leave_shim_out(again.args(env::args_os().skip(1))) {
        return Ok(());
    }
    Err(Problem::new(
        format!(
            "cannot start again without the shim: {}",
            child::replace(&mut again)
        ),
        "unset LD_PRELOAD",
    ))
}

/// After a call on the CPU, OpenBLAS's threads spin for 2²⁸ cycles on the cores that a call on the
/// GPU needs for copying. With 2²², calls in quick succession still find them awake.
fn shorten_spinning(command: &mut Command) {
    const VARIABLE: &str = "OPENBLAS_THREAD_TIMEOUT";
    if env::var_os(VARIABLE).is_none() {
        command.env(VARIABLE, "22");
    }
}

/// Keeps a shim that this process inherited from `command`. Gives whether there was one.
fn leave_shim_out(command: &mut Command) -> bool {
    let (shims, others) = preloads();
    if !shims.is_empty() {
        command.env("LD_PRELOAD", others.join(OsStr::new(":")));
    }
    !shims.is_empty()
}

/// The shim goes first, since another entry may be a BLAS. An inherited one is left out.
fn preload_list(shim: &Path) -> OsString {
    let (_, mut list) = preloads();
    list.insert(0, shim.into());
    list.join(OsStr::new(":"))
}

/// The entries of `LD_PRELOAD` that are shims, and the others.
fn preloads() -> (Vec<OsString>, Vec<OsString>) {
    let list = env::var_os("LD_PRELOAD").unwrap_or_default();
    list.as_bytes()
        .split(|byte| b" :".contains(byte))
        .filter(|entry| !entry.is_empty())
        .map(|entry| OsStr::from_bytes(entry).to_owned())
        .partition(|entry| Path::new(entry).ends_with(SHIM_FILE))
}
