//! Answering one channel's requests.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpu_offload_call::RemoteCall;
use gpu_offload_common::Reason;
use gpu_offload_engine::{Load, Port, Staging, lock};
use gpu_offload_protocol::server::{Keeping, Kept, Options, Refusal, Reply, Request};

use crate::early::Loader;
use crate::gpus::Seat;
use crate::server::Server;

/// How long pinned and device memory are kept after the last call.
pub const IDLE: Duration = Duration::from_secs(5);
/// CUDA hangs if it makes no progress for this long, and for as long as a slow core would take over
/// the whole call. Its libraries may have to come from a slow network.
const PATIENCE: Duration = Duration::from_secs(60);
const SLOW_CORE_OPS_PER_S: f64 = 1e9;

/// What the listener shares with a session's thread.
pub struct Session {
    pub port: Arc<Port>,
    /// How many have been begun or ended.
    pub requests: AtomicU32,
    patience: Mutex<Option<Duration>>,
}

/// The GPU that a session has been given.
type Assignment = Option<(Staging, Seat<'static>)>;

impl Session {
    pub fn new(port: Port) -> Self {
        Self {
            port: Arc::new(port),
            requests: AtomicU32::new(0),
            patience: Mutex::default(),
        }
    }

    /// If it is at work, how long it may go without progress.
    pub fn patience(&self) -> Option<Duration> {
        *lock(&self.patience)
    }

    /// Runs until the port is closed.
    pub fn serve(&self, server: &'static Server) {
        let (control, mut assignment) = (self.port.channel.control(), Assignment::None);
        loop {
            let seen = control.server.count();
            if self.port.is_closed() {
                break;
            }
            let Some(request) = control.request.receive() else {
                let spin = assignment.as_ref().map_or(Duration::ZERO, |it| it.0.spin());
                if !control.server.wait(seen, spin, IDLE)
                    && let Some((staging, _)) = &mut assignment
                {
                    self.watched(|| staging.release());
                }
                continue;
            };
            let answer = || {
                self.answer(
                    server,
                    request.ok_or(Reason::InvalidArgument)?,
                    &mut assignment,
                )
            };
            let reply = self.watched(|| catch_unwind(AssertUnwindSafe(answer)));
            match reply.unwrap_or(Err(Reason::GpuError.into())) {
                Ok(None) => {}
                Ok(Some(reply)) => self.reply(&reply),
                Err(refusal) => self.reply(&Reply::Refused(refusal)),
            }
        }
        self.watched(|| drop(assignment));
    }

    /// Gives the reply, unless that has been sent or none is due.
    fn answer(
        &self,
        server: &'static Server,
        request: Request,
        assignment: &mut Assignment,
    ) -> Result<Option<Reply>, Refusal> {
        match request {
            Request::Prepare(timeout) => {
                let (_, seat) = self.prepare(server, timeout, assignment)?;
                Ok(Some(Reply::Ready(seat.device.description.clone())))
            }
            Request::StartEarly(kernels) => {
                let loader = Loader::claim(server);
                server.gpus.note_start();
                server.tell_progress(self.port.channel.control());
                self.reply(&Reply::Done);
                // The client hears of a failure when it asks for itself.
                if let Ok((staging, _)) = self.prepare(server, Some(Duration::ZERO), assignment) {
                    if let Some(loader) = loader {
                        loader.load(kernels);
                    }
                    let cores = server.cores();
                    staging.pin_ahead(Load {
                        own_cores: cores,
                        cores,
                        calls: server.gpus.seats(),
                    });
                }
                Ok(None)
            }
            Request::Offload(header, options, keeping) => {
                let call = RemoteCall::parse(&header).ok_or(Reason::InvalidArgument)?;
                self.offload(server, &call, (options, &keeping), assignment)
                    .map(|kept| Some(Reply::Made(kept)))
            }
            Request::Vacate if server.gpus.bar_exclusive() => {
                server.must_end.store(true, SeqCst);
                Ok(None)
            }
            Request::Vacate => Ok(Some(Reply::Done)),
        }
    }

    fn prepare<'a>(
        &self,
        server: &'static Server,
        timeout: Option<Duration>,
        assignment: &'a mut Assignment,
    ) -> Result<&'a mut (Staging, Seat<'static>), Refusal> {
        if let Some((_, seat)) = assignment {
            seat.admit(timeout)?;
        } else {
            let seat = server.gpus.seat(timeout);
            server.tell_progress(self.port.channel.control());
            *assignment = Some(seat.map(|it| (it.device.staging(Arc::clone(&self.port)), it))?);
        }
        Ok(assignment.as_mut().ok_or(Reason::NoGpu)?)
    }

    fn offload(
        &self,
        server: &Server,
        call: &RemoteCall,
        (options, keeping): (Options, &Keeping),
        assignment: &mut Assignment,
    ) -> Result<Kept, Refusal> {
        let (staging, seat) = assignment.as_mut().ok_or(Reason::NoGpu)?;
        let slowest = Duration::try_from_secs_f64(call.shape().ops() / SLOW_CORE_OPS_PER_S);
        *lock(&self.patience) = Some(PATIENCE.saturating_add(slowest.unwrap_or_default()));
        let _in_call = seat.enter_call();
        let load = Load {
            own_cores: options.cores,
            cores: server.cores(),
            calls: server.gpus.calls(),
        };
        let result = seat.device.run(staging, call, options, keeping, load);
        if seat.device.is_broken() {
            // The client's next call must not come here.
            server.must_end.store(true, SeqCst);
            self.port.channel.control().is_closed.store(1, SeqCst);
        }
        Ok(result?)
    }

    fn reply(&self, reply: &Reply) {
        let control = self.port.channel.control();
        control.reply.send(reply);
        control.caller.ring(1);
    }

    /// Runs `work`, which calls CUDA, under the listener's eye.
    fn watched<T>(&self, work: impl FnOnce() -> T) -> T {
        let mark = |patience| {
            self.requests.fetch_add(1, SeqCst);
            *lock(&self.patience) = patience;
        };
        mark(Some(PATIENCE));
        let result = work();
        mark(None);
        result
    }
}
