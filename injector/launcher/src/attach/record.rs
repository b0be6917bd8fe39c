//! `gpu-offload-inject record-running`, by which the Python package records its own interpreter.
//!
//! Standard input is a socket. Once calls are being recorded, the recording's address is written to
//! standard output and a byte to the socket. It lasts until a byte comes back, or the socket is closed.
//! Meanwhile any number of `record-period` read parts of it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use gpu_offload_common::Problem;
use gpu_offload_protocol::{Mode, Shared, ShimConfig};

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
    let (shared, address) =
        Shared::create(events::room_for_rows()).map_err(launch::cannot_share)?;
    let config = ShimConfig {
        mode: Mode::Record,
        count_all: true,
        is_attached: true,
        ledger: Some(address.clone()),
        ..ShimConfig::default()
    };
    if let Outcome::AlreadyRouted(earlier) = begin::attach(&target, &config)? {
        let doing = if earlier.mode == Mode::Record {
            "measuring"
        } else {
            "offloading"
        };
        let (who, cure) = match earlier.is_attached {
            true => (
                "a parent process or `gpu-offload attach`",
                "measure in the parent, or end that first",
            ),
            false => (
                "its launcher or a preloaded shim",
                "start it without `gpu-offload run`, `measure` or LD_PRELOAD",
            ),
        };
        return Err(Problem::new(
            format!("cannot measure {target}: {who} is {doing} it"),
            cure,
        ));
    }
    begin::attach_descendants(&target, &config);
    let await_end = || {
        writeln!(io::stdout(), "{}", serde_json::to_string(&address)?)?;
        let mut caller = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        caller.write_all(b"\n")?;
        caller.read_exact(&mut [0])
    };
    // If that fails the caller has gone, and all that is left is to detach.
    let _ = await_end();
    // This ends it for the descendants too, even if the process itself has been killed.
    shared.ledger.closed.set(1);
    address.discard_rows();
    end::detach_all(&target).map(drop)
}
