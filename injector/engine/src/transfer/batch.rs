//! Steps that any of the copy threads may take, in any order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::thread;

use gpu_offload_call::View;
use gpu_offload_common::Reason;

use super::Peak;
use super::part::Piece;
use crate::cuda::{Direction, Rectangle};
use crate::fault::Result;
use crate::guest::lock;

/// What a batch's steps do.
pub enum Work {
    /// Something on the host, given the step's index.
    Host(Box<dyn Fn(usize) + Send + Sync>),
    Transfer(Transfer),
}

/// Each step moves a piece to or from its place in a matrix on the device.
pub struct Transfer {
    pub direction: Direction,
    pub pieces: Vec<Piece>,
    pub device: Rectangle,
    /// Where an upload leaves a copy of what it sends.
    pub backup: Option<View>,
}

pub struct Batch {
    pub work: Work,
    pub count: usize,
    claimed: AtomicUsize,
    ended: AtomicUsize,
    result: Mutex<Result<Peak>>,
}

impl Batch {
    pub fn new(count: usize, work: Work) -> Self {
        Self {
            work,
            count,
            claimed: 0.into(),
            ended: 0.into(),
            result: Mutex::new(Ok(Peak::default())),
        }
    }

    /// The next step, which whoever takes must [end](Batch::end).
    pub fn claim(&self) -> Option<usize> {
        let next = |index| (index < self.count).then_some(index + 1);
        self.claimed.fetch_update(Relaxed, Relaxed, next).ok()
    }

    /// Does a part of a step, unless another has failed.
    pub fn attempt(&self, part: impl FnOnce() -> Peak) {
        if self.result().is_ok() {
            let seen = catch_unwind(AssertUnwindSafe(part));
            self.note(seen.map_err(|_| Reason::GpuError.into()));
        }
    }

    pub fn note(&self, outcome: Result<Peak>) {
        let mut result = lock(&self.result);
        *result = result.and_then(|peak| Ok(peak.max(outcome?)));
    }

    pub fn end(&self) {
        self.ended.fetch_add(1, AcqRel);
    }

    /// Gives up the steps that are not yet claimed, and waits for the others. A step takes a
    /// fraction of a millisecond, which is less than going to sleep would cost.
    pub fn close(&self) {
        let begun = self.claimed.swap(self.count, Relaxed);
        self.ended.fetch_add(self.count - begun, AcqRel);
        while self.ended.load(Acquire) < self.count {
            thread::yield_now();
        }
    }

    /// The first fault, or else the largest number that the steps saw.
    pub fn result(&self) -> Result<Peak> {
        *lock(&self.result)
    }
}
