//! How much GPU memory to ask for.

use gpu_offload_common::profile::Model;

use crate::replay::Fate;
use crate::workload::{Call, Kind, Workload};

/// For each kind that goes to the GPU, how many times its arrays' size it needs there.
pub(crate) struct MemoryNeed(Vec<u8>);

impl MemoryNeed {
    pub fn new(kinds: &[Kind]) -> Self {
        Self(vec![0; kinds.len()])
    }

    /// A kept matrix leaves as much free as it takes.
    pub fn add(&mut self, call: &Call, fate: Fate) {
        if let Fate::Gpu { spared_bytes, .. } = fate {
            let times = &mut self.0[call.kind as usize];
            *times = (*times).max(1 + u8::from(spared_bytes > 0.0));
        }
    }

    /// The largest call's share, for as many as overlap, and a gibibyte for CUDA. Calls are tiled, or
    /// take turns, to fit the card.
    pub fn bytes(&self, workload: &Workload, model: &Model) -> f64 {
        const GIB: f64 = (1 << 30) as f64;
        let moved = workload.kinds.iter().zip(&self.0).filter(|it| *it.1 > 0);
        let needs = moved.map(|(Kind { shape, .. }, &times)| {
            shape.device_bytes().max(shape.footprint()) * f64::from(times)
        });
        needs.reduce(f64::max).map_or(0.0, |bytes| {
            ((bytes
                * (workload.overlap() / workload.gpus() as f64)
                    .round()
                    .max(1.0)
                / GIB
                + 1.0)
                .ceil()
                * GIB)
                .min(model.gpu_memory_bytes())
        })
    }
}
