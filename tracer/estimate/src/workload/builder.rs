//! Reading traces into a workload.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use gpu_offload_common::{Problem, Shape};
use gpu_offload_format::{self as format, Cut, Duplicates, Library, Reader, Source, Summary};
use rustc_hash::FxHashMap;

use super::kinds::Kinds;
use super::selection::Selection;
use super::{BLOCK, Call, Cover, Kind, Process, Thread, Total, Trace, Workload, idleness, threads};

/// Gathers traces: for each its summary, then its rows in any order.
#[derive(Debug, Default)]
pub struct Builder {
    workload: Workload,
    kinds: Kinds,
    /// The kinds of the last calls, which have no number yet.
    unnumbered: Vec<Kind>,
    /// When the first trace began, by a clock that is never set and by the latest trace's.
    first_ns: Option<i64>,
    origin_ns: i64,
    /// The first and last instant of each trace.
    windows: Vec<(f64, f64)>,
    /// The place among all processes of each of the latest trace's.
    places: Vec<usize>,
    /// The place among all libraries of each of the latest trace's.
    library_places: Vec<u16>,
    /// The place of each process by `process_id`, for the agent's files, each of which holds a piece of a process.
    by_id: FxHashMap<String, usize>,
    hosts: FxHashMap<String, usize>,
    threads: FxHashMap<(usize, u32), u32>,
}

impl Workload {
    /// Reads trace files, and the `.parquet` files in and below folders, as far as `selection` chooses them.
    pub fn read(paths: &[PathBuf], selection: &Selection) -> Result<Self, Problem> {
        let mut builder = Builder::default();
        let (files, mut duplicates) = (trace_files(paths)?, Duplicates::default());
        let mut passed_over = Vec::new();
        for path in &files {
            let mut reader = Reader::open(path)?;
            let mut summary = reader.summary().clone();
            let chosen = (!selection.is_everything()).then(|| selection.apply(&mut summary));
            if let Some(None) = chosen {
                passed_over.push(summary);
                continue;
            }
            builder.begin(summary);
            duplicates.begin(reader.summary());
            let mut repeated_rows = 0;
            let unknown_rows = reader.for_each(|call| {
                let is_new = files.len() == 1 || duplicates.is_new(call);
                match &chosen {
                    _ if !is_new => repeated_rows += 1,
                    Some(Some(chosen)) => chosen.row(call).iter().for_each(|it| builder.push(it)),
                    _ => builder.push(call),
                }
            })?;
            let Workload { traces, .. } = &mut builder.workload;
            // A file with no new row would only repeat the original's notes and lost calls.
            if repeated_rows > 0 && repeated_rows + unknown_rows == reader.rows() {
                traces.pop();
            } else if let Some(trace) = traces.last_mut() {
                (trace.unknown_rows, trace.rewritten) = (unknown_rows, reader.is_rewritten());
            }
            builder.workload.repeated_rows += repeated_rows;
        }
        drop(duplicates);
        if passed_over.len() == files.len() {
            return Err(selection.emptiness(&passed_over));
        }
        Ok(builder.finish())
    }
}

impl Builder {
    /// Begins another trace.
    pub fn begin(&mut self, mut summary: Summary) {
        let first_ns = summary.start_ns.saturating_sub(summary.clock_step_ns);
        self.origin_ns =
            (self.first_ns.get_or_insert(first_ns)).saturating_add(summary.clock_step_ns);
        let origin_ns = self.origin_ns;
        let span = |start_ns, wall_ns: u64| {
            let start_s = since(origin_ns, start_ns);
            (start_s, start_s + wall_ns as f64 * 1e-9)
        };
        let window = span(summary.start_ns, summary.wall_ns);
        self.windows.push(window);

        let next = self.hosts.len();
        let host = *self.hosts.entry(summary.host.clone()).or_insert(next);
        let processes = &mut self.workload.processes;
        let listed = std::mem::take(&mut summary.processes);
        let ids: Vec<_> = listed.iter().map(|it| summary.process_id(it)).collect();
        let mut by_pid = FxHashMap::<u32, Vec<(i64, usize)>>::default();
        self.places.clear();
        for (facts, id) in listed.into_iter().zip(&ids) {
            let (start_s, end_s) = span(summary.start_of(&facts), facts.wall_ns);
            let [start_s, end_s] = [start_s, end_s].map(|at| at.clamp(window.0, window.1));
            let place = self.by_id.get(id).copied().unwrap_or(processes.len());
            let with_its_pid = by_pid.entry(facts.pid).or_default();
            with_its_pid.push((facts.start_ns, place));
            self.places.push(place);
            let piece = Process {
                facts,
                start_s,
                end_s,
                parent: None,
                host,
                gpu: host,
                callers: 0,
                calls_s: 0.0,
            };
            match processes.get_mut(place) {
                Some(process) => process.join(&piece),
                None => processes.push(piece),
            }
        }
        self.by_id
            .extend(ids.into_iter().zip(self.places.iter().copied()));
        for &place in &self.places {
            let Process { facts, parent, .. } = &mut processes[place];
            // A pid may have been reused, and `exec` makes two processes of one.
            let candidates = by_pid.get(&facts.ppid).filter(|_| facts.ppid != facts.pid);
            let older = candidates
                .into_iter()
                .flatten()
                .filter(|(at, _)| *at <= facts.start_ns);
            *parent = parent.or(older.max().map(|&(_, index)| index));
        }
        let known = &mut self.workload.libraries;
        let place = |library: Library| {
            let place = known.iter().position(|it| it.path == library.path);
            let place = place.unwrap_or(known.len());
            match known.get_mut(place) {
                Some(it) if it.kernel.is_empty() => *it = library,
                Some(_) => {}
                None => known.push(library),
            }
            place.try_into().unwrap_or(u16::MAX)
        };
        self.library_places = summary.libraries.iter().cloned().map(place).collect();
        if summary.cpu.core_flops > self.workload.cpu.core_flops {
            self.workload.cpu = summary.cpu.clone();
        }
        let own = self.places.iter().map(|&place| &processes[place]);
        let commands = commands(own, &summary);
        self.workload.traces.push(Trace {
            summary,
            commands,
            ..Trace::default()
        });
    }

    /// Adds a row of the latest trace, whose summary must list the row's process.
    pub fn push(&mut self, row: &format::Call) {
        let Workload {
            calls,
            threads,
            processes,
            traces,
            ..
        } = &mut self.workload;
        let process = self.places.get(row.process as usize);
        let (Some(trace), Some(&process)) = (traces.last_mut(), process) else {
            return;
        };
        let caller = &mut processes[process];
        // The time of a nested call is part of its caller's, and the shim leaves it alone.
        if row.depth > 0 || row.weighted_count() <= 0.0 {
            return;
        }
        caller.calls_s += row.weighted_ns() * 1e-9;
        trace.sampled |= row.weight != 1.0 || row.cut == Cut::Inferred;
        trace.variance_s2 += (row.error_ns as f64 * 1e-9).powi(2);

        let mut shape = row.shape;
        if shape.flags[0] == 0 && row.cut != Cut::Start {
            shape.flags = Shape::typical(shape.routine, true, 0).flags;
            trace.lacks_flags |= shape.flags[0] != 0;
        }
        let thread = *self.threads.entry((process, row.tid)).or_insert_with(|| {
            caller.callers += 1;
            threads.push(Thread {
                process,
                ..Thread::default()
            });
            threads.len() as u32 - 1
        });
        // Doubling would take up to twice the address space that the calls need.
        if calls.len() == calls.capacity() && calls.len() >= 1 << 16 {
            calls.reserve_exact(calls.len() / 8);
        }
        calls.push(Call {
            start_s: since(self.origin_ns, row.start_ns),
            seconds: (row.weighted_ns().min(u64::MAX as f64) * 1e-9) as f32,
            count: row.weighted_count().min(u64::MAX as f64) as f32,
            kind: 0,
            thread,
        });
        self.unnumbered.push(Kind {
            shape,
            repeats: row.repeats,
            reach: row.reach,
            cut: row.cut,
            library: (self.library_places.get(row.library as usize)).map_or(u16::MAX, |&it| it),
        });
        if self.unnumbered.len() == BLOCK {
            self.number_kinds();
        }
    }

    fn number_kinds(&mut self) {
        let calls = &mut self.workload.calls;
        let first = calls.len() - self.unnumbered.len();
        for (call, kind) in calls[first..].iter_mut().zip(&self.unnumbered) {
            call.kind = self.kinds.number(kind);
        }
        self.unnumbered.clear();
    }

    /// The workload of all the traces.
    pub fn finish(mut self) -> Workload {
        self.number_kinds();
        self.windows.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut watched = Cover::default();
        for &(start_s, end_s) in &self.windows {
            watched.add(start_s, end_s);
        }
        let mut workload = Workload {
            kinds: self.kinds.all,
            start_s: self.windows.first().map_or(0.0, |window| window.0),
            end_s: watched.until_s.max(0.0),
            wall_s: watched.seconds,
            ..self.workload
        };
        workload.totals = vec![Total::default(); workload.kinds.len()];
        for call in &workload.calls {
            let total = &mut workload.totals[call.kind as usize];
            total.calls += f64::from(call.count);
            total.seconds += f64::from(call.seconds);
        }
        leave_out_pauses(&mut workload);
        threads::arrange(&mut workload);
        idleness::allow_for(&mut workload);
        workload
    }
}

/// The tracer pauses a command for each library that it loads, which adds up over a Python
/// program's imports. That comes off the time before the first call, where nearly all of it lies.
fn leave_out_pauses(workload: &mut Workload) {
    let [Trace { summary, .. }, others @ ..] = &workload.traces[..] else {
        return;
    };
    let is_one_run =
        (others.iter()).all(|it| it.summary.start_ns.abs_diff(summary.start_ns) < 1000);
    if !is_one_run || summary.source != Source::Command || summary.paused_ns >= summary.wall_ns {
        return;
    }
    let resumed_s = workload.start_s + summary.paused_ns as f64 * 1e-9;
    let starts_s = workload.calls.iter().map(|call| call.start_s);
    let start_s = starts_s.fold(resumed_s, f64::min).max(workload.start_s);
    workload.paused_s = start_s - workload.start_s;
    workload.wall_s -= workload.paused_s;
    workload.start_s = start_s;
    for process in &mut workload.processes {
        process.start_s = process.start_s.max(start_s);
        process.end_s = process.end_s.max(start_s);
    }
}

/// The hashes of the processes with no traced parent. A command that was launched is the first
/// of them, since a trace leaves out the shells between it and its descendants.
fn commands<'a>(processes: impl Iterator<Item = &'a Process>, summary: &Summary) -> Vec<String> {
    let orphans = processes.filter(|process| process.parent.is_none());
    let mut roots: Vec<_> = orphans.map(|process| &process.facts).collect();
    roots.sort_by_key(|facts| facts.start_ns);
    if matches!(summary.source, Source::Command | Source::Measure) && !summary.is_rebuilt {
        roots.truncate(1);
    }
    // A program that replaces itself by `exec` is still the command that was typed.
    let mut pids = HashSet::new();
    roots.retain(|facts| pids.insert(facts.pid));
    roots
        .iter()
        .map(|facts| facts.command_hash.clone())
        .collect()
}

fn since(origin_ns: i64, at_ns: i64) -> f64 {
    at_ns.saturating_sub(origin_ns) as f64 * 1e-9
}

/// The files that `paths` stand for, each once.
fn trace_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Problem> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        search(path, &mut files).map_err(|error| {
            let cause = format!("cannot list {}: {error}", path.display());
            Problem::new(
                cause,
                "check the permissions of that folder and those in it",
            )
        })?;
        if files.len() == before {
            let cause = format!("{} holds no .parquet file", path.display());
            return Err(Problem::new(cause, "name a trace, or a folder of traces"));
        }
        files[before..].sort();
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    Ok(files)
}

fn search(folder: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let path = entry.path();
        // Hidden names are for files that are not yet whole, as the agent and Spark have them.
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        // `file_type` does not follow links, so a loop of them cannot trap the search.
        if entry.file_type()?.is_dir() {
            search(&path, files)?;
        } else if path
            .extension()
            .is_some_and(|extension| extension == "parquet")
        {
            files.push(path);
        }
    }
    Ok(())
}
