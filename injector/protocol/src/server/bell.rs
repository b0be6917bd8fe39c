//! Waking a thread of another process.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Timespec};

/// An event count in shared memory. Read [`Bell::count`], look for work, and only then wait.
#[repr(C, align(64))]
pub struct Bell {
    count: AtomicU32,
    sleepers: AtomicU32,
}

impl Bell {
    /// How often it has rung.
    pub fn count(&self) -> u32 {
        self.count.load(SeqCst)
    }

    /// Rings it for all who spin, and for up to `threads` who sleep.
    pub fn ring(&self, threads: usize) {
        self.count.fetch_add(1, SeqCst);
        if threads > 0 && self.sleepers.load(SeqCst) != 0 {
            // A sleeper that is missed looks again at its timeout.
            let _ = futex::wake(&self.count, Flags::empty(), threads as u32);
        }
    }

    /// Waits for the count to leave `seen`: for `spin` without sleeping, since waking takes as long
    /// as a small copy, and then for `timeout`. Gives false if that runs out.
    pub fn wait(&self, seen: u32, spin: Duration, timeout: Duration) -> bool {
        let began = Instant::now();
        while self.count() == seen && began.elapsed() < spin {
            thread::yield_now();
        }
        if self.count() != seen {
            return true;
        }
        let timeout = Timespec::try_from(timeout).ok();
        self.sleepers.fetch_add(1, SeqCst);
        let outcome = futex::wait(&self.count, Flags::empty(), seen, timeout.as_ref());
        self.sleepers.fetch_sub(1, SeqCst);
        outcome != Err(Errno::TIMEDOUT)
    }
}
