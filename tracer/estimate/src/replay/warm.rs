//! What processes stand to gain at each level, and so which should start the GPU ahead.

use std::collections::{BTreeMap, BTreeSet};

use gpu_offload_common::policy::Level;

use super::{Prices, Replay};
use crate::workload::Workload;

/// For each process and level, the saving on the calls that this level is the first to accept.
/// The last place is for those that none accepts.
pub(super) struct Gains(Vec<[f64; 11]>);

impl Gains {
    pub fn new(workload: &Workload, prices: &Prices) -> Self {
        let mut gains = vec![[0.0; 11]; workload.processes.len()];
        for call in workload.calls.iter().filter(|call| call.count > 0.0) {
            if let Ok(offer) = prices.offer(call) {
                let process = workload.threads[call.thread as usize].process;
                // A call cut off at its very start saves nothing, but still starts the GPU.
                gains[process][usize::from(offer.refusals)] +=
                    offer.saving_s.max(f64::MIN_POSITIVE);
            }
        }
        Self(gains)
    }
}

impl Replay<'_> {
    /// What each process would save on a GPU that costs nothing to start and is its alone.
    pub fn gains(&self, level: Level) -> impl Iterator<Item = f64> {
        self.gains
            .0
            .iter()
            .map(move |gains| gains[..level.get().into()].iter().sum())
    }

    /// The programs whose processes together gain more than their start-ups cost. One whose forks
    /// would offload is left out, because starting CUDA ahead would shut them out.
    pub(super) fn warm_programs(&self, level: Level) -> BTreeSet<String> {
        let processes = &self.workload.processes;
        let mut net_s = BTreeMap::<&str, f64>::new();
        for (process, gain_s) in processes.iter().zip(self.gains(level)) {
            let surplus_s = gain_s - self.model.startup_s();
            *net_s.entry(process.key()).or_default() += match process.facts.forked {
                true if surplus_s > 0.0 => f64::NEG_INFINITY,
                false if gain_s > 0.0 => surplus_s,
                false => -self.exit_s(process),
                true => 0.0,
            };
        }
        let paying = net_s.into_iter().filter(|&(_, net_s)| net_s > 0.0);
        paying.map(|(key, _)| key.to_owned()).collect()
    }
}
