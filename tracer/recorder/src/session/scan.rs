//! Keeping a process's probes in step with the files that it has mapped.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use gpu_offload_ebpf::{MAX_FILES, Site};
use gpu_offload_probe::clock;
use gpu_offload_probe::elf::Import;
use gpu_offload_probe::elf::names::Kind;
use gpu_offload_probe::governor::Wanted;
use gpu_offload_procfs::mappings::{self, FileId, Mapping};
use gpu_offload_procfs::process;

use super::files::Mapped;
use super::member::{Arrival, Member};
use super::space::Attachment;
use super::tails::foreign_exits;
use super::tracees::{InTime, Tracees};

impl Tracees {
    pub(super) fn scan(&mut self, pid: u32, in_time: InTime) {
        let Some(mut member) = self.members.remove(&pid) else {
            return;
        };
        // Once the kernel has dropped the pid, it may be another process's.
        if self.kernel.followed.get(pid).is_some() {
            member.scanned_ns = clock::now();
            // A running process can load a library before its loader is hooked, so look again.
            if self.scan_once(&mut member, in_time)
                && (member.arrival == Arrival::Found || !in_time())
            {
                self.scan_once(&mut member, in_time);
            }
        }
        self.members.insert(pid, member);
    }

    /// Whether a process has a BLAS library. This sets no probe.
    pub(super) fn maps_blas(&mut self, pid: u32) -> bool {
        self.heartbeat.beat();
        let mappings = mappings::read(pid).unwrap_or_default();
        let mut files = mappings
            .iter()
            .filter_map(|mapping| self.files.get(pid, mapping));
        files.any(|mapped| mapped.has_blas())
    }

    /// Gives whether a loader was newly hooked.
    fn scan_once(&mut self, member: &mut Member, in_time: InTime) -> bool {
        self.heartbeat.beat();
        let mappings = mappings::read(member.pid).unwrap_or_default();
        if mappings.is_empty() {
            return false;
        }
        let code_pages = mappings.iter().map(Mapping::pages).sum();
        member.code_pages = member.code_pages.max(code_pages);
        let (mut files, mut regions, mut new) = (HashMap::new(), Vec::new(), Vec::new());
        let mut all_seen = true;
        for mapping in mappings {
            let earlier = member.files.remove(&mapping.file);
            let was_unread = earlier.as_ref().is_some_and(|mapped| mapped.unread);
            let known = files.get(&mapping.file).cloned();
            let known = known.or(earlier.filter(|_| !was_unread));
            let read = || {
                let mapped = match was_unread {
                    true => self.files.get_again(member.pid, &mapping)?,
                    false => self.files.get(member.pid, &mapping)?,
                };
                new.push((mapping.file, Rc::clone(&mapped)));
                Some(mapped)
            };
            if let Some(mapped) = known.or_else(read) {
                files.insert(mapping.file, Rc::clone(&mapped));
                all_seen &= !mapped.unread;
                if mapped.has_blas() {
                    self.least_blas_pages = self.least_blas_pages.min(mapping.pages());
                }
                regions.push((mapping, mapped));
            } else {
                all_seen = false;
            }
        }
        if all_seen {
            member.seen_ns = member.scanned_ns;
        }
        let gone = std::mem::replace(&mut member.files, files);
        gone.iter()
            .for_each(|(id, mapped)| self.detach(member, id, mapped));
        let mut hooked = false;
        let wanted = self.wanted(member);
        for (id, mapped) in &new {
            hooked |= member.is_probed && self.hook(member, *id, mapped);
            if mapped.has_blas() {
                self.attach(member, mapped, wanted.as_ref(), in_time);
            }
        }
        if let Some(slot) = member.slot.filter(|_| member.is_probed && !new.is_empty()) {
            let widened = self.widen(slot, wanted.as_ref());
            if !in_time() {
                self.ledger.writer.summary.lost.late_attachments += widened;
            }
        }
        if let Some(slot) = member.slot
            && let Some(account) = self.ledger.accounts.get_mut(&slot)
        {
            account.space.regions = regions;
            if new
                .iter()
                .map(|(_, mapped)| mapped)
                .chain(gone.values())
                .any(|mapped| mapped.has_blas())
            {
                let libraries = member.files.values().filter(|mapped| mapped.has_blas());
                let libraries: Vec<_> = libraries.cloned().collect();
                for (number, attachment) in account.space.attachments.iter().enumerate() {
                    let exits = foreign_exits(&attachment.mapped.image, &libraries);
                    self.governor.set_foreign_exits(slot, number, exits);
                }
            }
        }
        hooked
    }

    /// The routines that a process is known to call, or `None` if it may call any.
    fn wanted(&self, member: &Member) -> Option<HashSet<Import>> {
        let own = || {
            member
                .files
                .values()
                .filter(|mapped| mapped.kind != Kind::Blas)
        };
        // A fork may well be brief. A process that imports no routine looks them up by name.
        let is_frugal =
            self.tuning.imports_first || (member.inherits_blas && self.brief_forks.is_some());
        let by_import = is_frugal
            && own().any(|mapped| !mapped.image.imports.is_empty())
            && !own().any(|mapped| mapped.image.imports_lapacke);
        let imports = member
            .files
            .values()
            .flat_map(|mapped| &mapped.image.imports);
        by_import.then(|| imports.copied().collect())
    }

    /// Probes those of the `wanted` routines that are not probed yet. Gives how many libraries had any.
    pub(super) fn widen(&mut self, slot: u16, wanted: Wanted) -> u64 {
        let Some(account) = self.ledger.accounts.get_mut(&slot) else {
            return 0;
        };
        account.probed_whole = wanted.is_none();
        let mut widened = 0;
        for number in 0..account.space.attachments.len() {
            if let Some(refused) = self.governor.widen(slot, number, wanted) {
                self.files.skipped_functions += refused;
                widened += 1;
            }
        }
        widened
    }

    /// Gives whether the file is a dynamic loader.
    fn hook(&self, member: &mut Member, id: FileId, mapped: &Mapped) -> bool {
        // A library's own error handler only prints: one that throws or jumps is the program's.
        if self.tuning.imports_first && mapped.kind == Kind::Blas {
            return false;
        }
        let site = |role| Site {
            role,
            ..Site::default()
        };
        // A probe on the loader keeps CRIU from checkpointing a process, and hides libraries from a debugger.
        let hooks = mapped
            .image
            .hooks
            .iter()
            .filter(|it| *it.1 != Site::LOADER || self.budget.is_none());
        let probes: Vec<_> = hooks.map(|(&offset, &role)| (offset, site(role))).collect();
        // A process whose loader cannot be probed is still looked at now and then.
        if let Some(file) = &mapped.file
            && let Ok(link) = self.kernel.linker.link(file, member.pid, &probes)
        {
            member.hooks.insert(id, link);
        }
        probes.iter().any(|(_, site)| site.role == Site::LOADER)
    }

    /// Probes belong to an inode. Left on a file that is unloaded, overwritten and loaded again,
    /// they would land in the middle of its new instructions.
    fn detach(&mut self, member: &mut Member, id: &FileId, mapped: &Rc<Mapped>) {
        self.kernel
            .linker
            .close_first(member.hooks.remove(id).unwrap_or_default());
        if let Some(slot) = member.slot
            && let Some(number) = self
                .ledger
                .accounts
                .get(&slot)
                .and_then(|account| account.space.number_of(mapped))
        {
            self.governor.set_loaded(slot, number, false);
        }
    }

    fn attach(
        &mut self,
        member: &mut Member,
        mapped: &Rc<Mapped>,
        wanted: Wanted,
        in_time: InTime,
    ) {
        let Some(slot) = self.open_account(member) else {
            return self
                .files
                .skip(&mapped.path, &"too many processes have a BLAS library");
        };
        let (pid, image) = (member.pid, Arc::clone(&mapped.image));
        let Some(file) = mapped
            .file
            .clone()
            .filter(|_| member.is_probed && !image.functions.is_empty())
        else {
            return;
        };
        let library = self.ledger.library(&mapped.path);
        let Some(account) = self.ledger.accounts.get_mut(&slot) else {
            return;
        };
        if let Some(number) = account.space.number_of(mapped) {
            self.governor.set_loaded(slot, number, true);
        } else if account.space.attachments.len() == MAX_FILES {
            return self
                .files
                .skip(&mapped.path, &"the process has too many BLAS libraries");
        } else {
            // Routines that are linked into a program are called without being imported.
            let wanted = wanted.filter(|_| mapped.kind == Kind::Blas);
            match self.governor.attach(slot, pid, file, image, wanted) {
                Ok(refused) => self.files.skipped_functions += refused,
                Err(error) if process::is_alive(pid) => {
                    return self.files.skip(&mapped.path, &error);
                }
                Err(_) => return,
            }
            account.space.attachments.push(Attachment {
                mapped: Rc::clone(mapped),
                library,
                since_ns: clock::now(),
            });
        }
        let functions = mapped.image.functions.len();
        log::info!("process {pid}: {functions} functions in {}", mapped.path);
        self.ledger.writer.summary.lost.late_attachments += u64::from(!in_time());
        if !in_time() || member.arrival == Arrival::Found {
            for tid in process::threads(pid) {
                account.early.entry(tid).or_default();
            }
        }
    }
}
