//! Whether the main thread is still coming round. A file system that hangs can hold it for good.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::clock;

/// The main thread's last sign of life.
#[derive(Default)]
pub struct Heartbeat {
    at_ns: AtomicU64,
    serving: AtomicU32,
}

impl Heartbeat {
    pub fn beat(&self) {
        self.at_ns.store(clock::now(), Relaxed);
    }

    /// Says that it now works for the paused thread `tid`.
    pub fn serve(&self, tid: u32) {
        self.serving.store(tid, Relaxed);
    }

    /// The time since the last beat. Before the first, that is since the machine started.
    pub fn silent_ns(&self) -> u64 {
        clock::now().saturating_sub(self.at_ns.load(Relaxed))
    }

    pub fn is_serving(&self, tid: u32) -> bool {
        self.serving.load(Relaxed) == tid
    }
}
