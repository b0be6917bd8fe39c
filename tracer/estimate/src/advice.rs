//! What else to try: where a GPU does not pay, and where the CPU is slower than it need be.

use gpu_offload_common::Reason;
use gpu_offload_format::{Source, WorkKind};

use crate::estimate::Estimate;
use crate::free_gain::{FreeGain, has_too_many_threads, threads_per_call};
use crate::judgement::Case;
use crate::render::units::{count, flops, percent, times};
use crate::routines::Row;
use crate::workload::Workload;

pub(crate) fn advice(workload: &Workload, estimate: &Estimate, case: Case) -> Vec<String> {
    let mut advice = Vec::new();
    advice.extend(for_case(workload, case));
    if !estimate.pays {
        advice.extend(tiny_calls(workload, estimate));
    }
    advice.extend(other_level(estimate));
    advice.extend(for_routes(estimate));
    advice.extend(too_many_threads(workload));
    advice.extend(slow_library(workload, estimate));
    advice.extend(free_gain(workload, estimate));
    advice
}

fn for_case(workload: &Workload, case: Case) -> Option<String> {
    let has_blas = workload
        .traces
        .iter()
        .any(|trace| !trace.summary.libraries.is_empty());
    let preloaded = workload
        .traces
        .iter()
        .any(|trace| trace.summary.source == Source::Measure);
    let work_ns = |kind| {
        let work = workload.traces.iter().flat_map(|it| &it.summary.work);
        work.filter(|it| it.kind == kind)
            .map(|it| it.wall_ns as f64)
            .sum::<f64>()
    };
    Some(match case {
        Case::NoCalls if preloaded => {
            "There is nothing to offload, unless the command runs statically linked programs. `measure` does \
             not see their calls, and `sudo gpu-offload-trace -- COMMAND` does."
        }
        Case::NoCalls if has_blas => {
            "The program has a BLAS library but left its matrix routines unused. If it computes \
             in another phase, trace that."
        }
        Case::NoCalls => {
            "No BLAS library was seen in use, so there is nothing to offload. Only a port of the \
             program's own code can move it to a GPU."
        }
        Case::OtherRoutines if work_ns(WorkKind::Vector) > work_ns(WorkKind::Blas) => {
            "Routines on vectors cost more to move than to compute. A library that keeps all the data \
             on the GPU can still gain, such as CuPy for NumPy code."
        }
        Case::OtherRoutines => {
            "Only another method can gain, or a port to a GPU library that has those routines."
        }
        Case::Unprobed => {
            "`gpu-offload-trace --verbose` names those files. `gpu-offload measure COMMAND` needs no probes."
        }
        Case::Emptied => "Estimate the trace as it was recorded, or filter out fewer rows.",
        Case::Unexplained => {
            "Trace for longer, or from the start with `gpu-offload-trace -- COMMAND`. If the time \
             stays unexplained it is in routines that are not offloaded, such as those of level 1."
        }
        Case::TooShort | Case::Doubtful => {
            "Start-up is paid once for each job, and not at all beside `gpu-offload serve`. A larger input \
             may pay: trace a run of the real length."
        }
        _ => return None,
    }
    .to_owned())
}

/// The best level, if that gains a tenth more.
fn other_level(estimate: &Estimate) -> Option<String> {
    let better = estimate
        .levels
        .iter()
        .filter(|it| it.speedup > 1.1 * estimate.speedup);
    let best = better
        .rev()
        .max_by(|a, b| a.speedup.total_cmp(&b.speedup))?;
    let how = if best.level > estimate.level {
        "also moves"
    } else {
        "leaves on the CPU"
    };
    Some(format!(
        "Try --level {}, which {how} calls that gain less, for {}.",
        best.level,
        times(best.speedup)
    ))
}

fn tiny_calls(workload: &Workload, estimate: &Estimate) -> Option<String> {
    let short = workload.calls.iter().filter(|call| !call.is_long());
    let calls = short.map(|call| f64::from(call.count)).sum::<f64>() as u64;
    let short_s = estimate.spent.calls_s - estimate.spent.long_calls_s;
    (calls >= 1000 && short_s > estimate.spent.long_calls_s).then(|| {
        format!(
            "The program makes {} calls of under 1 ms ({} of its time), each too small to repay \
             its copies. Libraries that keep the data on the GPU can still gain: CuPy for NumPy \
             code, cuml.accel for scikit-learn.",
            count(calls),
            percent(estimate.share(short_s))
        )
    })
}

fn for_routes(estimate: &Estimate) -> Option<String> {
    let mut notable = estimate
        .routines
        .iter()
        .filter(|row| estimate.share(row.cpu_s) >= 0.1);
    let is_missing = |row: &Row| row.route == Reason::NotCalibrated.key();
    let advice = "Run `gpu-offload calibrate` to time the missing routines.";
    notable.any(is_missing).then(|| advice.into())
}

fn slow_library(workload: &Workload, estimate: &Estimate) -> Option<String> {
    let library = estimate.baseline.slow_library()?;
    let name = if library.path.is_empty() {
        "The CPU library"
    } else {
        &library.path
    };
    let cause = match has_too_many_threads(workload) {
        true => {
            "which too many threads can explain. Trace again with fewer; if it stays so, try a current OpenBLAS, MKL or BLIS"
        }
        false => {
            "as a reference BLAS or a generic kernel does. A current OpenBLAS, MKL or BLIS is several times faster and free: switch first, then trace again"
        }
    };
    let peak = Some(workload.cpu.core_flops).filter(|&it| it > 0.0);
    let peak = peak
        .map(|it| format!(" where this CPU can do {}", flops(it)))
        .unwrap_or_default();
    Some(format!(
        "{name} works on large matrices at only {} a core in double precision{peak}, {cause}.",
        flops(library.core_flops?)
    ))
}

/// Unless the verdict has said it.
fn free_gain(workload: &Workload, estimate: &Estimate) -> Option<String> {
    let sentence = FreeGain::of(workload, &estimate.baseline)?.sentence(workload);
    (!estimate.reason.contains(&sentence)).then(|| format!("For free: {sentence}"))
}

fn too_many_threads(workload: &Workload) -> Option<String> {
    let (threads, cpus) = (workload.activity.threads, workload.activity.cpus.ceil());
    has_too_many_threads(workload).then(|| {
        format!(
            "{threads} threads compute at once, but the job's cgroup and affinity allow only {cpus}. If they are \
             BLAS threads they hold each other up: set OMP_NUM_THREADS={} and trace again, since that may win \
             part of a GPU's gain for free.",
            threads_per_call(workload, cpus)
        )
    })
}
