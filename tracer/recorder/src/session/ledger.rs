//! Turning the kernel's events into rows.

use std::collections::{BTreeMap, HashMap};
use std::io;

use gpu_offload_common::policy::Reuse;
use gpu_offload_common::{Routine, Shape};
use gpu_offload_ebpf::{Event, Key, Tally};
use gpu_offload_format::{Call, Cut, Library, Reach, Writer};
use gpu_offload_probe::clock::{Calendar, MILLISECOND};
use gpu_offload_probe::kernel::layout::Convention;
use gpu_offload_procfs::process::Schedule;
use gpu_offload_profiler::{Profiler, SeenCall};

use super::imputation::ShapeImputation;
use super::samples::Unattributed;
use super::slow_threads::SlowThreads;
use super::space::{Origin, Space};

/// A thread that was running before its probes were, and so may have been in a call.
#[derive(Default)]
pub struct Early {
    /// The time of its rows of depth 0 so far.
    outer_ns: u64,
    /// The routine and end of each call that turned out to have been under way, innermost first.
    ends: Vec<(Routine, u64)>,
    /// When it first made a call of its own, which it cannot do from inside another.
    settled_ns: Option<u64>,
}

/// What is known of the process in one slot.
#[derive(Default)]
pub struct Account {
    pub pid: u32,
    /// Its place in the summary.
    pub process: u32,
    pub space: Space,
    pub early: HashMap<u32, Early>,
    pub imputation: ShapeImputation,
    pub unattributed: Unattributed,
    pub(super) slow_threads: SlowThreads,
    /// The time of its rows of depth 0.
    pub outer_ns: u64,
    /// What its probes had cost at the last tick.
    pub spent_ns: u64,
    /// Whether all of its routines are probed, and not only those that it imports.
    pub probed_whole: bool,
    /// The part of `unattributed` from before it had any probe.
    pub unprobed_ns: u64,
}

/// The program's own calls of one routine, weighted.
#[derive(Clone, Copy, Default)]
pub struct Total {
    pub calls: f64,
    pub duration_ns: f64,
    /// The part in calls of 1 ms or more that the shim can take and a GPU can serve.
    pub offloadable_ns: f64,
    /// Whether those are estimates.
    pub sampled: bool,
}

pub struct Ledger {
    pub writer: Writer,
    pub calendar: Calendar,
    /// The agent has none.
    pub profiler: Option<Profiler>,
    /// By slot.
    pub accounts: HashMap<u16, Account>,
    pub totals: BTreeMap<Routine, Total>,
    /// The rows of the current file.
    pub rows: u64,
    has_sampled: bool,
    sample_ns: u64,
    pub(super) libraries: HashMap<String, u32>,
    random: fastrand::Rng,
}

impl Ledger {
    pub fn new(writer: Writer, calendar: Calendar, sample_ns: u64) -> Self {
        Self {
            writer,
            calendar,
            profiler: None,
            accounts: HashMap::new(),
            totals: BTreeMap::new(),
            rows: 0,
            has_sampled: false,
            sample_ns,
            libraries: HashMap::new(),
            random: fastrand::Rng::new(),
        }
    }

    /// A file's place in the summary.
    pub fn library(&mut self, path: &str) -> u32 {
        if let Some(&place) = self.libraries.get(path) {
            return place;
        }
        let listed = &mut self.writer.summary.libraries;
        listed.push(Library {
            path: path.to_owned(),
            ..Library::default()
        });
        *self
            .libraries
            .entry(path.to_owned())
            .or_insert(listed.len() as u32 - 1)
    }

    pub fn record(&mut self, event: &Event) -> io::Result<()> {
        if event.kind == Event::SAMPLE {
            self.sample(&event.key, event.tally.start_ns);
            return Ok(());
        }
        let Some(call) = self.row(event) else {
            return Ok(());
        };
        self.add_to_totals(&call, 1.0);
        self.rows += 1;
        if let (Some(profiler), 0) = (&self.profiler, call.depth) {
            let pid = self.writer.summary.processes[call.process as usize].pid;
            profiler.add_call(SeenCall {
                row: call,
                pid,
                caller: event.key.caller,
            });
        }
        self.writer.push(call)
    }

    fn add_to_totals(&mut self, call: &Call, sign: f64) {
        if call.depth == 0 {
            let total = self.totals.entry(call.shape.routine).or_default();
            total.calls += sign * call.weighted_count();
            total.duration_ns += sign * call.weighted_ns();
            let offloadable = call.duration_ns / call.count.max(1) >= MILLISECOND
                && call.reach.is_reached()
                && call.cut != Cut::Start
                && call.shape.is_served();
            total.offloadable_ns += sign * call.weighted_ns() * f64::from(offloadable);
            total.sampled |= call.weight != 1.0;
        }
    }

    fn sample(&mut self, key: &Key, time_ns: u64) {
        let Some(account) = self.accounts.get_mut(&key.slot) else {
            return;
        };
        let in_call = key.depth > 0;
        if in_call {
            account.unattributed.saw_activity(time_ns);
        }
        let blas = account.space.at(key.caller).filter(|(mapped, offset)| {
            mapped.image.is_blas_code(*offset) || (mapped.unread && mapped.has_blas())
        });
        if let Some(mapped) = blas.map(|(mapped, _)| std::rc::Rc::clone(mapped)) {
            // A call that began as its function became hot seems never to end.
            account.slow_threads.sampled(key.tid);
            if !in_call {
                account.unattributed.sample(key.tid, self.sample_ns);
            }
            let library = self.library(&mapped.path);
            self.writer.summary.libraries[library as usize].cpu_ns += self.sample_ns;
        }
    }

    fn row(
        &mut self,
        &Event {
            kind,
            ref key,
            ref tally,
        }: &Event,
    ) -> Option<Call> {
        let account = self.accounts.get_mut(&key.slot)?;
        let (convention, attachment) = (Convention::of(key)?, account.space.attachment(key)?);
        let (shape, cut) = match (kind, convention.shape(key)) {
            (Event::NO_ENTRY, _) => (Shape::new(convention.routine, &[], 0, 0, 0), Cut::Start),
            (Event::NO_EXIT, Some(shape)) => (shape, Cut::End),
            (_, Some(shape)) => (shape, Cut::None),
            (_, None) => {
                self.writer.summary.lost.invalid += tally.count;
                return None;
            }
        };
        let origin = account.space.origin(key);
        let depth = account.depth(key, origin, tally.start_ns);
        let mut call = Call {
            count: tally.count,
            process: account.process,
            tid: key.tid,
            depth,
            library: attachment.library,
            reach: account.space.reach(&attachment.mapped, convention, depth),
            cut,
            repeats: key
                .repeats
                .map(|it| it.min(Reuse::MOST_TRACED.into()) as u8),
            weight: 1.0 + tally.extra_ns as f64 / tally.total_ns.max(1) as f64,
            // A call whose shape is to be inferred is known by having one.
            error_ns: (((tally.variance as f64).sqrt() * 1000.0) as u64)
                .max((cut == Cut::Start && key.hot != 0).into()),
            ..Call::new(
                shape,
                self.calendar.unix_ns(tally.start_ns),
                tally.total_ns.max(1),
            )
        };
        let since_ns = attachment.since_ns;
        account.unattributed.saw_caller(key.tid);
        self.has_sampled |= tally.extra_ns > 0;
        match (cut, key.hot) {
            (Cut::Start, 0) => {
                call = self.began_before_probes(key, call, since_ns, tally.start_ns)?
            }
            (Cut::Start, _) if tally.total_ns == 0 => return None,
            (Cut::Start, _) => account
                .imputation
                .note(&call, || Schedule::of(account.pid, key.tid)),
            (Cut::None, _) => {
                account.imputation.learn(&call);
                let resolution_ns = self.writer.summary.resolution_ns;
                account.imputation.resolve(&mut call, resolution_ns);
            }
            _ => {}
        }
        if call.depth == 0 {
            self.accounts
                .get_mut(&key.slot)?
                .count_outer(&call, key, tally, origin);
        }
        Some(call)
    }

    /// Completes the row of a call that was under way when its file was probed. All that its thread
    /// has done since was inside it.
    fn began_before_probes(
        &mut self,
        key: &Key,
        call: Call,
        since_ns: u64,
        end_ns: u64,
    ) -> Option<Call> {
        let account = self.accounts.get_mut(&key.slot)?;
        let early = account
            .early
            .get_mut(&key.tid)
            .filter(|early| early.settled_ns.is_none_or(|at| at >= end_ns))?;
        let end_unix_ns = self.calendar.unix_ns(end_ns);
        let mut inside = self.writer.recent().iter_mut().filter(|row| {
            (row.process, row.tid) == (call.process, call.tid) && row.start_ns < end_unix_ns
        });
        if early
            .ends
            .last()
            .is_some_and(|&(routine, _)| routine == call.shape.routine)
        {
            // It had only forwarded the call that has just ended.
            if let Some(row) = inside.rfind(|row| row.cut == Cut::Start) {
                (row.reach, row.library) = (call.reach, call.library);
            }
            return None;
        }
        let mut moved = Vec::new();
        for row in inside {
            moved.extend((row.depth == 0).then_some(*row));
            row.depth = row.depth.saturating_add(1);
            if row.reach.is_reached() || row.reach == Reach::Privileged {
                row.reach = Reach::Internal;
            }
        }
        // Rows that can no longer be corrected keep their time, which must not count twice.
        let moved_ns: u64 = moved.iter().map(|row| row.weighted_ns() as u64).sum();
        early.outer_ns = early.outer_ns.saturating_sub(moved_ns);
        let duration_ns = end_ns
            .saturating_sub(since_ns)
            .saturating_sub(early.outer_ns);
        early.ends.push((call.shape.routine, end_ns));
        account.outer_ns = account.outer_ns.saturating_sub(moved_ns);
        account.unattributed.tick(account.pid, end_ns);
        account.unattributed.explain_past(duration_ns);
        moved.iter().for_each(|row| self.add_to_totals(row, -1.0));
        Some(Call {
            start_ns: self.calendar.unix_ns(since_ns),
            duration_ns,
            ..call
        })
    }

    /// Gives shapes to the sampled calls that lack one and began before `until_ns`.
    pub fn infer_shapes(&mut self, until_ns: u64) {
        if !self.has_sampled {
            return;
        }
        let until_ns = self.calendar.unix_ns(until_ns);
        let accounts: HashMap<_, _> = self
            .accounts
            .values()
            .map(|account| (account.process, account))
            .collect();
        let (mut changes, resolution_ns) = (Vec::new(), self.writer.summary.resolution_ns);
        for row in self.writer.recent() {
            if row.cut == Cut::Start
                && row.error_ns > 0
                && row.start_ns < until_ns
                && let Some(account) = accounts.get(&row.process)
            {
                let before = *row;
                account.imputation.infer(row, &mut self.random);
                account.imputation.resolve(row, resolution_ns);
                changes.push((before, *row));
            }
        }
        for (before, after) in changes {
            self.add_to_totals(&before, -1.0);
            self.add_to_totals(&after, 1.0);
        }
        self.accounts
            .values_mut()
            .for_each(|account| account.imputation.fade());
    }
}

impl Account {
    /// Corrects the depth that the kernel found, which knows only the calls whose entry it saw.
    fn depth(&self, key: &Key, origin: Origin, start_ns: u64) -> u8 {
        let around = self.early.get(&key.tid).map_or(0, |early| {
            early
                .ends
                .iter()
                .filter(|&&(_, end_ns)| start_ns < end_ns)
                .count()
        });
        match origin {
            // Any call around it has been left by `longjmp`.
            Origin::Program => 0,
            // The probes of the call around it were resting.
            Origin::Library if key.hot != 0 => key.depth.saturating_add(around as u8).max(1),
            _ => key.depth.saturating_add(around as u8),
        }
    }

    fn count_outer(&mut self, call: &Call, key: &Key, tally: &Tally, origin: Origin) {
        self.outer_ns += call.weighted_ns() as u64;
        let unseen_ns = if call.cut == Cut::Start && key.hot != 0 {
            tally.total_ns
        } else {
            0
        };
        self.unattributed.explain(tally.extra_ns + unseen_ns);
        if let Some(early) = self.early.get_mut(&key.tid) {
            early.outer_ns += call.weighted_ns() as u64;
            if origin != Origin::Library && call.cut != Cut::Start {
                early.settled_ns.get_or_insert(tally.start_ns);
            }
        }
    }
}
