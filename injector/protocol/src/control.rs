//! How a shim is looked at and steered from outside its process, by `attach`, `detach` and `status`.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde::{Deserialize, Serialize};

use crate::{Address, Count, Ledger, ShimConfig, Text};

/// The name of a link to the shim. Loaded under it, the shim does nothing until it is asked to.
pub const DORMANT_SHIM_FILE: &str = "libgpu_offload_attached.so";
/// The shim's [`Status`].
pub const STATUS_SYMBOL: &str = "gpu_offload_status";
/// Its function that takes a [`Request`] in JSON, the length of that, and a [`Reply`].
pub const REQUEST_SYMBOL: &str = "gpu_offload_request";

/// How far a process is routed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum State {
    /// Calls go to the program's library, and new libraries are left alone.
    Off,
    /// The stubs are ready, and wait for their [`Patch`]es.
    Prepared,
    /// Calls are routed.
    On,
}

/// What a shim shows of itself.
#[repr(C)]
pub struct Status {
    /// [`Status::LAYOUT`], by which another release's shim is known.
    pub layout: AtomicU64,
    /// A [`State`].
    pub state: AtomicU64,
    /// The address of its settings in JSON, and their length.
    pub config: [AtomicU64; 2],
    /// The address of the [`Ledger`] that counts its calls.
    pub ledger: AtomicU64,
    /// How many of its threads are deciding on a call, or making one on the GPU.
    pub busy_threads: AtomicU64,
    /// The address of a list of [`Patch`]es, and their number. That is [`Status::CHANGING`] while the list is.
    pub patches: [AtomicU64; 2],
}

impl Status {
    /// Stands for the layout of all that is read from outside.
    pub const LAYOUT: u64 = 1 << 56 | (size_of::<Self>() as u64) << 32 | size_of::<Ledger>() as u64;
    /// In place of the number of patches.
    pub const CHANGING: u64 = u64::MAX;

    /// That of a shim that has just been loaded.
    pub const fn dormant() -> Self {
        Self {
            layout: AtomicU64::new(Self::LAYOUT),
            state: AtomicU64::new(State::Off as u64),
            config: [const { AtomicU64::new(0) }; 2],
            ledger: AtomicU64::new(0),
            busy_threads: AtomicU64::new(0),
            patches: [const { AtomicU64::new(0) }; 2],
        }
    }

    /// How far the process is routed.
    pub fn state(&self) -> State {
        let (states, number) = ([State::Prepared, State::On], self.state.load(SeqCst));
        let found = states.into_iter().find(|&it| it as u64 == number);
        found.unwrap_or(State::Off)
    }
}

/// A jump that belongs in a function.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Patch {
    /// Where.
    pub address: usize,
    /// The jump.
    pub jump: [u8; 5],
    /// The bytes from there on in the function's file, filled up with [`Patch::BREAKPOINT`].
    pub original: [u8; 27],
}

impl Patch {
    /// What a tracer or a debugger may have put in place of a byte.
    pub const BREAKPOINT: u8 = 0xcc;

    /// Whether the `code` at its address is the function's, and has the jump or else lacks it.
    pub fn matches(&self, code: &[u8; 27], has_jump: bool) -> bool {
        let (start, rest) = self.original.split_at(self.jump.len());
        let mut pairs = rest.iter().zip(&code[start.len()..]);
        code.starts_with(if has_jump { &self.jump } else { start })
            && pairs.all(|(&one, &other)| one == other || [one, other].contains(&Self::BREAKPOINT))
    }
}

/// What a shim is asked to do.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// To become [`State::Prepared`] with these settings, and a ledger of its own unless theirs is within reach.
    Prepare(Box<ShimConfig>),
    /// To give back all that it holds, once it is [`State::Off`] and has no busy thread.
    Release,
}

/// What it answers.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// It is prepared.
    Prepared {
        /// Where it counts.
        ledger: Address,
        /// Whether it has found any routine.
        has_blas: bool,
    },
    /// It holds nothing any more.
    Released,
    /// Another thread is in the way. It may be asked again.
    Busy,
    /// It cannot, for this reason.
    Failed(String),
}

/// Where the answer goes. The thread then waits for a moment, to be put back where it was taken from.
#[repr(C)]
pub struct Reply {
    /// Nonzero once the rest is there.
    pub is_done: Count,
    /// An [`Answer`] in JSON.
    pub answer: Text<1024>,
}

/// A type that may be copied from one process to another.
///
/// # Safety
/// Any bytes are a value of it, and it has no padding.
pub unsafe trait Plain: Sized {
    /// Its bytes, while no other thread has it.
    fn bytes(&self) -> &[u8] {
        // SAFETY: all of them are initialised.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }

    /// One whose bytes start as zeros, and are then given to `fill`.
    fn filled<E>(fill: impl FnOnce(&mut [u8]) -> Result<(), E>) -> Result<Box<Self>, E> {
        let mut value = Box::<Self>::new_zeroed();
        // SAFETY: the bytes are the box's own and initialised, and whatever they become is valid.
        unsafe {
            fill(std::slice::from_raw_parts_mut(
                value.as_mut_ptr().cast(),
                size_of::<Self>(),
            ))?;
            Ok(value.assume_init())
        }
    }
}

// SAFETY: each of these is only integers.
unsafe impl Plain for Status {}
// SAFETY: as above.
unsafe impl Plain for Patch {}
// SAFETY: as above.
unsafe impl Plain for Reply {}
// SAFETY: as above.
unsafe impl Plain for Ledger {}
