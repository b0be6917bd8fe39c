//! Threads and locks in somebody else's process.

use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::Duration;

use gpu_offload_call::host_state::{catch_panic, without_signals};

/// How long a process keeps our threads and pooled memory after its last call.
pub const IDLE: Duration = Duration::from_secs(5);

/// Starts a thread of ours, and says whether it could. It is never joined: the thread that would
/// wait may hold the loader's lock.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> bool {
    thread::Builder::new()
        .name("gpu-offload".into())
        .spawn(work)
        .is_ok()
}

/// Runs `work` on one of the host's threads, which then finds its `errno` and its floating-point
/// modes and flags as they were. Gives `None`, silently, if `work` panics.
///
/// Signals wait meanwhile: a handler that jumped out would leave copies running into the caller's
/// arrays. Threads that are started meanwhile, CUDA's too, inherit that and so never take the
/// host's signals.
pub fn visit<T>(work: impl FnOnce() -> T) -> Option<T> {
    static QUIET: Once = Once::new();
    // This library has its own copy of std, so a Rust host keeps its own hook.
    QUIET.call_once(|| std::panic::set_hook(Box::new(|_| {})));
    catch_panic(|| without_signals(work))
}

/// Locks a mutex whose contents are sound even after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The cores that a thread may run on.
#[derive(Clone, Copy)]
pub struct Cores(libc::cpu_set_t);

impl Cores {
    pub fn of_this_thread() -> Option<Self> {
        // SAFETY: zeros are an empty set, and the call writes no more than its size.
        unsafe {
            let mut cores = Self(std::mem::zeroed());
            (libc::sched_getaffinity(0, size_of::<Self>(), &raw mut cores.0) == 0).then_some(cores)
        }
    }

    /// Makes them the calling thread's, as far as its control group still allows.
    pub fn adopt(&self) {
        // SAFETY: it reads one set of that size.
        unsafe { libc::sched_setaffinity(0, size_of::<Self>(), &raw const self.0) };
    }
}
