//! Pooled device memory. Allocating is slow, and freeing waits for the whole device.

use std::sync::{Arc, Mutex};

use gpu_offload_call::limits;
use gpu_offload_common::Reason;

use crate::cuda::Context;
use crate::fault::{Fault, Result, require};
use crate::guest::lock;

/// Memory left for what cuBLAS and cuSOLVER allocate themselves, if the card has plenty.
const RESERVE: usize = 256 << 20;

/// Device memory, in use or kept for reuse.
#[derive(Clone, Debug)]
pub struct Pool(Arc<Mutex<Stock>>);

#[derive(Debug)]
struct Stock {
    context: Context,
    limit: usize,
    is_frozen: bool,
    in_use: usize,
    spare: Vec<Span>,
}

#[derive(Clone, Copy, Debug)]
struct Span {
    address: u64,
    bytes: usize,
}

/// Device memory that goes back to its pool. Work that is queued on the compute stream may outlive
/// it, since the next user either queues behind that work or waits for the stream.
#[derive(Debug)]
pub struct Block {
    pool: Pool,
    span: Span,
}

impl Pool {
    /// A pool that never holds more than `limit` bytes. If it `is_frozen`, it promises room whatever
    /// other programs hold, so that calls are always cut into the same tiles, or fail.
    pub fn new(context: Context, limit: usize, is_frozen: bool) -> Self {
        Self(Arc::new(Mutex::new(Stock {
            context,
            limit,
            is_frozen,
            in_use: 0,
            spare: Vec::new(),
        })))
    }

    /// At least `bytes` of memory, holding anything.
    pub fn take(&self, bytes: usize) -> Result<Block> {
        let mut stock = lock(&self.0);
        let wanted = size_class(bytes);
        require(wanted <= stock.limit - stock.in_use, Reason::OutOfMemory)?;
        let span = match stock.spare.iter().position(|span| span.bytes == wanted) {
            Some(index) => stock.spare.swap_remove(index),
            None => stock.allocate(wanted)?,
        };
        stock.in_use += span.bytes;
        Ok(Block {
            pool: self.clone(),
            span,
        })
    }

    /// Whether blocks of these sizes can be had together, going by the card's free memory now.
    pub fn has_room_for(&self, sizes: impl Iterator<Item = usize>) -> Result<bool> {
        let stock = lock(&self.0);
        let wanted: usize = sizes.map(size_class).sum();
        if wanted > stock.limit - stock.in_use {
            return Ok(false);
        }
        if stock.is_frozen {
            let (_, total) = stock.context.memory()?;
            return Ok(stock.in_use + wanted <= total - total / 8);
        }
        let spare = stock.spare_bytes();
        Ok(wanted <= spare || {
            let (free, _) = stock.context.memory()?;
            wanted <= spare + free - RESERVE.min(free / 4)
        })
    }

    /// What is kept for reuse.
    pub fn spare_bytes(&self) -> usize {
        lock(&self.0).spare_bytes()
    }

    /// Frees what is not in use.
    pub fn trim(&self) {
        lock(&self.0).trim();
    }
}

impl Stock {
    fn spare_bytes(&self) -> usize {
        self.spare.iter().map(|span| span.bytes).sum()
    }

    fn allocate(&mut self, bytes: usize) -> Result<Span> {
        /// A program whose sizes keep changing would otherwise come to hold the whole card.
        const HOARD: usize = 8;
        let spare = self.spare_bytes();
        if self.in_use + spare + bytes > self.limit
            || spare > HOARD * (self.in_use + bytes).max(256 << 20)
        {
            self.trim();
        }
        require(
            bytes as u64 <= limits::address_space_left() / 2,
            Reason::HostMemory,
        )?;
        let address = match self.context.allocate(bytes) {
            Err(Fault::Declined(Reason::OutOfMemory)) if !self.spare.is_empty() => {
                self.trim();
                self.context.allocate(bytes)
            }
            other => other,
        }?;
        Ok(Span { address, bytes })
    }

    fn trim(&mut self) {
        for span in self.spare.drain(..) {
            // SAFETY: nothing refers to a spare span. If freeing fails, there is nothing else to try.
            let _ = unsafe { self.context.free(span.address) };
        }
    }
}

/// Rounds up by at most an eighth, so that calls of similar sizes reuse each other's blocks.
fn size_class(bytes: usize) -> usize {
    bytes
        .max(1)
        .next_multiple_of((bytes.next_power_of_two() / 16).max(256))
}

impl Block {
    pub fn address(&self) -> u64 {
        self.span.address
    }

    pub fn ptr<T>(&self) -> *mut T {
        self.span.address as *mut T
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut stock = lock(&self.pool.0);
        stock.in_use -= self.span.bytes;
        stock.spare.push(self.span);
    }
}
