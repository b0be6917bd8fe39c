//! Where the traced time went.

use gpu_offload_format::{Cut, Reach, Source, WorkKind};
use serde::Serialize;

use crate::workload::{Cover, Workload};

/// Parts of the traced time. Calls that overlap count once.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spent {
    /// The part in traced calls.
    pub calls_s: f64,
    /// The part in calls of 1 ms or more.
    pub long_calls_s: f64,
    /// The part in those long calls that the shim can take and the GPU can serve.
    pub offloadable_s: f64,
    /// The part in calls that no preload can take.
    pub unreachable_s: f64,
    /// The part inside BLAS libraries whose call is unknown, or of unknown size.
    pub unattributed_s: f64,
    /// The part of that which is outside all traced calls.
    #[serde(skip)]
    pub(crate) sampled_s: f64,
    /// The part of it that may be calls which a GPU could take.
    #[serde(skip)]
    pub(crate) unexplained_s: f64,
    /// The part in inner calls of an outer one that may have begun before the trace.
    #[serde(skip)]
    pub(crate) inner_s: f64,
}

impl Spent {
    pub(crate) fn new(workload: &Workload) -> Self {
        let served = workload
            .kinds
            .iter()
            .map(|kind| kind.is_routable() && kind.shape.is_served());
        let served: Vec<_> = served.collect();
        let mut covers = [Cover::default(); 6];
        for call in &workload.calls {
            let kind = &workload.kinds[call.kind as usize];
            let process = || &workload.processes[workload.threads[call.thread as usize].process];
            let belongs = [
                true,
                call.is_long(),
                call.is_long() && served[call.kind as usize],
                !kind.reach.is_reached(),
                kind.reach.is_reached() && kind.cut == Cut::Start,
                kind.reach == Reach::Internal && !process().facts.saw_start,
            ];
            for (cover, _) in covers
                .iter_mut()
                .zip(belongs)
                .filter(|&(_, belongs)| belongs)
            {
                cover.add(call.start_s, call.end_s());
            }
        }
        let [
            calls_s,
            long_calls_s,
            offloadable_s,
            unreachable_s,
            sizeless_s,
            inner_s,
        ] = covers.map(|cover| cover.seconds.min(workload.wall_s));
        // Samples have no place on the timeline, so those of several processes may overlap.
        let sampled_s = workload
            .processes
            .iter()
            .map(|process| process.facts.unattributed_ns as f64 * 1e-9);
        let sampled_s = sampled_s.sum::<f64>().min(workload.wall_s - calls_s);
        Self {
            calls_s,
            long_calls_s,
            offloadable_s,
            unreachable_s,
            unattributed_s: sizeless_s + sampled_s,
            sampled_s,
            unexplained_s: sizeless_s + sampled_s.min(doubtful_blas_s(workload)),
            inner_s,
        }
    }
}

/// The most time in BLAS code outside the rows that can be of calls which the trace has missed.
fn doubtful_blas_s(workload: &Workload) -> f64 {
    let each = workload.traces.iter().map(|trace| {
        let summary = &trace.summary;
        let has_all = summary.source == Source::Command
            && !trace.sampled
            && summary.lost == Default::default();
        let doubtful = summary
            .work
            .iter()
            .filter(|it| it.kind == WorkKind::Blas && !has_all);
        match summary.work.is_empty() {
            true => f64::INFINITY,
            false => doubtful.map(|it| it.wall_ns as f64 * 1e-9).sum(),
        }
    });
    each.sum()
}
