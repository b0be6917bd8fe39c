//! The verdict that a finished run supports.

use gpu_offload_common::Routine;
use gpu_offload_common::policy;
use gpu_offload_common::profile::{Model, Profile};
use gpu_offload_common::verdict::{Kernel, Verdict};
use gpu_offload_protocol::Ledger;

/// The verdict of a run that took `wall_s`, and `cpu_s` of CPU time.
pub fn of_run(ledger: &Ledger, wall_s: f64, cpu_s: f64, profile: &Profile) -> Verdict {
    let (model, entries) = (Model::new(profile), ledger.processes.entries());
    let identities = Vec::from_iter(entries.iter().map(|entry| entry.identity()));
    let seconds = |ns: u64| ns as f64 * 1e-9;
    let savings_s = (identities.iter().zip(entries))
        .map(|(it, entry)| (it.program_key(), entry.saving_s.get()));
    let early = policy::early_starters(&model, savings_s.clone());
    let (saving_s, startup_s) = (
        savings_s.map(|(_, it)| it).fold(0.0, f64::max),
        model.startup_s(),
    );

    // Time for which the job slept, as a notebook does between cells, is not run time.
    let gpu_s: f64 = Routine::all().map(|it| ledger.tally(it).gpu_s.get()).sum();
    let wall_s = wall_s.min(cpu_s + gpu_s + seconds(ledger.start_up_wait_ns.get()));
    let cpu_wall_s =
        wall_s + seconds(ledger.best_saving_ns.get()) - seconds(ledger.start_up_wait_ns.get());
    let predicted_s = cpu_wall_s - saving_s + startup_s;
    let pays = policy::verdict(cpu_wall_s, predicted_s, predicted_s);
    let reason = format!("A GPU that takes {startup_s:.2} s to start would save {saving_s:.2} s.");
    let mut verdict = Verdict::new(pays, reason, Vec::new(), profile);
    if pays {
        (verdict.warm, verdict.kernels) = (Vec::from_iter(early), kernels(ledger));
    }
    Verdict {
        is_learned: true,
        ..verdict
    }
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
