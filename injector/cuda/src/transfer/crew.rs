//! The copy threads. They sleep between calls, and the calling thread works as one of them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

use gpu_offload_common::Reason;

use super::Peak;
use crate::cuda::{Context, Stream};
use crate::fault::Result;
use crate::guest::lock;
use crate::matrix::Matrix;

/// More threads than this gain nothing on a PCIe 5 link.
const MOST_THREADS: usize = 16;
/// The largest piece. Pinning memory costs start-up time.
const LANE_BYTES: usize = 4 << 20;

/// What one thread copies with.
pub struct Lane {
    pub stream: Stream,
    pub buffer: &'static mut [u8],
}

/// When a batch's steps are taken.
#[derive(Clone, Copy)]
pub enum Urgency {
    Now,
    /// When there is nothing else to do, or somebody waits for it.
    Spare,
}

type Step = dyn Fn(usize, &mut Lane) -> Result<Peak> + Send + Sync;

/// Steps that can be taken in any order.
struct Batch {
    step: Box<Step>,
    count: usize,
    claimed: AtomicUsize,
    ended: AtomicUsize,
    result: Mutex<Result<Peak>>,
}

#[derive(Default)]
struct Board {
    /// Batches with steps left, by urgency.
    queues: Mutex<[VecDeque<Arc<Batch>>; 2]>,
    posted: Condvar,
}

/// The threads, and the calling thread's lane.
pub struct Crew {
    board: Arc<Board>,
    own: Rc<RefCell<Lane>>,
    piece_bytes: Cell<usize>,
}

// SAFETY: the `Rc` is shared only with `Pending`s, which end within the call that made them.
unsafe impl Send for Crew {}

/// A batch under way. Dropping it gives up the steps not yet begun and waits for the others, so
/// that no thread touches the caller's arrays after a call has returned.
#[must_use]
pub struct Pending {
    batch: Arc<Batch>,
    board: Arc<Board>,
    lane: Rc<RefCell<Lane>>,
    kept: Option<Matrix>,
}

impl Crew {
    /// Starts a thread for each further core that the process's affinity and quota allow.
    pub fn new(context: Context) -> Result<Self> {
        let threads = thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MOST_THREADS);
        let mut buffers = context
            .pinned(threads * LANE_BYTES)?
            .chunks_exact_mut(LANE_BYTES);
        let own = Lane {
            stream: context.stream()?,
            buffer: buffers.next().ok_or(Reason::OutOfMemory)?,
        };
        let board = Arc::new(Board::default());
        for buffer in buffers {
            let (board, lane) = (
                Arc::clone(&board),
                Lane {
                    stream: context.stream()?,
                    buffer,
                },
            );
            // Where threads are refused, fewer do the same work.
            let _ = thread::Builder::new()
                .name("gpu-offload".into())
                .spawn(move || board.serve(context, lane));
        }
        Ok(Self {
            board,
            own: Rc::new(RefCell::new(own)),
            piece_bytes: Cell::new(LANE_BYTES),
        })
    }

    /// Chooses the size of pieces for a call that moves `bytes`. Each piece costs the link a fixed
    /// delay, and the link idles while the first is packed, so the best size grows with the root.
    pub fn plan_for(&self, bytes: f64) {
        const DELAY_IN_BYTES: f64 = 2e4;
        const SMALLEST: usize = 256 << 10;
        self.piece_bytes
            .set(((bytes * DELAY_IN_BYTES).sqrt() as usize).clamp(SMALLEST, LANE_BYTES));
    }

    pub(super) fn piece_bytes(&self) -> usize {
        self.piece_bytes.get()
    }

    pub(super) fn submit(
        &self,
        urgency: Urgency,
        count: usize,
        step: impl Fn(usize, &mut Lane) -> Result<Peak> + Send + Sync + 'static,
    ) -> Pending {
        let (claimed, ended, result) = (0.into(), 0.into(), Mutex::new(Ok(Peak::default())));
        let batch = Arc::new(Batch {
            step: Box::new(step),
            count,
            claimed,
            ended,
            result,
        });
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
            let mut queues = lock(&self.queues);
            let (batch, index) = loop {
                let claim = |batch: &Arc<Batch>| Some((batch.claim()?, Arc::clone(batch)));
                match queues.iter().flatten().find_map(claim) {
                    Some((index, batch)) => break (batch, index),
                    None => {
                        queues = self
                            .posted
                            .wait(queues)
                            .unwrap_or_else(PoisonError::into_inner)
                    }
                }
            };
            drop(queues);
            batch.take_step(index, &mut lane);
        }
    }
}

impl Batch {
    fn claim(&self) -> Option<usize> {
        self.claimed
            .fetch_update(Relaxed, Relaxed, |next| {
                (next < self.count).then_some(next + 1)
            })
            .ok()
    }

    fn take_step(&self, index: usize, lane: &mut Lane) {
        if lock(&self.result).is_ok() {
            let step = catch_unwind(AssertUnwindSafe(|| (self.step)(index, lane)));
            let mut result = lock(&self.result);
            *result =
                result.and_then(|peak| Ok(peak.max(step.unwrap_or(Err(Reason::GpuError.into()))?)));
        }
        self.ended.fetch_add(1, AcqRel);
    }
}

impl Pending {
    /// Keeps a matrix's memory out of the pool until the batch has ended.
    pub(super) fn keeping(mut self, matrix: &Matrix) -> Self {
        self.kept = Some(matrix.clone());
        self
    }

    /// Helps with the steps, waits for the last, and gives the largest number that they saw.
    pub fn wait(self) -> Result<Peak> {
        while let Some(index) = self.batch.claim() {
            self.batch.take_step(index, &mut self.lane.borrow_mut());
        }
        self.settle();
        *lock(&self.batch.result)
    }

    /// A step takes a fraction of a millisecond, which is less than going to sleep would cost.
    fn settle(&self) {
        while self.batch.ended.load(Acquire) < self.batch.count {
            thread::yield_now();
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let begun = self.batch.claimed.swap(self.batch.count, Relaxed);
        self.batch.ended.fetch_add(self.batch.count - begun, AcqRel);
        self.settle();
        if self.batch.count > 1 {
            for queue in lock(&self.board.queues).iter_mut() {
                queue.retain(|batch| !Arc::ptr_eq(batch, &self.batch));
            }
        }
    }
}
