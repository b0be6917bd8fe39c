//! A followed process, from one `exec` to the next.

use std::collections::HashMap;
use std::rc::Rc;

use gpu_offload_format::Process;
use gpu_offload_probe::clock::Calendar;
use gpu_offload_probe::kernel::links::Link;
use gpu_offload_procfs::labels::Labels;
use gpu_offload_procfs::lineage::Lineage;
use gpu_offload_procfs::mappings::FileId;
use gpu_offload_procfs::process::{self, Status};
use gpu_offload_procfs::users::Users;

use super::files::Mapped;
use crate::target::identity::Disclosure;

/// How a process came to be followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// It was running already.
    Found,
    Forked,
    Executed,
}

pub struct Member {
    pub pid: u32,
    pub arrival: Arrival,
    /// Whether it is a fork of a process with a BLAS library.
    pub inherits_blas: bool,
    pub since_ns: u64,
    /// Its place in the summary, once it is worth one.
    pub listed: Option<u32>,
    /// Its slot, once it has a BLAS library.
    pub slot: Option<u16>,
    /// Whether its libraries are probed, and not only sampled.
    pub is_probed: bool,
    /// What it has mapped.
    pub files: HashMap<FileId, Rc<Mapped>>,
    /// The probes on its dynamic loader and its error handlers.
    pub hooks: HashMap<FileId, Link>,
    pub scanned_ns: u64,
    /// When all of its code was last seen, and when that last changed.
    pub seen_ns: u64,
    pub changed_ns: u64,
    /// What stands for its executable, unless it was running already, and the most code it has had.
    pub program: Option<u64>,
    pub code_pages: u64,
    /// Its CPU time when it arrived, and the latest reading.
    cpu_from_ns: u64,
    cpu_ns: u64,
    /// The time and CPU time at which its use of CPUs was last worked out.
    measured: (u64, u64),
}

impl Member {
    pub fn new(pid: u32, arrival: Arrival, since_ns: u64) -> Self {
        let cpu_ns = if arrival == Arrival::Forked {
            0
        } else {
            process::cpu_ns(pid).unwrap_or(0)
        };
        Self {
            pid,
            arrival,
            inherits_blas: false,
            since_ns,
            listed: None,
            slot: None,
            is_probed: true,
            files: HashMap::new(),
            hooks: HashMap::new(),
            scanned_ns: 0,
            seen_ns: 0,
            changed_ns: since_ns,
            program: None,
            code_pages: 0,
            cpu_from_ns: cpu_ns,
            cpu_ns,
            measured: (since_ns, cpu_ns),
        }
    }

    /// Takes a reading of its CPU time since it began, and gives what that adds.
    pub fn update_cpu(&mut self, reading_ns: Option<u64>) -> u64 {
        let more_ns = reading_ns.unwrap_or(0).saturating_sub(self.cpu_ns);
        self.cpu_ns += more_ns;
        more_ns
    }

    /// How many CPUs it has kept busy since this was last asked.
    pub fn busy_cpus(&mut self, now: u64) -> f64 {
        let (then, cpu_then_ns) = std::mem::replace(&mut self.measured, (now, self.cpu_ns));
        (self.cpu_ns - cpu_then_ns) as f64 / now.saturating_sub(then).max(1) as f64
    }

    pub fn describe(&self, calendar: Calendar, users: &Users, disclosure: &Disclosure) -> Process {
        let status = Status::of(self.pid);
        let number = |field| status.as_ref().map_or(0, |status| status.number(field));
        let Labels {
            cgroup,
            container,
            job,
        } = Labels::of(self.pid);
        let Lineage {
            group,
            main_script,
            rank,
        } = Lineage::of(self.pid);
        let mut described = Process {
            group,
            main_script,
            rank,
            user: status
                .as_ref()
                .map_or_else(String::new, |_| users.name(number("Uid"))),
            cgroup,
            container,
            job,
            pid: self.pid,
            ppid: number("PPid"),
            uid: number("Uid"),
            threads: number("Threads"),
            start_ns: calendar.unix_ns(self.since_ns),
            forked: match self.arrival {
                Arrival::Found => process::is_fork(self.pid),
                arrival => arrival == Arrival::Forked,
            },
            saw_start: self.arrival != Arrival::Found,
            cpus: process::cpus(self.pid),
            ..Process::default()
        };
        disclosure.describe(&mut described);
        described
    }

    pub fn update_times(&self, described: &mut Process, now: u64) {
        described.wall_ns = now.saturating_sub(self.since_ns);
        described.cpu_ns =
            (self.cpu_ns - self.cpu_from_ns).saturating_sub(described.earlier_cpu_ns);
    }
}
