//! `gpu-offload-inject run`.

use std::cell::LazyCell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use gpu_offload_common::Problem;
use gpu_offload_common::card::Card;
use gpu_offload_common::machine;
use gpu_offload_common::policy::Level;
use gpu_offload_common::store::{self, Sink};
use gpu_offload_common::verdict::Verdict;
use gpu_offload_protocol::{Ledger, Mode, ShimConfig};
use gpu_offload_proxy::Program;

use crate::child::{Background, Wait};
use crate::gate::{self, Estimate, Gate, Outlook};
use crate::hashes::Hashes;
use crate::launch::{self, Job};
use crate::program::Obstacle;
use crate::report::Report;
use crate::{Failure, check, child, say, summary, verdict};

/// The options of `run`.
#[derive(clap::Args)]
pub struct Args {
    /// From 1 (only sure, large wins) to 10 (borderline calls too)
    #[arg(long, value_name = "1..10", default_value_t)]
    level: Level,
    /// Decide by this trace of the command whether offloading pays
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Compute offloaded calls on the CPU too, use the CPU's result, and fail if they disagree
    #[arg(long)]
    verify: bool,
    /// Offload every call that can be, however small, whether it pays or not
    #[arg(long)]
    force: bool,
    /// Route by the profile alone, for results that repeat bit for bit
    #[arg(long)]
    frozen: bool,
    /// Count every call, and write where each went as JSON; %p, %h and %r stand for pid, host and rank
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The most GPU memory that a process holds for operands, such as 512M or 8G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_gpu_memory: Option<u64>,
    /// Keep no matrix on the GPU between calls
    #[arg(long)]
    no_keep: bool,
    /// Allow TF32 in single-precision level-3 calls: faster, but good to only about three digits
    #[arg(long)]
    tf32: bool,
    /// Allow cuBLAS to emulate double precision in level-3 calls, where it can
    #[arg(long)]
    emulate_fp64: bool,
    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Runs the command. Returns only if it was not started.
pub fn run(mut args: Args) -> Result<ExitCode, Failure> {
    // An enclosing run counts this one's calls too, and has them verified if it verifies its own.
    let enclosing = ShimConfig::from_environment();
    args.verify |= enclosing.verify;
    args.report = args.report.as_deref().map(store::expand);
    let mut job = Job::find(&args.command)?;
    let hashes = Hashes::of(&job);
    let gate = if args.force {
        Gate::Open(Box::default())
    } else {
        let warn = |line| args.tell([line]);
        // A bad trace is the user's mistake on any machine, so it is read first.
        let estimate = Estimate::of(args.trace.as_deref(), args.level)?;
        gate::decide(&job, &hashes, estimate, args.level, args.frozen, warn)?
    };
    let open = |path| Sink::open(path).map_err(|error| launch::unwritable(path, &error));
    let sink = args.report.as_deref().map(open).transpose()?;
    let outlook = match gate {
        Gate::Open(outlook) => outlook,
        Gate::Closed(why) => return args.run_plain(&job, sink, why),
    };
    let config = args.config(&hashes.plain, &outlook, &enclosing);
    let count_all = args.verify || sink.is_some();
    let is_static = job.obstacle == Some(Obstacle::Static);
    let program = is_static.then(|| Program::read(&job.program)).flatten();
    job.obstacle.take_if(|_| program.is_some());
    // With nothing to do afterwards, the launcher need not stand between the command and its signals.
    if args.quiet
        && !count_all
        && program.is_none()
        && outlook.profile.is_none()
        && let Ok(command) = job.injected(&config)
    {
        return Err(job.replace(command));
    }
    let prepared = job
        .prepare(config.clone(), 0)
        .and_then(|(command, shared)| {
            let proxy = program
                .map(|it| job.proxy(it, config, shared))
                .transpose()?;
            Ok((command, shared, proxy))
        });
    let (command, shared, proxy) = match prepared {
        Ok(prepared) => prepared,
        Err(problem) if args.force || args.verify => return Err(problem.into()),
        Err(Problem { cause, cure }) => {
            return args.run_plain(&job, sink, format!("{cause}; {cure}"));
        }
    };
    // Said at once, since the command may run for days.
    args.tell(job.obstacle.map(|obstacle| obstacle.explain(&job.program)));

    let wait = match (count_all, args.quiet) {
        (false, _) => Wait::No,
        (true, true) => Wait::Quietly,
        (true, false) => Wait::WithMessage,
    };
    let ended = job.supervise(command, wait, proxy)?;

    shared.ledger.closed.set(1);
    let (wall_s, succeeded) = (
        ended.wall(shared.ledger).as_secs_f64(),
        ended.status.success(),
    );
    let report = Report::of(shared.ledger, wall_s, job.out_of_reach(shared));
    let written = args.write(&report, sink, succeeded);
    let went_on = LazyCell::new(|| match ended.background {
        Background::Running | Background::Interrupted(_) => true,
        _ => child::outlasts_grace_period(|| shared.is_in_use_elsewhere()),
    });
    if let Some(profile) = outlook.profile.as_ref().filter(|_| report.reason.is_none()) {
        let mut verdict = verdict::of_run(shared.ledger, wall_s, ended.cpu.as_secs_f64(), profile);
        verdict.level = Some(args.level.get());
        // A stored "pays" is kept if this run was not seen whole. One that another run stored meanwhile
        // is also kept if this run says "does not pay".
        let keeps = |stored: &Verdict| {
            let is_new = outlook.stored.as_ref() != Some(stored);
            let is_kept = match stored.pays {
                true => !succeeded || (!verdict.pays && (is_new || *went_on)),
                // Writing the same again would be most of what a short command pays.
                false => stored.is_learned && !verdict.pays,
            };
            is_kept && stored.profile == verdict.profile
        };
        let problem = verdict.store(hashes.of_verdict(), keeps).err();
        args.tell(problem.map(|it| format!("the verdict is not stored: {}", it.cause)));
    }
    if !args.quiet {
        args.tell(args.summary(&job, &report, shared.ledger, *outlook));
    }
    if !args.quiet && (count_all || report.routines.is_empty()) && *went_on {
        args.tell([
            "some of the command's processes are still running; their later calls are not counted"
                .into(),
        ]);
    }
    child::conclude(ended.status, written.and(agreement(&report)))
}

fn agreement(report: &Report) -> Result<(), Problem> {
    match report.disagreements() {
        0 => Ok(()),
        count => Err(Problem::new(
            format!(
                "the GPU and the CPU disagree on {}; the command got the CPU's results",
                summary::calls(count)
            ),
            "do not offload this command on this machine until the cause is known",
        )),
    }
}

impl Args {
    fn summary(
        &self,
        job: &Job,
        report: &Report,
        ledger: &Ledger,
        outlook: Outlook,
    ) -> Vec<String> {
        let obstacle = job.obstacle.map(|obstacle| obstacle.explain(&job.program));
        let mut lines = Vec::from_iter(report.reason.clone().filter(|_| report.reason != obstacle));
        let routes = || summary::routes(report, self.force || self.report.is_some());
        if !report.routines.is_empty() {
            lines.extend(routes());
        } else if report.reason.is_none() {
            lines.extend(
                job.obstacle_behind_wrapper()
                    .map_or_else(routes, |why| vec![why]),
            );
        }
        lines.extend(match self.verify {
            true => summary::verification(report),
            false => summary::savings(report, ledger, outlook.walls_s),
        });
        lines.extend(summary::keeping(report));
        lines.extend(summary::fallbacks(report).filter(|_| self.frozen));
        // Looking takes time, which a command that routed nothing is spared.
        if !report.routines.is_empty() {
            let stale = (outlook.calibrated_on)
                .and_then(|it| machine::staleness(&it, Card::installed().name()));
            lines.extend(stale.map(|why| format!("{why}; run `gpu-offload calibrate` again")));
            lines.extend(outlook.built_in.map(|name| {
                format!("predictions began from the built-in profile {name}; `gpu-offload calibrate` fits them to this machine")
            }));
        }
        lines
    }

    fn config(&self, hash: &str, outlook: &Outlook, enclosing: &ShimConfig) -> ShimConfig {
        ShimConfig {
            mode: match (self.force, self.frozen) {
                (true, _) => Mode::Force,
                (_, true) => Mode::Frozen,
                _ => Mode::Learn,
            },
            level: self.level.get(),
            count_all: self.force || self.report.is_some() || enclosing.count_all,
            verify: self.verify,
            max_gpu_memory: self.max_gpu_memory.unwrap_or(0),
            no_keep: self.no_keep || self.frozen,
            tf32: self.tf32,
            emulate_fp64: self.emulate_fp64,
            warm: outlook.warm.clone(),
            kernels: outlook.kernels.clone(),
            cpu_times: outlook.cpu_times.clone(),
            command: Some(hash.into()),
            launcher: Some(std::process::id()),
            own_packages: check::own_packages(),
            is_attached: false,
            ledger: None,
            enclosing_ledgers: enclosing.ledgers().cloned().collect(),
        }
    }

    fn run_plain(&self, job: &Job, sink: Option<Sink>, why: String) -> Result<ExitCode, Failure> {
        self.tell([format!("running on the CPU: {why}")]);
        if sink.is_none() {
            return Err(job.replace(job.plain()));
        }
        // What becomes of an earlier report depends on how the command ends.
        let status = job.supervise(job.plain(), Wait::No, None)?.status;
        let written = self.write(&Report::not_injected(why), sink, status.success());
        child::conclude(status, written)
    }

    fn write(&self, report: &Report, sink: Option<Sink>, succeeded: bool) -> Result<(), Problem> {
        let Some((sink, path)) = sink.zip(self.report.as_ref()) else {
            return Ok(());
        };
        let note = report.write(sink, succeeded);
        // Even under --quiet, since the report may not be where it was asked for.
        note.map(|note| note.iter().for_each(|note| say(note)))
            .map_err(|error| launch::unwritable(path, &error))
    }

    fn tell(&self, lines: impl IntoIterator<Item = String>) {
        lines
            .into_iter()
            .filter(|_| !self.quiet)
            .for_each(|line| say(&line));
    }
}

/// Bytes, with an optional K, M, G or T for a power of 1024, as `ulimit` and Docker count.
fn parse_size(text: &str) -> Result<u64, &'static str> {
    gpu_offload_usage::spelling::size(text)
        .filter(|&bytes| bytes >= 1024)
        .ok_or("a size is at least 1K, and looks like 512M or 1.5G")
}
