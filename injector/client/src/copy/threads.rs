//! The threads that take a channel's steps: the calling one, and helpers that end when idle.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, PoisonError, RwLock};
use std::thread;
use std::time::Duration;

use gpu_offload_call::{Call, limits, may_stay_mapped};
use gpu_offload_common::Reason;
use gpu_offload_protocol::server::{
    BUFFER_BYTES, Channel, Control, MOST_SLOTS, Step, StepResult, Task,
};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::host_pool::HostPool;
use super::transaction::Transaction;

/// How long a helper outlasts its last step. A process whose main thread has ended waits for that.
const IDLE: Duration = Duration::from_secs(1);
/// A smaller call is over before a helper has woken.
const WORTH_WAKING_BYTES: f64 = 2e6;

/// The client's end of a channel, and the threads that work at it.
pub struct CopyThreads {
    shared: Arc<Shared>,
    /// Those that the process had as it connected. The calling thread may since have been bound to one.
    cores: Option<CpuSet>,
    /// Whether helpers have been sought during this call.
    has_recruited: bool,
}

struct Shared {
    channel: Channel,
    /// A thread holds this for reading while it touches the program's arrays.
    transaction: RwLock<Option<Transaction>>,
    claimed: AtomicU32,
    pool: HostPool,
    /// The bytes that steps have sent, and received.
    traffic: [AtomicU64; 2],
    helpers: AtomicUsize,
    is_release_due: AtomicBool,
    is_dropped: AtomicBool,
}

impl CopyThreads {
    pub fn new(channel: Channel) -> Self {
        let shared = Shared {
            channel,
            transaction: RwLock::default(),
            claimed: AtomicU32::new(0),
            pool: HostPool::default(),
            traffic: Default::default(),
            helpers: AtomicUsize::new(0),
            is_release_due: AtomicBool::new(false),
            is_dropped: AtomicBool::new(false),
        };
        Self {
            shared: Arc::new(shared),
            cores: sched_getaffinity(None).ok(),
            has_recruited: false,
        }
    }

    pub fn control(&self) -> &Control {
        self.shared.channel.control()
    }

    /// Lets steps reach the arrays of `call`, until [`CopyThreads::end`].
    pub fn begin(&mut self, call: &Call) -> Result<(), Reason> {
        let transaction = Transaction::new(call, self.shared.pool.clone());
        if transaction.has_null_array() {
            return Err(Reason::InvalidArgument);
        }
        self.shared.replace(Some(transaction));
        self.has_recruited = false;
        Ok(())
    }

    /// Wakes the helpers of the last call, while the server is waking too.
    pub fn wake_for(&self, call: &Call) {
        if call.shape().bytes() > WORTH_WAKING_BYTES {
            self.control().helpers.ring(self.wanted_helpers());
        }
    }

    /// Works on the calling thread, and says whether there was anything to do.
    pub fn work(&mut self) -> bool {
        if !self.has_recruited && self.control().posted() != self.shared.claimed.load(Relaxed) {
            self.has_recruited = true;
            self.recruit();
        }
        self.shared.work()
    }

    /// Waits for the steps under way, so that no thread touches the arrays after the call, and
    /// keeps or undoes its changes.
    pub fn end(&mut self, has_succeeded: bool) {
        match self.shared.replace(None) {
            Some(transaction) if has_succeeded => transaction.commit(),
            Some(transaction) => transaction.roll_back(),
            None => {}
        }
        let Shared { pool, helpers, .. } = &*self.shared;
        match pool.needs_release() {
            false => {}
            true if !may_stay_mapped(pool.spare_bytes()) => pool.trim(),
            true if helpers.load(SeqCst) == 0 => pool.release(),
            // The program need not wait for it.
            true => {
                self.shared.is_release_due.store(true, SeqCst);
                self.control().helpers.ring(1);
            }
        }
    }

    pub fn take_traffic(&self) -> [u64; 2] {
        self.shared.traffic.each_ref().map(|it| it.swap(0, Relaxed))
    }

    fn wanted_helpers(&self) -> usize {
        (self.control().threads.load(Relaxed) as usize).clamp(1, MOST_SLOTS) - 1
    }

    /// Starts helpers if the job can spare them; otherwise fewer threads do the same work.
    fn recruit(&self) {
        let lacking = self
            .wanted_helpers()
            .saturating_sub(self.shared.helpers.load(SeqCst));
        if lacking == 0 || !limits::can_spare_threads() {
            return;
        }
        for _ in 0..lacking {
            let (shared, cores) = (Arc::clone(&self.shared), self.cores);
            let help = move || {
                // Its control group may no longer allow them all.
                let _ = cores.map(|cores| sched_setaffinity(None, &cores));
                shared.help();
            };
            self.shared.helpers.fetch_add(1, SeqCst);
            // It is never joined: the thread that would wait may hold the loader's lock.
            if thread::Builder::new()
                .name("gpu-offload".into())
                .spawn(help)
                .is_err()
            {
                self.shared.helpers.fetch_sub(1, SeqCst);
            }
        }
    }
}

impl Drop for CopyThreads {
    fn drop(&mut self) {
        self.end(false);
        self.shared.is_dropped.store(true, SeqCst);
        self.control().helpers.ring(MOST_SLOTS);
    }
}

impl Shared {
    fn replace(&self, transaction: Option<Transaction>) -> Option<Transaction> {
        let mut current = self
            .transaction
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut current, transaction)
    }

    fn help(&self) {
        let control = self.channel.control();
        let is_in_call = || self.transaction.read().is_ok_and(|it| it.is_some());
        loop {
            let seen = control.helpers.count();
            if self.is_release_due.swap(false, SeqCst) {
                self.pool.release();
            }
            if self.is_dropped.load(SeqCst)
                || !(self.work()
                    || control.helpers.wait(seen, control.spin(), IDLE)
                    || is_in_call())
            {
                break;
            }
        }
        if self.helpers.fetch_sub(1, SeqCst) == 1 {
            self.pool.trim();
        }
    }

    fn work(&self) -> bool {
        let (control, current) = (self.channel.control(), self.transaction.read());
        let Ok(Some(transaction)) = current.as_deref() else {
            return false;
        };
        let Some(number) = control.claim(&self.claimed) else {
            return transaction.work_ahead();
        };
        // SAFETY: a buffer is that long, and is this thread's until it has sent the step's result.
        let buffer =
            unsafe { std::slice::from_raw_parts_mut(self.channel.buffer(number), BUFFER_BYTES) };
        let slot = &control.slots[number];
        let step: Option<Step> = slot.step.receive().flatten();
        let taken = step.and_then(|step| {
            let take = || {
                self.traffic[usize::from(step.task != Task::Gather)]
                    .fetch_add(transaction.bytes_of(&step) as u64, Relaxed);
                transaction.take(step, buffer)
            };
            catch_unwind(AssertUnwindSafe(take)).ok()
        });
        let result: StepResult = taken
            .unwrap_or(Err(Reason::GpuError))
            .map(|peak| peak.0.to_bits());
        slot.result.send(&result);
        true
    }
}
