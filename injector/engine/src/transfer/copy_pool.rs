//! The copy threads. They sleep between calls and end when idle, and the calling thread works as one of them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use gpu_offload_call::limits;
use gpu_offload_common::Reason;

use super::Peak;
use super::batch::{Batch, Work};
use super::lane::{BUFFER_BYTES, Lane, Link, work_on_host};
use crate::cuda::Context;
use crate::fault::Result;
use crate::guest::{self, Cores, IDLE, lock};
use crate::matrix::Matrix;

/// More threads than this gain nothing on a PCIe 5 link.
const MOST_THREADS: usize = 16;

/// When a batch's steps are taken.
#[derive(Clone, Copy)]
pub enum Urgency {
    /// Ahead of the others. Downloads then run beside the uploads that were queued before them.
    First,
    InTurn,
    /// Work on the host, for when there is nothing else to do or somebody waits for it.
    Spare,
}

type Queues = [VecDeque<Arc<Batch>>; 3];

#[derive(Default)]
struct Board {
    /// Batches with steps left, by urgency.
    queues: Mutex<Queues>,
    posted: Condvar,
    /// The lanes that have no thread. A call keeps this locked.
    vacant: Mutex<Vec<Lane>>,
}

/// The threads, and the calling thread's lane.
pub struct CopyPool {
    context: Context,
    /// Those that the lanes were counted for. The calling thread may since have been bound to one.
    cores: Option<Cores>,
    board: Arc<Board>,
    own: Rc<RefCell<Lane>>,
    piece_bytes: Cell<usize>,
}

// SAFETY: the `Rc` is shared only with `Pending`s, which end within the call that made them.
unsafe impl Send for CopyPool {}

/// A batch under way. Dropping it gives up the steps not yet begun and waits for the others, so
/// that no thread touches the caller's arrays after a call has returned.
#[must_use]
pub struct Pending {
    batch: Arc<Batch>,
    board: Arc<Board>,
    lane: Rc<RefCell<Lane>>,
    kept: Option<Matrix>,
}

impl CopyPool {
    /// Makes a lane for each core that the process's affinity and quota allow.
    pub fn new(context: Context) -> Result<Self> {
        let threads = thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MOST_THREADS);
        let pinned = context.pinned(threads * 2 * BUFFER_BYTES)?;
        let shares = pinned.chunks_exact_mut(2 * BUFFER_BYTES);
        let link = Link {
            up: context.stream()?,
            down: context.stream()?,
        };
        let lanes = shares.map(|share| Lane::new(context, link, share));
        let mut lanes = lanes.collect::<Result<Vec<_>>>()?;
        let own = lanes.pop().ok_or(Reason::OutOfMemory)?;
        Ok(Self {
            context,
            cores: Cores::of_this_thread(),
            board: Arc::new(Board {
                vacant: lanes.into(),
                ..Board::default()
            }),
            own: Rc::new(RefCell::new(own)),
            piece_bytes: Cell::new(BUFFER_BYTES),
        })
    }

    /// Gives each vacant lane a thread, if the job can spare them; otherwise fewer do the same work.
    /// None ends until the result is dropped, however long the GPU computes.
    pub fn start_threads(&self) -> MutexGuard<'_, Vec<Lane>> {
        let mut vacant = lock(&self.board.vacant);
        if !vacant.is_empty() && limits::can_spare_threads() {
            for lane in vacant.drain(..) {
                let (board, context, cores) = (Arc::clone(&self.board), self.context, self.cores);
                guest::spawn(move || {
                    cores.iter().for_each(Cores::adopt);
                    board.serve(context, lane);
                });
            }
        }
        vacant
    }

    /// Chooses the size of pieces for a call that moves `bytes`. Each piece costs the link a fixed
    /// delay, and the link idles while the first is packed, so the best size grows with the root.
    pub fn plan_for(&self, bytes: f64) {
        const DELAY_IN_BYTES: f64 = 1.2e4;
        const SMALLEST: usize = 256 << 10;
        self.piece_bytes
            .set(((bytes * DELAY_IN_BYTES).sqrt() as usize).clamp(SMALLEST, BUFFER_BYTES));
    }

    pub(super) fn piece_bytes(&self) -> usize {
        self.piece_bytes.get()
    }

    pub(super) fn submit(&self, urgency: Urgency, count: usize, work: Work) -> Pending {
        let batch = Arc::new(Batch::new(count, work));
        // For a single step, waking a thread takes longer than the step.
        if count > 1 {
            lock(&self.board.queues)[urgency as usize].push_back(Arc::clone(&batch));
            if count >= MOST_THREADS {
                self.board.posted.notify_all();
            } else {
                (0..count).for_each(|_| self.board.posted.notify_one());
            }
        }
        Pending {
            batch,
            board: Arc::clone(&self.board),
            lane: Rc::clone(&self.own),
            kept: None,
        }
    }
}

impl Board {
    fn serve(&self, context: Context, mut lane: Lane) {
        let Ok(_current) = context.enter() else {
            return;
        };
        loop {
            let (mut queues, mut idle) = (lock(&self.queues), false);
            let step = loop {
                match claim(&queues[..]) {
                    None if idle && let Ok(mut vacant) = self.vacant.try_lock() => {
                        return vacant.push(lane);
                    }
                    None if lane.is_idle() => {
                        let woken = self.posted.wait_timeout(queues, IDLE);
                        let (guard, wait) = woken.unwrap_or_else(PoisonError::into_inner);
                        (queues, idle) = (guard, wait.timed_out());
                    }
                    step => break step,
                }
            };
            drop(queues);
            match step {
                Some((batch, index)) => lane.take(batch, index, || self.take_spare_step()),
                None => lane.land(),
            }
        }
    }

    fn take_spare_step(&self) {
        let step = claim(&lock(&self.queues)[Urgency::Spare as usize..]);
        if let Some((batch, index)) = step {
            work_on_host(&batch, index);
        }
    }
}

/// The first step that is left in these queues.
fn claim(queues: &[VecDeque<Arc<Batch>>]) -> Option<(Arc<Batch>, usize)> {
    let mut batches = queues.iter().flatten();
    batches.find_map(|batch| batch.claim().map(|index| (Arc::clone(batch), index)))
}

impl Pending {
    /// Keeps a matrix's memory out of the pool until the batch has ended.
    pub(super) fn keeping(mut self, matrix: &Matrix) -> Self {
        self.kept = Some(matrix.clone());
        self
    }

    /// Helps with the steps, waits for the last, and gives the largest number that they saw.
    pub fn wait(self) -> Result<Peak> {
        let mut lane = self.lane.borrow_mut();
        while let Some(index) = self.batch.claim() {
            lane.take(Arc::clone(&self.batch), index, || ());
        }
        lane.land();
        self.batch.close();
        self.batch.result()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.batch.close();
        if self.batch.count > 1 {
            for queue in lock(&self.board.queues).iter_mut() {
                queue.retain(|batch| !Arc::ptr_eq(batch, &self.batch));
            }
        }
    }
}
