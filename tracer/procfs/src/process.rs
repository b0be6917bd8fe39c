//! What `/proc` says of a process. It can end at any moment, so every answer is optional.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use gpu_offload_common::Problem;
use gpu_offload_common::command::Identity;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::time::ClockId;
use nix::unistd::Pid;

use crate::cgroup;

pub fn read(pid: impl Display, name: &str) -> Option<Vec<u8>> {
    const MOST_BYTES: u64 = 2 << 20;
    let mut bytes = Vec::new();
    File::open(format!("/proc/{pid}/{name}"))
        .ok()?
        .take(MOST_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(bytes)
}

pub fn read_text(pid: impl Display, name: &str) -> Option<String> {
    read(pid, name).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// `/proc/PID/status`. Unlike `stat`, it escapes the process's name.
pub struct Status(String);

impl Status {
    pub fn of(pid: impl Display) -> Option<Self> {
        read_text(pid, "status").map(Self)
    }

    /// The first word of a field.
    pub fn word(&self, field: &str) -> Option<&str> {
        self.0
            .split('\n')
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?
            .split_whitespace()
            .next()
    }

    pub fn number(&self, field: &str) -> u32 {
        self.word(field)
            .and_then(|word| word.parse().ok())
            .unwrap_or(0)
    }

    /// Its id in its own PID namespace.
    pub fn innermost_id(&self) -> Option<u32> {
        let ids = self
            .0
            .lines()
            .find_map(|line| line.strip_prefix("NSpid:"))?;
        ids.split_whitespace().last()?.parse().ok()
    }

    fn has_ended(&self) -> bool {
        matches!(self.word("State"), Some("Z" | "X")) && self.number("Threads") <= 1
    }
}

/// False from the moment that it gives up its memory, which is some time before it has ended.
pub fn is_alive(pid: u32) -> bool {
    Status::of(pid).is_some_and(|status| status.word("VmSize").is_some())
}

/// Whether something other than the recorder has it under ptrace.
pub fn is_debugged(pid: u32) -> bool {
    let debugger = Status::of(pid).map_or(0, |status| status.number("TracerPid"));
    debugger != 0 && fs::metadata(format!("/proc/self/task/{debugger}")).is_err()
}

/// Whether `/proc` is that of this PID namespace.
pub fn is_proc_ours() -> bool {
    fs::read_link("/proc/self").ok() == Some(std::process::id().to_string().into())
}

/// A field of a `stat` file, by its number in proc(5).
fn stat_field(pid: u32, file: &str, number: usize) -> Option<String> {
    // The second is the name, which may hold anything and ends at the last parenthesis.
    let stat = read_text(pid, file)?;
    Some(
        stat.rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(number - 3)?
            .into(),
    )
}

/// Whether it is a fork that has not called `exec`.
pub fn is_fork(pid: u32) -> bool {
    let flags = stat_field(pid, "stat", 9).and_then(|it| it.parse::<u32>().ok());
    flags.is_some_and(|flags| flags & libc::PF_FORKNOEXEC as u32 != 0)
}

/// When it was forked, in ticks since boot.
pub fn start_ticks(pid: u32) -> Option<u64> {
    stat_field(pid, "stat", 22)?.parse().ok()
}

/// The user time of the children that it has waited for.
pub fn children_ticks(pid: u32) -> Option<u64> {
    stat_field(pid, &format!("task/{pid}/stat"), 16)?
        .parse()
        .ok()
}

pub fn waits_for_disk(pid: u32, tid: u32) -> bool {
    stat_field(pid, &format!("task/{tid}/stat"), 3).is_some_and(|state| state == "D")
}

/// The CPU time of all its threads, those that have ended too.
pub fn cpu_ns(pid: u32) -> Option<u64> {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)).ok()?;
    Some(Duration::from(clock.now().ok()?).as_nanos() as u64)
}

/// What the scheduler has done with a thread so far.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Schedule {
    pub ran_ns: u64,
    /// The time for which it waited for a CPU.
    pub queued_ns: u64,
    /// How often it was given one.
    pub turns: u64,
}

impl Schedule {
    pub fn of(pid: u32, tid: u32) -> Option<Self> {
        let text = read_text(pid, &format!("task/{tid}/schedstat"))?;
        let mut numbers = text.split_whitespace().map(|it| it.parse().ok());
        Some(Self {
            ran_ns: numbers.next()??,
            queued_ns: numbers.next()??,
            turns: numbers.next()??,
        })
    }
}

/// For how long each CPU has been busy.
pub fn busy_cpus_ns() -> HashMap<usize, u64> {
    const TICK_NS: u64 = 10_000_000;
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let cpus = stat.lines().filter_map(|line| {
        let mut words = line.strip_prefix("cpu")?.split(' ');
        let cpu = words.next()?.parse().ok()?;
        // User, nice and system time.
        let ticks = words.take(3).map(|it| it.parse::<u64>().ok());
        Some((cpu, ticks.sum::<Option<u64>>()? * TICK_NS))
    });
    cpus.collect()
}

/// The processes that one of its threads has started.
pub fn children(pid: u32, tid: u32) -> Vec<u32> {
    let list = read_text(pid, &format!("task/{tid}/children")).unwrap_or_default();
    Vec::from_iter(list.split_whitespace().filter_map(|it| it.parse().ok()))
}

/// The process that `--pid` means: given a thread, its process.
pub fn resolve(pid: u32) -> Result<u32, Problem> {
    let status = Status::of(pid)
        .filter(|status| !status.has_ended() && status.number("Tgid") != std::process::id());
    let status = status.ok_or_else(|| {
        Problem::new(
            format!("there is no process {pid}"),
            "look its pid up with `pgrep -a NAME` or `ps`",
        )
    })?;
    if let Err(error) = File::open(format!("/proc/{pid}/maps")) {
        return Err(Problem::new(
            format!("no permission to look into process {pid}: {error}"),
            "run it with sudo",
        ));
    }
    if status.word("VmSize").is_none() {
        return Err(Problem::new(
            format!("process {pid} is a kernel thread, or its main thread has ended"),
            "give the pid of a running program",
        ));
    }
    Ok(status.number("Tgid"))
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// Every process of this PID namespace.
pub fn all() -> Vec<u32> {
    numbered_entries("/proc")
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// All that descend from `roots`, except the recorder.
pub fn descendants(roots: &[u32]) -> Vec<u32> {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    for pid in all().into_iter().filter(|&pid| pid != std::process::id()) {
        if let Some(status) = Status::of(pid) {
            children.entry(status.number("PPid")).or_default().push(pid);
        }
    }
    let (mut found, mut parents) = (Vec::new(), roots.to_vec());
    while let Some(parent) = parents.pop() {
        let own = children.remove(&parent).unwrap_or_default();
        found.extend(&own);
        parents.extend(own);
    }
    found
}

/// Its identity and its command line, which it may have overwritten with a title.
pub fn command(pid: u32) -> Option<(Identity, Vec<OsString>)> {
    let line = read(pid, "cmdline").filter(|line| !line.is_empty())?;
    let words = line
        .strip_suffix(b"\0")
        .unwrap_or(&line)
        .split(|&byte| byte == 0);
    let words: Vec<_> = words
        .map(|word| OsString::from_vec(word.to_vec()))
        .collect();
    let mut identity = Identity::of(
        &words,
        &fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default(),
    );
    for name in [Some(&mut identity.program), identity.script.as_mut()]
        .into_iter()
        .flatten()
    {
        name.truncate(name.floor_char_boundary(255));
    }
    Some((identity, words))
}

/// The device and inode of its executable.
pub fn executable(pid: u32) -> Option<(u64, u64)> {
    fs::metadata(format!("/proc/{pid}/exe"))
        .ok()
        .map(|file| (file.dev(), file.ino()))
}

/// Whether the loader ignores preloads for it.
pub fn is_privileged(pid: u32) -> bool {
    auxiliary_value(pid, libc::AT_SECURE) == Some(1)
}

/// An entry of the vector that the kernel gave it at `exec`.
pub fn auxiliary_value(pid: u32, kind: u64) -> Option<u64> {
    let vector = read(pid, "auxv")?;
    let (entries, _) = vector.as_chunks::<8>().0.as_chunks::<2>();
    let entry = entries.iter().find(|[key, _]| *key == kind.to_ne_bytes());
    entry.map(|&[_, value]| u64::from_ne_bytes(value))
}

/// The CPUs that its affinity and its cgroup's quota allow.
pub fn cpus(pid: u32) -> f64 {
    let allowed = affinity(pid).len() as f64;
    cgroup::cpu_quota(pid).map_or(allowed, |quota| quota.min(allowed))
}

/// The CPUs on which a thread may run; 0 stands for the calling one.
pub fn affinity(tid: u32) -> Vec<usize> {
    let set = sched_getaffinity(Pid::from_raw(tid as i32)).unwrap_or_default();
    Vec::from_iter((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)))
}

/// Whether a thread still has the frame that began with `caller` on the stack at `sp`.
pub fn has_frame(pid: u32, tid: u32, sp: u64, caller: u64) -> bool {
    let mut word = [0; 8];
    let read = File::open(format!("/proc/{pid}/mem"))
        .and_then(|memory| memory.read_exact_at(&mut word, sp));
    // Of a blocked thread, this ends with its stack pointer and its instruction pointer.
    let blocked_sp = read_text(pid, &format!("task/{tid}/syscall")).and_then(|text| {
        u64::from_str_radix(text.split(' ').nth_back(1)?.strip_prefix("0x")?, 16).ok()
    });
    read.is_ok() && u64::from_ne_bytes(word) == caller && blocked_sp.is_none_or(|now| now <= sp)
}
