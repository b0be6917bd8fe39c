//! Manners in somebody else's process.

use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use gpu_offload_call::manners::{unnoticed, without_signals};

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
    unnoticed(|| without_signals(work))
}

/// Locks a mutex whose contents are sound even after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
