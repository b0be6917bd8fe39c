//! A large call among the run's others, on the CPU or in a GPU's queue.

use std::time::Instant;

use gpu_offload_learn::{Company, Plan, Sample, Side};
use gpu_offload_state::{Errand, Ticket};

use crate::{host, process};

/// The calls that one of `own_s` meets on the CPU and on the GPU numbered `gpu`, or else on any.
fn now(gpu: Option<u64>, own_s: f64) -> Company {
    let (mut company, pid) = (Company::default(), std::process::id());
    for errand in process::roster().errands() {
        if errand.gpu.is_none() {
            company.cpu_calls += 1;
        } else if gpu.is_none() || errand.gpu == gpu {
            company.gpu_s += errand.work_s;
            // Threads take turns, though in no set order, so one that is overdue may be yet to
            // begin. The driver shares the GPU's time out among processes.
            let left_s = if errand.pid == pid {
                errand.left_s
            } else {
                0.0
            };
            company.wait_s += errand.work_s.min(left_s.max(own_s));
        }
    }
    company
}

/// Lists a call in the queue of the GPU numbered `gpu`, unless its plan would rather not wait.
pub fn queue(gpu: u64, plan: Option<&Plan>) -> Option<Stopwatch> {
    let own_s = plan.map_or(0.0, |plan| plan.decision.gpu_s);
    let look =
        || Some(now(Some(gpu), own_s)).filter(|&it| plan.is_none_or(|plan| plan.may_queue(it)));
    let company = look().or_else(|| {
        process::roster().keep_living(host::is_alive);
        look()
    })?;
    Some(Stopwatch::start(Some(gpu), own_s, company))
}

/// Lists and times a call while it is under way.
pub struct Stopwatch {
    ticket: Ticket<'static>,
    gpu: Option<u64>,
    at_first: Company,
    began: Instant,
}

impl Stopwatch {
    /// For a call that should take `cpu_s` on the CPU.
    pub fn on_cpu(cpu_s: f64) -> Self {
        Self::start(None, cpu_s, now(None, 0.0))
    }

    fn start(gpu: Option<u64>, work_s: f64, at_first: Company) -> Self {
        let pid = std::process::id();
        let wait_s = gpu.map_or(work_s * f64::from(at_first.cpu_calls), |_| at_first.wait_s);
        let left_s = wait_s + work_s;
        Self {
            ticket: process::roster().enter(Errand {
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
            company: [self.at_first, now(self.gpu, 0.0)],
        }
    }
}
