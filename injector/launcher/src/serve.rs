//! `gpu-offload-inject serve`: a server that stays warm from one command to the next.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use gpu_offload_common::Problem;
use gpu_offload_protocol::server::{Addresses, Launch};

use crate::{check, child, guests, say};

/// The options of `serve`.
#[derive(clap::Args)]
pub struct Args {
    /// End after this long with no program to serve, such as 90s, 10m or 8h
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = parse_time)]
    idle: Duration,
}

/// Runs servers until one ends for another reason than a fault in CUDA.
pub fn run(args: &Args) -> Result<ExitCode, Problem> {
    check::find_gpu()?;
    let (program, cuda_folders) = (guests::server()?, check::python_cuda_folders());
    let unusable = |error| {
        Problem::new(
            format!("cannot start {}: {error}", program.display()),
            "set GPU_OFFLOAD_HOME to a folder from which programs may be run",
        )
    };
    let launch = Launch {
        address: Addresses::new(&program, &cuda_folders)
            .map_err(unusable)?
            .standing,
        cuda_folders,
        idle: args.idle,
        job: None,
    };
    let mut server = Command::new(&program);
    server.arg(serde_json::to_string(&launch).unwrap_or_default());
    // SAFETY: prctl is async-signal-safe.
    unsafe {
        server.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    };
    loop {
        let status = server.status().map_err(unusable)?;
        if status.code() != Some(Launch::RESTART.into()) {
            child::conclude(status, Ok(()));
        }
        say("CUDA failed in the server, so a new one is starting");
    }
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    // A bare number could be meant as minutes.
    gpu_offload_usage::spelling::duration(text)
        .filter(|_| text.contains(char::is_alphabetic))
        .ok_or("a time is above zero and has a unit, as in 90s, 10m or 8h")
}
