//! What processes stand to gain at each level.

use gpu_offload_common::policy::Level;

use super::price::Prices;
use crate::workload::Workload;

/// For each process and level, the saving on the calls that this level is the first to accept. The
/// last place is for those that none accepts.
pub(super) struct Gains(Vec<[f64; 11]>);

impl Gains {
    pub fn new(workload: &Workload, prices: &Prices) -> Self {
        let mut gains = vec![[0.0; 11]; workload.processes.len()];
        for call in workload.calls.iter().filter(|call| call.count > 0.0) {
            if let Ok(offer) = prices.offer(call) {
                let process = workload.threads[call.thread as usize].process;
                // A call cut off at its very start saves nothing, but still starts the GPU.
                gains[process][usize::from(offer.refusals)] +=
                    f64::from(call.seconds) - offer.gpu_s + f64::MIN_POSITIVE;
            }
        }
        Self(gains)
    }

    /// Each process's program and saving, on a GPU that costs nothing to start and is its alone.
    pub fn at<'a>(
        &'a self,
        workload: &'a Workload,
        level: Level,
    ) -> impl Iterator<Item = (&'a str, f64)> + Clone {
        let savings_s = self
            .0
            .iter()
            .map(move |it| it[..level.get().into()].iter().sum());
        workload.processes.iter().map(|it| it.key()).zip(savings_s)
    }
}
