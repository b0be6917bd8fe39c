//! What limits an estimate: all that the trace missed, and all that was assumed.

use std::collections::BTreeSet;

use gpu_offload_common::profile::Profile;
use gpu_offload_common::{Reason, Shape};
use gpu_offload_format::{Cut, Reach, Source};

use crate::break_even::timed_to;
use crate::estimate::Estimate;
use crate::render::units::{count, percent, seconds};
use crate::routines::reach_words;
use crate::workload::{Trace, Workload};

/// Less of the run than this is not worth a note.
const NOTABLE_SHARE: f64 = 0.01;

pub(crate) fn notes(workload: &Workload, estimate: &Estimate, profile: &Profile) -> Vec<String> {
    let mut notes = about_machine(workload, estimate);
    notes.extend(about_calls(workload, estimate));
    notes.extend(about_ranks(workload, estimate));
    notes.extend(about_profile(estimate, profile));
    notes.extend(about_traces(workload));
    notes
}

fn about_machine(workload: &Workload, estimate: &Estimate) -> Vec<String> {
    let starved = (estimate.starved_s > 0.0).then(|| {
        format!(
            "The machine was busy, and the program was starved of CPU: threads that wanted one had it {} of the \
             time. About {} is taken off the traced times for that. A trace on a quiet machine is surer.",
            percent(estimate.baseline.cpu_share.unwrap_or(1.0)),
            seconds(estimate.starved_s)
        )
    });
    let idle = (estimate.idle_s > 0.0).then(|| {
        format!(
            "The program was idle for {} of {}, which is left out. With it, the whole run would take {}.",
            seconds(estimate.idle_s),
            seconds(estimate.wall_s),
            seconds(estimate.predicted_wall_s)
        )
    });
    let unsampled = workload.traces.iter().find_map(|it| it.summary.unsampled.as_ref()).map(|why| {
        format!(
            "Threads could not be sampled ({why}), so the time outside calls is not named. Set \
             kernel.perf_event_paranoid to 2, allow perf_event_open in the container, or trace as root."
        )
    });
    [starved, idle, unsampled].into_iter().flatten().collect()
}

fn about_calls(workload: &Workload, estimate: &Estimate) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note = |part_s: f64, what: &str| {
        if estimate.share(part_s) >= NOTABLE_SHARE {
            notes.push(format!(
                "{} ({}) {what}",
                seconds(part_s),
                percent(estimate.share(part_s))
            ));
        }
    };
    for &reach in Reach::ALL.iter().filter(|reach| !reach.is_reached()) {
        let what = format!("is in calls that are not credited: {}.", reach_words(reach));
        note(workload.covered_s(|kind| kind.reach == reach), &what);
    }
    note(
        workload.covered_s(|kind| kind.reach == Reach::Proxy),
        "is in a statically linked program. Put `gpu-offload run` directly before that program, and not \
         before a script or mpirun. It cannot be attached, and its arrays are copied once more.",
    );
    note(
        estimate.spent.unexplained_s,
        "is inside BLAS libraries but not credited, since the trace does not show what calls it is of.",
    );
    note(
        workload.covered_s(|kind| kind.cut == Cut::End),
        "is in calls whose end was not seen. Only that much of them is counted.",
    );
    note(
        workload.paused_s,
        "for which the tracer paused the command is left out of all times.",
    );
    let keeping = estimate
        .routines
        .iter()
        .filter(|row| row.bytes_spared > row.bytes_moved / 10.0);
    note(
        (keeping.map(|row| row.cpu_s).sum::<f64>() / workload.overlap())
            .min(estimate.spent.calls_s),
        "is in calls whose matrices seem not to change, and would stay on the GPU. The trace compares \
         only a few entries, and keeping needs Linux 6.7 and memory that only the program writes. \
         The slow end of the range is without it.",
    );
    note(
        estimate.copy_saving_s,
        "would be saved on NumPy's copies around its solvers, which `run` shares among threads. \
         The slow end of the range is without that.",
    );
    let callers: u32 = workload
        .processes
        .iter()
        .map(|process| process.callers)
        .sum();
    let added_s: f64 = estimate.routines.iter().map(|row| row.cpu_s).sum();
    if callers > 1 && added_s > 1.1 * estimate.spent.calls_s {
        notes.push(format!(
            "Calls from {callers} threads or processes overlap, and would share {}. The table \
             adds up their times; the prediction does not.",
            match workload.gpus() {
                1 => "one GPU".into(),
                gpus => format!("{gpus} GPUs"),
            }
        ));
    }
    notes
}

/// Each rank of a parallel job can have a trace, and so a verdict, of its own.
fn about_ranks(workload: &Workload, estimate: &Estimate) -> Option<String> {
    let ranks = BTreeSet::from_iter(workload.processes.iter().filter_map(|it| it.facts.rank));
    let rank = ranks
        .first()
        .filter(|_| ranks.len() == 1 && estimate.pays)?;
    Some(format!(
        "This is for rank {rank} alone. If its job has others, they would share the GPU: give \
         `gpu-offload estimate` the folder with all their traces."
    ))
}

/// Names the routines that matter and whose calls are over four times the largest order timed.
fn about_profile(estimate: &Estimate, profile: &Profile) -> Option<String> {
    let priced = ["gpu", Reason::SmallGain.key(), Reason::StartUp.key()];
    let rows = estimate.routines.iter();
    let rows = rows.filter(|row| priced.contains(&row.route) && estimate.share(row.cpu_s) >= 0.05);
    let guessed = rows.filter_map(|row| {
        let (routine, vectors) = (row.largest.routine, row.largest.vectors());
        let n = timed_to(profile, routine, vectors)?;
        let beyond = row.largest.ops() > Shape::typical(routine, vectors, 4 * n).ops();
        beyond.then(|| format!("{routine} only up to n = {n}"))
    });
    let guessed = Vec::from_iter(guessed.collect::<BTreeSet<_>>());
    (!guessed.is_empty()).then(|| {
        format!(
            "The profile has timed {}, so the GPU's times for these much larger calls are \
             guesses, and may be wrong by more than the range allows.",
            guessed.join(", and ")
        )
    })
}

fn about_traces(workload: &Workload) -> Vec<String> {
    let traces = &workload.traces;
    let any = |test: fn(&Trace) -> bool| traces.iter().any(test);
    let total = |each: fn(&Trace) -> u64| traces.iter().map(each).fold(0, u64::saturating_add);
    let error_s = traces
        .iter()
        .map(|trace| trace.variance_s2)
        .sum::<f64>()
        .sqrt();
    let sampled = format!(
        "Frequent calls were sampled, to limit the tracer's overhead. The time in calls has a \
         standard error of {}.",
        seconds(error_s)
    );
    let hosts = traces.iter().map(|trace| &trace.summary.host);
    let hosts: BTreeSet<_> = hosts.filter(|host| !host.is_empty()).collect();
    let conditions = [
        (
            hosts.len() > 1,
            "The traces are from several hosts, and are taken as one job, with GPUs on each.",
        ),
        (
            any(|trace| trace.summary.source == Source::Attach),
            "The trace began while the program was running: the estimate is for the traced part.",
        ),
        (
            any(|trace| trace.summary.command_unfinished),
            "The command failed, was interrupted, outlasted the trace or left work in the \
             background: the estimate is for the traced part.",
        ),
        (
            any(|trace| !trace.summary.complete),
            "The recorder did not finish, so the end of the run is missing.",
        ),
        (
            any(|trace| trace.rewritten),
            "Another tool rewrote the trace. Rows that it dropped count as time outside BLAS, and \
             without the footer or the column trace_wall_ns the run is taken to last from first row to last.",
        ),
        (
            any(|trace| trace.lacks_flags),
            "The column flags is missing, so eigenvectors and singular vectors are assumed.",
        ),
        (any(|trace| trace.sampled), sampled.as_str()),
    ];
    let counts = [
        (
            total(|trace| trace.summary.lost.calls()),
            "Calls that were lost while recording",
        ),
        (
            workload.repeated_rows,
            "Rows that repeat those of another file",
        ),
        (
            total(|trace| trace.unknown_rows),
            "Rows of routines that this release does not know",
        ),
        (
            total(|trace| trace.summary.lost.skipped_files),
            "Libraries that could not be probed",
        ),
        (
            total(|trace| trace.summary.lost.skipped_processes),
            "Processes that could not be followed",
        ),
    ];
    let holding = conditions.into_iter().filter(|&(holds, _)| holds);
    let missing = counts.into_iter().filter(|&(number, _)| number > 0);
    holding
        .map(|(_, note)| note.to_owned())
        .chain(missing.map(|(number, what)| format!("{what} are not counted: {}.", count(number))))
        .collect()
}
