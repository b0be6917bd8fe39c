//! Where the time goes, by routine and size, and what would become of it.

use std::collections::BTreeMap;

use gpu_offload_common::verdict::Kernel;
use gpu_offload_common::{Reason, Routine, Shape};
use gpu_offload_format::{Cut, Reach};
use serde::Serialize;

use crate::replay::Fate;
use crate::workload::{Call, Kind};

/// The calls of one routine whose sizes are within about a factor of two, and that share a fate.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    /// The routine, such as `dgemm`.
    pub routine: String,
    /// Whether it computes eigenvectors or singular vectors.
    pub vectors: bool,
    /// The rows of the largest call.
    pub m: u64,
    /// Its columns, or its order.
    pub n: u64,
    /// Its inner dimension, or its right-hand sides.
    pub k: u64,
    /// Its products, if it is a batch; else zero.
    pub batch: u64,
    /// Whether all the calls have that size.
    pub one_size: bool,
    /// How many calls.
    pub calls: u64,
    /// Their traced time, added up over threads.
    pub cpu_s: f64,
    /// Their rate in the trace, in floating-point operations a second, if it is known.
    pub cpu_flops: Option<f64>,
    /// Their predicted time on the GPU with copies, if they go there.
    pub gpu_s: Option<f64>,
    /// The bytes that go to the GPU and back.
    pub bytes_moved: f64,
    /// Those that need not, since matrices stay there.
    pub bytes_spared: f64,
    /// `gpu`, or a key for why they stay on the CPU.
    pub route: &'static str,
    /// The same in plain words.
    pub why: &'static str,
    #[serde(skip)]
    pub(crate) largest: Shape,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    calls: f64,
    cpu_s: f64,
    gpu_s: f64,
    spared_bytes: f64,
}

/// Adds up a replay's rows.
pub(crate) struct Tally<'a> {
    kinds: &'a [Kind],
    /// For each kind, what went to the GPU, and what did not with the latest reason.
    moved: Vec<Sums>,
    kept: Vec<(Sums, Option<Reason>)>,
    /// The routines that went to the GPU, and whether with vectors, in the order of first use.
    kernels: Vec<(Routine, bool)>,
}

impl<'a> Tally<'a> {
    pub fn new(kinds: &'a [Kind]) -> Self {
        let (moved, kept) = (
            vec![Sums::default(); kinds.len()],
            vec![Default::default(); kinds.len()],
        );
        Self {
            kinds,
            moved,
            kept,
            kernels: Vec::new(),
        }
    }

    pub fn add(&mut self, call: &Call, fate: Fate) {
        let (kept, why) = &mut self.kept[call.kind as usize];
        let (sums, gpu_s) = match fate {
            Fate::Gpu {
                seconds,
                spared_bytes,
            } => {
                let moved = &mut self.moved[call.kind as usize];
                moved.spared_bytes += spared_bytes;
                (moved, seconds)
            }
            Fate::Cpu(reason) => {
                *why = Some(reason);
                (kept, 0.0)
            }
            Fate::Unrouted => (kept, 0.0),
        };
        if matches!(fate, Fate::Gpu { .. }) && sums.calls == 0.0 {
            let shape = self.kinds[call.kind as usize].shape;
            let kernel = (shape.routine, shape.vectors());
            if !self.kernels.contains(&kernel) {
                self.kernels.push(kernel);
            }
        }
        sums.calls += f64::from(call.count);
        sums.cpu_s += f64::from(call.seconds);
        sums.gpu_s += gpu_s;
    }

    pub fn kernels(&self) -> Vec<Kernel> {
        let kernel = |&(routine, vectors): &(Routine, bool)| Kernel {
            routine: routine.to_string(),
            vectors,
        };
        self.kernels.iter().map(kernel).collect()
    }

    /// The table, longest first.
    pub fn rows(&self) -> Vec<Row> {
        let mut groups = BTreeMap::<_, Vec<(Shape, Sums)>>::new();
        for ((kind, &moved), &(kept, reason)) in self.kinds.iter().zip(&self.moved).zip(&self.kept)
        {
            // Twice the size is eight times the work.
            let size_class = (kind.shape.ops().max(1.0).log2() / 3.0) as u32;
            let whole = matches!(kind.cut, Cut::None | Cut::Inferred);
            for (sums, route) in [(moved, ("gpu", "GPU")), (kept, obstacle(kind, reason))] {
                if sums.calls > 0.0 {
                    let key = (
                        kind.shape.routine,
                        kind.shape.vectors(),
                        size_class,
                        whole,
                        route,
                    );
                    groups.entry(key).or_default().push((kind.shape, sums));
                }
            }
        }
        let rows = groups
            .iter()
            .filter_map(|(&(.., whole, route), all)| row(all, whole, route));
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by(|a, b| b.cpu_s.total_cmp(&a.cpu_s));
        rows
    }
}

type Route = (&'static str, &'static str);

fn row(members: &[(Shape, Sums)], whole: bool, (route, why): Route) -> Option<Row> {
    let total =
        |each: fn(&Shape, &Sums) -> f64| members.iter().map(|(a, b)| each(a, b)).sum::<f64>();
    let shapes = members.iter().map(|&(shape, _)| shape);
    let largest = shapes.clone().max_by(|a, b| a.ops().total_cmp(&b.ops()))?;
    let Shape { m, n, k, batch, .. } = largest;
    let (cpu_s, on_gpu) = (total(|_, sums| sums.cpu_s), route == "gpu");
    Some(Row {
        routine: largest.routine.to_string(),
        vectors: largest.vectors(),
        m,
        n,
        k,
        batch,
        one_size: shapes
            .into_iter()
            .all(|shape| (shape.m, shape.n, shape.k, shape.batch) == (m, n, k, batch)),
        calls: total(|_, sums| sums.calls).round() as u64,
        cpu_s,
        cpu_flops: (whole && cpu_s > 0.0).then(|| total(|shape, s| shape.ops() * s.calls) / cpu_s),
        gpu_s: on_gpu.then(|| total(|_, sums| sums.gpu_s)),
        bytes_moved: if on_gpu {
            total(|shape, sums| shape.bytes() * sums.calls - sums.spared_bytes)
        } else {
            0.0
        },
        bytes_spared: total(|_, sums| sums.spared_bytes),
        route,
        why,
        largest,
    })
}

/// Why calls of a kind stay on the CPU, as a key and in words. The policy gives a `reason` if it was asked.
pub(crate) fn obstacle(kind: &Kind, reason: Option<Reason>) -> Route {
    match reason {
        Some(reason) => (reason.key(), reason.words()),
        None if kind.reach.is_reached() => ("unknown_size", reach_words(kind.reach)),
        None => (kind.reach.key(), reach_words(kind.reach)),
    }
}

/// Why the router never sees a call of this reach.
pub(crate) fn reach_words(reach: Reach) -> &'static str {
    match reach {
        Reach::Preload | Reach::Proxy => "its start was not seen, so its size is unknown",
        Reach::Internal => "made inside a library",
        Reach::Static | Reach::Direct | Reach::Julia => {
            "out of reach of the release that traced it; trace it again"
        }
        Reach::Privileged => "a set-uid program ignores preloads",
        Reach::Other => "its routine cannot be redirected",
    }
}
