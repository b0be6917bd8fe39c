//! `gpu-offload-inject`: runs an unmodified program with its large calls on the GPU.

mod attach;
mod check;
mod child;
mod events;
mod gate;
mod guests;
mod hashes;
mod launch;
mod period;
mod program;
mod report;
mod run;
mod serve;
mod summary;
mod verdict;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use gpu_offload_common::Problem;

/// Runs an unmodified program with its large BLAS and LAPACK calls on the GPU.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run a command, offloading its calls if that pays
    Run(run::Args),
    /// Begin to offload the calls of a running process and its descendants, if that pays
    Attach(attach::AttachArgs),
    /// End that
    Detach(attach::DetachArgs),
    /// Say whether a process is being routed, for `gpu-offload status --pid`
    #[command(hide = true)]
    Status(attach::StatusArgs),
    /// Keep the GPU started for this user's later runs, so that short ones gain too
    Serve(serve::Args),
    /// Measure this machine's CPU library and GPU, and store the profile
    Calibrate(gpu_offload_calibrate::Args),
    /// Measure a card that has no built-in profile briefly, for `gpu-offload estimate`
    #[command(hide = true)]
    Microbenchmark,
    /// Try the driver and the CUDA libraries, and print a line of JSON for each finding
    Check,
    /// Record a command's calls for `gpu-offload measure`
    #[command(hide = true)]
    Record(events::Args),
    /// Record a running process's calls, for the Python package
    #[command(hide = true)]
    RecordRunning(attach::RecordArgs),
    /// Give a part of those to `gpu-offload measure-block`
    #[command(hide = true)]
    RecordPeriod(period::Args),
}

/// Why the launcher ends without having run a command, and the status to end with.
struct Failure(Problem, u8);

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self(problem, 1)
    }
}

fn main() -> ExitCode {
    act().unwrap_or_else(|Failure(problem, status)| {
        problem.report();
        status.into()
    })
}

fn act() -> Result<ExitCode, Failure> {
    let mistake = |problem| Failure(problem, gpu_offload_usage::MISTAKE);
    let Arguments { action } = gpu_offload_usage::parse().map_err(mistake)?;
    match action {
        Action::Run(args) => run::run(args),
        Action::Attach(args) => Ok(attach::attach(&args).map(|()| ExitCode::SUCCESS)?),
        Action::Detach(args) => Ok(attach::detach(&args).map(|()| ExitCode::SUCCESS)?),
        Action::Status(args) => Ok(attach::status(&args).map(|()| ExitCode::SUCCESS)?),
        Action::Serve(args) => {
            launch::shed_shim()?;
            Ok(serve::run(&args)?)
        }
        Action::Calibrate(args) => {
            launch::shed_shim()?;
            gpu_offload_calibrate::run(&args, &guests::server()?, &check::python_cuda_folders())?;
            Ok(ExitCode::SUCCESS)
        }
        Action::Microbenchmark => {
            check::find_gpu()?;
            gpu_offload_calibrate::microbenchmark::run(
                &guests::server()?,
                &check::python_cuda_folders(),
            )?;
            Ok(ExitCode::SUCCESS)
        }
        Action::Check => Ok(check::run()),
        Action::Record(args) => events::run(&args),
        Action::RecordPeriod(args) => Ok(period::run(&args).map(|()| ExitCode::SUCCESS)?),
        Action::RecordRunning(args) => Ok(attach::record(&args).map(|()| ExitCode::SUCCESS)?),
    }
}

/// Writes one line of the launcher's own to standard error, if anybody is there to read it.
fn say(line: &str) {
    let line = format!("gpu-offload: {}\n", Problem::printable(line));
    let _ = std::io::stderr().write_all(line.as_bytes());
}
