//! A transfer, and the client that it is with.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::Thread;

use gpu_offload_call::{Piece, RemoteArray};
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Rectangle, Result, lock};
use gpu_offload_protocol::server::{Channel, Task};

/// The server's end of a channel.
pub struct Port {
    /// The shared memory.
    pub channel: Channel,
    is_closed: AtomicBool,
    /// How many slots, from the first, the present call may use. Their buffers are pinned.
    pub(super) slots: AtomicUsize,
    /// How many steps are with the client, answered or not.
    pub(super) posted: AtomicUsize,
}

impl Port {
    /// An open one.
    pub fn new(channel: Channel) -> Self {
        Self {
            channel,
            is_closed: AtomicBool::new(false),
            slots: AtomicUsize::new(0),
            posted: AtomicUsize::new(0),
        }
    }

    /// Fails its transfers, and tells both ends.
    pub fn close(&self) {
        let control = self.channel.control();
        self.is_closed.store(true, SeqCst);
        control.is_closed.store(1, SeqCst);
        control.server.ring(1);
        control.caller.ring(1);
    }

    /// Whether the client has steps to take.
    pub fn awaits_client(&self) -> bool {
        let answered = self
            .channel
            .control()
            .slots
            .iter()
            .filter(|it| it.result.is_full());
        self.posted.load(Relaxed) > answered.count()
    }

    /// Whether it has been closed.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }
}

/// What a client's array is copied to or from.
pub enum End {
    Device(Rectangle),
    /// A small array in the server, with no padding.
    Server(Mutex<Vec<u8>>),
    /// The task moves nothing.
    None,
}

pub struct Transfer {
    pub port: Arc<Port>,
    pub task: Task,
    pub array: RemoteArray,
    pub pieces: Vec<Piece>,
    pub end: End,
    /// It is woken when no piece is left.
    pub waiter: Thread,
    pub pieces_left: AtomicUsize,
    /// The first fault, or else the largest magnitude that the client has seen.
    pub result: Mutex<Result<f64>>,
}

impl Transfer {
    pub fn note(&self, outcome: Result<f64>) {
        let mut result = lock(&self.result);
        *result = result.and_then(|peak| Ok(peak.max(outcome?)));
    }

    /// Whether its pieces are still worth beginning.
    pub fn is_wanted(&self) -> bool {
        if self.port.is_closed() {
            self.note(Err(Reason::ServerLost.into()));
        }
        lock(&self.result).is_ok()
    }

    pub fn finish_piece(&self) {
        if self.pieces_left.fetch_sub(1, AcqRel) == 1 {
            self.waiter.unpark();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.pieces_left.load(Acquire) == 0
    }

    /// How many slots its client has.
    pub fn slots(&self) -> usize {
        self.port.slots.load(Relaxed)
    }
}
