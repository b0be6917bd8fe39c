//! What the GPU is compared with, and what the same CPU could do for free.
//!
//! A good library is taken to multiply matrices at a known part of the CPU's peak, and to be otherwise
//! like the one that the built-in profile was measured with.

use std::sync::LazyLock;

use gpu_offload_common::profile::{Model, Profile};
use gpu_offload_common::{Routine, Shape};
use gpu_offload_format::{Activity, Cut};
use serde::Serialize;

use crate::replay::retime;
use crate::workload::{Kind, Total, Workload};

/// The part of one core's peak that a good library reaches.
const EFFICIENCY: f64 = 0.7;
/// Its rate grows as the number of cores to this power.
const SCALING: f64 = 0.9;
/// For a trace that does not say: the peak of a core with AVX2 at 2 GHz.
const MODEST_CORE_FLOPS: f64 = 32e9;
/// The speed that is allowed for reading operands and for filling fresh pages.
const MEMORY_BYTES_PER_S: f64 = 3e9;
/// A library is slow if it takes this many times as long as a good one. Less can be a shared core.
const SLOW: f64 = 2.0;
/// A call shows what a library can do if each thread has a block of this order.
const TELLING_SIDE: f64 = 100.0;

/// The profile's model, and its rate on large products.
static REFERENCE: LazyLock<(Model, f64)> = LazyLock::new(|| {
    let model = Model::new(&Profile::nearest_built_in(None));
    let product = Routine::from_name("dgemm").map(|it| Shape::typical(it, false, 4000));
    let rate = product.and_then(|it| Some(it.ops() / model.predict(&it)?.cpu_s));
    (model, rate.expect("the built-in profile has dgemm"))
});

/// The run on the CPU.
#[derive(Clone, Debug, Serialize)]
pub struct Baseline {
    /// The CPU's model; empty if the trace does not say.
    pub cpu: String,
    /// How many threads computed at once.
    pub threads: u32,
    /// How many CPUs the job may use; 0 if that is unknown.
    pub cpus: f64,
    /// The names of `libraries`, with their kernels.
    pub library: String,
    /// Those whose calls take a noticeable time, longest first.
    pub libraries: Vec<LibraryUse>,
    /// The part of the time for which threads that wanted a CPU had one, if that is known.
    pub cpu_share: Option<f64>,
    /// The run with good libraries, on as many threads.
    pub best_cpu_wall_s: f64,
    /// The same on all the cores that the job may use.
    pub all_cores_wall_s: f64,
}

/// A library that was called.
#[derive(Clone, Debug, Serialize)]
pub struct LibraryUse {
    /// Its file; empty if the trace does not say.
    pub path: String,
    /// The function in which it multiplied matrices, or else spent most time; empty if that is unknown.
    pub kernel: String,
    /// The time of its calls, added up over threads.
    pub calls_s: f64,
    /// How many times as long it takes as a good one; 1 unless that is clear.
    pub slowdown: f64,
    /// The operations a second on one core, in double precision, of the calls that show this.
    pub core_flops: Option<f64>,
    #[serde(skip)]
    pub(crate) is_linked_in: bool,
    #[serde(skip)]
    pub(crate) is_sequential: bool,
}

/// The CPU with a good library, as one of the calls that run at once has it.
#[derive(Clone, Copy)]
struct Share {
    cores: f64,
    flops: f64,
}

impl Share {
    fn new(workload: &Workload, threads: f64, cpus: f64) -> Self {
        let siblings = f64::from(workload.cpu.threads_per_core.max(1));
        let cores = if cpus > 0.0 {
            threads.min((cpus / siblings).max(cpus.min(1.0)))
        } else {
            threads
        };
        let cores = cores / workload.overlap();
        let peak = Some(workload.cpu.core_flops)
            .filter(|&it| it > 0.0)
            .unwrap_or(MODEST_CORE_FLOPS);
        Self {
            cores,
            flops: EFFICIENCY * peak * cores.min(cores.powf(SCALING)),
        }
    }

    /// A call's time if only its products are slower here than on the profile's machine, and if all of it is.
    fn times_s(self, shape: &Shape) -> Option<[f64; 2]> {
        let (model, rate) = &*REFERENCE;
        let there_s = model
            .predict(shape)
            .filter(|_| !shape.routine.is_level2())?
            .cpu_s;
        let products_s = double_ops(shape) / self.flops;
        let least_s = products_s + (there_s - double_ops(shape) / rate).max(0.0);
        Some([least_s, least_s.max(there_s * rate / self.flops)])
    }

    /// How many times as long such calls took as a good library surely would, if they can show that.
    fn slowdown(self, kind: &Kind, total: &Total) -> Option<f64> {
        let Shape {
            routine, m, n, k, ..
        } = kind.shape;
        let is_large = |side: u64, least: f64| side == 0 || side as f64 >= least;
        let block = TELLING_SIDE * self.cores.max(1.0).sqrt();
        let is_telling = is_large(m, block)
            && n as f64 >= block
            && (is_large(k, TELLING_SIDE) || !routine.is_level3());
        let [least_s, most_s] = self
            .times_s(&kind.shape)
            .filter(|_| is_telling && kind.cut == Cut::None)?;
        let good_s = if routine.is_level3() { least_s } else { most_s };
        Some(total.seconds / total.calls / (good_s + kind.shape.bytes() / MEMORY_BYTES_PER_S))
    }
}

/// A core does twice as many operations in single precision.
fn double_ops(shape: &Shape) -> f64 {
    shape.ops()
        * if shape.routine.precision.is_double() {
            1.0
        } else {
            0.5
        }
}

impl Baseline {
    pub(crate) fn new(workload: &Workload) -> Self {
        let Activity {
            ran_ns,
            queued_ns,
            threads: seen_threads,
            cpus,
            ..
        } = workload.activity;
        let cpus = workload
            .processes
            .iter()
            .map(|it| it.facts.cpus)
            .fold(cpus, f64::max);
        let threads = if seen_threads > 0 {
            f64::from(seen_threads)
        } else {
            least_threads(workload)
        };
        let used = Share::new(workload, threads, cpus);
        let all = if seen_threads > 0 {
            Share::new(workload, threads.max(cpus), cpus)
        } else {
            used
        };
        let mut libraries = judge_libraries(workload, used);

        let factors = workload
            .kinds
            .iter()
            .zip(&workload.totals)
            .map(|(kind, total)| {
                let slowdown =
                    libraries[usize::from(kind.library).min(libraries.len() - 1)].slowdown;
                [used, all].map(|share| {
                    let gain = slowdown * share.flops / used.flops;
                    let least_s = (gain > 1.0).then(|| share.times_s(&kind.shape)).flatten();
                    least_s.map_or(1.0, |[it, _]| {
                        (it * total.calls / total.seconds).max(1.0 / gain).min(1.0)
                    })
                })
            });
        let factors = Vec::from_iter(factors);
        let [best_s, all_cores_s] = match factors.iter().all(|it| *it == [1.0; 2]) {
            true => [workload.wall_s; 2],
            false => retime(workload, |call| factors[call.kind as usize]),
        };

        let total_s: f64 = libraries.iter().map(|it| it.calls_s).sum();
        libraries.retain(|it| it.calls_s > 0.01 * total_s);
        libraries.sort_by(|a, b| b.calls_s.total_cmp(&a.calls_s));
        let names = libraries
            .iter()
            .filter(|it| !it.path.is_empty())
            .map(LibraryUse::name);
        Self {
            cpu: workload.cpu.model.clone(),
            threads: threads.round().max(1.0) as u32,
            cpus,
            library: Vec::from_iter(names).join(", "),
            libraries,
            cpu_share: (ran_ns > 0).then(|| ran_ns as f64 / (ran_ns as f64 + queued_ns as f64)),
            best_cpu_wall_s: best_s + workload.idle_s,
            all_cores_wall_s: all_cores_s.min(best_s) + workload.idle_s,
        }
    }

    /// The slow library whose calls take longest.
    pub fn slow_library(&self) -> Option<&LibraryUse> {
        self.libraries.iter().find(|it| it.slowdown > 1.0)
    }
}

impl LibraryUse {
    pub(crate) fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    fn name(&self) -> String {
        let file = self.file_name();
        match self.kernel.as_str() {
            "" => file.into(),
            kernel => format!("{file} ({kernel})"),
        }
    }
}

/// A low guess from CPU time, for a trace that does not say. It errs toward calling a library fast.
fn least_threads(workload: &Workload) -> f64 {
    let total = |each: fn(&crate::workload::Process) -> f64| {
        workload.processes.iter().map(each).sum::<f64>()
    };
    let (cpu_s, calls_s) = (total(|it| it.cpu_s()), total(|it| it.calls_s));
    match cpu_s > 0.0 && calls_s > 0.0 {
        // One that idles between its calls still had a core during them.
        true => (cpu_s / workload.wall_s).max(workload.overlap() * (cpu_s / calls_s).min(1.0)),
        false => workload.overlap(),
    }
}

/// By their places, and last one for the calls whose library is unknown. Each is judged by the calls
/// that it does best, and by products if it has any.
fn judge_libraries(workload: &Workload, share: Share) -> Vec<LibraryUse> {
    let named = workload
        .libraries
        .iter()
        .cloned()
        .chain([Default::default()]);
    let mut libraries = Vec::from_iter(named.map(|it| LibraryUse {
        path: it.path,
        kernel: it.kernel,
        calls_s: 0.0,
        slowdown: 1.0,
        core_flops: None,
        is_linked_in: it.is_linked_in,
        is_sequential: it.is_sequential,
    }));
    let mut best = vec![(true, f64::INFINITY); libraries.len()];
    for (kind, total) in workload
        .kinds
        .iter()
        .zip(&workload.totals)
        .filter(|it| it.1.seconds > 0.0)
    {
        let place = usize::from(kind.library).min(libraries.len() - 1);
        libraries[place].calls_s += total.seconds;
        let evidence = share
            .slowdown(kind, total)
            .map(|it| (!kind.shape.routine.is_level3(), it));
        if let Some(evidence) = evidence.filter(|it| *it < best[place]) {
            best[place] = evidence;
            libraries[place].core_flops =
                Some(double_ops(&kind.shape) * total.calls / total.seconds / share.cores);
        }
    }
    // Threads that wait for each other lose more than their share on a busy machine.
    let slow = SLOW * (workload.traced_s() - workload.idle_s) / workload.wall_s;
    for (library, (_, slowdown)) in libraries.iter_mut().zip(best) {
        if slowdown.is_finite() && slowdown > slow {
            library.slowdown = slowdown;
        }
    }
    libraries
}
