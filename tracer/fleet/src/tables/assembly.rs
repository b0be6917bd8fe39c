//! Puts each of a host's processes or jobs together from the files that hold its pieces.

use std::sync::Arc;

use gpu_offload_estimate::Builder;
use gpu_offload_format::{Call, Process, Source, Summary};
use rustc_hash::FxHashMap;

use super::estimates::{Appraisers, EstimateRow, Subject};
use super::grouping::{Grouping, Unit};
use crate::period::Period;
use crate::trace::{Trace, stop_ns};

/// With more rows than this left at the end of a day, what is still running is appraised as far as
/// it has got and begins anew. That bounds memory, and costs each one more start-up.
const CARRIED_ROWS: usize = 2_000_000;

/// A process with no call counts if samples found it in BLAS code for this long.
const NOTABLE_NS: u64 = 1_000_000_000;

pub struct Assembly<'a> {
    appraisers: &'a Appraisers,
    period: Period,
    grouping: Grouping,
    /// By their numbers in the grouping.
    works: Vec<Work>,
    /// For each process of the latest file, its work, its place in that work's piece, and its member.
    routes: Vec<Option<(usize, u32, usize)>>,
    resolution_ns: u64,
}

/// A process or a job so far.
#[derive(Default)]
struct Work {
    builder: Builder,
    rows: usize,
    host: String,
    /// Its first and last instant by a clock that is never set, and how far the clock had been set at first.
    span: Option<([i64; 2], i64)>,
    members: Vec<Member>,
    /// The place of each, by its process's id.
    places: FxHashMap<String, usize>,
    /// The number of its calls: the estimate, lower bound and upper bound.
    calls: [f64; 3],
    is_sampled: bool,
}

#[derive(Default)]
struct Member {
    id: String,
    /// Its latest, since Slurm may move a process into its job's cgroup after it has started.
    facts: Process,
    has_exited: bool,
    calls_ns: f64,
    unattributed_ns: u64,
}

impl<'a> Assembly<'a> {
    pub fn new(unit: Unit, appraisers: &'a Appraisers, period: Period) -> Self {
        Self {
            appraisers,
            period,
            grouping: Grouping::new(unit),
            works: Vec::new(),
            routes: Vec::new(),
            resolution_ns: 0,
        }
    }

    /// Begins a file. Those of one day may come in any order.
    pub fn begin(
        &mut self,
        Trace {
            summary, extents, ..
        }: &Trace,
    ) {
        let ids = Vec::from_iter(summary.processes.iter().map(|it| summary.process_id(it)));
        let numbers = self.grouping.assign(summary, &ids);
        self.works.resize_with(self.grouping.count(), Work::default);
        (self.routes, self.resolution_ns) = (vec![None; ids.len()], summary.resolution_ns);
        let mut pieces = FxHashMap::<usize, (Vec<Process>, [i64; 2])>::default();
        for (place, (id, &number)) in ids.into_iter().zip(&numbers).enumerate() {
            let Some((facts, [start, stop])) = cut(
                summary,
                &summary.processes[place],
                extents[place],
                self.period,
            ) else {
                continue;
            };
            let (listed, window) = pieces.entry(number).or_insert((Vec::new(), [start, stop]));
            *window = [window[0].min(start), window[1].max(stop)];
            self.routes[place] = Some((
                number,
                listed.len() as u32,
                self.works[number].admit(id, &facts),
            ));
            listed.push(facts);
        }
        let whole = [summary.start_ns, stop_ns(summary.start_ns, summary.wall_ns)];
        let is_one_work = numbers.iter().all(|&it| it == numbers[0])
            && whole.map(|it| self.period.clamp(it)) == whole;
        for (number, (processes, window)) in pieces {
            let is_command =
                is_one_work && matches!(summary.source, Source::Command | Source::Measure);
            let [start_ns, end_ns] = if is_command { whole } else { window };
            let piece = Summary {
                source: summary.source,
                start_ns,
                clock_step_ns: summary.clock_step_ns,
                wall_ns: end_ns.abs_diff(start_ns),
                paused_ns: if is_command { summary.paused_ns } else { 0 },
                activity: if is_one_work {
                    summary.activity.clone()
                } else {
                    Default::default()
                },
                cpu: summary.cpu.clone(),
                libraries: summary.libraries.clone(),
                processes,
                ..Summary::default()
            };
            self.works[number].begin(&summary.host, piece);
        }
    }

    /// Adds a row of the latest file.
    pub fn push(&mut self, call: &Call) {
        if let (Some((number, process, member)), 0) =
            (self.routes[call.process as usize], call.depth)
        {
            let (work, [least, most]) = (
                &mut self.works[number],
                call.count_range(self.resolution_ns),
            );
            work.builder.push(&Call { process, ..*call });
            work.rows += 1;
            work.calls = [
                work.calls[0] + call.weighted_count(),
                work.calls[1] + least,
                work.calls[2] + most,
            ];
            work.is_sampled |= call.weight != 1.0;
            work.members[member].calls_ns += call.weighted_ns();
        }
    }

    /// The rows of those of which no more will come.
    pub fn end_day(&mut self, is_last: bool) -> Vec<EstimateRow> {
        let is_running = |work: &&Work| work.members.iter().any(|it| !it.has_exited);
        let carried: usize = self.works.iter().filter(is_running).map(|it| it.rows).sum();
        let goes_on = Vec::from_iter(
            self.works
                .iter()
                .map(|it| !is_last && carried <= CARRIED_ROWS && is_running(&it)),
        );
        self.grouping.retain(&goes_on);
        let mut goes_on = goes_on.into_iter();
        let ended = self.works.extract_if(.., |_| goes_on.next() == Some(false));
        ended
            .flat_map(|work| work.appraise(self.appraisers))
            .collect()
    }
}

/// A process as far as a file has it within `period`, and when that is.
fn cut(
    summary: &Summary,
    facts: &Process,
    calls: Option<[i64; 2]>,
    period: Period,
) -> Option<(Process, [i64; 2])> {
    let [first_ns, last_ns] = calls.unwrap_or([i64::MAX, i64::MIN]);
    let born_ns = summary.start_of(facts);
    // A long call can have begun before its file did, and counts whole in the period in which it began.
    let from_ns = summary.start_ns.min(first_ns).max(born_ns);
    let until_ns = stop_ns(born_ns, facts.wall_ns)
        .min(stop_ns(summary.start_ns, summary.wall_ns))
        .max(from_ns);
    let start_ns = from_ns.max(period.since_ns);
    let end_ns = until_ns.min(period.until_ns.max(last_ns)).max(start_ns);
    (calls.is_some() || start_ns < end_ns || period.contains(from_ns)).then_some(())?;
    let mut facts = facts.clone();
    if [start_ns, end_ns] != [from_ns, until_ns] {
        let part = |of_ns: u64, at_ns: i64| {
            (of_ns as f64 * at_ns.abs_diff(from_ns) as f64 / until_ns.abs_diff(from_ns) as f64)
                as u64
        };
        for (earlier, own) in [
            (&mut facts.earlier_cpu_ns, &mut facts.cpu_ns),
            (
                &mut facts.earlier_unattributed_ns,
                &mut facts.unattributed_ns,
            ),
        ] {
            (*earlier, *own) = (
                earlier.saturating_add(part(*own, start_ns)),
                part(*own, end_ns) - part(*own, start_ns),
            );
        }
    }
    Some((facts, [start_ns, end_ns]))
}

impl Work {
    fn admit(&mut self, id: String, facts: &Process) -> usize {
        let place = *self.places.entry(id).or_insert_with_key(|id| {
            self.members.push(Member {
                id: id.clone(),
                ..Member::default()
            });
            self.members.len() - 1
        });
        let member = &mut self.members[place];
        if facts.wall_ns >= member.facts.wall_ns {
            member.facts.clone_from(facts);
        }
        member.has_exited |= facts.saw_exit;
        member.unattributed_ns = member.unattributed_ns.saturating_add(facts.unattributed_ns);
        place
    }

    fn begin(&mut self, host: &str, piece: Summary) {
        let start_ns = piece.start_ns.saturating_sub(piece.clock_step_ns);
        let own = (
            [start_ns, stop_ns(start_ns, piece.wall_ns)],
            piece.clock_step_ns,
        );
        let (earlier, later) = self
            .span
            .map_or((own, own), |it| (it.min(own), it.max(own)));
        self.span = Some(([earlier.0[0], earlier.0[1].max(later.0[1])], earlier.1));
        host.clone_into(&mut self.host);
        self.builder.begin(piece);
    }

    /// A row for each kind of GPU, unless it has next to nothing to do with BLAS.
    fn appraise(self, appraisers: &Appraisers) -> Vec<EstimateRow> {
        let notable = Vec::from_iter(
            self.members
                .iter()
                .filter(|it| it.calls_ns > 0.0 || it.unattributed_ns >= NOTABLE_NS),
        );
        let weight = |it: &Member| it.calls_ns + it.unattributed_ns as f64;
        let (Some(busiest), Some((span, step_ns))) = (
            notable
                .iter()
                .max_by(|a, b| weight(a).total_cmp(&weight(b))),
            self.span,
        ) else {
            return Vec::new();
        };
        let mut facts = busiest.facts.clone();
        let employer = || {
            let others = self.members.iter().map(|it| it.facts.identity());
            let own = Some(facts.identity()).filter(|it| it.is_worker())?;
            others
                .filter(|it| !it.is_worker() && it.language() == own.language())
                .find_map(|it| it.script)
        };
        facts.main_script = facts.main_script.clone().or_else(employer);
        let subject = Arc::new(Subject {
            process_id: busiest.id.clone(),
            host: self.host,
            facts,
            span: span.map(|it| it.saturating_add(step_ns)),
            processes: notable.len() as u64,
            calls: self.calls,
            is_sampled: self.is_sampled,
        });
        appraisers.rows(&subject, self.builder.finish())
    }
}
