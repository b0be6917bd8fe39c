//! The command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Parser};
use gpu_offload_common::{Problem, store};
use gpu_offload_probe::kernel::Settings;
use gpu_offload_probe::tuning::Tuning;
use gpu_offload_usage::spelling;

/// Records the BLAS and LAPACK calls of running processes, for `gpu-offload estimate`.
///
/// Needs root. It ends on SIGINT, SIGTERM, --duration or the target's exit.
#[derive(Clone, Debug, Parser)]
#[command(name = "gpu-offload-trace", version, group(ArgGroup::new("target").args(["pids", "cgroup", "command", "check"])))]
pub struct Options {
    /// Trace this process and its descendants; repeat it, or separate several with commas
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=i32::MAX as i64))]
    pub pids: Vec<u32>,

    /// Trace every process in this cgroup and those below it
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,

    /// Be the agent: trace every process that uses BLAS, into rotated files; --cgroup confines it
    #[arg(long, conflicts_with_all = ["pids", "command", "check"])]
    pub all: bool,

    /// The agent's configuration, in TOML; options given here override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Where the trace goes, with %p, %h and %r for pid, host and rank [default: trace.parquet]; with --all, a folder or s3://BUCKET/PREFIX
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Stop after this long, such as 500ms, 30s, 5m or 2h
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    pub duration: Option<Duration>,

    /// Sample the busiest routines to keep the slowdown below this; `off` records every call [default: 2%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_overhead)]
    pub max_overhead: Option<Overhead>,

    /// Store whole command lines, which can hold secrets, and not only keyed hashes
    #[arg(long)]
    pub command_lines: bool,

    /// Never pause a thread to probe its new code; its first calls may then be missed
    #[arg(long)]
    pub no_pause: bool,

    /// The size of the kernel's buffer of calls, from 4K to 1024M
    #[arg(long, value_name = "SIZE", default_value = "1M", value_parser = parse_size)]
    pub buffer_size: u32,

    /// Use a perf link for each probe, as on kernels before 6.10
    #[arg(long)]
    pub perf_links: bool,

    /// Say what is probed and skipped, and pass on the kernel program's diagnostics
    #[arg(short, long)]
    pub verbose: bool,

    /// Try each requirement and print a line of JSON for it
    #[arg(long)]
    pub check: bool,

    /// Run and trace this command, as the user who called sudo
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,

    #[arg(skip = Tuning::TRACE)]
    pub tuning: Tuning,
}

/// A fraction of the run time, or no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overhead(pub Option<f64>);

impl Options {
    pub fn from_command_line() -> Result<Self, Problem> {
        let mut options = Self::try_parse().map_err(|error| {
            if !error.use_stderr() {
                error.exit();
            }
            let text = error.to_string();
            let cause = text
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            Problem::new(
                cause,
                "see gpu-offload-trace --help; a command goes after `--`",
            )
        })?;
        if options.config.is_some() && !options.all {
            return Err(Problem::new("--config is for the agent", "add --all"));
        }
        if options.pids.is_empty()
            && !options.all
            && options.cgroup.is_none()
            && options.command.is_empty()
            && !options.check
        {
            return Err(Problem::new(
                "nothing to trace",
                "give --pid PID, --cgroup PATH, --all or -- COMMAND",
            ));
        }
        if !options.all {
            options.output = options.output.as_deref().map(store::expand);
        }
        Ok(options)
    }

    /// The file of a single trace.
    pub fn file(&self) -> &Path {
        self.output.as_deref().unwrap_or(Path::new("trace.parquet"))
    }

    pub fn kernel(&self) -> Settings {
        Settings {
            tuning: self.tuning,
            buffer_size: self.buffer_size,
            perf_links: self.perf_links,
            verbose: self.verbose,
        }
    }

    /// The limit on the slowdown, as a fraction.
    pub fn limit(&self) -> Option<f64> {
        self.max_overhead.map_or(Some(0.02), |overhead| overhead.0)
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    spelling::duration(text).ok_or("expected a time such as 500ms, 30s, 5m or 1h30m")
}

pub fn parse_overhead(text: &str) -> Result<Overhead, &'static str> {
    if text.trim().eq_ignore_ascii_case("off") {
        return Ok(Overhead(None));
    }
    let percent = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    percent
        .filter(|percent| (0.01..=100.0).contains(percent))
        .map(|percent| Overhead(Some(percent / 100.0)))
        .ok_or("expected a percentage from 0.01% to 100%, or off")
}

fn parse_size(text: &str) -> Result<u32, &'static str> {
    spelling::size(text)
        .filter(|bytes| (4096..=1 << 30).contains(bytes))
        .map(|bytes| (bytes as u32).next_power_of_two())
        .ok_or("expected a size from 4K to 1024M")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_take_their_units() {
        assert_eq!(parse_duration("250ms"), Ok(Duration::from_millis(250)));
        assert_eq!(parse_duration("1.5m"), Ok(Duration::from_secs(90)));
        assert_eq!(parse_duration("3"), Ok(Duration::from_secs(3)));
        assert_eq!(parse_overhead("2%"), Ok(Overhead(Some(0.02))));
        assert_eq!(parse_overhead("OFF"), Ok(Overhead(None)));
        assert_eq!(parse_size("5K"), Ok(8192));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "0", "-1", "NaN", "inf", "1e300", "s", "%", "5x"] {
            assert!(parse_duration(text).is_err(), "{text}");
            assert!(parse_overhead(text).is_err(), "{text}");
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
