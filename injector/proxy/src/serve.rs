//! The launcher's threads that answer the hook: one for each thread of the program that calls.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SendError, Sender};
use std::time::Duration;
use std::{io, thread};

use gpu_offload_protocol::unix_ns;
use gpu_offload_router::{self as router, Outcome, setup};
use gpu_offload_stub::Action;
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;

use crate::hook::Peer;
use crate::install::SITE_STRIDE;
use crate::program::Program;
use crate::remote_call::{Caller, RemoteCall};

/// How long others wait for a caller that has been stopped just as it connected.
const GREETING: Duration = Duration::from_secs(1);
/// How long a thread outlasts its last call.
const IDLE: Duration = Duration::from_secs(60);

/// A socket for the hook to connect to.
pub fn listen() -> io::Result<(OwnedFd, Peer)> {
    let mut peer = Peer {
        pid_and_user: [std::process::id(), geteuid().as_raw()],
        family: libc::AF_UNIX as u16,
        name: [0; 30],
    };
    let name = format!(
        "gpu-offload/{:016x}",
        unix_ns() ^ u64::from(std::process::id()) << 40
    );
    peer.name[1..=name.len()].copy_from_slice(name.as_bytes());
    let socket = net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    net::bind(
        &socket,
        &SocketAddrUnix::new_abstract_name(&peer.name[1..])?,
    )?;
    net::listen(&socket, libc::SOMAXCONN)?;
    Ok((socket, peer))
}

/// Serves until the launcher ends, or can accept no more. A caller that is dropped goes on in its own code.
pub fn serve(listener: &OwnedFd, program: &Arc<Program>, first_site: usize) {
    let mut workers = HashMap::<(i32, usize), (Sender<Caller>, thread::JoinHandle<()>)>::new();
    while let Ok(socket) =
        rustix::io::retry_on_intr(|| net::accept_with(listener, SocketFlags::CLOEXEC))
    {
        let Some(caller) = greet(socket) else {
            continue;
        };
        let key = (caller.pid, caller.message.tid);
        let unsent = match workers.get(&key) {
            Some((sender, _)) => sender.send(caller),
            None => Err(SendError(caller)),
        };
        if let Err(SendError(caller)) = unsent {
            workers.retain(|_, (_, thread)| !thread.is_finished());
            let (sender, callers) = mpsc::channel();
            let worker = Worker {
                program: Arc::clone(program),
                first_site,
                callers,
            };
            if let Ok(thread) = thread::Builder::new().spawn(move || worker.work(caller)) {
                workers.insert(key, (sender, thread));
            }
        }
    }
}

fn greet(socket: OwnedFd) -> Option<Caller> {
    let peer = socket_peercred(&socket)
        .ok()
        .filter(|it| it.uid == geteuid())?;
    set_socket_timeout(&socket, Timeout::Recv, Some(GREETING)).ok()?;
    let caller = Caller::new(peer.pid.as_raw_pid(), socket.try_clone().ok()?)?;
    set_socket_timeout(&socket, Timeout::Recv, None)
        .ok()
        .map(|()| caller)
}

/// Follows one thread, so that calls which it makes inside others are so on this thread's stack too.
struct Worker {
    program: Arc<Program>,
    first_site: usize,
    callers: Receiver<Caller>,
}

impl Worker {
    fn work(&self, first: Caller) {
        let mut next = Some(first);
        while let Some(caller) = next.or_else(|| self.callers.recv_timeout(IDLE).ok()) {
            next = self.follow(caller);
        }
    }

    /// Sees a call to its end. If the thread has jumped out of it, gives what that has said since.
    fn follow(&self, caller: Caller) -> Option<Caller> {
        let (frame, site) = (caller.message.frame, caller.message.site);
        let function = self
            .program
            .functions
            .get(site.checked_sub(self.first_site)? / SITE_STRIDE)?;
        (caller.message.stack != 0).then_some(())?;
        let Some(call) = RemoteCall::new(caller, self.program.path, function) else {
            setup().report_out_of_reach(
                "the program is statically linked, and the launcher may not read its memory",
            );
            return None;
        };
        let mut pending = MaybeUninit::uninit();
        let outcome = router::begin(&call, &mut pending);
        call.caller.borrow_mut().finish(match outcome {
            Outcome::Passed => Action::Jump,
            Outcome::Pending => Action::Wrap,
            Outcome::Made => Action::Return,
        });
        (outcome == Outcome::Pending).then_some(())?;

        let mut next = None;
        let last = loop {
            match next.take().or_else(|| self.callers.recv().ok()) {
                Some(inner) if inner.message.frame < frame => next = self.follow(inner),
                other => break other,
            }
        };
        if last
            .as_ref()
            .is_some_and(|it| (it.message.frame, it.message.stack) == (frame, 0))
        {
            call.mirror
                .get()
                .filter(|_| setup().config.verify)
                .inspect(|it| it.fetch_results());
            // SAFETY: the router has filled it.
            router::end(unsafe { pending.assume_init_mut() });
            return None;
        }
        // SAFETY: as above.
        unsafe { pending.assume_init_drop() };
        last
    }
}
