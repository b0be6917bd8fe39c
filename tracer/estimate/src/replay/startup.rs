//! When a process that starts the GPU ahead does so, and how long it and its exit take.

use gpu_offload_common::profile::Model;

use crate::workload::{Process, Workload};

/// The shim starts the GPU at a process's first sign of BLAS. In Python that is a call which ends
/// NumPy's import, and which no trace has. It came after 0.15 s on one host and 0.37 s on another.
const PYTHON_IMPORTS_S: f64 = 0.3;

/// The GPU's start and end in one process.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    /// When the start begins, in the trace's time.
    pub from_s: f64,
    pub starting_s: f64,
    pub exit_s: f64,
}

/// What a process's end takes longer, if it is alone: CUDA is torn down, once it has started.
pub(super) fn exit_s(model: &Model, process: &Process) -> f64 {
    let left_s = process.end_s - from_s(process);
    model.exit_s().max(model.startup_s() - left_s)
}

/// For each process, its start and end if it is among the `chosen`, which slow each other.
pub(super) fn plan(
    workload: &Workload,
    model: &Model,
    chosen: impl Fn(&Process) -> bool,
) -> Vec<Option<Ahead>> {
    let sorted = |time: fn(&Process) -> f64| {
        let processes = workload.processes.iter().filter(|process| chosen(process));
        let mut times = Vec::from_iter(processes.map(time));
        times.sort_by(f64::total_cmp);
        times
    };
    let (starts, ends) = (sorted(from_s), sorted(|process| process.end_s));
    // Processes count as simultaneous within the time of one start.
    let crowding = |times: &[f64], at_s: f64| {
        let first = times.partition_point(|&s| s < at_s - model.starting_s());
        let near = times[first..].partition_point(|&s| s <= at_s + model.starting_s());
        Model::crowding(near)
    };
    let ahead = |process: &Process| Ahead {
        from_s: from_s(process),
        starting_s: model.starting_s() * crowding(&starts, from_s(process)),
        exit_s: exit_s(model, process).max(model.exit_s() * crowding(&ends, process.end_s)),
    };
    let processes = workload.processes.iter();
    processes
        .map(|process| chosen(process).then(|| ahead(process)))
        .collect()
}

/// A process that was running already is taken to have started the GPU as watching began.
fn from_s(process: &Process) -> f64 {
    let imports = process.facts.saw_start && process.facts.program.starts_with("python");
    let delay_s = if imports { PYTHON_IMPORTS_S } else { 0.0 };
    (process.start_s + delay_s).min(process.end_s)
}
