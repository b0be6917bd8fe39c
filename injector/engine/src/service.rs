//! The process's one GPU through the process's life: start, calls in turn, idleness, fork, exit.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use gpu_offload_call::backend::{Failure, Settings, Start, Text};
use gpu_offload_call::host_state::thread_id;
use gpu_offload_call::{Call, OwnedCall, limits, may_stay_mapped};
use gpu_offload_common::table::Group;
use gpu_offload_common::{Reason, Routine, Shape};

use crate::gpu::Gpu;
use crate::guest::{self, IDLE, lock};

/// The process that started CUDA. Its forked children can use neither CUDA nor these locks.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// The thread whose turn it is.
static HOLDER: AtomicU32 = AtomicU32::new(0);
/// For whom cuSOLVER is working partly on the CPU, on threads that could come back here and wait
/// for ever.
static HYBRID: AtomicU8 = AtomicU8::new(NOBODY);
const NOBODY: u8 = 0;
const WARM_UP: u8 = 1;
const PROGRAM: u8 = 2;
static EXITING: AtomicBool = AtomicBool::new(false);
static SERVICE: Mutex<Option<Service>> = Mutex::new(None);

struct Service {
    gpu: Gpu,
    last_call: Instant,
    /// Whether a thread is waiting to give memory back.
    has_idle_timer: bool,
    seen: Vec<Routine>,
}

struct Turn(MutexGuard<'static, Option<Service>>);

impl Turn {
    fn take() -> Result<Self, Reason> {
        let me = thread_id();
        match OWNER.load(Acquire) {
            0 => return Err(Reason::NoGpu),
            owner if owner != std::process::id() => return Err(Reason::Forked),
            _ if HOLDER.load(Relaxed) == me => return Err(Reason::Nested),
            _ => {}
        }
        let turn = Self(lock(&SERVICE));
        HOLDER.store(me, Relaxed);
        Ok(turn)
    }

    fn service(&mut self) -> Result<&mut Service, Reason> {
        self.0
            .as_mut()
            .filter(|_| !EXITING.load(Acquire))
            .ok_or(Reason::NoGpu)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        HYBRID.store(NOBODY, Release);
        HOLDER.store(0, Relaxed);
    }
}

pub fn start(settings: &Settings) -> Start {
    static RESULT: OnceLock<Start> = OnceLock::new();
    let me = std::process::id();
    if OWNER
        .compare_exchange(0, me, Release, Acquire)
        .is_err_and(|owner| owner != me)
    {
        let cure = Text::new(
            "start workers by exec (Python's spawn method), or before the first large call",
        );
        return Start::Failed(Failure {
            cause: Text::new(Reason::Forked.words()),
            cure,
        });
    }
    *RESULT.get_or_init(|| {
        let mut service = lock(&SERVICE);
        match Gpu::start(settings) {
            Ok((gpu, description)) => {
                *service = Some(Service {
                    gpu,
                    last_call: Instant::now(),
                    has_idle_timer: false,
                    seen: Vec::new(),
                });
                hold_exit();
                Start::Ready(description)
            }
            Err(failure) => Start::Failed(*failure),
        }
    })
}

pub fn offload(call: &Call) -> Result<(), Reason> {
    serve(call, PROGRAM)
}

/// Whether cuSOLVER is working on the CPU. A warm-up is short, so that is waited for, though only
/// once and not for long: it may be waiting for this very thread.
fn stays_hybrid() -> bool {
    const WARM_UP_TIMEOUT: Duration = Duration::from_secs(3);
    let began = Instant::now();
    loop {
        match HYBRID.load(Acquire) {
            WARM_UP if began.elapsed() < WARM_UP_TIMEOUT => thread::sleep(Duration::from_millis(1)),
            WARM_UP => _ = HYBRID.compare_exchange(WARM_UP, PROGRAM, Release, Relaxed),
            client => return client != NOBODY,
        }
    }
}

fn serve(call: &Call, client: u8) -> Result<(), Reason> {
    let routine = call.shape().routine;
    if OWNER.load(Acquire) == std::process::id() && stays_hybrid() {
        return Err(Reason::GpuBusy);
    }
    let mut turn = Turn::take()?;
    let service = turn.service()?;
    if routine.is_hybrid() {
        HYBRID.store(client, Release);
    }
    let result = service.gpu.run(call);
    if !service.seen.contains(&routine) {
        service.seen.push(routine);
        hold_exit();
    }
    service.last_call = Instant::now();
    service.has_idle_timer =
        service.has_idle_timer || (limits::can_spare_threads() && guest::spawn(tidy_when_idle));
    if !service.has_idle_timer || !may_stay_mapped(service.gpu.pooled_bytes()) {
        service.gpu.give_memory_back();
    }
    result
}

/// Kernels are loaded when first used, and which are used depends on the size.
pub fn warm(routine: Routine, vectors: bool) {
    let order = if routine.family.row().group == Group::GeneralEigen {
        200
    } else {
        600
    };
    if let Some(example) = OwnedCall::example(Shape::typical(routine, vectors, order), false) {
        // Whatever is wrong will be met again, and reported, by the first real call.
        let _ = serve(example.call(), WARM_UP);
    }
}

fn tidy_when_idle() {
    let mut wait = Some(IDLE);
    while let Some(time) = wait {
        thread::sleep(time);
        let Ok(mut turn) = Turn::take() else { return };
        let Ok(service) = turn.service() else { return };
        wait = IDLE.checked_sub(service.last_call.elapsed());
        if wait.is_none() {
            service.gpu.give_memory_back();
            service.has_idle_timer = false;
        }
    }
}

/// Makes `exit` wait for a call under way on another thread before it tears CUDA down. Handlers run
/// newest first, and CUDA adds its own as it loads more, so this is repeated after each new routine.
fn hold_exit() {
    extern "C" fn wait_for_call() {
        EXITING.store(true, Release);
        guest::visit(|| drop(Turn::take()));
    }
    // SAFETY: the handler is in a library that is never closed.
    unsafe { libc::atexit(wait_for_call) };
}
