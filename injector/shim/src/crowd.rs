//! The run's other processes, which make starting the GPU slower by doing it at the same time.

use std::time::{Duration, Instant};

use gpu_offload_common::Reason;
use gpu_offload_common::policy::{Decision, Route};
use gpu_offload_common::profile::Crowd;
use gpu_offload_state::unix_ns;

use crate::process::{self, Process};

/// How long a count of the others is good for. There may be thousands to look at.
const FRESH: Duration = Duration::from_millis(10);

/// How much they slow a start that is under way. One that died while starting still counts, which
/// only keeps calls on the CPU until the GPU is ready.
pub fn slowdown_now() -> f64 {
    let starting = process::ledger().map_or(1, |ledger| {
        let settled = ledger.settled_processes.get();
        ledger.gpu_processes.get().saturating_sub(settled)
    });
    Crowd::slowdown(starting as usize)
}

/// The processes that are making calls for which they would start the GPU. The workers of a pool
/// would all decide to within moments of each other.
#[derive(Default)]
pub struct Rivals {
    counted: Option<(Instant, usize)>,
    joined: bool,
}

impl Rivals {
    /// How much they would slow a start that takes `starting_s` alone.
    pub fn slowdown(&mut self, starting_s: f64) -> f64 {
        self.counted = self.counted.filter(|(at, _)| at.elapsed() < FRESH);
        let count = || {
            let since_ns = unix_ns().saturating_sub((starting_s * 1e9) as u64);
            let all = process::ledger().map_or(&[][..], |ledger| ledger.processes.entries());
            let own = u64::from(std::process::id());
            let others = all.iter().filter(|other| other.pid.get() != own);
            let rivals = others.filter(|other| other.wants_gpu_until_ns.get() > since_ns);
            (Instant::now(), rivals.count())
        };
        Crowd::slowdown(1 + self.counted.get_or_insert_with(count).1)
    }

    /// Tells them if this process is one of them.
    pub fn join(&mut self, decision: &Decision) {
        let lasting_s = match decision.route {
            Route::Cpu(Reason::StartUp) => decision.cpu_s,
            Route::Gpu if !self.joined => 0.0,
            _ => return,
        };
        if let Some(entry) = Process::current().entry() {
            let now_ns = unix_ns();
            if !std::mem::replace(&mut self.joined, true) {
                entry.wanted_gpu_ns.set(now_ns);
            }
            let until_ns = now_ns.saturating_add((lasting_s * 1e9) as u64);
            entry.wants_gpu_until_ns.set(until_ns);
        }
    }
}
