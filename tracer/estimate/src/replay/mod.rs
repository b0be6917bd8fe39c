//! Replays a workload through the shim's router, one router for each process.

mod clock;
mod warm;

use std::collections::BTreeSet;
use std::sync::Arc;

use gpu_offload_common::Reason;
use gpu_offload_common::policy::{Candidate, Level, Route, Router};
use gpu_offload_common::profile::{Model, Profile};
use gpu_offload_format::Cut;

use crate::workload::{Call, Workload};
use clock::Clock;

/// A workload priced on one GPU.
pub(crate) struct Replay<'a> {
    workload: &'a Workload,
    model: Arc<Model>,
    /// By kind; `None` for those that the router would never see.
    prices: Vec<Option<Result<Price, Reason>>>,
}

#[derive(Clone, Copy)]
struct Price {
    candidate: Candidate,
    /// Whether the trace ended before the call did.
    unfinished: bool,
}

impl Price {
    /// One call's CPU time, and how many whole calls the row amounts to.
    #[inline]
    fn measure(&self, call: &Call) -> (f64, f64) {
        let (seconds, count) = (f64::from(call.seconds), f64::from(call.count));
        if self.unfinished && seconds < count * self.candidate.times.cpu_s {
            (
                self.candidate.times.cpu_s,
                seconds / self.candidate.times.cpu_s,
            )
        } else {
            (seconds / count, count)
        }
    }
}

/// What the routed calls turn out to cost. Routing itself always goes by the profile.
#[derive(Clone, Copy)]
pub(crate) struct Luck {
    /// The GPU's times, as a multiple of the profile's.
    pub gpu_factor: f64,
    /// Whether a GPU that is started ahead gets ready while the program does other things.
    pub startup_overlaps: bool,
}

impl Luck {
    pub const EXPECTED: Self = Self {
        gpu_factor: 1.0,
        startup_overlaps: true,
    };
}

/// What becomes of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    /// It runs on the GPU, in this many seconds.
    Gpu(f64),
    Cpu(Reason),
    /// The shim would not see it, or its size is unknown.
    Unrouted,
}

/// The result of one replay.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outcome {
    pub wall_s: f64,
    /// The longest that a process waits for start-up and for routines' first calls.
    pub startup_s: f64,
    /// The program keys of the processes that start the GPU ahead.
    pub warm: BTreeSet<String>,
}

/// One process on its way through the replay.
struct Guest {
    router: Router,
    /// When its GPU is started, in the trace's time, if it is.
    started_s: Option<f64>,
    /// When its GPU is ready, in predicted time, once a call has needed it.
    ready_s: Option<f64>,
    waited_s: f64,
}

impl<'a> Replay<'a> {
    pub fn new(workload: &'a Workload, profile: &Profile) -> Self {
        let model = Arc::new(Model::new(profile));
        let prices = workload.kinds.iter().map(|kind| {
            let unfinished = kind.cut == Cut::End;
            let price = |candidate| Price {
                candidate,
                unfinished,
            };
            kind.is_routable()
                .then(|| Candidate::weigh(&model, &kind.shape).map(price))
        });
        Self {
            workload,
            prices: prices.collect(),
            model,
        }
    }

    /// Runs the workload at `level`, and tells `observe` what becomes of each row.
    pub fn run(&self, level: Level, luck: Luck, mut observe: impl FnMut(&Call, Fate)) -> Outcome {
        let workload = self.workload;
        let warm = self.warm_programs(level);
        let mut guests = self.guests(level, &warm);
        let mut clock = Clock::new(workload.threads.len(), workload.start_s);
        // Looking at every other thread after every gap would be slow, and tiny gaps hide no wait.
        let patience_s = workload.wall_s * workload.threads.len() as f64 * 1e-7;

        for call in &workload.calls {
            let (lane, thread) = (
                call.thread as usize,
                &workload.threads[call.thread as usize],
            );
            let patience_s = if thread.works {
                f64::INFINITY
            } else {
                patience_s
            };
            let arrival_s = clock.arrival(lane, call.start_s, patience_s);
            let mut end_s = arrival_s + f64::from(call.seconds);
            if call.count > 0.0 {
                let (fate, once_s) = self.route(call, level, thread.process, &mut guests);
                if let Fate::Gpu(gpu_s) = fate {
                    let guest = &mut guests[thread.process];
                    let wait_s = self.wait(guest, call, arrival_s, once_s, luck);
                    end_s = clock.use_gpu(arrival_s + wait_s, gpu_s * luck.gpu_factor);
                }
                observe(call, fate);
            }
            let until_s = if thread.works {
                thread.last_s
            } else {
                call.start_s
            };
            clock.record(
                lane,
                (call.start_s, call.end_s()),
                (arrival_s, end_s),
                until_s,
            );
        }

        // Weighted rows can add up to more than the trace lasted; what they gain shrinks to fit.
        let last_s = workload
            .threads
            .iter()
            .map(|t| t.last_s)
            .fold(workload.end_s, f64::max);
        let laid_out_s = workload.wall_s + (last_s - workload.end_s);
        let gain = (last_s - clock.position(last_s)) / laid_out_s;
        let offloads = guests.iter().any(|guest| guest.ready_s.is_some());
        Outcome {
            wall_s: workload.wall_s
                * if offloads {
                    (1.0 - gain).max(1e-6)
                } else {
                    1.0
                },
            startup_s: guests
                .iter()
                .map(|guest| guest.waited_s)
                .fold(0.0, f64::max),
            warm,
        }
    }

    fn guests(&self, level: Level, warm: &BTreeSet<String>) -> Vec<Guest> {
        let guests = self.workload.processes.iter().map(|process| {
            let mut router = Router::new(Arc::clone(&self.model), level);
            let ahead = !process.facts.forked && warm.contains(process.key());
            if ahead {
                router.mark_started();
            }
            let started_s = ahead.then_some(process.start_s);
            Guest {
                router,
                started_s,
                ready_s: None,
                waited_s: 0.0,
            }
        });
        guests.collect()
    }

    /// A row's fate, and the one-off costs that the router charges it.
    #[inline]
    fn route(
        &self,
        call: &Call,
        level: Level,
        process: usize,
        guests: &mut [Guest],
    ) -> (Fate, f64) {
        let price = match &self.prices[call.kind as usize] {
            Some(Ok(price)) => price,
            Some(Err(reason)) => return (Fate::Cpu(*reason), 0.0),
            None => return (Fate::Unrouted, 0.0),
        };
        if self.forked_from_cuda(process, guests) {
            return (Fate::Cpu(Reason::Forked), 0.0);
        }
        // A row of many calls is accepted as one call is, and then repays start-up as a whole.
        let (cpu_s, calls) = price.measure(call);
        let gpu_s = price.candidate.times.gpu_s;
        let many = if level.accepts(cpu_s, gpu_s) {
            calls.max(1.0)
        } else {
            1.0
        };
        let mut row = price.candidate;
        (row.times.cpu_s, row.times.gpu_s) = (many * cpu_s, many * gpu_s);
        let decision = guests[process].router.decide(row);
        match decision.route {
            Route::Gpu => (Fate::Gpu(calls * gpu_s), decision.once_s),
            Route::Cpu(reason) => (Fate::Cpu(reason), 0.0),
        }
    }

    /// CUDA is unusable in a fork of a process that has started it, and in that fork's forks.
    #[inline]
    fn forked_from_cuda(&self, process: usize, guests: &[Guest]) -> bool {
        let processes = &self.workload.processes;
        let mut child = &processes[process];
        // The bound is for a damaged trace whose parents form a loop.
        for _ in 0..16 {
            let Some(parent) = child.parent.filter(|_| child.facts.forked) else {
                break;
            };
            if guests[parent]
                .started_s
                .is_some_and(|started_s| started_s <= child.start_s)
            {
                return true;
            }
            child = &processes[parent];
        }
        false
    }

    /// How long a call that goes to the GPU waits for start-up and for its routine's kernels.
    #[inline]
    fn wait(&self, guest: &mut Guest, call: &Call, arrival_s: f64, once_s: f64, luck: Luck) -> f64 {
        let mut wait_s = once_s * luck.gpu_factor;
        if let Some(ready_s) = guest.ready_s {
            guest.waited_s += wait_s;
            return wait_s + (ready_s - arrival_s).max(0.0);
        }
        // The router charges start-up itself unless the GPU was started ahead.
        if let Some(started_s) = guest.started_s {
            let head_start_s = if luck.startup_overlaps {
                call.start_s - started_s
            } else {
                0.0
            };
            wait_s += (self.model.startup_s() * luck.gpu_factor - head_start_s.max(0.0)).max(0.0);
        }
        guest.started_s.get_or_insert(call.start_s);
        (guest.ready_s, guest.waited_s) = (Some(arrival_s + wait_s), wait_s);
        wait_s
    }
}
