//! The visible GPUs: starting them when they are first needed, and spreading clients over them.

use std::path::PathBuf;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use gpu_offload_common::{Problem, Reason};
use gpu_offload_engine::{Cuda, Device, lock};
use gpu_offload_protocol::server::{Control, Refusal};

use crate::monitor::{Monitor, Usage, retry_while_busy};

pub struct Gpus {
    cuda_folders: Vec<PathBuf>,
    loaded: OnceLock<Result<(Cuda, Vec<Gpu>), Problem>>,
    /// Since when a GPU has been wanted, unless none was free.
    start_began: Mutex<Option<Instant>>,
    /// Whether a client uses CUDA itself, and so needs any card that admits only one process.
    is_exclusive_barred: Mutex<bool>,
}

struct Gpu {
    monitor: Monitor,
    is_begun: AtomicBool,
    device: OnceLock<Result<Device, Problem>>,
    seats: AtomicUsize,
    usage: Mutex<Usage>,
}

/// A session's claim on a started GPU.
pub struct Seat<'a> {
    gpu: &'a Gpu,
    pub device: &'a Device,
}

/// Counts a call as under way.
pub struct InCall<'a>(&'a Gpu);

impl Gpus {
    pub fn new(cuda_folders: Vec<PathBuf>) -> Self {
        Self {
            cuda_folders,
            loaded: OnceLock::new(),
            start_began: Mutex::default(),
            is_exclusive_barred: Mutex::default(),
        }
    }

    /// A seat on the free GPU with the fewest, which is started if need be. With a `timeout`, a GPU
    /// that other programs load for longer than that is not free.
    pub fn seat(&self, timeout: Option<Duration>) -> Result<Seat<'_>, Refusal> {
        self.note_start();
        let (cuda, all) = self.loaded.get_or_init(load).as_ref().map_err(failed)?;
        let chosen = retry_while_busy(timeout, |doubt_after| self.choose(cuda, all, doubt_after));
        let ordinal = chosen.inspect_err(|_| *lock(&self.start_began) = None)?;
        let gpu = &all[ordinal];
        let device = gpu
            .device
            .get_or_init(|| cuda.start(ordinal, &self.cuda_folders));
        lock(&gpu.usage).last = Some(Instant::now());
        let device = device
            .as_ref()
            .inspect_err(|_| _ = gpu.seats.fetch_sub(1, SeqCst));
        Ok(Seat {
            gpu,
            device: device.map_err(failed)?,
        })
    }

    /// Notes that a GPU is about to be started.
    pub fn note_start(&self) {
        lock(&self.start_began).get_or_insert_with(Instant::now);
    }

    /// Tells a client how far that has come.
    pub fn tell_start(&self, control: &Control) {
        let is_started =
            self.has_failed() || self.all().iter().any(|gpu| gpu.device.get().is_some());
        let ms = lock(&self.start_began).map_or(0, |it| 1 + it.elapsed().as_millis() as u32);
        control.starting_ms.store(ms, Relaxed);
        control.is_started.fetch_or(is_started.into(), Relaxed);
    }

    /// Whether starting has failed, and left nothing worth keeping.
    pub fn has_failed(&self) -> bool {
        let mut outcomes = self
            .all()
            .iter()
            .filter_map(|gpu| gpu.device.get())
            .peekable();
        matches!(self.loaded.get(), Some(Err(_)))
            || (outcomes.peek().is_some() && outcomes.all(Result::is_err))
    }

    /// The seats on all of them.
    pub fn seats(&self) -> usize {
        self.all().iter().map(|gpu| gpu.seats.load(SeqCst)).sum()
    }

    /// The calls under way on all of them.
    pub fn calls(&self) -> usize {
        self.all().iter().map(|gpu| lock(&gpu.usage).calls).sum()
    }

    /// Keeps off cards that admit only one process, and says whether it is on one already.
    pub fn bar_exclusive(&self) -> bool {
        *lock(&self.is_exclusive_barred) = true;
        let loaded = self.loaded.get().into_iter().flatten();
        loaded
            .flat_map(|(cuda, all)| cuda.cards.iter().zip(all))
            .any(|(card, gpu)| card.is_exclusive && gpu.is_begun.load(SeqCst))
    }

    /// Frees the memory of each that has had no call for so long, on a thread of its own.
    pub fn release_memory_if_idle(&'static self, idle: Duration) {
        for gpu in self.all() {
            let mut usage = lock(&gpu.usage);
            if usage.holds_memory
                && !usage.is_within(idle)
                && let Some(Ok(device)) = gpu.device.get()
            {
                usage.holds_memory = thread::Builder::new()
                    .spawn(|| device.release_memory())
                    .is_err();
            }
        }
    }

    fn all(&self) -> &[Gpu] {
        self.loaded
            .get()
            .into_iter()
            .flatten()
            .next()
            .map_or(&[], |(_, all)| all)
    }

    /// Takes a seat, and gives its GPU's ordinal. Unless there is a time to doubt a busy GPU after,
    /// a busy one is taken where none is free.
    fn choose(
        &self,
        cuda: &Cuda,
        all: &[Gpu],
        doubt_after: Option<Duration>,
    ) -> Result<usize, Reason> {
        let is_barred = lock(&self.is_exclusive_barred);
        let rank = |ordinal: usize| {
            let gpu = &all[ordinal];
            let has_failed = matches!(gpu.device.get(), Some(Err(_)));
            let (seats, free_bytes) = (
                gpu.seats.load(SeqCst),
                (all.len() > 1).then(|| gpu.monitor.free_bytes()),
            );
            (
                has_failed,
                gpu.judge(doubt_after),
                seats,
                std::cmp::Reverse(free_bytes),
                ordinal,
            )
        };
        let allowed = (0..all.len()).filter(|&it| !(*is_barred && cuda.cards[it].is_exclusive));
        let (_, judgement, .., ordinal) = allowed.map(rank).min().ok_or(Reason::ExclusiveMode)?;
        doubt_after.map_or(Ok(()), |_| judgement)?;
        all[ordinal].seats.fetch_add(1, SeqCst);
        all[ordinal].is_begun.store(true, SeqCst);
        Ok(ordinal)
    }
}

fn load() -> Result<(Cuda, Vec<Gpu>), Problem> {
    let (cuda, nvml) = thread::scope(|scope| {
        let nvml = thread::Builder::new().spawn_scoped(scope, gpu_offload_nvml::open);
        (Cuda::load(), nvml.ok().and_then(|it| it.join().ok()?))
    });
    let cuda = cuda?;
    let gpu = |card| Gpu {
        monitor: Monitor::new(nvml, card),
        is_begun: AtomicBool::new(false),
        device: OnceLock::new(),
        seats: AtomicUsize::new(0),
        usage: Mutex::default(),
    };
    let all = cuda.cards.iter().map(gpu).collect();
    Ok((cuda, all))
}

fn failed(problem: &Problem) -> Refusal {
    Refusal::Failed(problem.clone())
}

impl Gpu {
    fn judge(&self, doubt_after: Option<Duration>) -> Result<(), Reason> {
        let usage = *lock(&self.usage);
        self.monitor
            .judge(self.is_begun.load(SeqCst), usage, doubt_after)
    }
}

impl<'a> Seat<'a> {
    /// As for [`Gpus::seat`], whether its GPU is still free.
    pub fn admit(&self, timeout: Option<Duration>) -> Result<(), Reason> {
        timeout.map_or(Ok(()), |_| {
            retry_while_busy(timeout, |doubt_after| self.gpu.judge(doubt_after))
        })
    }

    pub fn enter_call(&self) -> InCall<'a> {
        lock(&self.gpu.usage).calls += 1;
        InCall(self.gpu)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.gpu.seats.fetch_sub(1, SeqCst);
    }
}

impl Drop for InCall<'_> {
    fn drop(&mut self) {
        let mut usage = lock(&self.0.usage);
        *usage = Usage {
            calls: usage.calls - 1,
            last: Some(Instant::now()),
            holds_memory: true,
        };
    }
}
