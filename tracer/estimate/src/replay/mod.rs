//! Replays a workload through the shim's router, one router for each process.

mod clock;
mod guest;
mod warm;

use std::collections::BTreeSet;
use std::sync::Arc;

use gpu_offload_common::Reason;
use gpu_offload_common::policy::{Candidate, Level, Route};
use gpu_offload_common::profile::{Model, Profile};
use gpu_offload_format::Cut;

use crate::workload::{Call, Workload};
use clock::Clock;
use guest::Guest;
use warm::Gains;

/// A workload priced on one GPU.
pub(crate) struct Replay<'a> {
    workload: &'a Workload,
    model: Arc<Model>,
    prices: Prices,
    gains: Gains,
}

/// By kind; `None` for those that the router would never see.
type Prices = Vec<Option<Result<Price, Reason>>>;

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

    /// The shim learns, and takes calls back from a GPU that turns out slower than the CPU.
    fn gpu_s(self, call: &Call, predicted_s: f64) -> f64 {
        (predicted_s * self.gpu_factor).min(predicted_s.max(call.seconds.into()))
    }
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
        let prices = prices.collect();
        Self {
            workload,
            gains: Gains::new(workload, &prices),
            prices,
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
                let (mut fate, once_s) = self.route(call, level, thread.process, &mut guests);
                if let Fate::Gpu(gpu_s) = fate {
                    let guest = &mut guests[thread.process];
                    match guest.admit(call, arrival_s, gpu_s, once_s, luck) {
                        Some(ready_s) => end_s = clock.use_gpu(ready_s, luck.gpu_s(call, gpu_s)),
                        None => fate = Fate::Cpu(Reason::StartUp),
                    }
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
        let offloads = guests.iter().any(|guest| guest.offloads);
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
            let ahead = !process.facts.forked && warm.contains(process.key());
            Guest::new(&self.model, level, ahead.then_some(process.start_s))
        });
        guests.collect()
    }

    /// A row's fate, and the one-off costs that the router charges it.
    #[inline(always)]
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
}
