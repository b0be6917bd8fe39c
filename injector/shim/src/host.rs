//! Keeping the shim's own work from showing in the thread that it borrows.

use std::arch::asm;
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};
use std::{ptr, thread};

/// Round to nearest, no traps, no flushing to zero, no flags raised.
const DEFAULT_MXCSR: u32 = 0x1f80;

/// Runs `work`, or gives `None` if it panics. `errno` and the floating-point mode and flags are
/// as they were afterwards: Fortran programs trap on what the shim computes, and NumPy warns of it.
pub fn unnoticed<T>(work: impl FnOnce() -> T) -> Option<T> {
    let mut mxcsr = 0_u32;
    // SAFETY: errno is the thread's own. Rust code assumes the default mode, which is set first.
    let errno = unsafe {
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut mxcsr, in(reg) &DEFAULT_MXCSR, options(nostack));
        *libc::__errno_location()
    };
    let result = panic::catch_unwind(AssertUnwindSafe(work)).ok();
    // SAFETY: as above; the shim computes nothing between here and the host.
    unsafe {
        *libc::__errno_location() = errno;
        asm!("ldmxcsr [{}]", in(reg) &mxcsr, options(nostack));
    }
    result
}

/// Runs `work` with signals blocked, so that threads which it starts never take the host's.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is initialised.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }
    let (mut all, mut former) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: zeroes are a valid set, and the pointers are valid.
    let _restore = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        // A fault while these are blocked would bypass the host's handlers.
        for fault in [
            libc::SIGSEGV,
            libc::SIGBUS,
            libc::SIGFPE,
            libc::SIGILL,
            libc::SIGSYS,
        ] {
            libc::sigdelset(all.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), former.as_mut_ptr());
        Restore(former.assume_init())
    };
    work()
}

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
