//! Replays a workload through the shim's router, one router for each process and scenario.

mod clock;
mod guest;
mod price;
mod startup;
mod warm;

use std::array::from_fn;
use std::collections::BTreeSet;
use std::sync::Arc;

use gpu_offload_common::Reason;
use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::{Model, Profile};

use crate::workload::{Call, Workload};
use clock::{Clock, Span, later};
use guest::Guest;
use price::{Offer, Prices};
use warm::Gains;

/// A workload priced on one GPU.
pub(crate) struct Replay<'a> {
    workload: &'a Workload,
    model: Arc<Model>,
    prices: Prices,
    gains: Gains,
}

/// A level, and what the routed calls turn out to cost. Routing itself always goes by the profile.
#[derive(Clone, Copy)]
pub(crate) struct Scenario {
    pub level: Level,
    /// The GPU's times, as a multiple of the profile's.
    pub gpu_factor: f64,
    /// Whether a GPU that is started ahead gets ready while the program does other things.
    pub startup_overlaps: bool,
}

impl Scenario {
    pub fn expected(level: Level) -> Self {
        Self {
            level,
            gpu_factor: 1.0,
            startup_overlaps: true,
        }
    }

    /// The shim learns, and takes calls back from a GPU that turns out slower than the CPU.
    #[inline]
    fn gpu_s(&self, call: &Call, predicted_s: f64) -> f64 {
        let (found_s, most_s) = (
            predicted_s * self.gpu_factor,
            later(predicted_s, call.seconds.into()),
        );
        if found_s < most_s { found_s } else { most_s }
    }

    /// As in the shim, a call waits behind others only if the level still accepts it then.
    #[inline]
    fn may_queue(&self, offer: &Offer, wait_s: f64, gpu_s: f64) -> bool {
        wait_s == 0.0 || self.level.accepts(offer.usual_s, wait_s + gpu_s)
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

/// The result of one scenario.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outcome {
    pub wall_s: f64,
    /// The longest that a process waits for start-up, routines' first calls and exit.
    pub startup_s: f64,
    /// The program keys of the processes that start the GPU ahead.
    pub warm: BTreeSet<String>,
}

impl<'a> Replay<'a> {
    pub fn new(workload: &'a Workload, profile: &Profile) -> Self {
        Self::with_model(workload, Arc::new(Model::new(profile)))
    }

    pub fn with_model(workload: &'a Workload, model: Arc<Model>) -> Self {
        let prices = Prices::new(workload, &model);
        Self {
            workload,
            gains: Gains::new(workload, &prices),
            prices,
            model,
        }
    }

    /// Runs the workload in all the scenarios, in one pass over its rows, and tells `observe` what
    /// becomes of each row in the first.
    pub fn run<const N: usize>(
        &self,
        scenarios: [Scenario; N],
        mut observe: impl FnMut(&Call, Fate),
    ) -> [Outcome; N] {
        let workload = self.workload;
        let mut warm = scenarios.map(|scenario| self.warm_programs(scenario.level));
        let startups: [_; N] = from_fn(|i| self.startups(scenarios[i].level, &warm[i]));
        let places = 0..workload.processes.len();
        let guests = places.map(|place| from_fn(|i| Guest::new(startups[i][place])));
        let mut guests: Vec<[Guest; N]> = guests.collect();
        let mut clock = Clock::<N>::new(workload.threads.len(), workload.start_s);
        // Looking at every other thread after every gap would be slow, and tiny gaps hide no wait.
        let patience_s = workload.wall_s * workload.threads.len() as f64 * 1e-7;
        // By the number of levels that refuse a row, the scenarios that do not.
        let takers: [Vec<usize>; 11] = from_fn(|refusals| {
            let takes = |&i: &usize| usize::from(scenarios[i].level.get()) > refusals;
            (0..N).filter(takes).collect()
        });

        self.prices.for_each(&workload.calls, |row, call, offer| {
            let lane = call.thread as usize;
            let thread = &workload.threads[lane];
            let (patience_s, until_s) = if thread.works {
                (f64::INFINITY, thread.last_s)
            } else {
                (patience_s, call.start_s)
            };
            let start = clock.arrival(lane, call.start_s, patience_s);
            let mut end = from_fn(|i| start[i] + f64::from(call.seconds));
            if call.count > 0.0 {
                let forked = workload.processes[thread.process].facts.forked;
                let shut_out =
                    |guests: &[_], i| forked && self.forked_from_cuda(thread.process, guests, i);
                let fate = offer.as_ref().map(|offer| {
                    let mut fate = Fate::Cpu(match shut_out(&guests, 0) {
                        true => Reason::Forked,
                        false => Reason::SmallGain,
                    });
                    for &i in &takers[usize::from(offer.refusals)] {
                        if shut_out(&guests, i) {
                            continue;
                        }
                        let (guest, scenario) = (&mut guests[thread.process][i], &scenarios[i]);
                        let ready_s = guest.admit(&self.model, scenario, call, offer, start[i]);
                        let served = ready_s.and_then(|ready_s| {
                            let gpu_s = scenario.gpu_s(call, offer.gpu_s);
                            let wait_s = clock.wait_for_gpu(i, ready_s);
                            if !scenario.may_queue(offer, wait_s, gpu_s) {
                                end[i] = ready_s + f64::from(call.seconds);
                                return Err(Reason::Queued);
                            }
                            end[i] = clock.use_gpu(i, ready_s, gpu_s);
                            if offer.is_exclusive {
                                guest.excludes_s = end[i] - gpu_s..end[i];
                            }
                            Ok(Fate::Gpu(offer.gpu_s))
                        });
                        if i == 0 {
                            fate = served.unwrap_or_else(Fate::Cpu);
                        }
                    }
                    fate
                });
                observe(call, fate.unwrap_or_else(|&fate| fate));
            }
            if Some(row) == workload.last_rows[thread.process] {
                for (i, guest) in guests[thread.process].iter_mut().enumerate() {
                    end[i] += guest.leave(&scenarios[i]);
                }
            }
            let traced = Span {
                start: call.start_s,
                end: call.end_s(),
            };
            clock.record(lane, traced, Span { start, end }, until_s);
        });

        // Weighted rows can add up to more than the trace lasted; what they gain shrinks to fit.
        let ends_s = workload.threads.iter().map(|thread| thread.last_s);
        let last_s = ends_s.fold(workload.end_s, f64::max);
        let laid_out_s = workload.wall_s + (last_s - workload.end_s);
        let predicted_s = clock.position(last_s);
        from_fn(|i| {
            let guests = || guests.iter().map(|guests| &guests[i]);
            let kept = match guests().any(|guest| guest.offloads) {
                true => (1.0 - (last_s - predicted_s[i]) / laid_out_s).max(1e-6),
                false => 1.0,
            };
            Outcome {
                wall_s: workload.wall_s * kept,
                startup_s: guests().map(|guest| guest.waited_s).fold(0.0, f64::max),
                warm: std::mem::take(&mut warm[i]),
            }
        })
    }

    /// CUDA is unusable in a fork of a process that has started it, and in that fork's forks.
    fn forked_from_cuda<const N: usize>(
        &self,
        process: usize,
        guests: &[[Guest; N]],
        scenario: usize,
    ) -> bool {
        let processes = &self.workload.processes;
        let mut child = &processes[process];
        // The bound is for a damaged trace whose parents form a loop.
        for _ in 0..16 {
            let Some(parent) = child.parent.filter(|_| child.facts.forked) else {
                break;
            };
            let started_s = guests[parent][scenario].started_s;
            if started_s.is_some_and(|started_s| started_s <= child.start_s) {
                return true;
            }
            child = &processes[parent];
        }
        false
    }
}
