//! What else to try: where a GPU does not pay, and where the CPU is slower than it need be.

use gpu_offload_common::Reason;
use gpu_offload_format::Source;

use crate::estimate::Estimate;
use crate::judgement::Case;
use crate::render::units::{count, flops, percent, times};
use crate::routines::Row;
use crate::workload::{Process, Workload};

/// A core with AVX2 peaks at 32 GFLOP/s or more in double precision at 2 GHz, and a tuned library
/// comes close. Half of that can be a shared core; much less is the library's fault.
const SLOW_CORE_FLOPS: f64 = 11e9;

pub(crate) fn advice(workload: &Workload, estimate: &Estimate, case: Case) -> Vec<String> {
    let mut advice = Vec::new();
    advice.extend(for_case(workload, case));
    if !estimate.pays {
        advice.extend(tiny_calls(workload, estimate));
    }
    advice.extend(other_level(estimate));
    advice.extend(for_routes(estimate));
    advice.extend(workload.processes.iter().find_map(too_many_threads));
    advice.extend(workload.processes.iter().find_map(slow_library));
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
    Some(match case {
        Case::NoCalls if preloaded => {
            "`measure` does not see level-1 routines, which cost more to move than to compute. Nor does \
             it see statically linked programs: \
             `sudo gpu-offload-trace -- COMMAND` can."
        }
        Case::NoCalls if has_blas => {
            "The program has a BLAS library but left its matrix routines unused. If it computes \
             in another phase, trace that; otherwise a profiler such as perf shows where the time goes."
        }
        Case::NoCalls => {
            "No BLAS library was seen in use, so there is nothing to offload. A profiler such as \
             perf shows where the time goes; only a port of that code can move it to a GPU."
        }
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

/// The library of `process` and its operations a second on one core, if that is too few.
pub(crate) fn slow_rate(process: &Process) -> Option<(&str, f64)> {
    let product = process.fastest_product.as_ref()?;
    // The process's average is a low guess at the cores that a product had, so this errs toward
    // calling the library fast.
    let cores = process.cpu_s() / (process.end_s - process.start_s) / f64::from(process.callers);
    // But one that idles between its calls still had a core during them.
    let quota = if process.facts.cpus > 0.0 {
        process.facts.cpus
    } else {
        1.0
    };
    let one_core = (quota / f64::from(process.callers)).min(1.0);
    let cores = cores.max((process.cpu_s() / process.calls_s).min(one_core));
    let per_core = product.rate / if cores > 0.0 { cores } else { 1.0 };
    (per_core < SLOW_CORE_FLOPS).then_some((&product.library, per_core))
}

fn slow_library(process: &Process) -> Option<String> {
    slow_rate(process).map(|(library, per_core)| {
        let library = if library.is_empty() {
            "The CPU library"
        } else {
            library
        };
        let cause = match too_many_threads(process) {
            Some(_) => "which too many threads can explain. Trace again with fewer; if it stays so, try a current OpenBLAS, MKL or BLIS",
            None => "as a reference BLAS or a generic kernel does. A current OpenBLAS, MKL or BLIS is several times faster and free: switch first, then trace again",
        };
        format!(
            "{library} multiplies large matrices at only {} a core in double precision, {cause}.",
            flops(per_core)
        )
    })
}

/// A Python process can hold three pools (NumPy's, SciPy's and OpenMP's) that take turns.
fn too_many_threads(process: &Process) -> Option<String> {
    let (threads, cpus) = (process.facts.threads, process.facts.cpus.ceil());
    (process.callers > 0 && cpus > 0.0 && f64::from(threads) > 3.0 * cpus + 1.0).then(|| {
        format!(
            "{} has {threads} threads, but its cgroup and affinity allow {cpus} CPUs. If they are \
             BLAS threads they hold each other up: set OMP_NUM_THREADS={cpus}.",
            process.key()
        )
    })
}
