//! The memory that one calling thread shares with the server.
//!
//! Either side can write all of it, so the server copies what it reads before it looks at it, and
//! keeps what it relies on elsewhere.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::Duration;

use memmap2::{Advice, MmapRaw, UncheckedAdvice};
use rustix::fs::{MemfdFlags, SealFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Bell;

/// The size of a slot's buffer, which is that of the largest piece.
pub const BUFFER_BYTES: usize = 2 << 20;
/// How many steps can be under way at once.
pub const MOST_SLOTS: usize = 32;
/// How often the server shows that it is running.
pub const HEARTBEAT: Duration = Duration::from_millis(100);

const BUFFERS_START: usize = size_of::<Control>().next_multiple_of(4096);
const BYTES: usize = BUFFERS_START + MOST_SLOTS * BUFFER_BYTES;
const MESSAGE_BYTES: usize = 4096;

/// One end of a channel. Pages take memory only once they are used.
pub struct Channel(MmapRaw);

/// All but the buffers. Any bit pattern is valid.
#[repr(C)]
pub struct Control {
    /// Rung for a request.
    pub server: Bell,
    /// Rung for a step or a reply.
    pub caller: Bell,
    /// Rung for a step.
    pub helpers: Bell,
    /// The client's request.
    pub request: Mailbox<MESSAGE_BYTES>,
    /// The server's reply.
    pub reply: Mailbox<MESSAGE_BYTES>,
    /// The steps under way.
    pub slots: [Slot; MOST_SLOTS],
    /// The numbers of the slots, in the order that their steps were posted.
    queue: [AtomicU8; MOST_SLOTS],
    posted: AtomicU32,
    /// Grows while the server runs.
    pub heartbeat: AtomicU32,
    /// Nonzero once the server will answer no more.
    pub is_closed: AtomicU32,
    /// Nonzero once the server has started a GPU.
    pub is_started: AtomicU32,
    /// Until then, one more than the milliseconds for which it has been starting one, if it has.
    pub starting_ms: AtomicU32,
    /// Nonzero while it loads kernels ahead.
    pub is_loading: AtomicU32,
    /// How many threads the client should copy with.
    pub threads: AtomicU32,
    /// For how many microseconds they should spin before they sleep.
    pub spin_us: AtomicU32,
}

/// A step and its result.
#[repr(C)]
pub struct Slot {
    /// Written by the server.
    pub step: Mailbox<120>,
    /// Written by the client.
    pub result: Mailbox<56>,
}

/// Room for one message of up to `N` bytes, from one writer to one reader.
#[repr(C, align(64))]
pub struct Mailbox<const N: usize> {
    /// Zero while it is empty.
    length: AtomicU32,
    bytes: [AtomicU8; N],
}

impl<const N: usize> Mailbox<N> {
    /// Leaves a message. One that does not fit arrives as one that cannot be read.
    pub fn send(&self, message: &impl Serialize) {
        let mut buffer = [0; N];
        let bytes = postcard::to_slice(message, &mut buffer).unwrap_or_default();
        for (cell, &byte) in self.bytes.iter().zip(&*bytes) {
            cell.store(byte, Relaxed);
        }
        self.length.store(1 + bytes.len() as u32, Release);
    }

    /// Whether it holds a message.
    pub fn is_full(&self) -> bool {
        self.length.load(Acquire) != 0
    }

    /// Takes the message out, if there is one. The inner `None` is one that cannot be read.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<Option<T>> {
        let length = (self.length.load(Acquire) as usize).checked_sub(1)?.min(N);
        let mut buffer = [0; N];
        for (byte, cell) in buffer.iter_mut().zip(&self.bytes[..length]) {
            *byte = cell.load(Relaxed);
        }
        self.length.store(0, Release);
        Some(postcard::from_bytes(&buffer[..length]).ok())
    }
}

impl Control {
    /// Queues the step that the server has left in a slot.
    pub fn post(&self, slot: usize) {
        let posted = self.posted();
        self.queue[posted as usize % MOST_SLOTS].store(slot as u8, Relaxed);
        self.posted.store(posted.wrapping_add(1), Release);
    }

    /// How many steps have been posted.
    pub fn posted(&self) -> u32 {
        self.posted.load(Acquire)
    }

    /// Takes the slot of the earliest step that is left. `claimed` counts those that were taken.
    pub fn claim(&self, claimed: &AtomicU32) -> Option<usize> {
        let mut slot = 0;
        let next = |number: u32| {
            (number != self.posted()).then(|| {
                slot = self.queue[number as usize % MOST_SLOTS].load(Relaxed);
                number.wrapping_add(1)
            })
        };
        claimed.fetch_update(Release, Acquire, next).ok()?;
        Some(usize::from(slot) % MOST_SLOTS)
    }

    /// How long to spin before sleeping.
    pub fn spin(&self) -> Duration {
        Duration::from_micros(self.spin_us.load(Relaxed).into())
    }
}

impl Channel {
    /// A new channel's file, opened once for the server and once for the client.
    ///
    /// The client's is locked. A mapping keeps it open, so the lock lasts until the client unmaps
    /// it, calls `exec` or ends, and tells the server of that with no descriptor in the client.
    pub fn create() -> io::Result<[File; 2]> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let own = File::from(rustix::fs::memfd_create("gpu-offload-channel", flags)?);
        own.set_len(BYTES as u64)?;
        // A file that shrank would fault the server.
        rustix::fs::fcntl_add_seals(&own, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let path = format!("/proc/self/fd/{}", own.as_raw_fd());
        let clients = File::options().read(true).write(true).open(path)?;
        clients.lock()?;
        Ok([own, clients])
    }

    /// Maps such a file. Neither a forked child nor a core dump gets it.
    pub fn map(file: &File) -> io::Result<Self> {
        let mapping = MmapRaw::map_raw(file)?;
        if mapping.len() != BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        mapping.advise(Advice::DontFork)?;
        mapping.advise(Advice::DontDump)?;
        Ok(Self(mapping))
    }

    /// The address space that it takes.
    pub const fn bytes() -> usize {
        BYTES
    }

    /// All but the buffers.
    pub fn control(&self) -> &Control {
        // SAFETY: the mapping is aligned to a page and long enough. It is only atomic integers, for
        // which any contents and concurrent writes are valid.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// Where a slot's buffer begins. Buffers follow each other, each at the start of a page.
    pub fn buffer(&self, slot: usize) -> *mut u8 {
        assert!(slot < MOST_SLOTS);
        self.0
            .as_mut_ptr()
            .wrapping_add(BUFFERS_START + slot * BUFFER_BYTES)
    }

    /// Gives the buffers' pages back, on both sides. No step may be under way.
    pub fn release_buffers(&self) {
        // SAFETY: between steps nothing refers to the buffers. If this fails, they only stay.
        let _ = unsafe {
            self.0.unchecked_advise_range(
                UncheckedAdvice::Remove,
                BUFFERS_START,
                BYTES - BUFFERS_START,
            )
        };
    }
}
