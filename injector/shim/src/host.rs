//! The thread and the process that the shim is a guest in.

use std::thread;
use std::time::{Duration, Instant};

pub use gpu_offload_call::manners::{unnoticed, without_signals};

/// Waits until `done`, but never hangs the host. It polls, because locks do not survive a fork.
pub fn wait_until(patience: Duration, mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() && began.elapsed() < patience {
        thread::sleep(Duration::from_millis(1));
    }
}

/// The calling thread's id.
pub fn thread_id() -> u32 {
    // SAFETY: gettid has no preconditions.
    unsafe { libc::gettid() as u32 }
}

/// The CPU time of the process.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
