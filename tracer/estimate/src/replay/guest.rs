//! One process on its way through one scenario, and its waits for the GPU to start.

use std::ops::Range;
use std::sync::Arc;

use gpu_offload_common::Reason;
use gpu_offload_common::policy::{Route, Router};
use gpu_offload_common::profile::Model;

use super::Scenario;
use super::clock::later;
use super::price::Offer;
use super::startup::Startup;
use crate::workload::Call;

pub(super) struct Guest {
    /// Made when it is first needed, which for most processes is never.
    router: Option<Router>,
    /// When it sets about starting the GPU, in the trace's time, if it does.
    pub started_s: Option<f64>,
    pub offloads: bool,
    pub waited_s: f64,
    /// In predicted time, when its latest call ran that keeps its other threads off the GPU.
    pub excludes_s: Range<f64>,
    startup: Startup,
    /// In predicted time, when the GPU has started, and has loaded the kernels needed so far.
    ready_s: Option<(f64, f64)>,
}

impl Guest {
    pub fn new(startup: Startup) -> Self {
        Self {
            router: None,
            started_s: startup.ahead_from_s,
            offloads: false,
            waited_s: 0.0,
            excludes_s: 0.0..0.0,
            startup,
            ready_s: None,
        }
    }

    /// When a call can begin on the GPU, or why it stays on the CPU. As in the shim, it stays if
    /// another thread is in `geev`, if the router says so, or if it gains less than the rest of a
    /// start-up that is under way.
    #[inline(always)]
    pub fn admit(
        &mut self,
        model: &Arc<Model>,
        scenario: &Scenario,
        call: &Call,
        offer: &Offer,
        arrival_s: f64,
    ) -> Result<f64, Reason> {
        if self.excludes_s.start < arrival_s && arrival_s < self.excludes_s.end {
            return Err(Reason::GpuBusy);
        }
        let router = self.router.get_or_insert_with(|| {
            let mut router = Router::new(Arc::clone(model), scenario.level);
            router.set_crowding(self.startup.crowding);
            if self.startup.ahead_from_s.is_some() {
                router.mark_started();
            }
            router
        });
        let decision = router.decide(offer.candidate);
        if let Route::Cpu(reason) = decision.route {
            return Err(reason);
        }
        match self.ready_s {
            Some((_, loaded_s))
                if self.offloads && decision.once_s == 0.0 && loaded_s <= arrival_s =>
            {
                Ok(arrival_s)
            }
            _ => {
                let gain_s = offer.usual_s - offer.gpu_s;
                let costs_s = [self.startup.starting_s, decision.once_s];
                let costs_s = costs_s.map(|s| s * scenario.gpu_factor);
                self.wait(scenario, call.start_s, arrival_s, gain_s, costs_s)
            }
        }
    }

    /// How much longer the process takes to end. One that was started ahead has CUDA to tear down
    /// even if it never used it.
    pub fn leave(&mut self, scenario: &Scenario) -> f64 {
        let exit_s = self.started_s.map_or(0.0, |_| self.startup.exit_s) * scenario.gpu_factor;
        self.waited_s += exit_s;
        exit_s
    }

    /// Admits a call that finds the GPU or its kernels not yet ready.
    #[cold]
    fn wait(
        &mut self,
        scenario: &Scenario,
        traced_s: f64,
        arrival_s: f64,
        gain_s: f64,
        [startup_s, once_s]: [f64; 2],
    ) -> Result<f64, Reason> {
        let in_background = self.startup.ahead_from_s.is_some() && scenario.startup_overlaps;
        let head_start_s = traced_s - *self.started_s.get_or_insert(traced_s);
        let (started_s, loaded_s) = self.ready_s.get_or_insert_with(|| {
            let began_s = if in_background {
                arrival_s - head_start_s.max(0.0)
            } else {
                arrival_s
            };
            (began_s + startup_s, began_s + startup_s)
        });
        if !in_background && once_s > 0.0 {
            *loaded_s = later(*loaded_s, arrival_s);
        }
        *loaded_s += once_s;
        if in_background && *started_s - arrival_s > gain_s {
            return Err(Reason::StartUp);
        }
        let ready_s = later(*loaded_s, arrival_s);
        // Threads that arrive together wait together.
        if once_s > 0.0 || !self.offloads {
            self.waited_s += ready_s - arrival_s;
        }
        self.offloads = true;
        Ok(ready_s)
    }
}
