//! Which processes get probes, and which of their routines, by what CPU samples show.

use gpu_offload_ebpf::{Followed, Notice};
use gpu_offload_probe::clock::{self, MILLISECOND, SECOND};
use gpu_offload_probe::governor::budget::Allowance;

use super::budget::Budget;
use super::tracees::{LATE, Tracees};

/// A process that has spent this long in BLAS is worth its probes.
const PROBE_AFTER_NS: u64 = 100 * MILLISECOND;
/// One that has spent this long there outside any call has all its routines probed.
const WIDEN_AFTER_NS: u64 = SECOND;

/// A process that there was no time to look at comes back after about a second of its CPU time.
const SAMPLES_TO_NEXT_LOOK: u64 = 20;
/// Removing probes takes about three times as long as setting them.
const WITH_REMOVAL: u64 = 4;

impl Tracees {
    /// From now on no process is paused, and none without a BLAS library is touched.
    pub(super) fn find_by_samples(&mut self) {
        self.kernel.globals.samples_first.set(1);
        self.budget = Some(Budget::default());
    }

    /// Does `work`, and charges `times` its CPU time.
    fn charged(
        &mut self,
        allowance: fn(&mut Budget) -> &mut Allowance,
        times: u64,
        work: impl FnOnce(&mut Self),
    ) {
        let before_ns = clock::thread_cpu_ns();
        work(self);
        if let Some(budget) = &mut self.budget {
            allowance(budget).spend(times * (clock::thread_cpu_ns() - before_ns));
        }
    }

    /// Looks at an unwatched process that has been seen running with more code.
    pub(super) fn look_at(&mut self, &Notice { pid, program, .. }: &Notice) {
        // It may have ended or called `exec` since.
        if self
            .kernel
            .followed
            .get(pid)
            .is_none_or(|it| it.state != Followed::UNWATCHED)
        {
            return;
        }
        if self
            .budget
            .as_ref()
            .is_some_and(|it| it.looking.left_ns <= 0.0)
        {
            self.kernel
                .followed
                .replace(pid, Followed::after_samples(SAMPLES_TO_NEXT_LOOK));
            return;
        }
        self.charged(
            |it| &mut it.looking,
            1,
            |this| {
                if this.take_on(pid, false) {
                    this.programs.saw_blas(program);
                }
            },
        );
        self.probe_if_ample(pid, false);
    }

    /// Follows a process that is running already if it has a BLAS library.
    pub fn consider(&mut self, pid: u32, at_start: bool) {
        self.take_on(pid, at_start);
        self.probe_if_ample(pid, at_start);
    }

    fn probe_if_ample(&mut self, pid: u32, at_start: bool) {
        if self.budget.as_ref().is_some_and(Budget::is_ample) {
            self.probe(pid, at_start);
        }
    }

    /// Probes a member that has no probes yet.
    fn probe(&mut self, pid: u32, at_start: bool) {
        let Some(member) = self.members.get_mut(&pid).filter(|it| !it.is_probed) else {
            return;
        };
        member.is_probed = true;
        // So that all of them are new.
        let _in_use = std::mem::take(&mut member.files);
        if let Some(account) = member
            .slot
            .and_then(|slot| self.ledger.accounts.get_mut(&slot))
        {
            account.unprobed_ns = account.unattributed.total_ns();
        }
        self.charged(
            |it| &mut it.probing,
            WITH_REMOVAL,
            |this| this.scan(pid, if at_start { &|| true } else { LATE }),
        );
    }

    /// Probes the members that have spent most time in BLAS unseen, as far as the budget goes. One can also
    /// look a routine up by name, or call it through another that is not traced.
    pub(super) fn probe_unexplained(&mut self) {
        let mut due = Vec::from_iter(self.members.values().filter_map(|member| {
            let account = self
                .ledger
                .accounts
                .get(&member.slot?)
                .filter(|it| !it.probed_whole)?;
            let unseen_ns = account
                .unattributed
                .total_ns()
                .saturating_sub(account.unprobed_ns);
            let least_ns = if member.is_probed {
                WIDEN_AFTER_NS
            } else {
                PROBE_AFTER_NS
            };
            (unseen_ns >= least_ns).then_some((
                member.is_probed,
                std::cmp::Reverse(unseen_ns),
                member.pid,
                member.slot?,
            ))
        }));
        due.sort_unstable();
        for (is_probed, _, pid, slot) in due {
            if self
                .budget
                .as_ref()
                .is_some_and(|it| it.probing.left_ns <= 0.0)
            {
                return;
            } else if !is_probed {
                self.probe(pid, false);
            // Sampled calls are unexplained until the next window.
            } else if !self.governor.is_sampling(slot) {
                self.charged(
                    |it| &mut it.probing,
                    WITH_REMOVAL,
                    |this| _ = this.widen(slot, None),
                );
            }
        }
    }
}
