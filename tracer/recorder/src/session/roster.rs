//! The followed processes: their arrivals, their libraries and their ends.

use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use gpu_offload_ebpf::{Followed, MAX_FILES, Notice, Site};

use super::files::{Files, Mapped};
use super::ledger::{Account, Ledger};
use super::member::{Arrival, Member};
use super::space::Attachment;
use super::tails::foreign_exits;
use crate::clock::{self, SECOND};
use crate::elf::names::Kind;
use crate::governor::Governor;
use crate::kernel::Kernel;
use crate::kernel::cost::OWN_SLOT;
use crate::target::{mappings, process};

/// How often mappings are read when the loader reports nothing, in case something else maps code.
const RESCAN_NS: u64 = 2 * SECOND;
/// How long a slot's last sums can take to come out of the kernel.
const LINGER_NS: u64 = 3 * SECOND;

/// Says whether code that is probed now cannot have run unseen, because its thread is still paused
/// or the trace is only beginning.
type InTime<'a> = &'a dyn Fn() -> bool;
pub const LATE: InTime = &|| false;

pub struct Roster {
    pub kernel: Kernel,
    pub ledger: Ledger,
    pub files: Files,
    pub members: HashMap<u32, Member>,
    /// The processes that were asked for and have not ended.
    pub roots: HashSet<u32>,
    governor: Governor,
    free_slots: VecDeque<u16>,
    /// The processes on which the kernel program and `members` disagree, and since when.
    differing: HashMap<u32, u64>,
    /// The slots of processes that have ended, and when their last events will have come.
    lingering: VecDeque<(u16, u64)>,
    with_command_lines: bool,
}

impl Roster {
    pub fn new(
        kernel: Kernel,
        governor: Governor,
        ledger: Ledger,
        with_command_lines: bool,
    ) -> Self {
        Self {
            kernel,
            ledger,
            files: Files::default(),
            members: HashMap::new(),
            roots: HashSet::new(),
            governor,
            free_slots: (0..OWN_SLOT).collect(),
            differing: HashMap::new(),
            lingering: VecDeque::new(),
            with_command_lines,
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
            let lost = &self.kernel.globals.lost_processes;
            lost.set(lost.get() + 1);
        } else if process::is_alive(pid) {
            self.arrive(pid, Arrival::Found, clock::now());
            self.scan(pid, &|| at_start);
        } else {
            // It ended before the kernel program could see it do so.
            self.kernel.followed.remove(pid);
            self.roots.remove(&pid);
        }
    }

    pub fn change(&mut self, notice: &Notice, in_time: InTime) {
        let Notice { pid, time_ns, .. } = *notice;
        match notice.kind {
            Notice::FORK => self.arrive(pid, Arrival::Forked, time_ns),
            Notice::VFORK => self.arrive(pid, Arrival::Borrowing, time_ns),
            Notice::EXEC => self.arrive(pid, Arrival::Executed, time_ns),
            Notice::EXIT => {
                self.roots.remove(&pid);
                return self.depart(pid, time_ns, Some(notice.cpu_ns), true);
            }
            _ => {}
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

    fn arrive(&mut self, pid: u32, arrival: Arrival, time_ns: u64) {
        self.depart(pid, time_ns, clock::process_cpu_ns(pid), true);
        let mut member = Member::new(pid, arrival, time_ns);
        if self.roots.contains(&pid) {
            self.list(&mut member);
        }
        self.members.insert(pid, member);
    }

    fn list(&mut self, member: &mut Member) -> u32 {
        let listed = &mut self.ledger.writer.summary.processes;
        *member.listed.insert(member.listed.unwrap_or_else(|| {
            listed.push(member.describe(self.ledger.calendar, self.with_command_lines));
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
            self.lingering.push_back((slot, clock::now() + LINGER_NS));
        }
        let summary = &mut self.ledger.writer.summary;
        summary.cpu_ns += member.update_cpu(cpu_ns);
        if let Some(place) = member.listed {
            let described = &mut summary.processes[place as usize];
            member.update_times(described, time_ns);
            described.saw_exit = ended;
        }
        self.kernel.linker.close(member.hooks);
    }

    /// Probes whatever the process has newly mapped.
    fn scan(&mut self, pid: u32, in_time: InTime) {
        let Some(mut member) = self.members.remove(&pid) else {
            return;
        };
        // Once the kernel has dropped the pid, it may be another process's.
        if member.arrival != Arrival::Borrowing && self.kernel.followed.get(pid).is_some() {
            member.scanned_ns = clock::now();
            // The loader is hooked before the last look, so that no library slips in between.
            while self.scan_once(&mut member, in_time) {}
        }
        self.members.insert(pid, member);
    }

    /// Gives whether a loader was newly hooked.
    fn scan_once(&mut self, member: &mut Member, in_time: InTime) -> bool {
        let Some(mappings) = mappings::read(member.pid)
            .ok()
            .filter(|mappings| !mappings.is_empty())
        else {
            return false;
        };
        let (mut files, mut regions, mut new) = (HashMap::new(), Vec::new(), Vec::new());
        for mapping in mappings {
            let mapped = files.entry(mapping.file).or_insert_with(|| {
                member.files.remove(&mapping.file).unwrap_or_else(|| {
                    self.files
                        .get(member.pid, &mapping)
                        .inspect(|mapped| new.push(Rc::clone(mapped)))
                })
            });
            regions.extend(mapped.clone().map(|mapped| (mapping, mapped)));
        }
        member.files = files;
        let mut hooked = false;
        for mapped in &new {
            hooked |= self.hook(member, mapped);
            if mapped.has_blas() {
                self.attach(member, mapped, in_time);
            }
        }
        if let Some(account) = member
            .slot
            .and_then(|slot| self.ledger.accounts.get_mut(&slot))
        {
            account.space.julia |= regions
                .iter()
                .any(|(_, mapped)| mapped.kind == Kind::Trampoline);
            account.space.regions = regions;
            if let Some(slot) = member
                .slot
                .filter(|_| new.iter().any(|mapped| mapped.has_blas()))
            {
                let libraries: Vec<_> = member
                    .files
                    .values()
                    .flatten()
                    .filter(|mapped| mapped.has_blas())
                    .cloned()
                    .collect();
                for (number, attachment) in account.space.attachments.iter().enumerate() {
                    self.governor.set_foreign_exits(
                        slot,
                        number,
                        foreign_exits(&attachment.mapped.image, &libraries),
                    );
                }
            }
        }
        hooked && (member.arrival == Arrival::Found || !in_time())
    }

    /// Gives whether the file is a dynamic loader.
    fn hook(&self, member: &mut Member, mapped: &Mapped) -> bool {
        let probe = |(&offset, &role)| {
            (
                offset,
                Site {
                    role,
                    ..Site::default()
                },
            )
        };
        let probes: Vec<_> = mapped.image.hooks.iter().map(probe).collect();
        // A process whose loader cannot be probed is still looked at now and then.
        let link = mapped
            .file
            .as_ref()
            .and_then(|file| self.kernel.linker.link(file, member.pid, &probes).ok());
        member.hooks.join(link.unwrap_or_default());
        probes.iter().any(|(_, site)| site.role == Site::LOADER)
    }

    fn open_account(&mut self, member: &mut Member) -> Option<u16> {
        if member.slot.is_none() {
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

    fn attach(&mut self, member: &mut Member, mapped: &Rc<Mapped>, in_time: InTime) {
        let Some(slot) = self.open_account(member) else {
            return self
                .files
                .skip(&mapped.path, &"too many processes have a BLAS library");
        };
        let Some(file) = mapped
            .file
            .as_ref()
            .filter(|_| !mapped.image.functions.is_empty())
        else {
            return;
        };
        let library = self.ledger.library(&mapped.path);
        let Some(account) = self.ledger.accounts.get_mut(&slot) else {
            return;
        };
        let attachments = &mut account.space.attachments;
        // Probes outlast `dlclose`, and come back with the library.
        if attachments
            .iter()
            .any(|attachment| attachment.mapped.inode == mapped.inode)
        {
            return;
        }
        if attachments.len() == MAX_FILES {
            return self
                .files
                .skip(&mapped.path, &"the process has too many BLAS libraries");
        }
        match self.governor.attach(
            slot,
            member.pid,
            Arc::clone(file),
            Arc::clone(&mapped.image),
        ) {
            Ok(refused) => self.files.skipped_functions += refused,
            Err(error) if process::is_alive(member.pid) => {
                return self.files.skip(&mapped.path, &error);
            }
            Err(_) => return,
        }
        log::info!(
            "process {}: {} functions in {}",
            member.pid,
            mapped.image.functions.len(),
            mapped.path
        );
        attachments.push(Attachment {
            mapped: Rc::clone(mapped),
            library,
            since_ns: clock::now(),
        });
        self.ledger.writer.summary.lost.late_attachments += u64::from(!in_time());
        if !in_time() || member.arrival == Arrival::Found {
            for tid in process::threads(member.pid) {
                account.early.entry(tid).or_default();
            }
        }
    }

    /// Does what is due ten times a second.
    pub fn tick(&mut self, now: u64) {
        for (&slot, account) in &mut self.ledger.accounts {
            let spent_now_ns = spent_ns(&self.kernel, slot);
            if std::mem::replace(&mut account.spent_ns, spent_now_ns) != spent_now_ns {
                account.unattributed.saw_activity(now);
            }
            account.unattributed.tick(account.pid, now);
            if let Some(volume) = account.likeness.take_wanted_volume() {
                self.governor.hunt(slot, volume);
            }
        }
    }

    /// Does what is due once a second: makes up for lost notices, and brings the summary up to date.
    pub fn review(&mut self, now: u64) {
        let followed: HashSet<u32> = self.kernel.followed.keys().into_iter().collect();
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
                (true, true) => self.arrive(pid, Arrival::Found, now),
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
            if self
                .members
                .get(&pid)
                .is_some_and(|member| now.saturating_sub(member.scanned_ns) > RESCAN_NS)
            {
                self.scan(pid, LATE);
            }
        }
        let summary = &mut self.ledger.writer.summary;
        for member in self
            .members
            .values_mut()
            .filter(|member| followed.contains(&member.pid))
        {
            summary.cpu_ns += member.update_cpu(clock::process_cpu_ns(member.pid));
            let Some(described) = member
                .listed
                .map(|place| &mut summary.processes[place as usize])
            else {
                continue;
            };
            member.update_times(described, now);
            described.threads = described
                .threads
                .max(process::Status::of(member.pid).map_or(0, |s| s.number("Threads")));
            if let Some(slot) = member.slot {
                self.governor
                    .set_crowded(slot, member.busy_cpus(now) > described.cpus - 0.5);
            }
        }
        self.update_unattributed();
        while let Some((slot, _)) = self
            .lingering
            .pop_front_if(|(_, until_ns)| *until_ns <= now)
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
                .min(described.wall_ns.saturating_sub(account.outer_ns));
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
