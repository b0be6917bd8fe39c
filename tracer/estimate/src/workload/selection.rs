//! Choosing a part of the traces.

use std::collections::BTreeSet;

use gpu_offload_common::Problem;
use gpu_offload_format::{Call, Cut, Process, Summary};

use crate::period::Period;

/// A job and a stretch of time. The default is everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The id of a Slurm job.
    pub job: Option<String>,
    /// Calls count if they began in it.
    pub period: Period,
}

/// What is chosen of one trace.
pub(super) struct Chosen {
    period: Period,
    /// The new place of each of its processes.
    places: Vec<Option<u32>>,
}

impl Selection {
    /// Whether it leaves nothing out.
    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }

    /// Cuts a trace's summary down, unless nothing of it is left. A job's time is that in which it had a process.
    pub(super) fn apply(&self, summary: &mut Summary) -> Option<Chosen> {
        let end = |start_ns: i64, wall_ns| start_ns.saturating_add_unsigned(wall_ns);
        let clock = Summary {
            clock_step_ns: summary.clock_step_ns,
            ..Summary::default()
        };
        let span = |it: &Process| [clock.start_of(it), end(clock.start_of(it), it.wall_ns)];
        let is_of_job = |it: &Process| self.job.as_ref().is_none_or(|job| it.job == *job);
        let whole = [summary.start_ns, end(summary.start_ns, summary.wall_ns)];
        let [mut first, mut last] = whole.map(|it| self.period.clamp(it));
        if self.job.is_some() {
            let spans = summary
                .processes
                .iter()
                .filter(|it| is_of_job(it))
                .map(span);
            let [earliest, latest] = spans.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])?;
            (first, last) = (first.max(earliest), last.min(latest));
        }
        (first < last).then_some(())?;
        if [first, last] != whole {
            cut_activity(summary, first, last);
        }
        (summary.start_ns, summary.wall_ns) = (first, last.abs_diff(first));
        // The tracer's pauses come at a command's start.
        summary.paused_ns *= u64::from(first == whole[0]);

        let (mut places, mut kept) = (Vec::new(), 0);
        summary.processes.retain_mut(|process| {
            let [start, stop] = span(process).map(|it| it.clamp(whole[0], whole[1]));
            let is_kept = is_of_job(process) && start < last && stop >= first;
            // When it used its CPU time is not known, so that is taken to be spread evenly.
            let share =
                stop.min(last).abs_diff(start.max(first)) as f64 / stop.abs_diff(start) as f64;
            for total in [&mut process.cpu_ns, &mut process.unattributed_ns] {
                *total = (*total as f64 * share.min(1.0)) as u64;
            }
            places.push(is_kept.then_some(kept));
            kept += u32::from(is_kept);
            is_kept
        });
        if self.job.is_some() && places.contains(&None) {
            (summary.activity, summary.work, summary.call_sites) = Default::default();
        }
        Some(Chosen {
            period: self.period,
            places,
        })
    }

    /// Says that it chose nothing of traces with these summaries.
    pub(super) fn emptiness(&self, summaries: &[Summary]) -> Problem {
        let jobs = summaries
            .iter()
            .flat_map(|it| &it.processes)
            .map(|it| it.job.as_str());
        let jobs = BTreeSet::from_iter(jobs.filter(|it| !it.is_empty()));
        if let Some(job) = self.job.as_ref().filter(|job| !jobs.contains(job.as_str())) {
            let cure = match Vec::from_iter(jobs.into_iter().take(10)).join(", ") {
                list if list.is_empty() => {
                    "leave --job out: no process in them is of a Slurm job".into()
                }
                list => format!("name one of theirs, such as {list}"),
            };
            return Problem::new(format!("the traces have no job {job}"), cure);
        }
        let time = |ns: Option<i64>| {
            jiff::Timestamp::from_second(ns.unwrap_or(0).div_euclid(1_000_000_000))
                .unwrap_or_default()
        };
        let first = time(summaries.iter().map(|it| it.start_ns).min());
        let last = time(
            summaries
                .iter()
                .map(|it| it.start_ns.saturating_add_unsigned(it.wall_ns))
                .max(),
        );
        Problem::new(
            "nothing was traced between --since and --until",
            format!("the traces run from {first} to {last}; a time with no zone is in UTC"),
        )
    }
}

/// Only the idle stretches have their times. The samples are dropped, and other totals spread evenly.
fn cut_activity(summary: &mut Summary, first: i64, last: i64) {
    (summary.work, summary.call_sites) = Default::default();
    let activity = &mut summary.activity;
    let awake_ns = summary.wall_ns.saturating_sub(activity.idle_ns);
    for (start_ns, length_ns) in &mut activity.idle {
        let end_ns = start_ns
            .saturating_add_unsigned(*length_ns)
            .clamp(first, last);
        *start_ns = (*start_ns).clamp(first, last);
        *length_ns = end_ns.abs_diff(*start_ns);
    }
    activity.idle_ns = activity
        .idle
        .iter()
        .map(|it| it.1)
        .fold(0, u64::saturating_add);
    let share = last.abs_diff(first).saturating_sub(activity.idle_ns) as f64 / awake_ns as f64;
    for total in [
        &mut activity.starved_ns,
        &mut activity.waiting_ns,
        &mut activity.copy_ns,
    ] {
        *total = (*total as f64 * share.min(1.0)) as u64;
    }
}

impl Chosen {
    /// A row as it stands in the part, if it does.
    pub fn row(&self, call: &Call) -> Option<Call> {
        let process = (*self.places.get(call.process as usize)?)?;
        self.period.contains(call.start_ns).then_some(())?;
        let left_ns = self.period.until_ns.abs_diff(call.start_ns);
        let is_cut = call.count == 1 && call.cut == Cut::None && call.duration_ns > left_ns;
        let (duration_ns, cut) = if is_cut {
            (left_ns, Cut::End)
        } else {
            (call.duration_ns, call.cut)
        };
        Some(Call {
            process,
            duration_ns,
            cut,
            ..*call
        })
    }
}
