//! The job's one server on its way through one scenario: when it has started, and what it has loaded.

use std::collections::BTreeSet;

use gpu_offload_common::Routine;
use gpu_offload_common::policy::{Readiness, SizeClass};
use gpu_offload_common::profile::Model;

use super::clock::later;
use super::scenario::Scenario;
use crate::workload::{Process, Workload};

/// The shim starts the server at a process's first sign of BLAS. In Python that is a call which ends
/// NumPy's import, and which no trace has. It came after 0.15 s on one host and 0.37 s on another.
const PYTHON_IMPORTS_S: f64 = 0.3;

pub(super) struct Server {
    starting_s: f64,
    gpu_factor: f64,
    /// When an early start begins, in the trace's time.
    early_s: Option<f64>,
    /// Whether that overlaps with the program's own work.
    overlaps: bool,
    /// In predicted time, when it has started, and has loaded the kernels needed so far.
    ready_s: Option<[f64; 2]>,
    loaded: BTreeSet<(Routine, bool)>,
}

impl Server {
    /// The programs named in `early` start it as they begin.
    pub fn new(
        model: &Model,
        scenario: Scenario,
        workload: &Workload,
        early: &BTreeSet<String>,
    ) -> Self {
        let starters =
            (workload.processes.iter()).filter(|it| !it.facts.forked && early.contains(it.key()));
        let early_s = starters.map(early_s).reduce(f64::min);
        Self {
            starting_s: model.startup_s() * scenario.gpu_factor,
            gpu_factor: scenario.gpu_factor,
            early_s,
            overlaps: early_s.is_some() && scenario.goes_well,
            ready_s: None,
            loaded: BTreeSet::new(),
        }
    }

    /// What a call finds that arrives at `at_s`, and in the trace at `traced_s`.
    #[inline]
    pub fn readiness(&mut self, traced_s: f64, at_s: f64) -> Readiness {
        if let (None, Some(early_s), true) = (self.ready_s, self.early_s, self.overlaps) {
            self.ready_s = Some([at_s - (traced_s - early_s).max(0.0) + self.starting_s; 2]);
        }
        match self.ready_s {
            Some([started_s, _]) if started_s > at_s => Readiness::Starting(started_s - at_s),
            None if self.early_s.is_none() => Readiness::Cold,
            _ => Readiness::Ready,
        }
    }

    #[inline]
    pub fn has_started(&self, at_s: f64) -> bool {
        self.ready_s.is_some_and(|[started_s, _]| started_s <= at_s)
    }

    /// When it has started, if it is needed at `at_s`.
    pub fn start(&mut self, at_s: f64) -> f64 {
        self.ready_s.get_or_insert([at_s + self.starting_s; 2])[0]
    }

    /// When a call that is ready at `at_s` has its kernels. `first_call_s` is zero unless it is the
    /// first such in its process.
    #[inline]
    pub fn load(&mut self, class: SizeClass, first_call_s: f64, at_s: f64) -> f64 {
        let Some([_, loaded_s]) = &mut self.ready_s else {
            return at_s;
        };
        if first_call_s > 0.0 && self.loaded.insert((class.routine, class.vectors)) {
            let from_s = if self.overlaps {
                *loaded_s
            } else {
                later(*loaded_s, at_s)
            };
            *loaded_s = from_s + first_call_s * self.gpu_factor;
        }
        later(*loaded_s, at_s)
    }
}

/// A process that was running already is taken to have started the server as watching began.
fn early_s(process: &Process) -> f64 {
    let imports = process.facts.saw_start && process.is_python();
    let delay_s = if imports { PYTHON_IMPORTS_S } else { 0.0 };
    (process.start_s + delay_s).min(process.end_s)
}
