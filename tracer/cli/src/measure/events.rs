//! From the lines of JSON that `gpu-offload-inject record` writes to a trace.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::BufRead;
use std::os::unix::process::parent_id;
use std::path::Path;

use gpu_offload_common::command::Key;
use gpu_offload_common::events::{CallEvent, Event, ProcessEvent, RunEvent};
use gpu_offload_common::store::Ending;
use gpu_offload_common::{Problem, Routine, Shape, machine};
use gpu_offload_format::{Call, Cpu, Cut, Library, Lost, Process, Source, Summary, Writer};
use gpu_offload_procfs::labels::Labels;
use gpu_offload_procfs::lineage::Lineage;
use gpu_offload_procfs::process::{self, Status};
use gpu_offload_procfs::users::Users;
use gpu_offload_profiler::{Profile, SeenCall, describe_cpu};

use super::unwritable;

pub(super) fn unreadable(error: &dyn Display) -> Problem {
    Problem::new(
        format!("cannot read the recorded calls: {error}"),
        "check that TMPDIR has room, and that gpu-offload and gpu-offload-inject are of one release",
    )
}

/// What the command has in common with this process, and with its launcher.
pub(super) struct Machine {
    cpu: Cpu,
    process: Process,
}

impl Machine {
    pub fn describe() -> Self {
        let (pid, launcher) = (std::process::id(), parent_id());
        let uid = Status::of("self").map_or(0, |it| it.number("Uid"));
        let Labels {
            cgroup,
            container,
            job,
        } = Labels::of(pid);
        let Lineage { group, rank, .. } = Lineage::of(launcher);
        let process = Process {
            uid,
            user: Users::default().name(uid),
            cgroup,
            container,
            job,
            group,
            rank,
            cpus: process::cpus(pid),
            saw_start: true,
            saw_exit: true,
            ..Process::default()
        };
        Self {
            cpu: describe_cpu(),
            process,
        }
    }
}

/// Writes the trace to `file`, which messages call `path`. Gives how the run ended,
/// and a warning if the shim could reach only a part of the command.
pub(super) fn convert(
    recording: impl BufRead,
    (machine, mut profile): (Machine, Profile),
    key: &Key,
    file: File,
    path: &Path,
) -> Result<(Ending, Option<String>), Problem> {
    let events = serde_json::Deserializer::from_reader(recording).into_iter();
    let mut events = events.map(|event| event.map_err(|error| unreadable(&error)));
    let Some(Event::Run(mut run)) = events.next().transpose()? else {
        return Err(unreadable(&"they do not begin with the run"));
    };
    let failed = |error| unwritable(path, &error);
    run.identity.hash = key.keyed(&run.identity.hash);
    let mut writer = Writer::new(file, summary(&run, machine)).map_err(failed)?;
    writer.summary.activity = profile.activity.clone();
    let mut by_pid = HashMap::from([(run.pid, vec![0])]);
    let mut has_calls = false;

    for event in events {
        match event? {
            Event::Run(_) => return Err(unreadable(&"they hold two runs")),
            Event::Process(mut event) => {
                event.identity.hash = key.keyed(&event.identity.hash);
                let places = by_pid.entry(event.pid).or_default();
                add_process(&mut writer.summary.processes, places, event);
            }
            Event::Call(event) => {
                has_calls = true;
                let places = by_pid.get(&event.pid).map_or(&[][..], Vec::as_slice);
                let (pid, caller) = (event.pid, event.caller);
                let Some(row) = row(&mut writer.summary, places, event) else {
                    writer.summary.lost.table_full += 1;
                    continue;
                };
                if row.depth == 0 {
                    profile.add_call(&SeenCall { row, pid, caller });
                }
                writer.push(row).map_err(failed)?;
            }
        }
    }
    const CURE: &str = "probes see every call: sudo gpu-offload-trace -- COMMAND";
    if let (Some(why), false) = (&run.not_injected, has_calls) {
        return Err(Problem::new(
            format!("cannot measure this command: {why}"),
            CURE,
        ));
    }
    profile.finish(&mut writer.summary);
    writer.finish().map_err(failed)?;
    let warning = (run.not_injected).map(|why| format!("Calls may be missing: {why}. But {CURE}"));
    Ok((Ending::of(!run.failed, has_calls), warning))
}

/// The command as it was typed is the first process, whether or not it makes calls itself.
fn summary(run: &RunEvent, machine: Machine) -> Summary {
    let (start_ns, wall_ns) = (run.start_unix_ns, run.wall_ns);
    let mut first = Process {
        pid: run.pid,
        start_ns,
        wall_ns,
        ..machine.process
    };
    first.set_identity(run.identity.clone());
    Summary {
        source: Source::Measure,
        host: machine::host_name(),
        cpu: machine.cpu,
        start_ns,
        wall_ns,
        cpu_ns: run.cpu_ns,
        command_unfinished: run.failed || run.left_running,
        processes: vec![first],
        lost: Lost {
            buffer_full: run.lost_calls,
            invalid: run.invalid_calls,
            ..Lost::default()
        },
        ..Summary::default()
    }
}

/// `places` are those of the earlier processes with the same pid.
fn add_process(processes: &mut Vec<Process>, places: &mut Vec<usize>, event: ProcessEvent) {
    let first = &processes[0];
    let mut process = Process {
        pid: event.pid,
        ppid: event.ppid,
        forked: event.forked,
        start_ns: event.start_unix_ns,
        wall_ns: (event.end_unix_ns - event.start_unix_ns)
            .try_into()
            .unwrap_or(0),
        cpu_ns: event.cpu_ns,
        threads: event.threads,
        rank: event.rank,
        ..first.clone()
    };
    process.set_identity(event.identity);
    if *places == [0] && first.ppid == 0 && first.command_hash == process.command_hash {
        processes[0] = Process {
            start_ns: first.start_ns,
            wall_ns: first.wall_ns,
            ..process
        };
        return;
    }
    // `exec` ends the program that had this pid.
    if let Some(earlier) = places.last().map(|&place| &mut processes[place]) {
        process.start_ns = process.start_ns.max(earlier.start_ns + 1000);
        earlier.wall_ns = earlier
            .wall_ns
            .min(process.start_ns.abs_diff(earlier.start_ns));
    }
    places.push(processes.len());
    processes.push(process);
}

fn row(summary: &mut Summary, places: &[usize], event: CallEvent) -> Option<Call> {
    let began = |&&place: &&usize| summary.processes[place].start_ns <= event.start_unix_ns;
    let process = *places.iter().rfind(began).or(places.first())?;
    let routine = Routine::from_name(&event.routine)?;
    let shape = Shape::new(routine, event.flags.as_bytes(), event.m, event.n, event.k)
        .with_batch(event.batch);

    let libraries = &mut summary.libraries;
    let known = libraries
        .iter()
        .position(|library| library.path == event.library);
    let library = known.unwrap_or_else(|| {
        libraries.push(Library {
            path: event.library,
            ..Library::default()
        });
        libraries.len() - 1
    });
    Some(Call {
        count: event.count,
        process: process as u32,
        tid: event.tid,
        depth: event.depth,
        repeats: event.repeats,
        library: library as u32,
        cut: if event.cut { Cut::End } else { Cut::None },
        ..Call::new(shape, event.start_unix_ns, event.duration_ns)
    })
}
