//! Replays a workload through the policy, with a state for each process and scenario.

mod clock;
mod gains;
mod price;
mod process;
mod queue;
mod retime;
mod scenario;
mod server;

use std::array::from_fn;
use std::collections::BTreeSet;
use std::sync::Arc;

use gpu_offload_common::Reason;
use gpu_offload_common::policy::{self, Level, Route};
use gpu_offload_common::profile::{Model, Profile};

use crate::copies;
use crate::workload::{Call, Workload};
use clock::{Clock, Span};
use gains::Gains;
use price::Prices;
use process::{Arrival, Process};

pub(crate) use retime::retime;
pub(crate) use scenario::{Fate, Scenario};
use server::Server;

/// A workload priced on one GPU.
pub(crate) struct Replay<'a> {
    workload: &'a Workload,
    model: Arc<Model>,
    prices: Prices,
    gains: Gains,
    /// What a run that offloads saves on NumPy's copies.
    pub copy_saving_s: f64,
}

/// The result of one scenario.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outcome {
    /// Without the time in which the job sleeps.
    pub wall_s: f64,
    /// The longest that a process waits for start-up and routines' first calls.
    pub startup_s: f64,
    /// What is saved on NumPy's copies.
    pub copy_saving_s: f64,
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
            copy_saving_s: copies::saving_s(workload),
            prices,
            model,
        }
    }

    /// The most that a process would save on a GPU that was ready.
    pub fn best_gain_s(&self, level: Level) -> f64 {
        let savings_s = self
            .gains
            .at(self.workload, level)
            .map(|(_, saving_s)| saving_s);
        savings_s.fold(0.0, f64::max)
    }

    /// Runs the workload in all the scenarios, in one pass over its rows, and tells `observe` what
    /// becomes of each row in the first.
    pub fn run<const N: usize>(
        &self,
        scenarios: [Scenario; N],
        mut observe: impl FnMut(&Call, Fate),
    ) -> [Outcome; N] {
        let workload = self.workload;
        let mut warm = scenarios
            .map(|it| policy::early_starters(&self.model, self.gains.at(workload, it.level)));
        let mut servers: [_; N] =
            from_fn(|i| Server::new(&self.model, scenarios[i], workload, &warm[i]));
        let replayed = workload
            .processes
            .iter()
            .map(|_| from_fn(|_| Process::default()));
        let mut replayed: Vec<[Process; N]> = replayed.collect();
        let mut clock = Clock::<N>::new(workload);
        // By the number of levels that refuse a row, the scenarios that do not.
        let takers: [Vec<usize>; 11] = from_fn(|refusals| {
            let takes = |&i: &usize| usize::from(scenarios[i].level.get()) > refusals;
            (0..N).filter(takes).collect()
        });

        self.prices.for_each(&workload.calls, |call, offer| {
            let (thread, start) = (&workload.threads[call.thread as usize], clock.arrival(call));
            let mut end = from_fn(|i| start[i] + f64::from(call.seconds));
            if call.count > 0.0 {
                let fate = offer.as_ref().map(|offer| {
                    let (mut fate, gpu) = (
                        Fate::Cpu(Reason::SmallGain),
                        workload.processes[thread.process].gpu,
                    );
                    for &i in &takers[usize::from(offer.refusals)] {
                        let unkept;
                        let offer = if scenarios[i].goes_well {
                            offer
                        } else {
                            unkept = offer.unkept();
                            &unkept
                        };
                        let arrival = Arrival {
                            call: &offer.call,
                            traced_s: call.start_s,
                            at_s: start[i],
                        };
                        let (route, at_s) = replayed[thread.process][i].route(
                            (&self.model, scenarios[i].level),
                            &mut servers[i],
                            &arrival,
                            |at_s| clock.wait_for_gpu(gpu, i, at_s, offer.gpu_s),
                        );
                        end[i] = at_s + f64::from(call.seconds);
                        if route == Route::Gpu {
                            let gpu_s = scenarios[i].gpu_s(call, offer.gpu_s);
                            end[i] = clock.use_gpu(gpu, i, at_s, gpu_s);
                        }
                        if i == 0 {
                            fate = match route {
                                Route::Gpu => Fate::Gpu {
                                    seconds: offer.gpu_s,
                                    spared_bytes: offer.call.calls * offer.kept_bytes,
                                },
                                Route::Cpu(reason) => Fate::Cpu(reason),
                            };
                        }
                    }
                    fate
                });
                observe(call, fate.unwrap_or_else(|&fate| fate));
            }
            clock.record(call, Span { start, end });
        });

        let walls_s = clock.wall_s();
        from_fn(|i| {
            let replayed = || replayed.iter().map(|replayed| &replayed[i]);
            let offloads = replayed().any(|process| process.offloads);
            let copy_saving_s = f64::from(offloads && scenarios[i].goes_well) * self.copy_saving_s;
            Outcome {
                copy_saving_s,
                wall_s: if offloads {
                    walls_s[i] - copy_saving_s
                } else {
                    workload.wall_s
                },
                startup_s: replayed()
                    .map(|process| process.waited_s)
                    .fold(0.0, f64::max),
                warm: std::mem::take(&mut warm[i]),
            }
        })
    }
}
