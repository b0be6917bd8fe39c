//! What a better library or more threads would gain with no GPU, and how to get it.

use crate::baseline::Baseline;
use crate::render::units::seconds;
use crate::verdict::{MinSpeedup, Verdict};
use crate::workload::Workload;

/// A smaller speed-up is within the error of this guess.
const LEAST_FREE_SPEEDUP: f64 = 1.15;

pub(crate) struct FreeGain {
    /// The time in which the job would work.
    pub wall_s: f64,
    /// What would bring that about.
    means: &'static str,
    /// What to do, as a sentence.
    cure: String,
}

impl FreeGain {
    pub fn of(workload: &Workload, baseline: &Baseline) -> Option<Self> {
        let [best_s, all_cores_s] =
            [baseline.best_cpu_wall_s, baseline.all_cores_wall_s].map(|it| it - workload.idle_s);
        let library = baseline
            .slow_library()
            .filter(|_| workload.wall_s > LEAST_FREE_SPEEDUP * best_s);
        let per_call = threads_per_call(workload, baseline.cpus);
        let threads = format!(
            "OMP_NUM_THREADS={per_call} OPENBLAS_NUM_THREADS={per_call} MKL_NUM_THREADS={per_call}"
        );
        let has_more_cores = best_s > LEAST_FREE_SPEEDUP * all_cores_s;
        let are_threads_to_blame =
            has_too_many_threads(workload) && library.is_some_and(|it| !it.is_sequential);
        let (means, variables) = match library {
            Some(_) if are_threads_to_blame => ("no more threads than CPUs", threads),
            Some(it) if has_more_cores => (
                "a good library and all its cores",
                format!("{} {threads}", variable_for(workload, &it.path)),
            ),
            // A threaded library under a program's own threads would have too many.
            Some(it) if per_call < baseline.cpus.ceil() => (
                "a good library",
                format!(
                    "{} OPENBLAS_NUM_THREADS={per_call}",
                    variable_for(workload, &it.path)
                ),
            ),
            Some(it) => ("a good library", variable_for(workload, &it.path)),
            None if has_more_cores => ("all the cores that it may use", threads),
            None => return None,
        };
        // LD_PRELOAD cannot replace a BLAS that is linked in, and no variable makes a sequential one threaded.
        let to_replace = match library {
            Some(slow) => Some(slow).filter(|it| it.is_linked_in && !are_threads_to_blame),
            None => baseline.libraries.first().filter(|it| it.is_sequential),
        };
        let cure = match to_replace {
            Some(it) => format!(
                "Replace the BLAS in {} with a current OpenBLAS or MKL that has threads.",
                it.file_name()
            ),
            None => format!("Try `{variables} COMMAND`."),
        };
        let wall_s = if has_more_cores { all_cores_s } else { best_s };
        Some(Self {
            wall_s,
            means,
            cure,
        })
    }

    /// The one that wins most of what a GPU does, where the trace says what its CPU can do.
    pub fn rival(workload: &Workload, baseline: &Baseline, predicted_s: f64) -> Option<Self> {
        let wins_most =
            |it: &Self| workload.wall_s - it.wall_s > (workload.wall_s - predicted_s) / 2.0;
        Self::of(workload, baseline).filter(|it| workload.cpu.core_flops > 0.0 && wins_most(it))
    }

    pub fn sentence(&self, workload: &Workload) -> String {
        let (before, after) = (seconds(workload.wall_s), seconds(self.wall_s));
        format!(
            "with {}, {before} would take about {after} on the CPU. {}",
            self.means, self.cure
        )
    }
}

/// The verdict where offloading pays. A GPU is judged by what it adds to a `rival`.
pub(crate) fn paying(
    workload: &Workload,
    rival: Option<&FreeGain>,
    predicted_s: f64,
    least: MinSpeedup,
) -> Verdict {
    Verdict::of_gain(
        rival.map_or(workload.wall_s, |it| it.wall_s) / predicted_s,
        least,
    )
}

/// The BLAS threads with which the calls that overlap would just fill `cpus`.
pub(crate) fn threads_per_call(workload: &Workload, cpus: f64) -> f64 {
    (cpus.ceil() / workload.overlap()).round().max(1.0)
}

/// Whether far more threads compute at once than there are CPUs for.
pub(crate) fn has_too_many_threads(workload: &Workload) -> bool {
    let activity = &workload.activity;
    // Concurrent callers share OpenBLAS's one pool, so N of them on N CPUs make only 2N - 1 threads. With
    // one caller that many can be harmless: NumPy's and SciPy's idle pools both spin.
    let factor = if workload.overlap() >= 1.5 { 1.5 } else { 2.0 };
    activity.cpus > 0.0 && f64::from(activity.threads) >= factor * activity.cpus.ceil()
}

/// The variable that cures a slow library. An OpenBLAS falls back on old kernels for a CPU that it does
/// not know. NumPy's and SciPy's own have names that no other library has.
fn variable_for(workload: &Workload, path: &str) -> String {
    let has_own_names = path.contains("scipy_openblas") || path.contains("openblas64");
    let is_systems = path.starts_with("/usr/lib") && path.contains("openblas");
    match workload.cpu.vector_bits {
        512 if has_own_names || is_systems => "OPENBLAS_CORETYPE=SkylakeX",
        256 if has_own_names || is_systems => "OPENBLAS_CORETYPE=Haswell",
        _ => "LD_PRELOAD=libopenblas.so.0",
    }
    .into()
}
