//! `gpu-offload`, the front door: estimates, this machine's state, and the way to the injector.

mod doctor;
mod estimate;
mod machine;
mod measure;
mod memory;
mod output;
mod sibling;
mod status;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Args, Parser};
use gpu_offload_common::Problem;

/// Tells whether a GPU would speed up an unmodified BLAS or LAPACK program, then makes it so
#[derive(Parser)]
#[command(name = "gpu-offload", version, after_help = AFTER_HELP)]
enum Command {
    /// Trace a command with no root and no GPU, and print the verdict
    Measure(measure::Options),
    /// Predict from a trace what a GPU would gain
    Estimate(estimate::Options),
    /// Run a command, on the GPU where that pays (the same as gpu-offload-inject run)
    Run(Forwarded),
    /// Begin to offload the calls of a running process and its descendants, if that pays
    Attach(Forwarded),
    /// End that
    Detach(Forwarded),
    /// Keep the GPU started for this user's later runs, so that short ones gain too
    Serve(Forwarded),
    /// Measure this machine's CPU and GPU, and store a profile
    Calibrate(Forwarded),
    /// Show the profile in use, and from which size the GPU wins; or whether a process is being routed
    Status(status::Options),
    /// Try each requirement, and give the cure for what is missing
    Doctor(doctor::Options),
    /// Report on the traces of many hosts, or query them (runs gpu-offload-fleet)
    Fleet(Forwarded),
    /// The second half of `measure`
    #[command(hide = true)]
    FinishMeasure(measure::Finish),
    /// Measure the parent process, for the Python package
    #[command(hide = true)]
    MeasureBlock(measure::block::Options),
}

const AFTER_HELP: &str = "\
To begin:
  gpu-offload measure COMMAND...
  gpu-offload run COMMAND...

For a process that is running already:
  sudo gpu-offload-trace --pid PID
  gpu-offload estimate trace.parquet
  sudo gpu-offload attach PID --trace trace.parquet";

/// Arguments that another binary parses, `--help` among them.
#[derive(Args)]
#[command(disable_help_flag = true)]
struct Forwarded {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

fn main() -> ExitCode {
    memory::use_one_arena();
    // Parquet's decoders panic on some damaged files, and the reader makes a Problem of that.
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !estimate::is_reading() {
            default_hook(panic);
        }
    }));
    match gpu_offload_usage::parse() {
        Ok(command) => perform(command).unwrap_or_else(|problem| problem.report()),
        Err(mistake) => {
            mistake.report();
            gpu_offload_usage::MISTAKE.into()
        }
    }
}

fn perform(command: Command) -> Result<ExitCode, Problem> {
    match command {
        Command::Estimate(options) => estimate::run(&options).map(|()| ExitCode::SUCCESS),
        Command::Measure(options) => measure::start(&options).map(|never| match never {}),
        Command::FinishMeasure(options) => measure::finish(&options).map(|()| ExitCode::SUCCESS),
        Command::MeasureBlock(options) => measure::block::run(&options),
        Command::Status(options) => status::run(&options).map(|()| ExitCode::SUCCESS),
        Command::Doctor(options) => doctor::run(&options),
        Command::Fleet(_) => Err(sibling::become_fleet(std::env::args_os().skip(2))),
        // Taken from the original arguments, since clap drops a `--`.
        Command::Run(_)
        | Command::Attach(_)
        | Command::Detach(_)
        | Command::Serve(_)
        | Command::Calibrate(_) => Err(sibling::become_injector(std::env::args_os().skip(1))),
    }
}
