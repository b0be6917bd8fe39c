//! Pooled device memory. Allocating is slow, and freeing waits for the whole device.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use gpu_offload_call::limits;
use gpu_offload_common::Reason;

use crate::Context;
use crate::fault::{Fault, Result, require};
use crate::lock;

/// Memory left for what cuBLAS and cuSOLVER allocate themselves, if the card has plenty.
const RESERVE: usize = 256 << 20;

/// All that has been allocated on a device, in use or kept for reuse.
#[derive(Clone, Debug)]
pub struct Stock(Arc<Mutex<Inventory>>);

/// One stream's account with the stock.
#[derive(Clone, Debug)]
pub struct Pool {
    stock: Stock,
    account: usize,
}

#[derive(Debug)]
struct Inventory {
    context: Context,
    accounts: Vec<Account>,
    /// With the account whose stream may still have work queued on each, if any.
    spare: Vec<(Span, Option<usize>)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    limit: usize,
    is_frozen: bool,
    in_use: usize,
}

#[derive(Clone, Copy, Debug)]
struct Span {
    address: u64,
    bytes: usize,
}

/// Device memory that goes back to its pool. Work that is queued on the pool's stream may outlive
/// it, since the next user either queues behind that work or waits for the stream.
#[derive(Debug)]
pub struct Block {
    pool: Pool,
    span: Span,
    /// Whether it still counts against the pool's account.
    is_charged: AtomicBool,
}

impl Stock {
    /// An empty one.
    pub fn new(context: Context) -> Self {
        Self(Arc::new(Mutex::new(Inventory {
            context,
            accounts: Vec::new(),
            spare: Vec::new(),
        })))
    }

    /// Opens an account.
    pub fn pool(&self) -> Pool {
        let accounts = &mut lock(&self.0).accounts;
        accounts.push(Account::default());
        Pool {
            stock: self.clone(),
            account: accounts.len() - 1,
        }
    }

    /// What is allocated and not in use.
    pub fn spare_bytes(&self) -> usize {
        lock(&self.0).spare_bytes()
    }

    /// That, and what the card has free.
    pub fn available_bytes(&self) -> Result<usize> {
        let inventory = lock(&self.0);
        Ok(inventory.spare_bytes() + inventory.context.memory()?.0)
    }

    /// Frees what is not in use.
    pub fn trim(&self) {
        lock(&self.0).trim();
    }
}

impl Pool {
    /// Begins a call that holds at most `limit` bytes, unless that is zero. If it `is_frozen`, it is
    /// promised room whatever others hold, so that it is always cut into the same tiles, or fails.
    pub fn begin(&self, limit: u64, is_frozen: bool) {
        let account = &mut lock(&self.stock.0).accounts[self.account];
        account.limit = (limit as usize).wrapping_sub(1).min(usize::MAX / 4) + 1;
        account.is_frozen = is_frozen;
    }

    /// Lets other streams reuse its memory. Its own must be idle.
    pub fn end(&self) {
        for (_, user) in &mut lock(&self.stock.0).spare {
            user.take_if(|it| *it == self.account);
        }
    }

    /// At least `bytes` of memory, holding anything.
    pub fn take(&self, bytes: usize) -> Result<Block> {
        let mut inventory = lock(&self.stock.0);
        let (wanted, account) = (size_class(bytes), inventory.accounts[self.account]);
        require(
            wanted <= account.limit - account.in_use,
            Reason::OutOfMemory,
        )?;
        let suits = |&(span, user): &(Span, Option<usize>)| {
            span.bytes == wanted && user.is_none_or(|it| it == self.account)
        };
        let span = match inventory.spare.iter().position(suits) {
            Some(index) => inventory.spare.swap_remove(index).0,
            None => inventory.allocate(wanted, account)?,
        };
        inventory.accounts[self.account].in_use += span.bytes;
        Ok(Block {
            pool: self.clone(),
            span,
            is_charged: AtomicBool::new(true),
        })
    }

    /// Whether blocks of these sizes can be had together, going by the card's free memory now.
    pub fn has_room_for(&self, sizes: impl Iterator<Item = usize>) -> Result<bool> {
        let inventory = lock(&self.stock.0);
        let (wanted, account) = (
            sizes.map(size_class).sum::<usize>(),
            inventory.accounts[self.account],
        );
        if wanted > account.limit - account.in_use {
            return Ok(false);
        }
        if account.is_frozen {
            let (_, total) = inventory.context.memory()?;
            return Ok(account.in_use + wanted <= total - total / 8);
        }
        let spare = inventory.spare_bytes();
        Ok(wanted <= spare || {
            let (free, _) = inventory.context.memory()?;
            wanted <= spare + free - RESERVE.min(free / 4)
        })
    }
}

impl Inventory {
    fn spare_bytes(&self) -> usize {
        self.spare.iter().map(|(span, _)| span.bytes).sum()
    }

    fn allocate(&mut self, bytes: usize, account: Account) -> Result<Span> {
        /// A program whose sizes keep changing would otherwise come to hold the whole card.
        const HOARD: usize = 8;
        let (spare, in_use) = (
            self.spare_bytes(),
            self.accounts.iter().map(|it| it.in_use).sum::<usize>(),
        );
        if account.in_use + spare + bytes > account.limit
            || spare > HOARD * (in_use + bytes).max(256 << 20)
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
        for (span, _) in self.spare.drain(..) {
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
    /// Where it begins on the device.
    pub fn address(&self) -> u64 {
        self.span.address
    }

    /// Takes it out of its pool's account, to outlive the call. From now on, whoever queues work on
    /// it must hold it until that work has ended.
    pub fn detach(&self) {
        if self.is_charged.swap(false, Relaxed) {
            lock(&self.pool.stock.0).accounts[self.pool.account].in_use -= self.span.bytes;
        }
    }

    /// The same, as CUDA's libraries take it.
    pub fn ptr<T>(&self) -> *mut T {
        self.span.address as *mut T
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let user = self.is_charged.load(Relaxed).then_some(self.pool.account);
        self.detach();
        lock(&self.pool.stock.0).spare.push((self.span, user));
    }
}
