//! `gpu-offload-inject record-running`: the shim's side of measuring a block of Python.
//!
//! It writes an empty line once calls are being recorded, and the events once its input has ended.

use std::io::{self, Read, Write};
use std::time::Instant;

use gpu_offload_common::Problem;
use gpu_offload_common::command::Identity;
use gpu_offload_common::events::RunEvent;
use gpu_offload_protocol::{Mode, Shared, ShimConfig, unix_ns};

use super::begin::{self, Outcome};
use super::end;
use super::target::Target;
use crate::{events, launch};

/// The options of `record-running`.
#[derive(clap::Args)]
pub struct Args {
    /// The process's id
    pid: i32,
}

/// Records the process and its descendants, and leaves them as they were.
pub fn run(args: &Args) -> Result<(), Problem> {
    let target = Target::find(args.pid)?;
    let failed = |error| target.problem("measure", &error);
    let words = target.command_line().map_err(failed)?;
    let (shared, address) =
        Shared::create(events::room_for_rows()).map_err(launch::cannot_share)?;
    let config = ShimConfig {
        mode: Mode::Record,
        count_all: true,
        is_attached: true,
        ledger: Some(address.clone()),
        ..ShimConfig::default()
    };
    if let Outcome::AlreadyRouted(_) = begin::attach(&target, &config)? {
        return Err(Problem::new(
            format!("cannot measure {target}: its calls are being offloaded from outside"),
            "start it without `gpu-offload run` or LD_PRELOAD, or detach it",
        ));
    }
    begin::attach_descendants(&target, &config);

    let (start_ns, started) = (unix_ns(), Instant::now());
    // However either fails, the caller has gone, and all that is left is to detach.
    let _ = writeln!(io::stdout()).and_then(|()| io::stdin().read(&mut [0]));
    let wall_ns = started.elapsed().as_nanos() as u64;
    // This ends it for the descendants too, even if the process itself has been killed.
    shared.ledger.closed.set(1);
    let written = end::detach_all(&target).and_then(|_| {
        let (pid, processes) = (target.pid as u32, shared.ledger.processes.entries());
        let own = processes.iter().find(|it| it.pid.get() == u64::from(pid));
        let typed = || Identity::of(&words, &std::env::current_dir().unwrap_or_default());
        let run = RunEvent {
            start_unix_ns: start_ns.cast_signed(),
            wall_ns,
            cpu_ns: processes.iter().map(|it| it.cpu_ns.get()).sum(),
            identity: own.map_or_else(typed, |it| it.identity()),
            pid,
            not_injected: Some(shared.ledger.out_of_reach.get()).filter(|why| !why.is_empty()),
            ..RunEvent::default()
        };
        events::write(io::stdout().lock(), shared, run).map_err(failed)
    });
    address.discard_rows();
    written
}
