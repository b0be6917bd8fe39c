//! What processes stand to gain at each level, and so which should start the GPU ahead.

use std::collections::{BTreeMap, BTreeSet};

use gpu_offload_common::policy::Level;

use super::{Prices, Replay};
use crate::workload::Workload;

/// For each process and level, the calls that this level is the first to accept. The last place is
/// for those that none accepts.
pub(super) struct Gains(Vec<[Gain; 11]>);

#[derive(Clone, Copy)]
struct Gain {
    saving_s: f64,
    /// When the first of them began.
    from_s: f64,
}

impl Gains {
    pub fn new(workload: &Workload, prices: &Prices) -> Self {
        let none = Gain {
            saving_s: 0.0,
            from_s: f64::INFINITY,
        };
        let mut gains = vec![[none; 11]; workload.processes.len()];
        for call in workload.calls.iter().filter(|call| call.count > 0.0) {
            if let Ok(offer) = prices.offer(call) {
                let process = workload.threads[call.thread as usize].process;
                let gain = &mut gains[process][usize::from(offer.refusals)];
                // A call cut off at its very start saves nothing, but still starts the GPU.
                gain.saving_s += offer.saving_s.max(f64::MIN_POSITIVE);
                gain.from_s = gain.from_s.min(call.start_s);
            }
        }
        Self(gains)
    }
}

impl Replay<'_> {
    /// What each process would save on a GPU that costs nothing to start and is its alone.
    pub fn gains(&self, level: Level) -> impl Iterator<Item = f64> {
        self.accepted(level)
            .map(|gains| gains.iter().map(|gain| gain.saving_s).sum())
    }

    /// When each process first makes a call that gains, which for some is never.
    pub(super) fn first_gains_s(&self, level: Level) -> impl Iterator<Item = f64> {
        let first_s = |gains: &[Gain]| {
            gains
                .iter()
                .map(|gain| gain.from_s)
                .fold(f64::INFINITY, f64::min)
        };
        self.accepted(level).map(first_s)
    }

    fn accepted(&self, level: Level) -> impl Iterator<Item = &[Gain]> {
        self.gains
            .0
            .iter()
            .map(move |gains| &gains[..level.get().into()])
    }

    /// The programs whose processes together gain more than their start-ups cost. One whose forks
    /// would offload is left out, because starting CUDA ahead would shut them out.
    pub(super) fn warm_programs(&self, level: Level) -> BTreeSet<String> {
        let processes = &self.workload.processes;
        let mut net_s = BTreeMap::<&str, f64>::new();
        let figures = self.gains(level).zip(self.slowdowns_ahead(level));
        for (process, (gain_s, slowdown)) in processes.iter().zip(figures) {
            let surplus_s = gain_s - slowdown * self.model.startup_s();
            *net_s.entry(process.key()).or_default() += match process.facts.forked {
                true if gain_s > self.model.startup_s() => f64::NEG_INFINITY,
                false if gain_s > 0.0 => surplus_s,
                false => -self.exit_s(process),
                true => 0.0,
            };
        }
        let paying = net_s.into_iter().filter(|&(_, net_s)| net_s > 0.0);
        paying.map(|(key, _)| key.to_owned()).collect()
    }
}
