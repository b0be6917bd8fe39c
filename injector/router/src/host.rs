//! The thread and the process that the shim is a guest in.

use std::cell::OnceCell;
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

pub use gpu_offload_call::host_state::{catch_panic, thread_id, without_signals};

/// Waits until `done`, but never hangs the host. It polls, because locks do not survive a fork.
pub fn wait_until(timeout: Duration, mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() && began.elapsed() < timeout {
        // SAFETY: it is given no descriptors. Unlike `nanosleep`, it leaves the kernel's note of how to
        // restart the sleep that `attach` may have interrupted.
        unsafe { libc::poll(std::ptr::null_mut(), 0, 1) };
    }
}

/// How much of the calling thread's stack is left. Nothing is known of a coroutine's own.
pub fn stack_left() -> Option<usize> {
    thread_local!(static STACK: OnceCell<(usize, usize)> = const { OnceCell::new() });
    let ask = || {
        let (mut attributes, mut low, mut size) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
        // SAFETY: the attributes are used only if the first call has filled them.
        unsafe {
            if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
                libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut size);
                libc::pthread_attr_destroy(attributes.as_mut_ptr());
            }
        }
        (low.addr(), size)
    };
    let (low, size) = STACK.with(|stack| *stack.get_or_init(ask));
    (&raw const low)
        .addr()
        .checked_sub(low)
        .filter(|&left| left < size)
}

/// How many threads the process has: its folder of tasks has a link for each, and two of its own.
pub fn thread_count() -> u64 {
    std::fs::metadata("/proc/self/task").map_or(0, |tasks| tasks.nlink().saturating_sub(2))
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

/// Whether a process of the run still exists.
pub fn is_alive(pid: u32) -> bool {
    pid == std::process::id() || std::path::Path::new(&format!("/proc/{pid}")).exists()
}
