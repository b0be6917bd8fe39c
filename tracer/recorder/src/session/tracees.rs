//! The followed processes: their arrivals and their ends.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use gpu_offload_ebpf::{Followed, Notice};
use gpu_offload_format::{Process, Summary};
use gpu_offload_probe::clock::{self, SECOND};
use gpu_offload_probe::governor::Governor;
use gpu_offload_probe::heartbeat::Heartbeat;
use gpu_offload_probe::kernel::Kernel;
use gpu_offload_probe::kernel::cost::OWN_SLOT;
use gpu_offload_probe::kernel::links::Method;
use gpu_offload_probe::tuning::Tuning;
use gpu_offload_procfs::process;
use gpu_offload_procfs::users::Users;

use super::budget::{BRIEF_NS, BriefForks, Budget};
use super::files::Files;
use super::ledger::{Account, Ledger};
use super::member::{Arrival, Member};
use super::programs::Programs;
use crate::options::Options;
use crate::target::filter::Filter;
use crate::target::identity::Disclosure;

/// How long a slot's last events can take to come out of the kernel's buffer.
const LINGER_NS: u64 = SECOND;

/// Says whether code that is probed now cannot have run unseen, because its thread is still paused
/// or the trace is only beginning.
pub type InTime<'a> = &'a dyn Fn() -> bool;
pub const LATE: InTime = &|| false;

pub struct Tracees {
    pub kernel: Kernel,
    pub ledger: Ledger,
    pub files: Files,
    pub members: HashMap<u32, Member>,
    /// The processes that were asked for and have not ended.
    pub roots: HashSet<u32>,
    /// Which processes the agent takes on.
    pub filter: Option<Filter>,
    pub tuning: Tuning,
    pub heartbeat: Arc<Heartbeat>,
    /// What the probes have cost all processes.
    pub spent_ns: u64,
    /// The size of the code of the smallest BLAS library so far.
    pub(super) least_blas_pages: u64,
    pub(super) governor: Governor,
    pub(super) users: Users,
    pub(super) programs: Programs,
    /// Only where processes are found by samples.
    pub(super) budget: Option<Budget>,
    /// Only under a limit.
    pub(super) brief_forks: Option<BriefForks>,
    last_forks: [u32; 2],
    free_slots: VecDeque<u16>,
    /// The processes on which the kernel program and `members` disagree, and since when.
    differing: HashMap<u32, u64>,
    /// The slots of processes that have ended, and when their last events will have come.
    lingering: VecDeque<(u16, u64)>,
    disclosure: Disclosure,
    /// Whether new processes come too fast to look at each at once. Most then end before a tick.
    pub swamped: bool,
}

impl Tracees {
    pub fn new(
        kernel: Kernel,
        governor: Governor,
        ledger: Ledger,
        programs: Programs,
        heartbeat: Arc<Heartbeat>,
        disclosure: Disclosure,
        options: &Options,
    ) -> Self {
        let mut tuning = options.tuning;
        // Each perf link takes a tenth of a second to remove.
        tuning.imports_first |= kernel.linker.method != Method::Multi && options.limit().is_some();
        Self {
            kernel,
            ledger,
            files: Files::new(tuning.probes_fuse),
            members: HashMap::new(),
            roots: HashSet::new(),
            filter: None,
            tuning,
            heartbeat,
            spent_ns: 0,
            least_blas_pages: u64::MAX,
            governor,
            users: Users::default(),
            programs,
            budget: None,
            last_forks: [0; 2],
            brief_forks: options.limit().map(|_| BriefForks::default()),
            free_slots: (0..OWN_SLOT).collect(),
            differing: HashMap::new(),
            lingering: VecDeque::new(),
            swamped: false,
            disclosure,
        }
    }

    /// Follows a process that is running already.
    pub fn adopt(&mut self, pid: u32, at_start: bool) {
        if self.members.contains_key(&pid)
            || pid == std::process::id()
            || self.kernel.followed.get(pid).is_some()
        {
            return;
        }
        if !self.kernel.followed.insert(pid, Followed::NEW) {
            self.ledger.writer.summary.lost.skipped_processes += 1;
        } else if process::is_alive(pid) {
            self.arrive(pid, Arrival::Found, clock::now(), self.is_members_fork(pid));
            self.scan(pid, &|| at_start);
        } else {
            // It ended before the kernel program could see it do so.
            self.kernel.followed.remove(pid);
            self.roots.remove(&pid);
        }
    }

    /// Follows a process that is running already if it has a BLAS library, and gives whether it has.
    /// Any other is left as it is, until it is seen to have grown.
    pub(super) fn take_on(&mut self, pid: u32, at_start: bool) -> bool {
        if self.members.contains_key(&pid)
            || !self.admits(pid, self.is_members_fork(pid))
            || !self.maps_blas(pid)
        {
            return false;
        }
        self.kernel.followed.remove(pid);
        self.adopt(pid, at_start);
        true
    }

    fn is_members_fork(&self, pid: u32) -> bool {
        let parent = || process::Status::of(pid).map_or(0, |it| it.number("PPid"));
        process::is_fork(pid) && self.members.contains_key(&parent())
    }

    /// The kernel program forgets a process that this turns down, and finds it again if it returns.
    fn admits_owner(&mut self, pid: u32) -> bool {
        let admitted = (self.filter.as_ref()).is_none_or(|filter| filter.admits_owner(pid));
        if !admitted {
            self.kernel.followed.remove(pid);
        }
        admitted
    }

    /// One that is turned down for its program or its debugger is ignored until its next `exec`.
    /// A member's fork `inherits` its program, whatever title that has since given itself.
    fn admits(&mut self, pid: u32, inherits: bool) -> bool {
        if !self.admits_owner(pid) {
            return false;
        }
        // A probe on the loader would swallow a debugger's own breakpoint there.
        let admitted = self.filter.as_ref().is_none_or(|filter| {
            (inherits || filter.admits_program(pid)) && !process::is_debugged(pid)
        });
        if !admitted {
            let ignored = Followed::new(Followed::IGNORED, 0);
            self.kernel.followed.replace(pid, ignored);
        }
        admitted
    }

    pub fn change(&mut self, notice: &Notice, in_time: InTime) {
        let Notice { pid, time_ns, .. } = *notice;
        match notice.kind {
            Notice::FORK => {
                // A parent that was not paused can fork before it has been turned down.
                let has_blas = self.members.get(&notice.parent).map(|it| it.slot.is_some());
                self.arrive(pid, Arrival::Forked, time_ns, has_blas.is_some());
                self.members
                    .entry(pid)
                    .and_modify(|it| it.inherits_blas = has_blas == Some(true));
                // Notices of ends come only after those of a whole burst of forks. The last fork may not have run yet.
                let [earlier, last] = self.last_forks;
                self.last_forks = [last, pid];
                if self.kernel.globals.forks_are_brief.get() == 0 && !process::is_alive(earlier) {
                    self.note_end(earlier, clock::now());
                }
            }
            Notice::EXEC => self.arrive(pid, Arrival::Executed, time_ns, false),
            Notice::GROWN => return self.look_at(notice),
            Notice::EXIT => {
                self.roots.remove(&pid);
                self.note_end(pid, time_ns);
                return self.depart(pid, time_ns, Some(notice.cpu_ns), true);
            }
            _ => {}
        }
        if let Some(member) = self.members.get_mut(&pid) {
            member.changed_ns = time_ns;
            member.code_pages = member.code_pages.max(notice.code_pages);
            if notice.kind != Notice::LOAD {
                member.program = Some(notice.program);
            }
        }
        let inherits_blas = self.members.get(&pid).is_some_and(|it| it.inherits_blas);
        // Those that were announced before their kind turned out brief are looked at at the next tick.
        if notice.kind == Notice::FORK && self.kernel.globals.forks_are_brief.get() != 0 {
            return;
        }
        if self.swamped && notice.kind != Notice::LOAD && !inherits_blas && !in_time() {
            return;
        }
        // Code that was mapped before the last scan has been seen.
        if self
            .members
            .get(&pid)
            .is_some_and(|member| member.scanned_ns <= time_ns)
        {
            self.scan(pid, in_time);
        }
    }

    /// Takes note of a process that has ended. A fork's own life begins once it has been probed.
    fn note_end(&mut self, pid: u32, ended_ns: u64) {
        let is_brief = |it: &Member| {
            it.inherits_blas && ended_ns.saturating_sub(it.since_ns.max(it.seen_ns)) < BRIEF_NS
        };
        if let Some(brief) = self
            .brief_forks
            .as_mut()
            .filter(|_| self.members.get(&pid).is_some_and(is_brief))
        {
            brief.add(ended_ns);
            self.kernel
                .globals
                .forks_are_brief
                .set(brief.are_many(ended_ns).into());
        }
    }

    fn arrive(&mut self, pid: u32, arrival: Arrival, time_ns: u64, inherits: bool) {
        self.depart(pid, time_ns, process::cpu_ns(pid), true);
        if !self.admits(pid, inherits) {
            return;
        }
        if let Some(profiler) = &self.ledger.profiler {
            profiler.follow(pid, arrival != Arrival::Found);
        }
        let mut member = Member::new(pid, arrival, time_ns);
        member.is_probed = self.budget.is_none();
        if self.roots.contains(&pid) {
            self.list(&mut member);
        }
        self.members.insert(pid, member);
    }

    fn list(&mut self, member: &mut Member) -> u32 {
        let Summary {
            processes: listed,
            clock_step_ns,
            ..
        } = &mut self.ledger.writer.summary;
        *member.listed.insert(member.listed.unwrap_or_else(|| {
            let described = member.describe(self.ledger.calendar, &self.users, &self.disclosure);
            listed.push(Process {
                clock_step_ns: *clock_step_ns,
                ..described
            });
            listed.len() as u32 - 1
        }))
    }

    /// Stops following a process, because it has `ended` or the trace has.
    pub fn depart(&mut self, pid: u32, time_ns: u64, cpu_ns: Option<u64>, ended: bool) {
        let Some(mut member) = self.members.remove(&pid) else {
            return;
        };
        if let Some(slot) = member.slot {
            self.governor.detach(slot);
            if let Some(account) = self.ledger.accounts.get_mut(&slot) {
                account.slow_threads.clear(&self.kernel.linker);
                account.space.close_files();
            }
            self.lingering.push_back((slot, clock::now() + LINGER_NS));
        } else if let Some(program) = member.program
            && ended
            && member.seen_ns >= member.changed_ns
        {
            let loads_code = member.files.values().any(|file| file.image.imports_dlopen);
            self.programs
                .saw_none(program, member.code_pages, loads_code);
        }
        let summary = &mut self.ledger.writer.summary;
        summary.cpu_ns += member.update_cpu(cpu_ns);
        if let Some(place) = member.listed {
            let described = &mut summary.processes[place as usize];
            member.update_times(described, time_ns);
            described.saw_exit = ended;
        }
        member
            .hooks
            .into_values()
            .for_each(|link| self.kernel.linker.close(link));
    }

    /// Gives the process a slot, if it has none and one is free.
    pub(super) fn open_account(&mut self, member: &mut Member) -> Option<u16> {
        if member.slot.is_none() {
            if let Some(program) = member.program {
                self.programs.saw_blas(program);
            }
            let slot = self.free_slots.pop_front()?;
            let spent_ns = spent_ns(&self.kernel, slot);
            let mut account = Account {
                pid: member.pid,
                process: self.list(member),
                spent_ns,
                ..Account::default()
            };
            account.space.executable = process::executable(member.pid);
            account.space.privileged = process::is_privileged(member.pid);
            self.ledger.accounts.insert(slot, account);
            let followed = self
                .kernel
                .followed
                .get(member.pid)
                .unwrap_or(Followed::NEW);
            self.kernel.followed.replace(
                member.pid,
                Followed {
                    slot: slot.into(),
                    ..followed
                },
            );
            member.slot = Some(slot);
        }
        member.slot
    }

    /// Does what is due at each tick.
    pub fn tick(&mut self, now: u64) {
        let are_brief = self.brief_forks.as_ref().is_some_and(|it| it.are_many(now));
        self.kernel.globals.forks_are_brief.set(are_brief.into());
        let unseen = self
            .members
            .values()
            .filter(|member| member.scanned_ns == 0);
        for pid in unseen.map(|member| member.pid).collect::<Vec<_>>() {
            self.scan(pid, LATE);
        }
        for (&slot, account) in &mut self.ledger.accounts {
            let spent_now_ns = spent_ns(&self.kernel, slot);
            let more_ns = spent_now_ns - std::mem::replace(&mut account.spent_ns, spent_now_ns);
            self.spent_ns += more_ns;
            if more_ns != 0 {
                account.unattributed.saw_activity(now);
            }
            account.unattributed.tick(account.pid, now);
            if account.slow_threads.has_any() {
                let hot = self.governor.hot_sites(slot);
                account.slow_threads.update(
                    &mut self.kernel,
                    &account.space,
                    hot,
                    self.governor.allowance_ns(self.tuning.tick_ns()),
                );
            }
            if let Some(volume) = account.imputation.take_wanted_volume() {
                self.governor.sample_entries(slot, volume);
            }
        }
        self.probe_unexplained();
    }

    /// Does what is due once an epoch: makes up for lost notices, and brings the summary up to date.
    /// All sums from before `taken_ns` have left the kernel.
    pub fn review(&mut self, now: u64, taken_ns: u64) {
        let is_watched = |pid: &u32| {
            let entry = || self.kernel.followed.get(*pid);
            self.members.contains_key(pid)
                || entry().is_some_and(|it| it.state == Followed::WATCHED)
        };
        let followed = self.kernel.followed.keys().into_iter().filter(is_watched);
        let followed: HashSet<u32> = followed.collect();
        let pids: HashSet<u32> = followed
            .iter()
            .chain(self.members.keys())
            .copied()
            .collect();
        let before = std::mem::take(&mut self.differing);
        for pid in pids {
            let differs = followed.contains(&pid) != self.members.contains_key(&pid);
            let since_ns = before.get(&pid).copied().unwrap_or(now);
            self.differing.extend(differs.then_some((pid, since_ns)));
            // A notice may be on its way, so a difference counts only if it lasts.
            match (differs && now - since_ns > SECOND, followed.contains(&pid)) {
                (true, true) => self.arrive(pid, Arrival::Found, now, false),
                (true, false) => self.change(
                    &Notice {
                        kind: Notice::EXIT,
                        pid,
                        time_ns: now,
                        ..Notice::default()
                    },
                    LATE,
                ),
                (false, _) => {}
            }
            let scanned_ns = self.members.get(&pid).map(|member| member.scanned_ns);
            if scanned_ns.is_some_and(|at| now.saturating_sub(at) > self.tuning.rescan_ns) {
                // It may have changed its user or its cgroup.
                if self.admits_owner(pid) {
                    self.scan(pid, LATE);
                } else {
                    self.depart(pid, now, process::cpu_ns(pid), false);
                }
            }
        }
        let summary = &mut self.ledger.writer.summary;
        for member in self
            .members
            .values_mut()
            .filter(|member| followed.contains(&member.pid))
        {
            summary.cpu_ns += member.update_cpu(process::cpu_ns(member.pid));
            let Some(described) = member
                .listed
                .map(|place| &mut summary.processes[place as usize])
            else {
                continue;
            };
            member.update_times(described, now);
            if now.saturating_sub(member.scanned_ns) < 1 << self.tuning.epoch_shift {
                let threads = process::Status::of(member.pid).map_or(0, |it| it.number("Threads"));
                described.threads = described.threads.max(threads);
            }
            if let Some(slot) = member.slot {
                self.governor
                    .set_crowded(slot, member.busy_cpus(now) > described.cpus - 0.5);
            }
        }
        self.update_unattributed();
        while let Some((slot, _)) = self
            .lingering
            .pop_front_if(|(_, until_ns)| *until_ns <= taken_ns)
        {
            self.ledger.accounts.remove(&slot);
            self.free_slots.push_back(slot);
        }
    }

    pub fn update_unattributed(&mut self) {
        for account in self.ledger.accounts.values() {
            let described = &mut self.ledger.writer.summary.processes[account.process as usize];
            described.unattributed_ns = account
                .unattributed
                .total_ns()
                .min(described.wall_ns.saturating_sub(account.outer_ns))
                .saturating_sub(described.earlier_unattributed_ns);
        }
    }
}

/// What the probes in a slot have cost, which changes whenever one is hit.
fn spent_ns(kernel: &Kernel, slot: u16) -> u64 {
    kernel.controls[usize::from(slot)]
        .spent_ns
        .iter()
        .map(|spent| spent.get())
        .sum()
}
