//! The main thread: admits clients, shows them that the server runs, and decides when it ends.
//!
//! It never calls CUDA, so it goes on when that hangs.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use gpu_offload_common::cgroup;
use gpu_offload_engine::Port;
use gpu_offload_protocol::server::{Channel, HEARTBEAT, Launch, job_cgroup, socket};
use rustix::process::{Pid, PidfdFlags, getppid, pidfd_open, test_kill_process};

use crate::early;
use crate::server::Server;
use crate::session::{IDLE, Session};

/// A session, and what the listener has seen of it.
struct Client {
    session: Arc<Session>,
    /// Its channel's file, which can be locked once the client has gone.
    file: File,
    pid: Option<Pid>,
    /// Its last sign of progress, when that came, and how many heartbeats ago.
    progress: (u32, u32),
    progressed: Instant,
    beats: u32,
}

/// Serves until it is time to end, and gives the status to end with.
pub fn run(listener: UnixListener, launch: Launch) -> u8 {
    let server = &*Box::leak(Box::new(Server::new(launch)));
    let (mut clients, mut left_alone, mut has_had_client) =
        (Vec::<Client>::new(), Instant::now(), false);
    if server.launch.job.is_none() {
        early::start_standing(server);
    }
    let status = loop {
        let is_called = socket::is_readable(&listener, HEARTBEAT);
        clients
            .iter_mut()
            .for_each(|client| client.tend(server, !is_called));
        if server.must_end.load(SeqCst) || clients.iter().any(Client::hangs) {
            break Launch::RESTART;
        }
        // A session whose client has gone is watched until its call has ended.
        clients.retain(|client| Arc::strong_count(&client.session) > 1);
        if clients
            .iter()
            .any(|client| !client.session.port.is_closed())
        {
            left_alone = Instant::now();
        } else if left_alone.elapsed() >= server.launch.idle
            || (has_had_client && !is_expected_back(server))
        {
            break 0;
        }
        while let Ok((stream, _)) = listener.accept() {
            clients.extend(admit(server, &stream));
            has_had_client = true;
        }
        server.gpus.release_memory_if_idle(IDLE);
    };
    drop(listener);
    clients
        .iter()
        .for_each(|client| client.session.port.close());
    if status == 0 && server.launch.job.is_none() {
        let _ = writeln!(
            io::stderr(),
            "gpu-offload: ending, since no program has needed the server for so long"
        );
    }
    status
}

/// Whether a server with no client may get another.
fn is_expected_back(server: &Server) -> bool {
    let lives =
        |job: u32| Pid::from_raw(job.cast_signed()).is_some_and(|it| test_kill_process(it).is_ok());
    server
        .launch
        .job
        .is_none_or(|job| lives(job) && !server.gpus.has_failed())
}

fn admit(server: &'static Server, stream: &UnixStream) -> Option<Client> {
    let pid = Pid::from_raw(socket::peer(stream).ok()?.cast_signed());
    // Another job's process could reach this job's GPUs through us, and would spend its memory.
    let is_of_job = |pid: Pid| job_cgroup(&name_in_proc(pid).to_string()) == job_cgroup("self");
    if server.launch.job.is_some() && !pid.is_some_and(is_of_job) {
        return None;
    }
    pid.inspect(|&pid| server.adopt_cores_of(pid));
    let [file, theirs] = Channel::create().ok()?;
    let session = Arc::new(Session::new(Port::new(Channel::map(&file).ok()?)));
    let (progress, progressed, own) = ((0, 0), Instant::now(), Arc::clone(&session));
    let mut client = Client {
        session,
        file,
        pid,
        progress,
        progressed,
        beats: 0,
    };
    client.tend(server, false);
    let thread = thread::Builder::new()
        .name("session".into())
        .stack_size(8 << 20);
    thread.spawn(move || own.serve(server)).ok()?;
    // If this fails, the file is closed, as if the client had gone.
    let _ = socket::hand_over(stream, &theirs);
    Some(client)
}

/// What /proc calls a process. It may be that of an outer PID namespace.
fn name_in_proc(pid: Pid) -> u64 {
    let translated = pidfd_open(pid, PidfdFlags::empty())
        .ok()
        .and_then(|handle| {
            let facts = cgroup::read(format!("/proc/self/fdinfo/{}", handle.as_raw_fd()));
            cgroup::field(&facts, "Pid:")
        });
    translated.unwrap_or(pid.as_raw_pid() as u64)
}

impl Client {
    /// Tells it how the server is, and notes how it is. `is_beat` says that a heartbeat's time has passed.
    fn tend(&mut self, server: &Server, is_beat: bool) {
        let (session, control) = (&self.session, self.session.port.channel.control());
        control.heartbeat.fetch_add(1, Relaxed);
        server.tell_progress(control);

        let progress = (session.requests.load(SeqCst), control.posted());
        let is_clients_turn = !session.port.is_closed() && session.port.awaits_client();
        if progress != self.progress || is_clients_turn {
            (self.progress, self.progressed, self.beats) = (progress, Instant::now(), 0);
        }
        self.beats += u32::from(is_beat);
        // An orphaned server is the child of PID 1, which may be a client that waits for all its children.
        let is_idle_parent = self.pid == getppid()
            && session.patience().is_none()
            && self.progressed.elapsed() > IDLE;
        if self.file.try_lock().is_ok() || (is_idle_parent && server.launch.job.is_some()) {
            session.port.close();
        }
    }

    /// Heartbeats are counted too, since no time is held against a server that was stopped with its job.
    fn hangs(&self) -> bool {
        let is_overdue = |patience: Duration| self.progressed.elapsed() > patience;
        self.beats >= 20 && self.session.patience().is_some_and(is_overdue)
    }
}
