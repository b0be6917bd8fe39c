//! The processes and threads of a job, as they are found from one look to the next.

use std::collections::{BTreeSet, HashMap};

use gpu_offload_procfs::cgroup;
use gpu_offload_procfs::process::{self, Schedule, Status};

use crate::activity::{ASLEEP, COMPUTING, Slice};
use crate::code::Place;
use crate::profile::Profile;
use crate::python::Interpreter;
use crate::timer::{PERIOD_NS, Timer};

/// Each takes a descriptor and 12 KiB of locked memory.
const MOST_TIMERS: usize = 256;
/// Finding one takes tens of milliseconds, and a pool's workers run the same lines.
const MOST_INTERPRETERS: usize = 8;
const TRIES_FOR_INTERPRETER: u8 = 2;

#[derive(Default)]
pub struct Job {
    processes: HashMap<u32, Process>,
    timers: usize,
    /// How long each CPU had been busy at the last look.
    busy_ns: HashMap<usize, u64>,
}

#[derive(Default)]
struct Process {
    /// Its CPU time, and that of the children that it has waited for.
    cpu_ns: u64,
    children_ticks: u64,
    quota: Option<f64>,
    /// Tells one program from the next.
    executable: Option<(u64, u64)>,
    threads: HashMap<u32, Thread>,
    /// The looks at which it had run. Its code is read anew whenever that has doubled.
    busy_looks: u64,
    is_busy: bool,
    interpreter: Option<Interpreter>,
    tries: u8,
}

#[derive(Default)]
struct Thread {
    /// Its id in its own PID namespace.
    own_id: u32,
    schedule: Schedule,
    timer: Option<Timer>,
}

impl Job {
    /// Takes a process in. Unless it `is_new`, what it has done so far does not count.
    pub fn follow(&mut self, pid: u32, is_new: bool) {
        // Our own processes are no part of the job: this one, and those that measure nested Python blocks.
        let is_own = || {
            process::executable(pid)
                .is_some_and(|it| Some(it) == process::executable(std::process::id()))
        };
        if self.processes.contains_key(&pid) || is_own() {
            return;
        }
        let mut process = Process {
            quota: cgroup::cpu_quota(pid),
            ..Process::default()
        };
        let children = (!is_new).then(|| process.look(pid, &mut Slice::default()));
        self.processes.insert(pid, process);
        children
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|child| self.follow(child, false));
    }

    /// Fills in a slice that ends now, and takes the samples of it. Children join as they are found.
    pub fn look(&mut self, slice: &mut Slice, profile: &mut Profile) {
        let mut due = Vec::from_iter(self.processes.keys().copied());
        while let Some(pid) = due.pop() {
            let Some(mut process) = self.processes.remove(&pid) else {
                continue;
            };
            process.take_samples(pid, profile);
            self.timers -= process.timers();
            let Some(children) = process.look(pid, slice) else {
                continue;
            };
            if process.is_busy {
                process.follow_code(pid, profile);
            }
            self.start_timers(pid, &mut process, slice, profile);
            self.processes.insert(pid, process);
            for child in children {
                if !self.processes.contains_key(&child) {
                    self.follow(child, true);
                    due.push(child);
                }
            }
        }
        let before = std::mem::replace(&mut self.busy_ns, process::busy_cpus_ns());
        let busy_ns = |cpu| Some(self.busy_ns.get(cpu)?.saturating_sub(*before.get(cpu)?));
        slice.cpus_busy_ns = slice.cpus.iter().filter_map(busy_ns).sum();
        if ((slice.ran_ns + slice.queued_ns) as f64) < ASLEEP * slice.length_ns as f64 {
            let waits = |(&pid, it): (&u32, &Process)| {
                it.threads
                    .keys()
                    .any(|&tid| process::waits_for_disk(pid, tid))
            };
            slice.is_busy_unseen |= self.processes.iter().any(waits);
        }
        profile.prune(|pid| self.processes.contains_key(&pid));
    }

    fn start_timers(
        &mut self,
        pid: u32,
        process: &mut Process,
        slice: &Slice,
        profile: &mut Profile,
    ) {
        self.timers += process.timers();
        let now_ns = slice.start_ns.cast_unsigned() + slice.length_ns;
        let lacking = process.threads.iter_mut().filter(|it| it.1.timer.is_none());
        for (&tid, thread) in lacking.take(MOST_TIMERS.saturating_sub(self.timers)) {
            match Timer::start(tid, now_ns) {
                Ok(timer) => {
                    (thread.timer, profile.unsampled) = (Some(timer), None);
                    profile.threads.entry(tid).or_default().is_programs |= tid == pid;
                    self.timers += 1;
                }
                Err(error) if profile.threads.is_empty() => {
                    return profile.unsampled = Some(error.to_string());
                }
                Err(_) => {}
            }
        }
    }

    /// Notes where Python's threads stand, for `weight_ns` of their time. Gives whether it has looked
    /// for an interpreter, which is done once for a process.
    pub fn read_stacks(&mut self, now_ns: u64, weight_ns: u64, profile: &mut Profile) -> bool {
        let (mut found, mut has_searched) = (
            self.processes
                .values()
                .filter(|it| it.interpreter.is_some())
                .count(),
            false,
        );
        for (&pid, process) in self.processes.iter_mut().filter(|it| it.1.is_busy) {
            let Some(interpreter) = &mut process.interpreter else {
                let is_wanted = profile
                    .spaces
                    .get(&pid)
                    .is_some_and(|it| it.is_python && it.has_blas);
                if is_wanted && found < MOST_INTERPRETERS && process.tries < TRIES_FOR_INTERPRETER {
                    (process.interpreter, has_searched) = (Interpreter::find(pid), true);
                    (process.tries, found) = (process.tries + 1, found + 1);
                }
                continue;
            };
            for (own_id, line) in interpreter.lines() {
                let by_id = |id| Some(*process.threads.iter().find(|it| it.1.own_id == id)?.0);
                let (stride, tid) = (profile.stride(), own_id.map_or(Some(pid), by_id));
                if let (Some(tid), Some(line)) = (tid, profile.number_of(line)) {
                    profile
                        .threads
                        .entry(tid)
                        .or_default()
                        .lines
                        .offer(stride, now_ns, weight_ns, line);
                }
            }
        }
        has_searched
    }
}

impl Process {
    fn timers(&self) -> usize {
        self.threads
            .values()
            .filter(|it| it.timer.is_some())
            .count()
    }

    /// Adds its part to a slice. Gives its children if it has run, and nothing once it has gone.
    fn look(&mut self, pid: u32, slice: &mut Slice) -> Option<Vec<u32>> {
        let cpu_ns = process::cpu_ns(pid)?;
        let ran_ns = cpu_ns.saturating_sub(std::mem::replace(&mut self.cpu_ns, cpu_ns));
        slice.ran_ns += ran_ns;
        self.is_busy = ran_ns > 0;
        let mut children = Vec::new();
        if !self.is_busy {
            return Some(children);
        }
        let ticks = process::children_ticks(pid).unwrap_or(0);
        slice.is_busy_unseen |= std::mem::replace(&mut self.children_ticks, ticks) != ticks;
        let tids = BTreeSet::from_iter(process::threads(pid));
        self.threads.retain(|tid, _| tids.contains(tid));
        for tid in tids {
            let Some(now) = Schedule::of(pid, tid) else {
                continue;
            };
            let thread = self.threads.entry(tid).or_insert_with(|| Thread {
                own_id: Status::of(tid)
                    .and_then(|it| it.innermost_id())
                    .unwrap_or(tid),
                ..Thread::default()
            });
            let before = std::mem::replace(&mut thread.schedule, now);
            let queued_ns = now.queued_ns.saturating_sub(before.queued_ns);
            let wanted_ns = queued_ns + now.ran_ns.saturating_sub(before.ran_ns);
            let share = wanted_ns as f64 / slice.length_ns as f64;
            slice.queued_ns += queued_ns;
            slice.computing_threads += u32::from(share >= COMPUTING);
            if share >= ASLEEP {
                slice.cpus.extend(process::affinity(tid));
                slice.quota = self.quota.or(slice.quota);
            }
            if now != before {
                children.extend(process::children(pid, tid));
            }
        }
        Some(children)
    }

    /// Reads its mappings when it is young, and after `exec`.
    fn follow_code(&mut self, pid: u32, profile: &mut Profile) {
        let executable = process::executable(pid).or(self.executable);
        if std::mem::replace(&mut self.executable, executable) != executable {
            (self.busy_looks, self.interpreter, self.tries) = (0, None, 0);
        }
        self.busy_looks += 1;
        if self.busy_looks.is_power_of_two() {
            profile
                .spaces
                .entry(pid)
                .or_default()
                .update(pid, &mut profile.files);
        }
    }

    fn take_samples(&mut self, pid: u32, profile: &mut Profile) {
        let (stride, mut is_fresh) = (profile.stride(), false);
        for (&tid, thread) in &mut self.threads {
            let Some(timer) = &mut thread.timer else {
                continue;
            };
            timer.drain(|time_ns, address| {
                let space = profile.spaces.entry(pid).or_default();
                let mut place = address.map_or(Place::Kernel, |it| space.place(it));
                if let (Place::Unfiled, Some(address), false) = (place, address, is_fresh) {
                    space.update(pid, &mut profile.files);
                    (place, is_fresh) = (space.place(address), true);
                }
                let series = &mut profile.threads.entry(tid).or_default().places;
                series.offer(stride, time_ns, PERIOD_NS, place);
            });
        }
    }
}
