//! Giving way to other programs, by reading NVML. Where that will not say, a GPU counts as free.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use gpu_offload_common::Reason;
use gpu_offload_engine::{Card, lock};
use gpu_offload_nvml::{Device, Nvml, PERIOD, is_throttled, utilisation};
use gpu_offload_protocol::unix_ns;

/// The utilisation, in percent, from which a GPU is loaded.
const LOADED: u32 = 60;
/// The utilisation from which one process is a part of that load.
const ACTIVE: u32 = 20;
/// A context and the libraries' handles take about this much.
const LEAST_FREE_BYTES: u64 = 1 << 30;

/// What NVML says of one GPU.
pub struct Monitor {
    device: Option<Device<'static>>,
    last: Mutex<Option<(Instant, Result<(), Reason>)>>,
}

/// This server's own use of a GPU.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Those under way.
    pub calls: usize,
    /// When one last ended.
    pub last: Option<Instant>,
    /// Whether it may have kept device memory since.
    pub holds_memory: bool,
}

impl Usage {
    pub fn is_within(self, time: Duration) -> bool {
        self.calls > 0 || self.last.is_some_and(|last| last.elapsed() < time)
    }
}

impl Monitor {
    /// A MIG slice has its GPU's address, but neither its memory nor its load.
    pub fn new(nvml: Option<&'static Nvml>, card: &Card) -> Self {
        let nvml = nvml.filter(|_| !card.name.contains(" MIG "));
        Self {
            device: nvml.and_then(|it| it.device_by_pci_bus_id(card.pci_bus_id.as_str()).ok()),
            last: Mutex::default(),
        }
    }

    pub fn free_bytes(&self) -> Option<u64> {
        Some(self.device.as_ref()?.memory_info().ok()?.free)
    }

    /// Whether a call may go to the GPU now. A yes stands for a [`PERIOD`], and a no for `doubt_after`.
    pub fn judge(
        &self,
        is_begun: bool,
        own: Usage,
        doubt_after: Option<Duration>,
    ) -> Result<(), Reason> {
        let (Some(device), mut last) = (&self.device, lock(&self.last)) else {
            return Ok(());
        };
        let lifetime = |answer: Result<(), Reason>| answer.err().and(doubt_after).unwrap_or(PERIOD);
        if let Some((_, answer)) = last.filter(|&(when, answer)| when.elapsed() < lifetime(answer))
        {
            return answer;
        }
        // Once it has been started, each call is fitted into what is free.
        let answer = if !is_begun
            && self
                .free_bytes()
                .is_some_and(|free| free < LEAST_FREE_BYTES)
        {
            Err(Reason::OutOfMemory)
        } else if is_throttled(device)
            || (utilisation(device) >= LOADED && is_load_foreign(device, own))
        {
            Err(Reason::GpuBusy)
        } else {
            Ok(())
        };
        last.insert((Instant::now(), answer)).1
    }
}

/// A reading can be of a load that has just ended, so a call with much to gain waits for up to
/// `timeout`. `attempt` is told for how long a no may stand, if there is a timeout.
pub fn retry_while_busy<T>(
    timeout: Option<Duration>,
    attempt: impl Fn(Option<Duration>) -> Result<T, Reason>,
) -> Result<T, Reason> {
    const STEP: Duration = Duration::from_millis(100);
    let doubt_after = timeout.map(|it| if it < STEP { PERIOD } else { STEP });
    let (began, timeout) = (Instant::now(), timeout.unwrap_or_default().min(PERIOD));
    loop {
        let answer = attempt(doubt_after);
        if answer.is_ok() || began.elapsed() + STEP > timeout {
            return answer;
        }
        thread::sleep(STEP);
    }
}

/// Process ids mean nothing across containers, so active processes are counted, not recognised.
fn is_load_foreign(device: &Device, own: Usage) -> bool {
    !own.is_within(PERIOD) || {
        let since_us = unix_ns().saturating_sub(PERIOD.as_nanos() as u64) / 1000;
        let samples = device
            .process_utilization_stats(since_us)
            .unwrap_or_default();
        let active = samples.iter().filter(|it| it.sm_util >= ACTIVE);
        BTreeSet::from_iter(active.map(|it| it.pid)).len() > 1
    }
}
