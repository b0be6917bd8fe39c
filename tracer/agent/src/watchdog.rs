//! Ending an agent that is stuck, since it would record nothing and might rest no probe.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use gpu_offload_common::Problem;
use gpu_offload_probe::heartbeat::Heartbeat;

const LIMIT: Duration = Duration::from_secs(60);
/// Looks are counted rather than timed, so that an agent that was frozen whole is not ended.
const LOOKS: u32 = 12;
const PASSES: u32 = 8;

/// Ends the process once `heartbeat` has been silent for a minute. Its file is valid at every instant.
pub fn start(heartbeat: Arc<Heartbeat>) -> io::Result<()> {
    let watch = move || {
        let (period, mut missed) = (LIMIT / LOOKS, 0);
        while missed < LOOKS {
            std::thread::sleep(period);
            let is_silent = heartbeat.silent_ns() > period.as_nanos() as u64;
            missed = if is_silent { missed + 1 } else { 0 };
        }
        let problem = Problem::new(
            "the agent has been stuck for a minute, so it stops and its probes go",
            "look for a file system that hangs, with a library or the spool on it",
        );
        // The stuck thread may be stuck on standard error.
        let _ = std::thread::Builder::new().spawn(move || problem.report());
        std::thread::sleep(Duration::from_secs(1));
        // Other threads may be setting probes meanwhile.
        for _ in 0..PASSES {
            if close_links().unwrap_or(0) == 0 {
                break;
            }
        }
        // SAFETY: this runs no handler, any of which could wait for the stuck thread.
        unsafe { libc::_exit(1) }
    };
    let thread = std::thread::Builder::new().name("watchdog".into());
    thread.spawn(watch).map(drop)
}

/// Removes the probes and all else that is attached, and gives their number. The kernel would do so
/// only once every thread has ended, and the stuck one may be beyond killing. Other descriptors are
/// left, since closing a file can wait for its file system too.
fn close_links() -> io::Result<usize> {
    const KINDS: [&str; 3] = [
        "anon_inode:bpf_link",
        "anon_inode:bpf-link",
        "anon_inode:[perf_event]",
    ];
    let (nothing, mut closed) = (File::open("/dev/null")?, 0);
    for entry in fs::read_dir("/proc/thread-self/fd")?.flatten() {
        let kind = fs::read_link(entry.path()).unwrap_or_default();
        let number = entry.file_name().to_string_lossy().parse::<RawFd>();
        if let Ok(number) = number
            && KINDS.iter().any(|&it| kind.as_os_str() == it)
        {
            // SAFETY: the number stays open for its owner, whose requests on it then merely fail.
            closed += usize::from(unsafe { libc::dup2(nothing.as_raw_fd(), number) } >= 0);
        }
    }
    Ok(closed)
}
