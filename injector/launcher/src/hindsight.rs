//! The verdict that a finished run supports.

use std::collections::BTreeMap;

use gpu_offload_common::command::Identity;
use gpu_offload_common::profile::Profile;
use gpu_offload_common::verdict::{Kernel, Verdict};
use gpu_offload_common::{Reason, Routine};
use gpu_offload_state::{Ledger, Process};

use crate::launch::Job;

/// With no arguments, these do something else every time.
const INTERPRETERS: [&str; 9] = [
    "python",
    "ipython",
    "R",
    "octave",
    "octave-cli",
    "bash",
    "sh",
    "zsh",
    "julia",
];

/// The verdict, unless the run says nothing about the next one.
pub fn verdict(job: &Job, succeeded: bool, ledger: &Ledger, profile: &Profile) -> Option<Verdict> {
    let met = |reason| Routine::all().any(|routine| ledger.tally(routine).cpu(reason).get() > 0);
    if ledger.loaded.get() == 0 || met(Reason::NoGpu) {
        return None;
    }
    let (processes, startup_s) = (ledger.processes.entries(), profile.startup_s);
    let best_s = processes
        .iter()
        .map(|process| process.saving_s.get())
        .fold(0.0, f64::max);
    let reason = format!("A GPU that takes {startup_s:.2} s to start would save {best_s:.2} s.");
    // Forked children that found CUDA started ahead by their parent have not shown what they gain.
    if best_s > startup_s || met(Reason::Forked) {
        let verdict = Verdict::new(true, reason, to_warm(processes, startup_s), profile);
        return Some(Verdict {
            kernels: kernels(ledger),
            ..verdict
        });
    }
    let program = Identity::of(job.words, "".as_ref()).program;
    let unversioned = program.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
    let interactive = job.words.len() == 1 && INTERPRETERS.contains(&unversioned);
    (succeeded && !interactive).then(|| Verdict::new(false, reason, Vec::new(), profile))
}

/// The programs whose processes together repay their start-ups, and leave no work to forks.
fn to_warm(processes: &[Process], startup_s: f64) -> Vec<String> {
    let mut balances_s = BTreeMap::new();
    for process in processes {
        let saving_s = process.saving_s.get();
        *balances_s
            .entry(process.identity().program_key().to_owned())
            .or_insert(0.0) += match process.forked.get() {
            0 => saving_s - startup_s,
            _ if saving_s > startup_s => f64::NEG_INFINITY,
            _ => 0.0,
        };
    }
    balances_s
        .into_iter()
        .filter(|&(_, balance_s)| balance_s > 0.0)
        .map(|(key, _)| key)
        .collect()
}

fn kernels(ledger: &Ledger) -> Vec<Kernel> {
    let kinds = Routine::all().flat_map(|routine| [(routine, false), (routine, true)]);
    kinds
        .filter(|&(routine, vectors)| {
            ledger.tally(routine).worth_warming[usize::from(vectors)].get() > 0
        })
        .map(|(routine, vectors)| Kernel {
            routine: routine.to_string(),
            vectors,
        })
        .collect()
}
