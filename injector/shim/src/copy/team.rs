//! Threads that share a run of strided copies. Each keeps the same rows from call to call, so the
//! cache lines that one call fetches serve the next few.
//!
//! A call lasts microseconds, too few to sleep between calls. So a helper yields its core in a loop,
//! and ends once it has had nothing to do for a moment: when the copies stop, or when something else
//! wanted that core. The caller takes back any part that a helper has not begun.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use gpu_offload_call::limits;
use gpu_offload_common::policy::copying_threads;
use gpu_offload_router::{host, setup};

use super::strided::Strided;

/// A pause this long ends a run of copies. Helpers are started once a run has lasted as long.
const PAUSE: Duration = Duration::from_millis(1);

const WAITING: u8 = 0;
const POSTED: u8 = 1;
const WORKING: u8 = 2;
const GONE: u8 = 3;

/// The helpers, for one calling thread at a time. The child of a fork finds them slow, and does their parts.
pub struct Team {
    run: Mutex<Option<Run>>,
}

/// Copies that follow each other without a pause.
struct Run {
    began: Instant,
    last_ended: Instant,
    /// When helpers are next started. That doubles, so a busy machine sees few attempts.
    recruit_after: Duration,
    helpers: Vec<Arc<Mailbox>>,
}

/// One helper's work, in cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    part: UnsafeCell<Strided>,
}

// SAFETY: the caller writes `part` only in the states WAITING and GONE, and the helper reads it
// only in WORKING, which it enters from POSTED.
unsafe impl Sync for Mailbox {}

impl Team {
    pub const fn new() -> Self {
        Self {
            run: Mutex::new(None),
        }
    }

    /// Makes the copy, unless another thread has the team.
    ///
    /// # Safety
    /// As for [`Strided::run`].
    pub(super) unsafe fn run(&self, copy: Strided) -> bool {
        let Ok(mut run) = self.run.try_lock() else {
            return false;
        };
        let now = Instant::now();
        run.take_if(|run| now > run.last_ended + PAUSE);
        let run = run.get_or_insert(Run {
            began: now,
            last_ended: now,
            recruit_after: PAUSE,
            helpers: Vec::new(),
        });
        run.helpers
            .retain(|helper| helper.state.load(Acquire) != GONE);
        if now > run.began + run.recruit_after {
            run.recruit_after = 2 * (now - run.began);
            run.recruit(
                setup()
                    .ledger()
                    .map_or(1, |it| it.gpu_processes.get().max(1)),
            );
        }

        let part = |index| copy.part(index, run.helpers.len() + 1);
        for (index, helper) in run.helpers.iter().enumerate() {
            // SAFETY: the last call left it WAITING or GONE, and only this thread posts.
            unsafe { helper.part.get().write(part(index + 1)) };
            helper.change(WAITING, POSTED);
        }
        // SAFETY: the caller's promise. Each part is copied by one thread at a time, and all are done
        // on return.
        unsafe {
            part(0).run();
            for (index, helper) in run.helpers.iter().enumerate() {
                if !helper.has_done_its_part() {
                    part(index + 1).run();
                }
            }
        }
        run.last_ended = Instant::now();
        true
    }
}

impl Run {
    /// Starts helpers for this process's share of the job's cores.
    fn recruit(&mut self, processes: u64) {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let wanted = copying_threads(cores, processes as usize) - 1;
        if self.helpers.len() >= wanted || !limits::can_spare_threads() {
            return;
        }
        let start = || {
            let mailbox = Arc::new(Mailbox::default());
            let helpers_own = Arc::clone(&mailbox);
            let builder = thread::Builder::new().name("gpu-copy".into());
            builder
                .spawn(move || helpers_own.serve())
                .ok()
                .map(|_| mailbox)
        };
        let lacking = wanted - self.helpers.len();
        host::without_signals(|| self.helpers.extend(std::iter::from_fn(start).take(lacking)));
    }
}

impl Mailbox {
    fn change(&self, from: u8, to: u8) -> bool {
        self.state
            .compare_exchange(from, to, AcqRel, Acquire)
            .is_ok()
    }

    /// Waits for a part that the helper has begun, and takes back one that it has not. One that it
    /// did just before it ended counts as not done, and copying that again is harmless.
    fn has_done_its_part(&self) -> bool {
        loop {
            match self.state.load(Acquire) {
                WORKING => thread::yield_now(),
                POSTED if !self.change(POSTED, WAITING) => {}
                state => return state == WAITING,
            }
        }
    }

    fn serve(&self) {
        let mut last_worked = Instant::now();
        while last_worked.elapsed() < PAUSE || !self.change(WAITING, GONE) {
            if self.state.load(Acquire) == POSTED && self.change(POSTED, WORKING) {
                // SAFETY: the caller has posted this part, and waits for it.
                unsafe { self.part.get().read().run() };
                self.state.store(WAITING, Release);
                last_worked = Instant::now();
            } else {
                thread::yield_now();
            }
        }
    }
}
