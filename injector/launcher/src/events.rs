//! `gpu-offload-inject record`: the shim's side of `gpu-offload measure`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;

use gpu_offload_common::events::{CallEvent, Event, ProcessEvent, RunEvent};
use gpu_offload_common::{Problem, Reason, Routine, cgroup};
use gpu_offload_protocol::{Calls, Ledger, Mode, Process, Shared, ShimConfig, Text};

use crate::Failure;
use crate::child::{self, Reader, Wait};
use crate::launch::{self, Job};

/// About 480 MiB of memory if all are used, which takes over an hour of nothing but 1 ms calls.
const ROWS: usize = 1 << 22;

/// The options of `record`.
#[derive(clap::Args)]
pub struct Args {
    /// Where the calls are written
    #[arg(long, value_name = "FILE")]
    events: PathBuf,
    /// A word of a command that runs meanwhile, and is sent a line once they are
    #[arg(long, value_name = "WORD", allow_hyphen_values = true)]
    reader: Vec<OsString>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Records the command. Returns only on failure, and then leaves no file of events behind.
pub fn run(args: &Args) -> Result<ExitCode, Failure> {
    record(args).inspect_err(|_| {
        if args.events.is_file() {
            // The failure that is reported matters more than this one.
            let _ = fs::remove_file(&args.events);
        }
    })
}

fn record(args: &Args) -> Result<ExitCode, Failure> {
    let job = Job::find(&args.command)?;
    let unwritable = |error| launch::unwritable(&args.events, &error);
    let file = File::create(&args.events).map_err(unwritable)?;
    let config = ShimConfig {
        mode: Mode::Record,
        count_all: true,
        ..ShimConfig::default()
    };
    let (command, shared) = job.prepare(config, room_for_rows())?;
    let (identity, reader) = (job.identity(), Reader::start(&args.reader));
    let ended = job.supervise(command, Wait::WithMessage, None)?;
    let hidden = || {
        job.obstacle_behind_wrapper()
            .filter(|_| shared.rows().len() == 0)
    };
    let not_injected = job.out_of_reach(shared).or_else(hidden);
    let run = RunEvent {
        start_unix_ns: ended.start_ns.cast_signed(),
        wall_ns: ended.wall(shared.ledger).as_nanos() as u64,
        cpu_ns: ended.cpu.as_nanos() as u64,
        failed: !ended.status.success(),
        left_running: ended.background != child::Background::None,
        identity,
        pid: ended.pid,
        not_injected,
        ..RunEvent::default()
    };
    let written = write(&file, shared, run, &Period::WHOLE).map_err(unwritable);

    if let (Ok(()), Some(program)) = (&written, args.reader.first()) {
        let status = reader.finish().map_err(|error| {
            Problem::new(
                format!("cannot run {}: {error}", program.display()),
                launch::limit_to_raise(&error).unwrap_or("install gpu-offload again"),
            )
        })?;
        if ended.status.success() {
            child::conclude(status, Ok(()));
        }
    }
    child::conclude(ended.status, written)
}

/// The rows count against the job's control group, and must not get it killed.
pub fn room_for_rows() -> usize {
    const SHARE: u64 = 32;
    ROWS.min((cgroup::memory_left() / SHARE) as usize / size_of::<Calls>())
}

/// A part of a recording, and what had been counted before it.
pub struct Period {
    /// When its calls begin, since the epoch.
    pub span: Range<u64>,
    lost_calls: u64,
    invalid_calls: u64,
    /// By the place of a process in the ledger.
    cpu_ns: Vec<u64>,
}

impl Period {
    const WHOLE: Self = Self {
        span: 0..u64::MAX,
        lost_calls: 0,
        invalid_calls: 0,
        cpu_ns: Vec::new(),
    };

    /// One that begins now, and has no end yet.
    pub fn beginning(ledger: &Ledger, now_ns: u64) -> Self {
        Self {
            span: now_ns..u64::MAX,
            lost_calls: ledger.lost_calls.get(),
            invalid_calls: invalid_calls(ledger),
            cpu_ns: Vec::from_iter(ledger.processes.entries().iter().map(|it| it.cpu_ns.get())),
        }
    }

    /// The CPU time in it of the process at this place in the ledger.
    pub fn cpu_ns(&self, index: usize, process: &Process) -> u64 {
        (process.cpu_ns.get()).saturating_sub(*self.cpu_ns.get(index).unwrap_or(&0))
    }
}

fn invalid_calls(ledger: &Ledger) -> u64 {
    let invalid = |routine| ledger.tally(routine).cpu(Reason::InvalidArgument).get();
    Routine::all().map(invalid).sum()
}

/// Writes the events of a `run` that has ended, whose lost and invalid calls it counts.
pub fn write(out: impl Write, shared: Shared, run: RunEvent, period: &Period) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    let mut emit = |event: Event| {
        serde_json::to_writer(&mut out, &event)?;
        out.write_all(b"\n")
    };
    let ledger = shared.ledger;
    let (pid, end_ns) = (run.pid, run.start_unix_ns.cast_unsigned() + run.wall_ns);
    emit(Event::Run(RunEvent {
        lost_calls: ledger.lost_calls.get().saturating_sub(period.lost_calls),
        invalid_calls: invalid_calls(ledger).saturating_sub(period.invalid_calls),
        ..run
    }))?;

    let processes = ledger.processes.entries();
    let latest = |pid: u64| processes.iter().rfind(|process| process.pid.get() == pid);
    // A process that is killed cannot note its end, but the command's own is known here.
    if let Some(process) = latest(pid.into()) {
        process.end_ns.raise(end_ns);
    }
    let is_within =
        |it: &Process| it.end_ns.get() >= period.span.start && it.start_ns.get() < period.span.end;
    for (index, process) in processes.iter().enumerate().filter(|it| is_within(it.1)) {
        emit(Event::Process(ProcessEvent {
            pid: process.pid.get() as u32,
            ppid: process.ppid.get() as u32,
            forked: process.forked.get() != 0,
            start_unix_ns: process.start_ns.get().max(period.span.start).cast_signed(),
            end_unix_ns: process.end_ns.get().min(period.span.end).cast_signed(),
            cpu_ns: period.cpu_ns(index, process),
            threads: process.threads.get() as u32,
            rank: process.rank.get().checked_sub(1).map(|it| it as u32),
            identity: process.identity(),
        }))?;
    }

    let libraries: Vec<_> = ledger.libraries.entries().iter().map(Text::get).collect();
    for row in shared.rows() {
        let row = row?;
        let Some(shape) = row
            .shape()
            .filter(|_| period.span.contains(&row.start_ns.get()))
        else {
            continue;
        };
        let (start_unix_ns, cut) = (row.start_ns.get(), row.count.get() == 0);
        let until_the_end =
            || latest(row.pid.get()).map_or(0, |it| it.end_ns.get().saturating_sub(start_unix_ns));
        let library = libraries.get(row.library.get() as usize);
        emit(Event::Call(CallEvent {
            start_unix_ns: start_unix_ns.cast_signed(),
            duration_ns: if cut {
                until_the_end()
            } else {
                row.duration_ns.get()
            },
            count: row.count.get().max(1),
            cut,
            pid: row.pid.get() as u32,
            tid: row.tid.get() as u32,
            depth: row.depth.get().try_into().unwrap_or(u8::MAX),
            routine: shape.routine.to_string(),
            m: shape.m,
            n: shape.n,
            k: shape.k,
            batch: shape.batch,
            repeats: row.repeats.each_ref().map(|it| it.get() as u8),
            flags: String::from_utf8_lossy(shape.letters()).into_owned(),
            caller: row.caller.get(),
            library: library.cloned().unwrap_or_default(),
        }))?;
    }
    out.flush()
}
