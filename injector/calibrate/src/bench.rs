//! Timing one call.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use gpu_offload_call::{Call, OwnedCall};
use gpu_offload_client::Connection;
use gpu_offload_common::{Family, Precision, Problem, Routine, Shape};
use gpu_offload_protocol::server::{BANDS, Keeping, Key, Options, Tag};

use crate::cpu::CpuLibrary;
use crate::plan::{Side, Task};
use crate::quiet::cores;
use crate::timing::Timing;

pub struct Bench<'a> {
    pub gpu: &'a mut Connection,
    pub library: &'a CpuLibrary,
}

impl Bench<'_> {
    /// Gives `None` if the call does not fit, or fails.
    pub fn time(&mut self, task: &Task) -> Option<Timing> {
        let (provider, wide) = self.library.provider(task.shape.routine)?;
        if task.shape.footprint() > memory_bytes() / 8.0 {
            return None;
        }
        let mut example = OwnedCall::zeroed(task.shape, wide)?;
        match task.side {
            Side::Gpu => repeat(example.call(), |call| {
                self.gpu.offload(call, Options::default()).is_ok()
            }),
            Side::Cpu => {
                example.fit_workspace(provider)?;
                repeat(example.call(), |call| {
                    provider.call(call);
                    !call.has("info") || call.view("info").get(0, 0).re == 0.0
                })
            }
        }
    }
}

/// The speed of the transfer pipeline, from a product that is nearly all copying.
pub fn link_speed(gpu: &mut Connection) -> Result<f64, Problem> {
    let shape = Shape::new(
        Routine {
            family: Family::Gemm,
            precision: Precision::D,
        },
        b"NN",
        200_000,
        64,
        64,
    );
    let example = OwnedCall::zeroed(shape, false);
    let timing = example.and_then(|example| {
        repeat(example.call(), |call| {
            gpu.offload(call, Options::default()).is_ok()
        })
    });
    timing
        .map(|timing| (shape.bytes() / timing.best_s).round())
        .ok_or_else(|| {
            Problem::new(
                "the GPU could not compute a product of 200 MB",
                "check with `nvidia-smi` that it has free memory",
            )
        })
}

/// The speed at which the GPU reads a matrix that it has kept, from what a large one takes more than a small one.
pub fn resident_speed(gpu: &mut Connection) -> Option<f64> {
    let routine = Routine {
        family: Family::Gemv,
        precision: Precision::D,
    };
    let mut time = |order| {
        let shape = Shape::typical(routine, false, order);
        Some((shape.bytes(), with_kept_inputs(gpu, shape, 20)?))
    };
    let ((few, short_s), (many, long_s)) = (time(500)?, time(7000)?);
    (long_s > short_s).then(|| ((many - few) / (long_s - short_s)).round())
}

/// The best time of a product over some `runs`, of which the first sends the matrices for the GPU to keep.
pub fn with_kept_inputs(gpu: &mut Connection, shape: Shape, runs: usize) -> Option<f64> {
    static KEYS: AtomicU64 = AtomicU64::new(1);
    let example = OwnedCall::zeroed(shape, false)?;
    fill(example.call());
    let tag = |name: &&str| {
        shape.routine.operand(name)?;
        let view = example.call().view(name);
        Some(Tag {
            argument: shape.routine.position(name)?,
            key: KEYS.fetch_add(1, Relaxed) as Key,
            sizes: (view.rows(), view.cols()),
            offset: 0,
            stride: view.stride(),
            versions: vec![0; BANDS],
        })
    };
    let keeping = Keeping {
        tags: Vec::from_iter(Shape::OPERANDS.iter().filter_map(tag)),
        forgotten: Vec::new(),
    };
    let times = (0..runs).filter_map(|_| {
        let began = Instant::now();
        let kept = gpu
            .offload_keeping(example.call(), Options::default(), &keeping)
            .ok()?;
        (kept.spared_bytes > 0).then(|| began.elapsed().as_secs_f64())
    });
    times.reduce(f64::min)
}

/// Runs a call a few times on fresh input, and once more while the last run is much the fastest.
fn repeat(call: &Call, mut run: impl FnMut(&Call) -> bool) -> Option<Timing> {
    const MOST_RUNS: usize = 5;
    let mut timing: Option<Timing> = None;
    for runs in 1..=MOST_RUNS {
        fill(call);
        let began = Instant::now();
        run(call).then_some(())?;
        let seconds = began.elapsed().as_secs_f64();
        let settling = runs > 2 && timing.is_some_and(|timing| seconds < 0.7 * timing.best_s);
        let this = Some(Timing {
            best_s: seconds,
            first_s: seconds,
        });
        timing = Timing::better(timing.or(this), this);
        // A small call that took long was loading kernels.
        let loading = runs == 1 && call.shape().n <= 500;
        if runs >= Timing::usual_runs(timing?.best_s) && !settling && !loading {
            break;
        }
    }
    timing
}

fn fill(call: &Call) {
    #[derive(Clone, Copy)]
    struct Shared<'a>(&'a Call);
    // SAFETY: each thread writes columns of its own, and nothing reads them meanwhile.
    unsafe impl Send for Shared<'_> {}

    let shares = ((call.shape().footprint() / 4e6) as usize).clamp(1, cores());
    let fill_share = |Shared(call), share| call.fill_example(share, shares);
    let call = Shared(call);
    thread::scope(|scope| {
        for share in 1..shares {
            scope.spawn(move || fill_share(call, share));
        }
        fill_share(call, 0);
    });
}

fn memory_bytes() -> f64 {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as f64 * libc::sysconf(libc::_SC_PAGESIZE) as f64 }
}
