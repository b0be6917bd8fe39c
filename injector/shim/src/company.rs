//! A large call among the run's others, on the CPU or in a GPU's queue.

use std::time::Instant;

use gpu_offload_learn::{Company, Sample, Side};
use gpu_offload_state::{Errand, Ticket};

use crate::process;

/// The calls that are under way on the CPU and on the GPU numbered `gpu`, or else on any.
pub fn now(gpu: Option<u64>) -> Company {
    let mut company = Company::default();
    for errand in process::roster().errands() {
        match errand.gpu {
            None => company.cpu_calls += 1,
            Some(_) if gpu.is_none() || errand.gpu == gpu => company.gpu_s += errand.work_s,
            Some(_) => {}
        }
    }
    company
}

/// Lists and times a call while it is under way.
pub struct Stopwatch {
    ticket: Ticket<'static>,
    gpu: Option<u64>,
    at_first: Company,
    began: Instant,
}

impl Stopwatch {
    /// For a call that should take `work_s` alone, on the GPU of that number or else on the CPU.
    pub fn start(gpu: Option<u64>, work_s: f64, at_first: Company) -> Self {
        let pid = std::process::id();
        let wait_s = gpu.map_or(work_s * f64::from(at_first.cpu_calls), |_| at_first.gpu_s);
        Self {
            ticket: process::roster().enter(Errand { pid, gpu, work_s }, wait_s),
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
            company: [self.at_first, now(self.gpu)],
        }
    }
}
