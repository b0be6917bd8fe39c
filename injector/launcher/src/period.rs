//! `gpu-offload-inject record-period`: the events of a part of what `record-running` records.
//!
//! It writes an empty line when the period has begun, and the events once its input has ended.

use std::io::{self, Read, Write};
use std::time::Instant;

use gpu_offload_common::Problem;
use gpu_offload_common::events::RunEvent;
use gpu_offload_protocol::{Shared, unix_ns};

use crate::events::{self, Period};

/// The options of `record-period`.
#[derive(clap::Args)]
pub struct Args {
    /// The recorded process's id
    pid: u32,
    /// The recording's address
    address: String,
}

/// Returns once the events have been written.
pub fn run(args: &Args) -> Result<(), Problem> {
    let failed = |error: io::Error| {
        Problem::new(
            format!("cannot read the recorded calls: {error}"),
            "measure the block again",
        )
    };
    let address = serde_json::from_str(&args.address).map_err(|error| failed(error.into()))?;
    let shared = Shared::open(&address).filter(|it| it.has_rows());
    let shared = shared.ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
    let (ledger, started) = (shared.ledger, Instant::now());
    let boundary = || {
        let now = unix_ns();
        ledger.boundary_ns.raise(now);
        now
    };
    let mut period = Period::beginning(ledger, boundary());
    let waited = writeln!(io::stdout()).and_then(|()| io::stdin().read(&mut [0]));
    waited.map_err(failed)?;
    period.span.end = boundary();

    let processes = ledger.processes.entries();
    let own = processes
        .iter()
        .find(|it| it.pid.get() == u64::from(args.pid));
    let run = RunEvent {
        start_unix_ns: period.span.start.cast_signed(),
        wall_ns: started.elapsed().as_nanos() as u64,
        cpu_ns: (processes.iter().enumerate())
            .map(|(index, it)| period.cpu_ns(index, it))
            .sum(),
        identity: own.map(|it| it.identity()).unwrap_or_default(),
        pid: args.pid,
        not_injected: ledger.out_of_reach.get_if_set(),
        ..RunEvent::default()
    };
    events::write(io::stdout().lock(), shared, run, &period).map_err(failed)
}
