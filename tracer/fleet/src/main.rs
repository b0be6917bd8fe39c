//! `gpu-offload fleet`: what a GPU would gain across many hosts' traces.
//!
//! The files of a [`store`] are sorted by host, into [`host_files`]. A [`scan`] turns
//! those into the rows of [`tables`], here or on a cluster's executors, and the [`engine`] runs
//! SQL on those: the user's in [`sql`], or the one query behind a [`report`].

#[cfg(feature = "cluster")]
mod cluster;
mod engine;
mod host_files;
mod output;
mod period;
mod report;
mod scan;
mod spreadsheet;
mod sql;
mod store;
mod tables;
#[cfg(test)]
mod testing;
mod trace;

use std::panic;
use std::process::ExitCode;

use clap::Parser;
use gpu_offload_common::Problem;

/// Tells which programs, users, hosts and jobs of a fleet would gain from a GPU
#[derive(Parser)]
#[command(name = "gpu-offload-fleet", bin_name = "gpu-offload fleet", version)]
enum Command {
    /// Rank programs, users, hosts or jobs by the time that a GPU would save
    Report(report::Options),
    /// Run SQL on the tables `calls`, `processes`, `jobs` and `files`
    Sql(sql::Options),
    /// Serve as the scheduler of a Ballista cluster
    #[cfg(feature = "cluster")]
    Scheduler(cluster::SchedulerOptions),
    /// Serve as one of its executors
    #[cfg(feature = "cluster")]
    Executor(cluster::ExecutorOptions),
}

fn main() -> ExitCode {
    let command = match gpu_offload_usage::parse() {
        Ok(command) => command,
        Err(mistake) => {
            mistake.report();
            return gpu_offload_usage::MISTAKE.into();
        }
    };
    // Parquet's decoders panic on some damaged files, and the reader makes a Problem of that.
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|value| value == "0") {
        panic::set_hook(Box::new(|_| {}));
    }
    let outcome = panic::catch_unwind(|| perform(command)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(Problem::new(
            format!("internal error: {}", text.unwrap_or("no message")),
            "run it again with RUST_BACKTRACE=1, and report what it prints",
        ))
    });
    outcome.map_or_else(|problem| problem.report(), |()| ExitCode::SUCCESS)
}

fn perform(command: Command) -> Result<(), Problem> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        // Planning a query recurses, with large frames.
        .thread_stack_size(16 << 20)
        .enable_all()
        .build()
        .map_err(|error| {
            Problem::new(
                format!("cannot start threads: {error}"),
                "raise the limits on processes and open files",
            )
        })?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Report(options) => report::run(&options).await,
            Command::Sql(options) => sql::run(&options).await,
            #[cfg(feature = "cluster")]
            Command::Scheduler(options) => cluster::schedule(&options).await,
            #[cfg(feature = "cluster")]
            Command::Executor(options) => cluster::execute(&options).await,
        }
    });
    // After a `limit` or an error, nobody waits for the files that are still being read.
    runtime.shutdown_background();
    outcome
}
