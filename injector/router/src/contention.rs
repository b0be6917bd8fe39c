//! A large call among the run's others, on the CPU or in a GPU's queue.

use std::time::Instant;

use gpu_offload_common::policy::{Contention, Sample, Side};
use gpu_offload_protocol::{InFlightCall, InFlightCalls, Ticket};

/// The calls that one of `own_s` meets on the CPU and on the GPU numbered `gpu`, or else on any.
pub fn now(in_flight: &InFlightCalls, gpu: Option<u64>, own_s: f64) -> Contention {
    let mut others = Contention::default();
    for call in in_flight.calls() {
        if call.gpu.is_none() {
            others.cpu_calls += 1;
        } else if gpu.is_none() || call.gpu == gpu {
            others.gpu_s += call.work_s;
            // The GPU's time is shared out among the calls.
            others.wait_s += call.work_s.min(own_s);
        }
    }
    others
}

/// Lists and times a call while it is under way.
pub struct Stopwatch {
    in_flight: &'static InFlightCalls,
    ticket: Ticket<'static>,
    gpu: Option<u64>,
    at_first: Contention,
    began: Instant,
}

impl Stopwatch {
    /// For a call that should take `work_s` on the GPU numbered `gpu`, or else on the CPU.
    pub fn start(in_flight: &'static InFlightCalls, gpu: Option<u64>, work_s: f64) -> Self {
        let (pid, at_first) = (
            std::process::id(),
            now(in_flight, gpu, gpu.map_or(0.0, |_| work_s)),
        );
        let wait_s = gpu.map_or(work_s * f64::from(at_first.cpu_calls), |_| at_first.wait_s);
        let left_s = wait_s + work_s;
        Self {
            in_flight,
            ticket: in_flight.enter(InFlightCall {
                pid,
                gpu,
                work_s,
                left_s,
            }),
            gpu,
            at_first,
            began: Instant::now(),
        }
    }

    /// The call has ended.
    pub fn stop(self) -> Sample {
        let seconds = self.began.elapsed().as_secs_f64();
        drop(self.ticket);
        Sample {
            side: self.gpu.map_or(Side::Cpu, |_| Side::Gpu),
            seconds,
            contention: [self.at_first, now(self.in_flight, self.gpu, 0.0)],
        }
    }
}
