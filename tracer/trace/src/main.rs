//! `gpu-offload-trace`: records the BLAS and LAPACK calls of running processes.
//!
//! It makes one trace with the recorder's [`session`], or is the agent, which runs the same session without end.

mod check;

use std::process::ExitCode;

use gpu_offload_recorder::options::Options;
use gpu_offload_recorder::session;

fn main() -> ExitCode {
    gpu_offload_usage::describe_if_asked::<Options>();
    let outcome = Options::from_command_line().and_then(|options| {
        if options.check {
            Ok(check::run(&options))
        } else if options.all {
            gpu_offload_agent::run(options).map(|()| ExitCode::SUCCESS)
        } else {
            session::run(&options)
        }
    });
    outcome.unwrap_or_else(|problem| problem.report())
}
