//! When each process starts the GPU, and what that and its exit cost it.

use std::collections::BTreeSet;

use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::Crowd;
use gpu_offload_format::Source;

use super::Replay;
use crate::workload::Process;

/// The shim starts the GPU at a process's first sign of BLAS. In Python that is a call which ends
/// NumPy's import, and which no trace has. It came after 0.15 s on one host and 0.37 s on another.
const PYTHON_IMPORTS_S: f64 = 0.3;

/// The GPU's start and end in one process, beyond what its router charges for them.
#[derive(Clone, Copy)]
pub(super) struct Startup {
    /// When a start in the background begins, in the trace's time. Without one, the router charges
    /// what a lone process pays.
    pub ahead_from_s: Option<f64>,
    pub starting_s: f64,
    pub exit_s: f64,
}

impl Replay<'_> {
    /// What starting the GPU ahead adds to a lone process's end: CUDA is torn down, once it has started.
    pub(super) fn exit_s(&self, process: &Process) -> f64 {
        let left_s = process.end_s - from_s(process);
        self.model.exit_s().max(self.model.startup_s() - left_s)
    }

    /// For each process, when the `warm` programs start the GPU ahead.
    pub(super) fn startups(&self, level: Level, warm: &BTreeSet<String>) -> Vec<Startup> {
        let (model, processes) = (&self.model, &self.workload.processes);
        let is_ahead = |process: &Process| !process.facts.forked && warm.contains(process.key());
        let users = processes.iter().zip(self.gains(level));
        let users =
            users.filter(|&(process, gain_s)| is_ahead(process) || gain_s > model.startup_s());
        let users = Vec::from_iter(users.map(|(process, _)| process));
        // A trace of running processes cuts their lives off together, which makes no crowd.
        let mut traces = self.workload.traces.iter();
        let whole = !traces.any(|trace| trace.summary.source == Source::Attach);
        let starts = users.iter().filter(|it| whole || it.facts.saw_start);
        let starts = Crowd::new(starts.map(|it| from_s(it)), model.starting_s());
        let ends = users.iter().filter(|it| whole || it.facts.saw_exit);
        let ends = Crowd::new(ends.map(|it| it.end_s), model.starting_s());

        let startup = |process: &Process| {
            let starting_s = model.starting_s() * starts.slowdown_at(from_s(process));
            let exit_s = model.exit_s() * ends.slowdown_at(process.end_s);
            match is_ahead(process) {
                true => Startup {
                    ahead_from_s: Some(from_s(process)),
                    starting_s,
                    exit_s: exit_s.max(self.exit_s(process)),
                },
                false => Startup {
                    ahead_from_s: None,
                    starting_s: starting_s - model.starting_s(),
                    exit_s: exit_s - model.exit_s(),
                },
            }
        };
        processes.iter().map(startup).collect()
    }
}

/// A process that was running already is taken to have started the GPU as watching began.
fn from_s(process: &Process) -> f64 {
    let facts = &process.facts;
    let imports = facts.saw_start && !facts.forked && facts.program.starts_with("python");
    let delay_s = if imports { PYTHON_IMPORTS_S } else { 0.0 };
    (process.start_s + delay_s).min(process.end_s)
}
