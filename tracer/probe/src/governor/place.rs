//! Keeping the work on windows off the CPU of the process that they are for.
//!
//! A real-time thread wakes where it last ran and preempts what is there, even if another CPU is
//! idle. That doubles the time for which a window stalls the process.

use std::sync::Arc;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::kernel::links::Linker;

pub struct Place {
    linker: Arc<Linker>,
    allowed: Option<CpuSet>,
    avoided: Option<u64>,
}

impl Place {
    pub fn new(linker: Arc<Linker>) -> Self {
        Self {
            linker,
            allowed: sched_getaffinity(Pid::from_raw(0)).ok(),
            avoided: None,
        }
    }

    /// Lets the calling thread, and those that remove probes, run anywhere but on `cpu`.
    pub fn avoid(&mut self, cpu: Option<u64>) {
        if std::mem::replace(&mut self.avoided, cpu) == cpu {
            return;
        }
        let Some(mut cpus) = self.allowed else { return };
        if let Some(cpu) = cpu {
            let _ = cpus.unset(cpu as usize);
        }
        // This fails if there is no other.
        if sched_setaffinity(Pid::from_raw(0), &cpus).is_ok() {
            self.linker.run_on(&cpus);
        }
    }
}
