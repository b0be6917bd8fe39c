//! The shim in another process.

use std::io::{self, ErrorKind};
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use gpu_offload_protocol::control::{
    Answer, DORMANT_SHIM_FILE, Patch, Plain, REQUEST_SYMBOL, Reply, Request, STATUS_SYMBOL, State,
    Status,
};
use gpu_offload_protocol::{Ledger, SHIM_FILE, ShimConfig, unix_ns};
use gpu_offload_ptrace::{Borrowed, Image, Inspector, Memory, Stopped};

use crate::report::Report;

/// These bound what is read on the word of the process.
const MOST_PATCHES: u64 = 1 << 16;
const MOST_CONFIG_BYTES: u64 = 1 << 20;

/// One that has been found, as it was then.
pub struct Shim {
    /// What it showed.
    pub status: Box<Status>,
    address: u64,
    request: u64,
}

/// What judges a process's threads. It keeps out of the shim too.
pub fn inspector() -> Inspector {
    Inspector::new("libgpu_offload_")
}

fn not_now(why: &str) -> io::Error {
    io::Error::new(ErrorKind::WouldBlock, why)
}

impl Shim {
    /// The one in a process, if it has one.
    pub fn find(image: &Image) -> io::Result<Option<Self>> {
        let Some(module) = image.module_named(&[SHIM_FILE, DORMANT_SHIM_FILE]) else {
            return Ok(None);
        };
        let foreign =
            || io::Error::new(ErrorKind::Unsupported, "it has the shim of another release");
        let (address, request) = module
            .symbol(STATUS_SYMBOL)
            .zip(module.symbol(REQUEST_SYMBOL))
            .ok_or_else(foreign)?;
        let status = Status::filled(|bytes| image.memory.read(address, bytes))?;
        let is_ours = status.layout.load(Relaxed) == Status::LAYOUT;
        is_ours
            .then_some(Some(Self {
                status,
                address,
                request,
            }))
            .ok_or_else(foreign)
    }

    /// Its settings, once it has any.
    pub fn config(&self, memory: &Memory) -> Option<ShimConfig> {
        let [address, length] = self.status.config.each_ref().map(|it| it.load(Relaxed));
        serde_json::from_slice(&memory.read_up_to(address, length.min(MOST_CONFIG_BYTES) as usize))
            .ok()
    }

    /// A copy of its counts, once it has any. The tables that follow them are left empty.
    pub fn ledger(&self, memory: &Memory) -> Option<Box<Ledger>> {
        let counts = ..offset_of!(Ledger, processes);
        Ledger::filled(|bytes| memory.read(self.status.ledger.load(Relaxed), &mut bytes[counts]))
            .ok()
    }

    /// Whether it routes calls.
    pub fn is_on(&self, memory: &Memory) -> bool {
        let is_attached = self.config(memory).is_some_and(|it| it.is_attached);
        let is_open = || {
            self.ledger(memory)
                .is_some_and(|it| it.closed.get() == 0 && it.creator.get() != 0)
        };
        self.status.state() == State::On && (!is_attached || is_open())
    }

    /// Changes its state.
    pub fn set_state(&self, memory: &Memory, state: State) -> io::Result<()> {
        memory.write(
            self.address + offset_of!(Status, state) as u64,
            &(state as u64).to_le_bytes(),
        )
    }

    /// Ends the attachment for all processes that share its ledger.
    pub fn close_ledger(&self, memory: &Memory) -> io::Result<()> {
        let closed = self.status.ledger.load(Relaxed) + offset_of!(Ledger, closed) as u64;
        memory.write(closed, &1_u64.to_le_bytes())
    }

    /// Has a thread put a request to it. `Busy` is an error of the kind `WouldBlock`.
    pub fn ask(&self, thread: &mut Borrowed, request: &Request) -> io::Result<Answer> {
        let json = serde_json::to_vec(request)?;
        let (json_at, reply_at) = (thread.push(&json)?, thread.push(&[0; size_of::<Reply>()])?);
        thread.release_others();
        let done = reply_at + offset_of!(Reply, is_done) as u64;
        thread.call(
            self.request,
            [json_at, json.len() as u64, reply_at],
            Some(done),
        )?;
        let reply = Reply::filled(|bytes| thread.memory.read(reply_at, bytes))?;
        match serde_json::from_str(&reply.answer.get())? {
            Answer::Busy => Err(not_now("the shim was busy")),
            Answer::Failed(why) => Err(io::Error::other(why)),
            answer => Ok(answer),
        }
    }

    /// Writes its jumps into a process that has been stopped since it was found, or else takes them out.
    pub fn patch(&self, stopped: &Stopped, is_wanted: bool) -> io::Result<()> {
        let (memory, [list, count]) = (
            &stopped.image.memory,
            self.status.patches.each_ref().map(|it| it.load(Relaxed)),
        );
        if count == Status::CHANGING {
            return Err(not_now("it kept loading libraries"));
        }
        let mut changes = Vec::new();
        for index in 0..count.min(MOST_PATCHES) {
            let patch = Patch::filled(|bytes| {
                memory.read(list + index * size_of::<Patch>() as u64, bytes)
            })?;
            // Its library may have been unloaded.
            let Ok(code) = memory.array(patch.address as u64) else {
                continue;
            };
            changes.extend(patch.matches(&code, !is_wanted).then_some(patch));
        }
        changes.sort_by_key(|it| it.address);
        let insides = changes
            .iter()
            .map(|it| it.address as u64 + 1..(it.address + it.jump.len()) as u64);
        if is_wanted && stopped.may_resume_in(&Vec::from_iter(insides)) {
            return Err(not_now("a thread was always just entering a routine"));
        }
        for patch in changes {
            let bytes = if is_wanted {
                &patch.jump
            } else {
                &patch.original[..patch.jump.len()]
            };
            memory.write(patch.address as u64, bytes)?;
        }
        Ok(())
    }
}

/// The report of the calls that a ledger has counted so far.
pub fn report(ledger: &Ledger) -> Report {
    let wall_s = unix_ns().saturating_sub(ledger.created_ns.get()) as f64 / 1e9;
    Report::of(ledger, wall_s, ledger.out_of_reach.get_if_set())
}
