//! Manners in somebody else's process.

use std::arch::asm;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

/// Round to nearest, keep subnormal numbers, trap nothing.
const DEFAULT_MXCSR: u32 = 0x1f80;

/// Runs `work` on one of the host's threads, which then finds its `errno` and its floating-point
/// modes and flags as they were. Gives `None`, silently, if `work` panics.
///
/// Signals wait meanwhile: a handler that jumped out would leave copies running into the caller's
/// arrays. Threads that are started meanwhile, CUDA's too, inherit that and so never take the
/// host's signals.
pub fn visit<T>(work: impl FnOnce() -> T) -> Option<T> {
    static QUIET: Once = Once::new();
    let _manners = Manners::begin();
    // This library has its own copy of std, so a Rust host keeps its own hook.
    QUIET.call_once(|| std::panic::set_hook(Box::new(|_| {})));
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Locks a mutex whose contents are sound even after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Manners {
    errno: i32,
    mxcsr: u32,
    signals: libc::sigset_t,
}

impl Manners {
    fn begin() -> Self {
        let (mut blocked, mut signals) = (MaybeUninit::uninit(), MaybeUninit::zeroed());
        // SAFETY: `sigfillset` initialises the one set and zeros are a valid other one; `errno` is
        // this thread's.
        unsafe {
            let errno = *libc::__errno_location();
            libc::sigfillset(blocked.as_mut_ptr());
            // A blocked fault would kill the process rather than reach its handler.
            for fault in [
                libc::SIGSEGV,
                libc::SIGBUS,
                libc::SIGFPE,
                libc::SIGILL,
                libc::SIGTRAP,
                libc::SIGSYS,
            ] {
                libc::sigdelset(blocked.as_mut_ptr(), fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), signals.as_mut_ptr());
            Self {
                errno,
                mxcsr: swap_mxcsr(DEFAULT_MXCSR),
                signals: signals.assume_init(),
            }
        }
    }
}

impl Drop for Manners {
    fn drop(&mut self) {
        swap_mxcsr(self.mxcsr);
        // SAFETY: the set came from `pthread_sigmask`; `errno` is this thread's.
        unsafe {
            libc::pthread_sigmask(
                libc::SIG_SETMASK,
                &raw const self.signals,
                std::ptr::null_mut(),
            );
            *libc::__errno_location() = self.errno;
        }
    }
}

fn swap_mxcsr(new: u32) -> u32 {
    let mut old = 0;
    // SAFETY: `new` is the default or was read from the register. Rust code runs between the two
    // swaps, under the default that it assumes.
    unsafe {
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const new, options(nostack))
    };
    old
}
