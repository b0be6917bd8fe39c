//! The traced time, in parts that add up to it.

use gpu_offload_common::Reason;
use serde::Serialize;

use crate::replay::Fate;
use crate::routines::obstacle;
use crate::spent::Spent;
use crate::workload::{Call, Cover, Kind, Workload};

/// One of them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Part {
    /// What it is, in words.
    pub name: String,
    /// `gpu`, `cpu`, `other_blas`, `own` or `waiting`.
    pub kind: &'static str,
    /// Its time. Where calls overlap, that counts for the one that began first.
    pub seconds: f64,
}

/// Adds up a replay's rows, which come by their starts.
pub(crate) struct Parts<'a> {
    kinds: &'a [Kind],
    cover: Cover,
    moved_s: f64,
    /// By [`Reason`].
    kept_s: [f64; Reason::ALL.len()],
    /// By kind, for calls that are never routed.
    unrouted_s: Vec<f64>,
}

impl<'a> Parts<'a> {
    pub fn new(kinds: &'a [Kind]) -> Self {
        Self {
            kinds,
            cover: Cover::default(),
            moved_s: 0.0,
            kept_s: [0.0; Reason::ALL.len()],
            unrouted_s: vec![0.0; kinds.len()],
        }
    }

    pub fn add(&mut self, call: &Call, fate: Fate) {
        *match fate {
            Fate::Gpu { .. } => &mut self.moved_s,
            Fate::Cpu(reason) => &mut self.kept_s[reason as usize],
            Fate::Unrouted => &mut self.unrouted_s[call.kind as usize],
        } += call.end_s() - self.cover.add(call.start_s, call.end_s());
    }

    /// The parts, longest first.
    pub fn finish(&self, workload: &Workload, spent: &Spent) -> Vec<Part> {
        let mut parts = Vec::<Part>::new();
        let mut add =
            |kind, name: String, seconds: f64| match parts.iter_mut().find(|it| it.name == name) {
                Some(part) => part.seconds += seconds,
                None => parts.extend((seconds > 0.0).then_some(Part {
                    name,
                    kind,
                    seconds,
                })),
            };
        // Weighted rows can add up to more than the trace lasted.
        let scale = (workload.wall_s / self.cover.seconds).min(1.0);
        add(
            "gpu",
            "calls that would move to the GPU".into(),
            scale * self.moved_s,
        );
        let kept = Reason::ALL
            .iter()
            .map(|it| (it.words(), self.kept_s[*it as usize]));
        let unrouted = self
            .kinds
            .iter()
            .map(|it| obstacle(it, None).1)
            .zip(self.unrouted_s.iter().copied());
        for (why, seconds) in kept.chain(unrouted).filter(|it| it.1 > 0.0) {
            add("cpu", format!("calls that stay: {why}"), scale * seconds);
        }

        let outside_s = (workload.wall_s - self.cover.seconds).max(0.0);
        let other_s = spent.sampled_s.min(outside_s);
        // Only the time in which no process can have had a core is surely waiting.
        let cpu_s: f64 = workload.processes.iter().map(|it| it.cpu_s()).sum();
        let idle_s = if cpu_s > 0.0 {
            workload.wall_s - cpu_s
        } else {
            0.0
        };
        let waiting_s = idle_s.clamp(0.0, outside_s - other_s);
        add(
            "other_blas",
            "other BLAS and LAPACK routines".into(),
            other_s,
        );
        add("waiting", "waiting, at the least".into(), waiting_s);
        add(
            "own",
            "all else, such as the program's own work".into(),
            outside_s - other_s - waiting_s,
        );
        parts.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        parts
    }
}
