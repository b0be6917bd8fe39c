//! Requests on one channel, which one thread at a time makes.

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use gpu_offload_call::{Call, OwnedCall};
use gpu_offload_common::table::Group;
use gpu_offload_common::verdict::Kernel;
use gpu_offload_common::{Reason, Routine, Shape};
use gpu_offload_protocol::server::{
    Channel, Description, HEARTBEAT, Keeping, Kept, Options, Refusal, Reply, Request,
};
use rustix::process::{Pid, test_kill_process};

use crate::copy::CopyThreads;

/// A server that is silent for this long has been stopped.
pub const SILENCE: Duration = Duration::from_secs(2);
/// How often a waiting caller looks whether the server is still there.
const POLL: Duration = Duration::from_millis(20);

/// A channel to a server, which stays while any client holds one.
pub struct Connection {
    threads: CopyThreads,
    /// None if it is in another PID namespace.
    server: Option<Pid>,
    cores: usize,
    is_lost: bool,
}

/// How far a server has come with starting a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// Nobody has asked for one yet, or none was free.
    NotBegun,
    /// It began this long ago.
    Begun(Duration),
    /// One is ready.
    Ended,
}

impl Connection {
    /// With the file and the server's id that the socket gave.
    pub fn new(file: &File, server: u32) -> io::Result<Self> {
        Ok(Self {
            threads: CopyThreads::new(Channel::map(file)?),
            server: Pid::from_raw(server.cast_signed()),
            cores: thread::available_parallelism().map_or(1, usize::from),
            is_lost: false,
        })
    }

    /// Whether the server may still answer.
    pub fn is_open(&self) -> bool {
        !self.is_lost && self.threads.control().is_closed.load(Relaxed) == 0 && exists(self.server)
    }

    /// How far the server has come.
    pub fn start(&self) -> Start {
        let control = self.threads.control();
        match control.starting_ms.load(Relaxed) {
            _ if control.is_started.load(Relaxed) != 0 => Start::Ended,
            0 => Start::NotBegun,
            ms => Start::Begun(Duration::from_millis(ms.into())),
        }
    }

    /// Whether the server is loading kernels ahead, which slows calls down.
    pub fn is_loading(&self) -> bool {
        self.threads.control().is_loading.load(Relaxed) != 0
    }

    /// See [`Request::StartEarly`]. What fails there fails again, and is reported, at the first call.
    pub fn start_early(&mut self, kernels: &[Kernel]) {
        let _ = self.ask(&Request::StartEarly(kernels.to_vec()));
    }

    /// See [`Request::Prepare`].
    pub fn prepare(&mut self, timeout: Option<Duration>) -> Result<Description, Refusal> {
        match self.ask(&Request::Prepare(timeout))? {
            Reply::Ready(description) => Ok(description),
            _ => Err(Reason::GpuError.into()),
        }
    }

    /// Makes a call on the GPU that was prepared. On success the results and `info` are written,
    /// though not the workspaces. Otherwise every array that the routine reads is as it was.
    pub fn offload(&mut self, call: &Call, options: Options) -> Result<(), Reason> {
        self.offload_keeping(call, options, &Keeping::default())
            .map(drop)
    }

    /// The same, with matrices that stay on the GPU.
    pub fn offload_keeping(
        &mut self,
        call: &Call,
        options: Options,
        keeping: &Keeping,
    ) -> Result<Kept, Reason> {
        let options = Options {
            cores: self.cores,
            ..options
        };
        self.threads.begin(call)?;
        self.send(&Request::Offload(call.header(), options, keeping.clone()));
        self.threads.wake_for(call);
        let result = match self.await_reply() {
            Ok(Reply::Made(kept)) => Ok(kept),
            Ok(_) => Err(Reason::GpuError),
            Err(refusal) => Err(refusal.reason()),
        };
        self.threads.end(result.is_ok());
        result
    }

    /// The bytes that have gone to the GPU and come from it since this was last asked.
    pub fn take_traffic(&self) -> [u64; 2] {
        self.threads.take_traffic()
    }

    /// Has the GPU load a routine's kernels, by making a small call. Which are used depends on the size.
    pub fn load_kernels(&mut self, routine: Routine, vectors: bool) {
        let order = if routine.family.row().group == Group::GeneralEigen {
            200
        } else {
            600
        };
        if let Some(example) = OwnedCall::example(Shape::typical(routine, vectors, order), false) {
            let _ = self.offload(example.call(), Options::default());
        }
    }

    /// See [`Request::Vacate`]. If the server leaves, this fails once the card is free.
    pub fn vacate_if_exclusive(&mut self) -> Result<(), Refusal> {
        self.ask(&Request::Vacate)
            .map(drop)
            .inspect_err(|_| await_end(self.server))
    }

    /// Leaves a server that has no other client, and waits until it has freed the card.
    pub fn close_and_wait(self) {
        let server = self.server;
        drop(self);
        await_end(server);
    }

    fn ask(&mut self, request: &Request) -> Result<Reply, Refusal> {
        self.send(request);
        self.await_reply()
    }

    fn send(&self, request: &Request) {
        self.threads.control().request.send(request);
        self.threads.control().server.ring(1);
    }

    /// Time is counted in polls, so that none is held against a server that was stopped with its job.
    fn await_reply(&mut self) -> Result<Reply, Refusal> {
        const _: () = assert!(SILENCE.as_millis() >= 10 * HEARTBEAT.as_millis());
        let (mut heartbeat, mut silence) = (0, Duration::ZERO);
        let reply = loop {
            let seen = self.threads.control().caller.count();
            if let Some(reply) = self.threads.control().reply.receive() {
                break reply;
            }
            if self.threads.work() {
                continue;
            }
            let control = self.threads.control();
            if !control.caller.wait(seen, control.spin(), POLL) {
                let last = std::mem::replace(&mut heartbeat, control.heartbeat.load(Relaxed));
                silence = if last == heartbeat {
                    silence + POLL
                } else {
                    Duration::ZERO
                };
                if !control.reply.is_full() && (silence >= SILENCE || !self.is_open()) {
                    break None;
                }
            }
        };
        self.is_lost |= reply.is_none();
        match reply.ok_or(Reason::ServerLost)? {
            Reply::Refused(refusal) => Err(refusal),
            reply => Ok(reply),
        }
    }
}

fn exists(server: Option<Pid>) -> bool {
    server.is_none_or(|pid| test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

/// The driver frees the card only as the process ends. One that nobody reaps takes the whole wait.
fn await_end(server: Option<Pid>) {
    let polls = 0..SILENCE.div_duration_f32(POLL) as u32;
    polls
        .take_while(|_| exists(server))
        .for_each(|_| thread::sleep(POLL));
}
