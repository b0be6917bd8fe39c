//! `gpu-offload-trace`: records the BLAS and LAPACK calls of running processes.
//!
//! The main thread runs the [`session`]: it follows processes, has their libraries probed and
//! turns the kernel's events into rows. What must happen within microseconds has threads of its
//! own: the [`governor`] rests hot probes, and [`pause`] stops a thread that has new code. The
//! [`agent`] runs the same session without end, over whatever its configuration includes.

mod agent;
mod check;
mod clock;
mod deadman;
mod elf;
mod governor;
mod heartbeat;
mod kernel;
mod messages;
mod options;
mod output;
mod pause;
mod priority;
mod session;
mod target;
mod tuning;

use std::process::ExitCode;

use crate::options::Options;

fn main() -> ExitCode {
    gpu_offload_usage::describe_if_asked::<Options>();
    let outcome = Options::from_command_line().and_then(|options| {
        if options.check {
            Ok(check::run(&options))
        } else if options.all {
            agent::run(options).map(|()| ExitCode::SUCCESS)
        } else {
            session::run(&options)
        }
    });
    outcome.unwrap_or_else(|problem| problem.report())
}

/// Seeded, so that a failure repeats.
#[cfg(test)]
fn property_config(cases: u32) -> proptest::test_runner::Config {
    let mut config = proptest::test_runner::Config::default();
    // PROPTEST_CASES asks for a longer run.
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    config.rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    config.failure_persistence = None;
    config
}
