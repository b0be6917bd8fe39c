//! Which programs of a job should start the GPU ahead of their first large call.

use std::collections::{BTreeMap, BTreeSet};

use gpu_offload_common::policy::Level;

use super::Replay;

impl Replay<'_> {
    /// What each process would save on a GPU that costs nothing to start and is its alone.
    pub fn gains(&self, level: Level) -> Vec<f64> {
        let mut gains = vec![0.0; self.workload.processes.len()];
        for call in self.workload.calls.iter().filter(|call| call.count > 0.0) {
            if let Some(Ok(price)) = &self.prices[call.kind as usize] {
                let ((cpu_s, calls), gpu_s) = (price.measure(call), price.candidate.times.gpu_s);
                if level.accepts(cpu_s, gpu_s) {
                    let process = self.workload.threads[call.thread as usize].process;
                    gains[process] += calls * (cpu_s - gpu_s);
                }
            }
        }
        gains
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
                _ => 0.0,
            };
        }
        let paying = net_s.into_iter().filter(|&(_, net_s)| net_s > 0.0);
        paying.map(|(key, _)| key.to_owned()).collect()
    }
}
