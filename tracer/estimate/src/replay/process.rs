//! One process on its way through one scenario: the shim's part, on a simulated clock.

use gpu_offload_common::policy::{
    Candidate, Conditions, Contention, Event, Level, Mode, Readiness, Route, State, decide, observe,
};
use gpu_offload_common::profile::Model;

use super::server::Server;

#[derive(Default)]
pub(super) struct Process {
    /// Made when it is first needed, which for most processes is never.
    state: Option<State>,
    pub offloads: bool,
    pub waited_s: f64,
}

/// A row as it arrives.
pub(super) struct Arrival<'a> {
    pub call: &'a Candidate,
    /// When, in the trace's time and in predicted time.
    pub traced_s: f64,
    pub at_s: f64,
}

impl Process {
    /// A row's route, and when it sets out on that. `wait_s` gives the GPU's queue at a moment.
    #[inline(always)]
    pub fn route(
        &mut self,
        (model, level): (&Model, Level),
        server: &mut Server,
        row: &Arrival,
        wait_s: impl Fn(f64) -> f64,
    ) -> (Route, f64) {
        let (call, mut at_s) = (row.call, row.at_s);
        let mut now = Conditions {
            readiness: server.readiness(row.traced_s, at_s),
            ..Conditions::default()
        };
        let queue = |at_s| Contention {
            wait_s: wait_s(at_s),
            ..Contention::default()
        };
        let has_started = server.has_started(at_s);
        if has_started {
            now.contention = queue(at_s);
        }
        let state =
            (self.state).get_or_insert_with(|| State::new(model, level, Mode::Trusting, true));
        let mut decision = decide(state, call, &now);
        if decision.route == Route::Gpu && !has_started {
            at_s = server.start(at_s);
            (now.readiness, now.contention) = (Readiness::Ready, queue(at_s));
            decision = decide(state, call, &now);
        }
        observe(state, call, &decision, Event::Routed);
        if decision.route == Route::Gpu {
            at_s = server.load(call.class, decision.first_call_s, at_s);
        }
        // Threads that arrive together wait together.
        if !self.offloads || decision.first_call_s > 0.0 {
            self.waited_s += at_s - row.at_s;
        }
        self.offloads |= decision.route == Route::Gpu;
        (decision.route, at_s)
    }
}
