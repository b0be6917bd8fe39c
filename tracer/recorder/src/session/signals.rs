//! The signals that end a trace, and staying for a command that outlasts it on a terminal.

use std::io::{self, IsTerminal};
use std::process::Child;

use gpu_offload_common::Problem;
use gpu_offload_procfs::process::Status;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::lacking_resources;
use crate::messages::say;
use crate::options::Options;

fn listen(kind: SignalKind) -> Result<Signal, Problem> {
    signal(kind).map_err(lacking_resources)
}

/// Listens for SIGINT and SIGTERM, which end a trace. Others are caught for good, and do nothing.
pub fn catch_signals(options: &Options) -> Result<[Signal; 2], Problem> {
    // So that a file size limit gives an error.
    drop(listen(SignalKind::from_raw(libc::SIGXFSZ))?);
    // Suspended, the recorder could not rest hot probes. With a command, Ctrl-Z suspends both.
    if options.command.is_empty() {
        drop(listen(SignalKind::from_raw(libc::SIGTSTP))?);
    }
    Ok([
        listen(SignalKind::interrupt())?,
        listen(SignalKind::terminate())?,
    ])
}

/// Listens for a signal unless it is ignored, as SIGHUP is under `nohup`.
pub fn unless_ignored(kind: SignalKind) -> Option<Signal> {
    let ignored = u64::from_str_radix(Status::of("self")?.word("SigIgn")?, 16).ok()?;
    (ignored >> (kind.as_raw_value() - 1) & 1 == 0).then(|| signal(kind).ok())?
}

/// Waits for any of `signals`.
pub async fn any(signals: &mut [Signal]) {
    std::future::poll_fn(|context| {
        let mut polls = signals.iter_mut().map(|it| it.poll_recv(context));
        polls
            .find(|poll| poll.is_ready())
            .map_or(std::task::Poll::Pending, |poll| poll.map(drop))
    })
    .await;
}

/// If the command is still running on a terminal, waits for its end, SIGTERM or SIGHUP. Once the
/// recorder has ended the shell takes the terminal back, or sudo closes it, under the command.
pub async fn stay_for(mut command: Child) -> Result<(), Problem> {
    let has_terminal =
        io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
    let mut changes = listen(SignalKind::child())?;
    let mut stops = vec![listen(SignalKind::terminate())?];
    stops.extend(unless_ignored(SignalKind::hangup()));
    let mut is_running = || matches!(command.try_wait(), Ok(None));
    if !has_terminal || !is_running() {
        return Ok(());
    }
    say("waiting for the command to end, so that it keeps its terminal");
    while is_running() {
        tokio::select! {
            _ = changes.recv() => {}
            () = any(&mut stops) => break,
        }
    }
    Ok(())
}
