//! The report. Its field names are the keys of `gpu-offload fleet report --json`.

use gpu_offload_estimate::Gpu;
use gpu_offload_estimate::render::units::{count, seconds};
use serde::Serialize;

use super::by::By;
use super::command::command;
use super::demand::{peak, peaks};
use super::tally::{LOSSES, Program, Sums, Tally};
use crate::output::counted;
use crate::period::timestamp;
use crate::scan::Question;

const DAY_S: f64 = 86_400.0;
const STEPS: usize = 120;

#[derive(Serialize)]
pub struct Report {
    pub format_version: u32,
    pub by: &'static str,
    pub gpu: Gpu,
    pub level: u8,
    /// What the files cover, within the period that was asked for.
    pub start: Option<String>,
    pub stop: Option<String>,
    pub hosts: u64,
    pub files: u64,
    pub partial: bool,
    pub skipped: Vec<Skipped>,
    pub total: Row,
    pub rows: Vec<Row>,
    /// The peak number of GPUs in equal steps from `start` to `stop`.
    pub gpus_over_time: Vec<u64>,
    pub slow_libraries: Vec<SlowLibrary>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Skipped {
    pub file: String,
    pub problem: String,
}

/// The processes that share a key.
#[derive(Clone, Default, Serialize)]
pub struct Row {
    pub key: String,
    pub processes: u64,
    pub paying_processes: u64,
    pub calls: u64,
    pub wall_s: f64,
    pub calls_s: f64,
    pub offloadable_s: f64,
    pub saving_s: f64,
    pub weekly_saving_s: Option<f64>,
    pub gpu_held_s: f64,
    pub gpu_busy_s: f64,
    pub peak_gpus: u64,
    /// For the program among them that would save most.
    pub command: Option<String>,
    /// The paying processes that gain less than `--min-speedup`.
    pub marginal_processes: u64,
}

#[derive(Serialize)]
pub struct SlowLibrary {
    pub program: String,
    pub library: String,
    pub processes: u64,
    pub calls_s: f64,
    /// The best that was seen of one core, in double precision.
    pub flops_per_core: f64,
}

impl Row {
    fn new(key: String, sums: &Sums, span_s: f64) -> Self {
        let saving_s = sums.of("saving_s");
        Self {
            key,
            processes: sums.processes,
            paying_processes: sums.holds.len() as u64,
            marginal_processes: sums.of("marginal").round() as u64,
            calls: sums.of("calls").round() as u64,
            wall_s: sums.of("wall_s"),
            calls_s: sums.of("calls_s"),
            offloadable_s: sums.of("offloadable_s"),
            saving_s,
            // Less than a day says little about a week.
            weekly_saving_s: (span_s >= DAY_S).then(|| saving_s * 7.0 * DAY_S / span_s),
            gpu_held_s: sums.of("gpu_held_s"),
            gpu_busy_s: sums.of("gpu_busy_s"),
            peak_gpus: peak(&sums.holds),
            command: None,
        }
    }
}

impl Report {
    pub fn new(mut tally: Tally, by: By, question: &Question) -> Self {
        let span_s = tally
            .span
            .map_or(0.0, |(start, stop)| (stop - start) as f64 * 1e-6);
        let (mut all, mut rows) = (Sums::default(), Vec::new());
        for (key, programs) in std::mem::take(&mut tally.groups) {
            let mut sums = Sums::default();
            programs.values().for_each(|program| sums.add(program));
            let best = programs
                .iter()
                .filter(|(_, sums)| !sums.holds.is_empty())
                .max_by(|a, b| a.1.of("saving_s").total_cmp(&b.1.of("saving_s")));
            rows.push(Row {
                command: best.map(|(program, _)| command(program, question.level)),
                ..Row::new(key, &sums, span_s)
            });
            all.add(&sums);
        }
        rows.sort_by(|a, b| {
            (b.saving_s.total_cmp(&a.saving_s))
                .then(b.offloadable_s.total_cmp(&a.offloadable_s))
                .then(b.calls_s.total_cmp(&a.calls_s))
                .then_with(|| a.key.cmp(&b.key))
        });

        let notes = notes(&tally, &all, span_s);
        let slow = tally.slow.into_iter();
        let mut slow_libraries: Vec<_> = slow
            .map(|((program, library), (sums, flops_per_core))| SlowLibrary {
                program: key_of(program),
                library,
                processes: sums.processes,
                calls_s: sums.of("calls_s"),
                flops_per_core,
            })
            .collect();
        slow_libraries.sort_by(|a, b| b.calls_s.total_cmp(&a.calls_s));
        let skipped = tally.skipped.into_iter();
        let skipped: Vec<_> = skipped
            .map(|(file, problem)| Skipped { file, problem })
            .collect();
        Self {
            format_version: 1,
            by: by.name(),
            gpu: Gpu::new(&question.profile, &question.source),
            level: question.level,
            start: tally.span.map(|span| timestamp(span.0)),
            stop: tally.span.map(|span| timestamp(span.1)),
            hosts: tally.hosts.len() as u64,
            files: tally.files,
            partial: !skipped.is_empty(),
            skipped,
            total: Row::new("total".into(), &all, span_s),
            rows,
            gpus_over_time: tally
                .span
                .map_or(Vec::new(), |span| peaks(&all.holds, span, STEPS)),
            slow_libraries,
            notes,
        }
    }
}

fn key_of((program, script): Program) -> String {
    if script.is_empty() { program } else { script }
}

fn notes(tally: &Tally, all: &Sums, span_s: f64) -> Vec<String> {
    /// Smaller parts of the time in calls are not worth a note.
    const NOTABLE: f64 = 0.01;
    let notable = |column| Some(all.of(column)).filter(|&s| s > NOTABLE * all.of("calls_s"));
    let spans_s = tally.hosts.values().map(|covered_s| covered_s.min(span_s));
    let watched = spans_s.sum::<f64>() / span_s / tally.hosts.len() as f64;
    let losses = LOSSES.iter().zip(tally.losses).filter(|&(_, it)| it > 0.0);
    let losses = losses.map(|((_, what), it)| format!("{what}: {}.", count(it.round() as u64)));
    let notes = [
        notable("unreachable_s").map(|time_s| {
            format!(
                "{} is in calls that a preloaded library cannot take, as in a static program or \
                 Julia. None of it is counted as saved.",
                seconds(time_s)
            )
        }),
        notable("unattributed_s").map(|time_s| {
            let time = seconds(time_s);
            format!("{time} is BLAS work of unknown size. None of it is counted as saved.")
        }),
        (span_s >= DAY_S && watched < 0.9).then(|| {
            format!(
                "The average host was watched for only {:.0}% of this time, and the weekly saving \
                 counts nothing for the rest. If hosts were at work then, choose the period with \
                 --since and --until.",
                100.0 * watched
            )
        }),
        (tally.duplicates > 0).then(|| {
            let copies = counted(tally.duplicates, "file that repeats", "files that repeat");
            format!("Not counted twice: {copies} another.")
        }),
    ];
    notes.into_iter().flatten().chain(losses).collect()
}
