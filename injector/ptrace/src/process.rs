//! What /proc says of a process's threads.

use std::io;

use procfs::ProcError;
use procfs::process::Process;

/// An error of /proc, with its kind.
pub fn io_error(error: ProcError) -> io::Error {
    match error {
        ProcError::PermissionDenied(_) => io::ErrorKind::PermissionDenied.into(),
        ProcError::NotFound(_) => io::ErrorKind::NotFound.into(),
        ProcError::Io(error, _) => error,
        other => io::Error::other(other),
    }
}

/// The ids of a process's threads, the main one first.
pub(crate) fn threads(pid: i32) -> io::Result<Vec<i32>> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task"))?;
    Ok(Vec::from_iter(entries.filter_map(|it| {
        it.ok()?.file_name().to_str()?.parse().ok()
    })))
}

/// Whether a thread has ended. A main thread that has is listed until all others have too.
pub(crate) fn has_ended(tid: i32) -> bool {
    let stat = Process::new(tid).and_then(|it| it.stat());
    stat.is_err() || stat.is_ok_and(|it| "ZX".contains(it.state))
}

/// One of a process's threads, whose folder in /proc shows what they all share.
pub fn live_thread(pid: i32) -> io::Result<Process> {
    let tid = threads(pid)?.into_iter().find(|&tid| !has_ended(tid));
    Process::new(tid.ok_or(io::ErrorKind::NotFound)?).map_err(io_error)
}

/// The number and the arguments of the system call in which a thread is blocked.
pub(crate) fn blocked_in(tid: i32) -> Option<(i64, Vec<u64>)> {
    let line = std::fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
    let mut words = line.split_whitespace();
    let number = words.next()?.parse().ok()?;
    let arguments = words.map_while(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
    Some((number, arguments.collect()))
}
