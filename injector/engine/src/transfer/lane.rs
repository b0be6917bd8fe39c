//! What one thread copies with: two pinned buffers, so that it works on one while the other travels.

use std::sync::Arc;

use super::Peak;
use super::batch::{Batch, Work};
use super::part::Piece;
use crate::cuda::{Context, Direction, Event, Stream};
use crate::fault::Result;

/// The largest piece. Pinning memory costs start-up time.
pub const BUFFER_BYTES: usize = 2 << 20;

/// A stream for each direction, which all lanes share. Pieces then arrive in the order that they
/// were sent, and sooner than if the link had to switch between streams.
#[derive(Clone, Copy)]
pub struct Link {
    pub up: Stream,
    pub down: Stream,
}

impl Link {
    fn stream(self, direction: Direction) -> Stream {
        match direction {
            Direction::Up => self.up,
            Direction::Down => self.down,
        }
    }
}

pub struct Lane {
    link: Link,
    /// The first is free, and the second is that of the piece in flight.
    slots: [Slot; 2],
    in_flight: Option<Flight>,
}

struct Slot {
    buffer: &'static mut [u8],
    arrived: Event,
}

/// A step whose piece is on the link.
struct Flight {
    batch: Arc<Batch>,
    direction: Direction,
    piece: Piece,
}

impl Lane {
    /// `pinned` has room for two buffers.
    pub fn new(context: Context, link: Link, pinned: &'static mut [u8]) -> Result<Self> {
        let slot = |buffer| context.event().map(|arrived| Slot { buffer, arrived });
        let (first, second) = pinned.split_at_mut(BUFFER_BYTES);
        Ok(Self {
            link,
            slots: [slot(first)?, slot(second)?],
            in_flight: None,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_none()
    }

    /// Takes a step, which may end only with the next, or with [`Lane::land`]. `meanwhile` runs if
    /// the link is behind.
    pub fn take(&mut self, batch: Arc<Batch>, index: usize, meanwhile: impl FnOnce()) {
        let Work::Transfer(transfer) = &batch.work else {
            self.land();
            return work_on_host(&batch, index);
        };
        if batch.result().is_err() {
            return batch.end();
        }
        let (direction, piece) = (transfer.direction, transfer.pieces[index].clone());
        let (stream, slot) = (self.link.stream(direction), &mut self.slots[0]);
        if direction == Direction::Up {
            batch.attempt(|| piece.gather(slot.buffer, transfer.backup));
        }
        // SAFETY: the buffer is not used again until its event, or else its stream, has been awaited.
        let sent = unsafe { stream.start_copy(direction, slot.buffer, piece.of(transfer.device)) };
        let sent = sent.and_then(|()| slot.arrived.record(stream));
        batch.note(sent.map(|()| Peak::default()));
        if !self.is_idle() && self.slots[1].arrived.is_awaited() {
            meanwhile();
        }
        self.land();
        self.slots.swap(0, 1);
        self.in_flight = Some(Flight {
            batch,
            direction,
            piece,
        });
    }

    /// Ends the step that is in flight, if there is one.
    pub fn land(&mut self) {
        let (Some(flight), slot) = (self.in_flight.take(), &self.slots[1]) else {
            return;
        };
        let batch = flight.batch;
        batch.note(slot.arrived.wait().map(|()| Peak::default()));
        if batch.result().is_err() {
            // The copy may still be queued. If this fails too, the context runs nothing any more.
            let _ = self.link.stream(flight.direction).finish();
        } else if flight.direction == Direction::Down {
            batch.attempt(|| flight.piece.scatter(slot.buffer));
        }
        batch.end();
    }
}

/// Takes a step that needs no buffer.
pub fn work_on_host(batch: &Batch, index: usize) {
    if let Work::Host(step) = &batch.work {
        batch.attempt(|| {
            step(index);
            Peak::default()
        });
    }
    batch.end();
}
