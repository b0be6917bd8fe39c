//! One run of the tracer, from its targets to its finished file.

mod budget;
mod files;
mod imputation;
pub mod ledger;
mod member;
mod probing;
mod programs;
pub mod recording;
mod report;
mod rotation;
mod samples;
mod scan;
mod signals;
mod slow_threads;
mod space;
mod tails;
pub mod tracees;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Child, ExitCode};
use std::sync::Arc;

use gpu_offload_common::Problem;
use gpu_offload_format::{Source, Summary, Writer};
use gpu_offload_probe::clock::{self, Calendar};
use gpu_offload_probe::governor::Governor;
use gpu_offload_probe::heartbeat::Heartbeat;
use gpu_offload_probe::kernel::Kernel;
use gpu_offload_probe::kernel::maps::Table;
use gpu_offload_probe::kernel::scope::Scope;
use gpu_offload_probe::kernel::syscalls::follow_self;
use gpu_offload_probe::pause::{self, Catchers};
use gpu_offload_probe::priority;
use gpu_offload_procfs::cgroup::Cgroup;
use gpu_offload_procfs::process;
use gpu_offload_profiler::{Profiler, describe_cpu};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use self::ledger::Ledger;
use self::programs::Programs;
use self::recording::Recording;
pub use self::signals::catch_signals;
use self::tracees::Tracees;
use crate::messages;
use crate::options::Options;
use crate::output::{TraceFile, unwritable};
use crate::target::command::{self, Caller};
use crate::target::identity::Disclosure;
use report::{Outcome, StatusLine};

pub fn lacking_resources(error: io::Error) -> Problem {
    Problem::new(
        format!("cannot start the recorder: {error}"),
        "raise the limits on threads and open files",
    )
}

pub fn run(options: &Options) -> Result<ExitCode, Problem> {
    messages::log_to_stderr(options.verbose);
    block_on(async {
        let mut command = None;
        let outcome = trace(options, &mut command).await;
        let status = outcome.map_or_else(|problem| problem.report(), |()| ExitCode::SUCCESS);
        if let Some(command) = command {
            signals::stay_for(command).await?;
        }
        Ok(status)
    })
}

pub fn block_on<T>(work: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.map_err(lacking_resources)?.block_on(work)
}

/// Takes the priority and the descriptors that the recorder needs, and a command must not inherit.
pub fn take_resources() {
    priority::hurry();
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
}

/// Makes the trace. A command that it starts is left in `child`.
async fn trace(options: &Options, child: &mut Option<Child>) -> Result<(), Problem> {
    let mut stops = Vec::from(catch_signals(options)?);
    let pids = options
        .pids
        .iter()
        .map(|&pid| process::resolve(pid))
        .collect::<Result<Vec<_>, _>>()?;
    let cgroup = options.cgroup.as_deref().map(Cgroup::open).transpose()?;
    let caller = Caller::find();
    gpu_offload_probe::kernel::check_privileges()?;
    let mut output = TraceFile::create(options.file(), caller, options.command_lines)?;
    let file = output.draft.file().try_clone().map_err(lacking_resources)?;
    if options.command.is_empty() {
        priority::hurry();
    }
    let host = nix::unistd::gethostname().unwrap_or_default();
    let mut recording = prepare(options, &host.to_string_lossy(), file, options.file())?;
    recording.tracees.ledger.profiler = Profiler::start();
    let mut scope = Scope::new(&mut recording.tracees.kernel, 1, 0)?;

    recording.tracees.heartbeat.beat();
    if !options.command.is_empty() {
        let followed = recording.tracees.kernel.followed.descriptor().as_raw_fd();
        let started = child.insert(command::start(&options.command, caller, move || {
            follow_self(followed)
        })?);
        recording.tracees.roots.insert(started.id());
    }
    // Only after the command has started: it inherits an ignored signal, but not a caught one.
    let from_terminal = [SignalKind::hangup(), SignalKind::quit()];
    stops.extend(
        from_terminal
            .into_iter()
            .filter_map(signals::unless_ignored),
    );
    take_resources();
    output.draft.take_free_name();
    if let Some(cgroup) = &cgroup {
        scope.set_cgroup(true, 0, &cgroup.folder);
        scope.enable(gpu_offload_ebpf::Scope::JOINING);
    }
    adopt(&mut recording.tracees, &pids, cgroup.as_ref());
    report::announce(options, &recording.tracees.ledger.writer.summary);
    let followed = follow(options, &mut recording, &mut stops, cgroup.as_ref()).await;
    let interrupted = matches!(followed, Ok(Stop::Signal));
    let outcome = match finish(recording, followed.map(drop), child.as_mut()) {
        Ok(outcome) => outcome,
        Err(error) => return Err(output.cut_short(error)),
    };
    report::sum_up(&outcome);
    report::check_for_blas(options, &outcome)?;
    report::point_to(&output.publish(outcome.ending(interrupted))?);
    Ok(())
}

/// Removes the probes and, unless writing has failed while the targets were `followed`, saves the rest.
fn finish(
    mut recording: Recording,
    followed: io::Result<()>,
    child: Option<&mut Child>,
) -> io::Result<Outcome> {
    let (open_calls, end_ns) = recording.detach();
    let probes_left = recording.tracees.kernel.linker.finish();
    followed?;
    recording.take_rest(&open_calls, end_ns)?;
    // The kernel program reports an exit a moment before it can be collected.
    let has_ended = recording.tracees.roots.is_empty();
    let command = child.and_then(|child| {
        if has_ended {
            child.wait().ok().map(Some)
        } else {
            child.try_wait().ok()
        }
    });
    let Ledger {
        mut writer,
        totals,
        profiler,
        ..
    } = recording.tracees.ledger;
    if let Some(profile) = profiler.and_then(Profiler::stop) {
        // The rows are safe before any file's symbols are read.
        writer.save()?;
        profile.finish(&mut writer.summary);
    }
    writer.summary.command_unfinished =
        command.is_some_and(|status| status.is_none_or(|it| !it.success()));
    Ok(Outcome {
        summary: writer.finish()?,
        totals,
        probes_left,
        command,
    })
}

/// Loads the kernel program and starts the threads. Nothing is followed yet.
pub fn prepare(
    options: &Options,
    host: &str,
    file: File,
    path: &Path,
) -> Result<Recording, Problem> {
    let disclosure = Disclosure::new(options.command_lines).map_err(lacking_resources)?;
    let mut kernel = Kernel::load(&options.kernel())?;
    kernel.watch_processes()?;
    let sampling = kernel.sample_cpus(options.tuning.sample_ns);
    if let Err(problem) = &sampling {
        log::warn!(
            "{}, so time in BLAS outside the probed calls goes unseen; where \
             kernel.perf_event_paranoid is above 2, that takes CAP_SYS_ADMIN",
            problem.cause
        );
    }
    let (alarms, resting) = (
        kernel.take_ring("ALARMS")?,
        kernel.take("RESTING", Table::new)?,
    );
    let governor = Governor::start(&kernel, options.limit(), options.tuning, alarms, resting)
        .map_err(lacking_resources)?;
    let (sender, changes) = tokio::sync::mpsc::unbounded_channel();
    let heartbeat = Arc::new(Heartbeat::default());
    heartbeat.beat();
    let catchers = Catchers::start(
        kernel.take_ring("NOTICES")?,
        kernel.take("WAITS", Table::new)?,
        sender,
        Arc::clone(&heartbeat),
        options.limit().is_some() || options.all,
    )
    .map_err(lacking_resources)?;
    let events = kernel.take_ring("EVENTS")?;
    // SAFETY: a ring buffer owns one descriptor for all its life, and this one is never replaced.
    let events = unsafe { AsyncFd::register_with_interest(events, Interest::READABLE) };
    let events = events.map_err(|error| lacking_resources(error.into()))?;
    let may_pause = !options.no_pause && kernel.can_wait && pause::cpus().len() > 1;

    let cpu = describe_cpu();
    let (calendar, start_ns) = (Calendar::current(), clock::now());
    let summary = Summary {
        source: if options.command.is_empty() {
            Source::Attach
        } else {
            Source::Command
        },
        host: host.to_owned(),
        start_ns: calendar.unix_ns(start_ns),
        max_overhead: options.limit(),
        cpu,
        resolution_ns: kernel.globals.cost_ns[0].get(),
        ..Summary::default()
    };
    let writer = Writer::new(file, summary).map_err(|error| unwritable(path, error))?;
    let plain = kernel.take("PLAIN", Table::new)?;
    let mut tracees = Tracees::new(
        kernel,
        governor,
        Ledger::new(writer, calendar, options.tuning.sample_ns),
        Programs::new(options.limit().and(Some(plain)), sampling.is_ok()),
        heartbeat,
        disclosure,
        options,
    );
    if options.tuning.samples_first && options.limit().is_some() && sampling.is_ok() {
        tracees.find_by_samples();
    }
    Ok(Recording::new(
        tracees,
        events,
        (catchers, changes),
        may_pause,
        start_ns,
    ))
}

fn adopt(tracees: &mut Tracees, pids: &[u32], cgroup: Option<&Cgroup>) {
    tracees.roots.extend(pids);
    pids.iter().for_each(|&pid| tracees.adopt(pid, true));
    // Children that are born from here on are the kernel program's to follow.
    let mut others = if pids.is_empty() {
        Vec::new()
    } else {
        process::descendants(pids)
    };
    if let Some(cgroup) = cgroup {
        others.extend(cgroup.members().unwrap_or_default());
    }
    others.into_iter().for_each(|pid| tracees.adopt(pid, true));
}

/// What has ended a trace.
enum Stop {
    Signal,
    /// Its duration, or the end of its targets.
    AsPlanned,
}

/// Runs until something ends the trace. An error is one of writing.
async fn follow(
    options: &Options,
    recording: &mut Recording,
    stops: &mut [Signal],
    cgroup: Option<&Cgroup>,
) -> io::Result<Stop> {
    let mut ticks = interval(options.tuning.tick);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let deadline = Instant::now() + options.duration.unwrap_or_default();
    let mut diagnostics = options
        .verbose
        .then(|| recording.tracees.kernel.take_log())
        .flatten();
    let mut status = StatusLine::new(options);
    loop {
        tokio::select! {
            () = signals::any(stops) => return Ok(Stop::Signal),
            () = sleep_until(deadline), if options.duration.is_some() => return Ok(Stop::AsPlanned),
            served = recording.serve(&mut ticks) => if served? {
                if let Some(cgroup) = cgroup {
                    let Some(pids) = cgroup.members() else { return Ok(Stop::AsPlanned) };
                    pids.into_iter().for_each(|pid| recording.tracees.adopt(pid, false));
                }
                if recording.tick()?.is_some() {
                    recording.tracees.ledger.writer.save()?;
                }
                diagnostics.iter_mut().for_each(aya_log::EbpfLogger::flush);
                status.show(clock::now() - recording.start_ns, &recording.tracees.ledger);
            },
        }
        // What the targets leave behind is waited for only if it uses BLAS.
        let Tracees { roots, members, .. } = &recording.tracees;
        if cgroup.is_none()
            && roots.is_empty()
            && members.values().all(|member| member.slot.is_none())
        {
            return Ok(Stop::AsPlanned);
        }
    }
}
