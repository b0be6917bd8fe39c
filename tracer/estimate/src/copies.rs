//! What a run that offloads saves on NumPy's copies around its solvers.

use gpu_offload_common::policy::{LEAST_SPLIT_COPY, copying_threads};

use crate::workload::Workload;

/// Samples do not show who called `copy`. In Python, its time is taken to be spread over the solvers'
/// calls in proportion to their bytes, and only the large calls' part gets faster.
pub(crate) fn saving_s(workload: &Workload) -> f64 {
    let mut callers = workload.processes.iter().filter(|it| it.callers > 0);
    if workload.activity.copy_ns == 0 || !callers.any(|it| it.is_python()) {
        return 0.0;
    }
    let (mut bytes, mut split_bytes) = (0.0, 0.0);
    for (kind, total) in workload.kinds.iter().zip(&workload.totals) {
        let shape = &kind.shape;
        if !shape.routine.is_level2() && !shape.routine.is_level3() {
            let rows = if shape.m > 0 { shape.m } else { shape.n };
            bytes += total.calls * shape.bytes();
            if kind.is_routable() && rows >= LEAST_SPLIT_COPY.into() {
                split_bytes += total.calls * shape.bytes();
            }
        }
    }
    let outside_s = (workload.wall_s - workload.covered_s(|_| true)).max(0.0);
    let copy_s = (workload.activity.copy_ns as f64 * 1e-9).min(outside_s);
    let (cpus, at_once) = (workload.activity.cpus, workload.overlap().round());
    let threads = copying_threads(cpus as usize, at_once as usize);
    copy_s * split_bytes / bytes.max(1.0) * (1.0 - 1.0 / threads as f64)
}
