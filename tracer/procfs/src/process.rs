//! What `/proc` says of a process. It can end at any moment, so every answer is optional.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};

use gpu_offload_common::Problem;
use gpu_offload_common::command::Identity;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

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

/// Whether it is a fork that has not called `exec`.
pub fn is_fork(pid: u32) -> bool {
    // The name, which may hold anything, ends at the last parenthesis. The flags come seventh after it.
    let flags = read_text(pid, "stat").and_then(|stat| {
        let (_, fields) = stat.rsplit_once(')')?;
        fields.split_whitespace().nth(6)?.parse::<u32>().ok()
    });
    flags.is_some_and(|flags| flags & libc::PF_FORKNOEXEC as u32 != 0)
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

/// The CPUs that its affinity and its cgroup's `quota` allow.
pub fn cpus(pid: u32, quota: Option<f64>) -> f64 {
    let allowed =
        sched_getaffinity(Pid::from_raw(pid as i32)).map_or(0, |set| allowed_cpus(&set).count());
    quota.map_or(allowed as f64, |quota| quota.min(allowed as f64))
}

pub fn allowed_cpus(set: &CpuSet) -> impl Iterator<Item = usize> {
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true))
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
