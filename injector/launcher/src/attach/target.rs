//! A process that the user has named, and why it may be out of reach.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use gpu_offload_call::host_state::without_signals;
use gpu_offload_common::Problem;
use gpu_offload_protocol::SERVER_FILE;
use gpu_offload_ptrace::{Image, Stopped, io_error, live_thread};
use procfs::process::{Process, all_processes};

/// How long a good moment is waited for.
const PATIENCE: Duration = Duration::from_secs(20);
const MOST_VARIABLES: u64 = 1 << 16;
const MOST_VARIABLE_BYTES: usize = 32 << 10;

/// A process.
pub struct Target {
    /// Its id.
    pub pid: i32,
    name: String,
    /// By which a later one with its id is told from it.
    started: u64,
    /// What its program was told at its start, which differs after each `exec`.
    auxiliary: Option<HashMap<u64, u64>>,
    /// Whether it was found as a descendant of the one that was named.
    is_descendant: bool,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "process {} ({})", self.pid, self.name)
    }
}

impl Target {
    /// The process that has this id, or a thread with it.
    pub fn find(id: i32) -> Result<Self, Problem> {
        let found = Process::new(id).and_then(|it| Process::new(it.status()?.tgid)?.stat());
        let stat = found.ok().filter(|it| live_thread(it.pid).is_ok());
        let cure = "give the id that `ps` shows on this host, outside any container";
        let stat = stat.ok_or_else(|| Problem::new(format!("there is no process {id}"), cure))?;
        Ok(Self {
            pid: stat.pid,
            name: stat.comm,
            started: stat.starttime,
            auxiliary: live_thread(stat.pid).ok().and_then(|it| it.auxv().ok()),
            is_descendant: false,
        })
    }

    /// Its folder in /proc, or that of another of its threads if the main one has ended.
    pub fn folder(&self) -> io::Result<Process> {
        let stat = Process::new(self.pid)
            .and_then(|it| it.stat())
            .map_err(io_error)?;
        match stat.starttime == self.started {
            true => live_thread(self.pid),
            false => Err(ErrorKind::NotFound.into()),
        }
    }

    /// Whether it has started another program since it was found.
    pub fn has_executed(&self) -> bool {
        self.folder()
            .is_ok_and(|it| it.auxv().ok() != self.auxiliary)
    }

    /// Its arguments, with the program's name.
    pub fn command_line(&self) -> io::Result<Vec<OsString>> {
        let line = fs::read(format!("/proc/{}/cmdline", self.folder()?.pid))?;
        let words = line
            .strip_suffix(&[0])
            .unwrap_or(&line)
            .split(|&byte| byte == 0);
        Ok(words.map(|word| OsString::from_vec(word.into())).collect())
    }

    /// Its memory.
    pub fn image(&self) -> io::Result<Image> {
        Image::of(self.folder()?.pid)
    }

    /// Runs `visit` on each of its descendants, and looks for that one's children only afterwards. Left out
    /// are this process, servers, and those that run in their parent's memory, as after `vfork`.
    pub fn for_each_descendant(&self, visit: &mut impl FnMut(&Self)) {
        const KCMP_VM: i32 = 1;
        // SAFETY: this comparison takes no pointers.
        let shares_memory =
            |pid: i32| unsafe { libc::syscall(libc::SYS_kcmp, self.pid, pid, KCMP_VM, 0, 0) } == 0;
        let all = all_processes().into_iter().flatten().flatten();
        let children = all.filter(|it| it.stat().is_ok_and(|it| it.ppid == self.pid));
        let children = children.filter(|it| !it.exe().is_ok_and(|it| it.ends_with(SERVER_FILE)));
        for pid in Vec::from_iter(children.map(|it| it.pid)) {
            if pid as u32 != std::process::id()
                && !shares_memory(pid)
                && let Ok(mut child) = Self::find(pid)
            {
                child.is_descendant = true;
                visit(&child);
                child.for_each_descendant(visit);
            }
        }
    }

    /// Runs `work` while it is stopped, again and again for as long as that says `WouldBlock`.
    pub fn stop<T: Send>(
        &self,
        mut work: impl FnMut(Stopped) -> io::Result<T> + Send,
    ) -> io::Result<T> {
        let began = Instant::now();
        // Such a child may stay stopped for good, so it is not waited for.
        let is_stopped_descendant = || {
            self.is_descendant
                && self
                    .folder()
                    .is_ok_and(|it| it.stat().is_ok_and(|it| it.state == 'T'))
        };
        loop {
            let attempt = Instant::now();
            self.folder()?;
            // Ctrl-C and Ctrl-Z wait until it runs again.
            match without_signals(|| gpu_offload_ptrace::stop(self.pid, &mut work)) {
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock
                        && began.elapsed() < PATIENCE
                        && !is_stopped_descendant() =>
                {
                    // It runs for most of the time.
                    thread::sleep(3 * attempt.elapsed().min(Duration::from_millis(50)));
                }
                outcome => return outcome,
            }
        }
    }

    /// Its environment as it is now, or as it was at first if that cannot be read.
    pub fn environment(&self) -> io::Result<Vec<(OsString, OsString)>> {
        match self
            .image()
            .ok()
            .and_then(|it| self.present_environment(&it))
        {
            Some(found) => Ok(found),
            None => Ok(Vec::from_iter(self.folder()?.environ().map_err(io_error)?)),
        }
    }

    fn present_environment(&self, image: &Image) -> Option<Vec<(OsString, OsString)>> {
        // A program that uses the variable has its own copy of it.
        let entry = *self.folder().ok()?.auxv().ok()?.get(&libc::AT_ENTRY)?;
        let modules = [
            image.module_at(entry),
            image.module_named(&["libc.so", "libc-2."]),
        ];
        let list = image
            .memory
            .word(
                modules
                    .iter()
                    .flatten()
                    .find_map(|it| it.symbol("__environ"))?,
            )
            .ok()?;
        let entries = (0..MOST_VARIABLES).map_while(|index| {
            image
                .memory
                .word(list + 8 * index)
                .ok()
                .filter(|&it| it != 0)
        });
        let split = |address| {
            let mut name = image.memory.text(address, MOST_VARIABLE_BYTES);
            let value = name.split_off(
                name.iter()
                    .position(|&it| it == b'=')
                    .filter(|&at| at > 0)?
                    + 1,
            );
            name.pop();
            Some((OsString::from_vec(name), OsString::from_vec(value)))
        };
        Some(entries.filter_map(split).collect())
    }

    /// Refuses one that a borrowed thread would crash.
    pub fn check_harmless(&self) -> io::Result<()> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.folder()?.pid))?;
        let has = |name: &str, word: &str| {
            status
                .lines()
                .any(|it| it.starts_with(name) && it.contains(word))
        };
        match (has("x86_Thread_features:", "shstk"), has("Seccomp:", "1")) {
            (true, _) => Err(io::Error::new(
                ErrorKind::Unsupported,
                "it has shadow stacks",
            )),
            (_, true) => Err(io::Error::new(
                ErrorKind::Unsupported,
                "seccomp lets it make almost no system call",
            )),
            _ => Ok(()),
        }
    }

    /// What to tell the user of an error in `doing` something to it.
    pub fn problem(&self, doing: &str, error: &io::Error) -> Problem {
        let (cause, cure) = match error.kind() {
            ErrorKind::NotFound if self.folder().is_err() => (
                "it has ended".into(),
                "give the id of a running process".into(),
            ),
            ErrorKind::PermissionDenied if error.get_ref().is_none() => self.refusal(),
            ErrorKind::WouldBlock => (
                error.to_string(),
                "it goes on as before; try again once it is running".into(),
            ),
            _ => (
                error.to_string(),
                "it goes on as before; start it with `gpu-offload run` next time".into(),
            ),
        };
        Problem::new(format!("cannot {doing} {self}: {cause}"), cure)
    }

    fn refusal(&self) -> (String, String) {
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let status = self.folder().ok().and_then(|it| it.status().ok());
        let (tracer, owner) = status.map_or((0, 0), |it| (it.tracerpid, it.euid));
        let user = rustix::process::geteuid();
        let (cause, cure) = match scope.trim() {
            _ if tracer != 0 => (
                format!("process {tracer} is tracing it"),
                "end that debugger or other attach first",
            ),
            "3" => (
                "kernel.yama.ptrace_scope is 3, which lasts until a reboot".into(),
                "start it with `gpu-offload run`",
            ),
            _ if user.is_root() => (
                "root lacks CAP_SYS_PTRACE here, or a security module forbids ptrace".into(),
                "do this on the host, or give the container --cap-add SYS_PTRACE",
            ),
            _ if owner != user.as_raw() => (
                "it is another user's, and that takes CAP_SYS_PTRACE".into(),
                "use sudo",
            ),
            scope @ ("1" | "2") => (
                format!("kernel.yama.ptrace_scope is {scope}"),
                "use sudo, or `sudo sysctl kernel.yama.ptrace_scope=0`",
            ),
            _ => (
                "it has privileges of its own or is not dumpable, and that takes CAP_SYS_PTRACE"
                    .into(),
                "use sudo",
            ),
        };
        (cause, cure.into())
    }
}
