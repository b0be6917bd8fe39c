//! Keeping a guest's own work from showing in the thread that it borrows.

use std::arch::asm;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

/// Round to nearest, no traps, no flushing to zero, no flags raised.
const DEFAULT_MXCSR: u32 = 0x1f80;
const CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, former: *mut c_int) -> c_int;
}

/// The calling thread's id.
pub fn thread_id() -> u32 {
    // SAFETY: gettid has no preconditions. glibc 2.28 has no wrapper for it.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Runs `work`, or gives `None` if it panics. `errno` and the floating-point mode and flags are
/// as they were afterwards: Fortran programs trap on what a guest computes, and NumPy warns of it.
/// A request to cancel the thread waits, since it would unwind through Rust.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    let (mut mxcsr, mut cancellable) = (0_u32, 0);
    // SAFETY: errno is the thread's own. Rust code assumes the default mode, which is set first.
    let errno = unsafe {
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut mxcsr, in(reg) &DEFAULT_MXCSR, options(nostack));
        pthread_setcancelstate(CANCEL_DISABLE, &mut cancellable);
        *libc::__errno_location()
    };
    let result = panic::catch_unwind(AssertUnwindSafe(work)).ok();
    // SAFETY: as above; nothing is computed between here and the host.
    unsafe {
        pthread_setcancelstate(cancellable, &mut cancellable);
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
            libc::SIGTRAP,
            libc::SIGSYS,
        ] {
            libc::sigdelset(all.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), former.as_mut_ptr());
        Restore(former.assume_init())
    };
    work()
}
