//! One process on its way through a replay, and its waits for the GPU to start.

use std::sync::Arc;

use gpu_offload_common::policy::{Level, Router};
use gpu_offload_common::profile::Model;

use super::Luck;
use crate::workload::Call;

pub(super) struct Guest {
    pub router: Router,
    /// When it sets about starting the GPU, in the trace's time, if it does.
    pub started_s: Option<f64>,
    pub offloads: bool,
    pub waited_s: f64,
    /// The start-up of a GPU that is started ahead. Otherwise the router charges for it.
    startup_ahead_s: Option<f64>,
    /// In predicted time, when the GPU has started, and has loaded the kernels needed so far.
    ready_s: Option<(f64, f64)>,
}

impl Guest {
    /// A process that starts the GPU in the background from `ahead_from_s`, if that is given.
    pub fn new(model: &Arc<Model>, level: Level, ahead_from_s: Option<f64>) -> Self {
        let mut router = Router::new(Arc::clone(model), level);
        if ahead_from_s.is_some() {
            router.mark_started();
        }
        Self {
            router,
            started_s: ahead_from_s,
            offloads: false,
            waited_s: 0.0,
            startup_ahead_s: ahead_from_s.map(|_| model.startup_s()),
            ready_s: None,
        }
    }

    /// When a call that the router sent to the GPU can begin there. As in the shim, it stays on
    /// the CPU if it gains less than the rest of a start-up that is under way.
    #[inline]
    pub fn admit(
        &mut self,
        call: &Call,
        arrival_s: f64,
        gpu_s: f64,
        once_s: f64,
        luck: Luck,
    ) -> Option<f64> {
        let in_background = self.startup_ahead_s.is_some() && luck.startup_overlaps;
        let head_start_s = call.start_s - *self.started_s.get_or_insert(call.start_s);
        let (started_s, loaded_s) = self.ready_s.get_or_insert_with(|| {
            let began_s = if in_background {
                arrival_s - head_start_s.max(0.0)
            } else {
                arrival_s
            };
            let started_s = began_s + self.startup_ahead_s.unwrap_or(0.0) * luck.gpu_factor;
            (started_s, started_s)
        });
        if !in_background && once_s > 0.0 {
            *loaded_s = loaded_s.max(arrival_s);
        }
        *loaded_s += once_s * luck.gpu_factor;
        if in_background && *started_s - arrival_s > f64::from(call.seconds) - gpu_s {
            return None;
        }
        let ready_s = loaded_s.max(arrival_s);
        // Threads that arrive together wait together.
        if once_s > 0.0 || !self.offloads {
            self.waited_s += ready_s - arrival_s;
        }
        self.offloads = true;
        Some(ready_s)
    }
}
