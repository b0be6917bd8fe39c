//! Whether a whole run gains, and which of its programs should start the GPU early.

use std::collections::BTreeSet;

use gpu_offload_model::Model;

/// A smaller speed-up is lost in the variation between runs.
pub const LEAST_SPEEDUP: f64 = 1.05;
const GAIN_PER_RISK: f64 = 4.0;

/// Whether offloading pays for a run of `cpu_wall_s`. It must gain noticeably, and far more than it
/// would lose at its slowest.
pub fn verdict(cpu_wall_s: f64, predicted_s: f64, slowest_s: f64) -> bool {
    let (gain_s, risk_s) = (cpu_wall_s - predicted_s, slowest_s - cpu_wall_s);
    cpu_wall_s > LEAST_SPEEDUP * predicted_s && gain_s > GAIN_PER_RISK * risk_s
}

/// The programs that should start the server as they begin, given each process's program and what a
/// GPU that is ready would save it. One start serves them all, forks included.
pub fn early_starters<'a>(
    model: &Model,
    savings_s: impl Iterator<Item = (&'a str, f64)> + Clone,
) -> BTreeSet<String> {
    let gaining = savings_s.filter(|&(_, saving_s)| saving_s > 0.0);
    let repays = gaining.clone().map(|(_, saving_s)| saving_s).sum::<f64>() > model.startup_s();
    gaining
        .filter(|_| repays)
        .map(|(key, _)| key.to_owned())
        .collect()
}
