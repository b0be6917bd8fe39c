//! Rebuilding the summary of a trace that another tool has rewritten.

use rustc_hash::FxHashMap;

use crate::columns::Column::{self, *};
use crate::decode::{Batch, Table};
use crate::fault::Fault;
use crate::{Activity, Cpu, Process, Summary, VERSION};

#[rustfmt::skip]
const COLUMNS: &[Column] = &[
    Start, Duration, Pid, Library, Program, Script, CommandHash, Ppid, Forked, Cpus, ProcessStart,
    ProcessWall, ProcessCpu, Unattributed, TraceStart, TraceWall, LostCalls, Version, Host, User,
    Cgroup, Container, Job, SawStart, SawExit, Threads, TraceSource, TracePaused, CpuModel, VectorBits,
    CoreFlops, ThreadsPerCore, TraceCpus, TraceCpuIds, TraceThreads, TraceRan, TraceQueued, TraceDenied,
    TraceStarved, TraceIdle, TraceCopy,
    Group, Rank, IsRank, MainScript,
];

/// What is learned from the rows beside the summary.
pub(crate) struct Recovered {
    pub processes: Processes,
    pub mixes_hosts: bool,
}

impl Recovered {
    /// For a file whose summary lacks nothing.
    pub fn nothing(summary: &Summary) -> Self {
        Self {
            processes: Processes::of(summary),
            mixes_hosts: false,
        }
    }
}

/// Finds the process of a row.
pub(crate) struct Processes {
    by_start: FxHashMap<(u32, Option<i64>), u32>,
    last: Option<((u32, Option<i64>), u32)>,
}

impl Processes {
    fn of(summary: &Summary) -> Self {
        let mut by_start = FxHashMap::default();
        for (process, place) in summary.processes.iter().zip(0..) {
            by_start.insert(
                (process.pid, Some(process.start_ns.div_euclid(1000))),
                place,
            );
            by_start.insert((process.pid, None), place);
        }
        Self {
            by_start,
            last: None,
        }
    }

    #[inline]
    fn key(batch: &Batch, row: usize) -> Result<(u32, Option<i64>), Fault> {
        let start_ns: Option<i64> = batch.optional(ProcessStart, row)?;
        Ok((
            batch.required(Pid, row)?,
            start_ns.map(|ns| ns.div_euclid(1000)),
        ))
    }

    #[inline]
    pub fn find(&mut self, batch: &Batch, row: usize) -> Result<Option<u32>, Fault> {
        let key = Self::key(batch, row)?;
        if self.last.is_none_or(|(last, _)| last != key) {
            self.last = self.by_start.get(&key).map(|&place| (key, place));
        }
        Ok(self.last.map(|(_, place)| place))
    }
}

/// A stretch of time that grows to cover others.
#[derive(Clone, Copy)]
struct Span(i64, i64);

impl Span {
    const EMPTY: Self = Self(i64::MAX, i64::MIN);

    fn cover(&mut self, start_ns: i64, length_ns: u64) {
        *self = Self(
            self.0.min(start_ns),
            self.1.max(start_ns.saturating_add_unsigned(length_ns)),
        );
    }

    fn start_and_length(self) -> (i64, u64) {
        if self.0 > self.1 {
            (0, 0)
        } else {
            (self.0, self.1.abs_diff(self.0))
        }
    }
}

/// Adds to `summary` what the rows mention and it lacks. The totals in a row are those at the time
/// of writing, so the largest is the best. A tool that merges an agent's files may keep the footer
/// of the first, so what that lists can go on for longer too.
pub(crate) fn recover(table: &Table, summary: &mut Summary) -> Result<Recovered, Fault> {
    let listed = summary.processes.len();
    let mut processes = Processes::of(summary);
    let mut spans = Vec::new();
    let mut whole = Span::EMPTY;
    let (mut unnamed_library, mut lost, mut has_start) = (false, 0, false);
    if summary.wall_ns > 0 {
        whole.cover(summary.start_ns, summary.wall_ns);
    }
    let mut mixes_hosts = false;
    table.scan(COLUMNS, |batch| {
        // The first is the empty text.
        mixes_hosts = batch.texts(Host).len() > 2;
        if summary.is_rebuilt {
            summary.source = match batch.texts(TraceSource) {
                [_, only] => crate::Source::from_key(only),
                _ => crate::Source::Unknown,
            };
        }
        for row in 0..batch.rows {
            let version: u64 = batch.or_zero(Version, row)?;
            if version > VERSION.into() {
                return Err(Fault::Newer(version));
            }
            let place = if let Some(place) = processes.find(batch, row)? {
                place as usize
            } else {
                let place = summary.processes.len();
                processes
                    .by_start
                    .insert(Processes::key(batch, row)?, place as u32);
                summary.processes.push(process_of(batch, row)?);
                spans.push(Span::EMPTY);
                if summary.host.is_empty() {
                    summary.host = batch.text(Host, row).to_owned();
                }
                place
            };
            unnamed_library |= batch.text_number(Library, row) == 0;
            let trace_start = batch.optional::<i64>(TraceStart, row)?;
            has_start |= trace_start.is_some();
            let is_footers = |start_ns: i64| start_ns.abs_diff(summary.start_ns) < 1000;
            let other_start = trace_start.filter(|&it| summary.wall_ns == 0 || !is_footers(it));
            if let Some(start_ns) = other_start {
                whole.cover(start_ns, batch.or_zero(TraceWall, row)?);
            }
            let process = &mut summary.processes[place];
            if place < listed && other_start.is_none() {
                continue;
            }
            for (column, own, earlier) in [
                (ProcessWall, &mut process.wall_ns, 0),
                (ProcessCpu, &mut process.cpu_ns, process.earlier_cpu_ns),
                (
                    Unattributed,
                    &mut process.unattributed_ns,
                    process.earlier_unattributed_ns,
                ),
            ] {
                *own = batch
                    .or_zero::<u64>(column, row)?
                    .saturating_sub(earlier)
                    .max(*own);
            }
            process.saw_exit |= batch.or_zero::<u8>(SawExit, row)? != 0;
            process.threads = process.threads.max(batch.or_zero(Threads, row)?);
            if summary.is_rebuilt {
                summary.paused_ns = summary.paused_ns.max(batch.or_zero(TracePaused, row)?);
                recover_activity(batch, row, summary)?;
            }
            lost = batch.or_zero::<u64>(LostCalls, row)?.max(lost);
            let Some(span) = place.checked_sub(listed).map(|place| &mut spans[place]) else {
                continue;
            };
            match (
                batch.optional(ProcessStart, row)?,
                batch.optional(ProcessWall, row)?,
            ) {
                (Some(start_ns), Some(wall_ns)) => span.cover(start_ns, wall_ns),
                _ => span.cover(batch.required(Start, row)?, batch.required(Duration, row)?),
            }
        }
        for path in &batch.texts(Library)[usize::from(!unnamed_library)..] {
            if !summary
                .libraries
                .iter()
                .any(|library| library.path == *path)
            {
                summary.libraries.push(crate::Library {
                    path: path.clone(),
                    ..Default::default()
                });
            }
        }
        Ok(())
    })?;
    for (process, span) in summary.processes[listed..].iter_mut().zip(spans) {
        (process.start_ns, process.wall_ns) = span.start_and_length();
        whole.cover(process.start_ns.saturating_add_unsigned(process.wall_ns), 0);
        // A process in an agent's file can be far older than the file.
        if !has_start {
            whole.cover(process.start_ns, 0);
        }
    }
    (summary.start_ns, summary.wall_ns) = whole.start_and_length();
    for process in &mut summary.processes[listed..] {
        apportion(process, summary.start_ns);
        summary.cpu_ns = summary.cpu_ns.saturating_add(process.cpu_ns);
    }
    summary.lost.other = summary
        .lost
        .other
        .saturating_add(lost.saturating_sub(summary.lost.calls()));
    Ok(Recovered {
        processes,
        mixes_hosts,
    })
}

/// Takes them from the row that was saved last.
fn recover_activity(batch: &Batch, row: usize, summary: &mut Summary) -> Result<(), Fault> {
    let positive = |column| {
        batch
            .float(column, row)
            .filter(|it| it.is_finite() && *it > 0.0)
            .unwrap_or(0.0)
    };
    if positive(CoreFlops) > summary.cpu.core_flops {
        summary.cpu = Cpu {
            model: batch.text(CpuModel, row).into(),
            vector_bits: batch.or_zero(VectorBits, row)?,
            core_flops: positive(CoreFlops),
            threads_per_core: batch.or_zero(ThreadsPerCore, row)?,
        };
    }
    let (ran_ns, idle_ns) = (
        batch.or_zero(TraceRan, row)?,
        batch.or_zero(TraceIdle, row)?,
    );
    if (ran_ns, idle_ns) > (summary.activity.ran_ns, summary.activity.idle_ns) {
        summary.activity = Activity {
            ran_ns,
            idle_ns,
            queued_ns: batch.or_zero(TraceQueued, row)?,
            denied_ns: batch.or_zero(TraceDenied, row)?,
            starved_ns: batch.or_zero(TraceStarved, row)?,
            copy_ns: batch.or_zero(TraceCopy, row)?,
            threads: batch.or_zero(TraceThreads, row)?,
            cpus: positive(TraceCpus),
            cpu_ids: batch.text(TraceCpuIds, row).into(),
            ..Activity::default()
        };
    }
    Ok(())
}

/// A row's totals count from the process's start. How much came before the trace's, only the footer
/// said, so they are taken to have grown evenly.
fn apportion(process: &mut Process, start_ns: i64) {
    let before_ns = start_ns.saturating_sub(process.start_ns).max(0);
    let share = (before_ns as f64 / process.wall_ns.max(1) as f64).min(1.0);
    for (own, earlier) in [
        (&mut process.cpu_ns, &mut process.earlier_cpu_ns),
        (
            &mut process.unattributed_ns,
            &mut process.earlier_unattributed_ns,
        ),
    ] {
        *earlier = ((*own as f64 * share) as u64).min(*own);
        *own -= *earlier;
    }
}

fn process_of(batch: &Batch, row: usize) -> Result<Process, Fault> {
    let text = |column| batch.text(column, row).to_owned();
    Ok(Process {
        pid: batch.required(Pid, row)?,
        ppid: batch.or_zero(Ppid, row)?,
        user: text(User),
        cgroup: text(Cgroup),
        container: text(Container),
        job: text(Job),
        group: text(Group),
        rank: (batch.or_zero::<u8>(IsRank, row)? != 0).then_some(batch.or_zero(Rank, row)?),
        main_script: Some(text(MainScript)).filter(|script| !script.is_empty()),
        program: text(Program),
        script: Some(text(Script)).filter(|script| !script.is_empty()),
        command_hash: text(CommandHash),
        forked: batch.or_zero::<u8>(Forked, row)? != 0,
        saw_start: batch.or_zero::<u8>(SawStart, row)? != 0,
        cpus: batch
            .float(Cpus, row)
            .filter(|cpus| cpus.is_finite() && *cpus > 0.0)
            .unwrap_or(0.0),
        ..Process::default()
    })
}
