//! The report. Its field names are the keys of `gpu-offload fleet report --json`.

use gpu_offload_estimate::Gpu;
use gpu_offload_estimate::render::units::{count, seconds};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::by::By;
use super::command::command;
use super::demand::{peak, peaks};
use super::sums::{Program, Sum, Sums};
use super::tally::{LOSSES, Tally};
use super::what_if::{HOUR_S, Prices, WhatIf, what_if};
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
    /// The CPU time of the hosts, or where their files do not say, of what was traced.
    pub core_hours: f64,
    pub whole_hosts: bool,
    /// The part of that which would be saved.
    pub saved_share: Option<f64>,
    /// By kind of GPU, and then by count.
    pub what_if: Vec<WhatIf>,
    #[serde(skip)]
    pub span_s: f64,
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

/// The jobs that share a key.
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
    /// Those of the paying jobs that gain less than `--min-speedup`.
    pub marginal_processes: u64,
    pub jobs: u64,
    pub paying_jobs: u64,
    pub marginal_jobs: u64,
    /// Whether `calls` is an estimate, between these two.
    pub calls_sampled: bool,
    pub calls_min: u64,
    pub calls_max: u64,
    pub speedup: f64,
    pub speedup_low: f64,
    pub speedup_high: f64,
    pub core_hours_saved: f64,
    pub core_hours_per_gpu_hour: f64,
    pub gpu_memory_bytes: f64,
    /// What a good CPU library would save with no GPU.
    pub free_saving_s: f64,
    /// Why nothing is saved, if so.
    pub reason: Option<String>,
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
    fn new(key: String, sums: &Sums, span_s: f64, level: u8) -> Self {
        let (savings_s, working_s) = (sums.savings_s.map(Sum::get), sums.working_s.get());
        let ratio = |a: f64, b: f64, otherwise: f64| if b > 0.0 { a / b } else { otherwise };
        let [speedup, speedup_low, speedup_high] =
            savings_s.map(|it| ratio(working_s, working_s - it, 1.0));
        let reason = sums
            .reasons
            .iter()
            .max_by_key(|it| it.1)
            .filter(|_| sums.paying_jobs == 0);
        Self {
            key,
            processes: sums.processes,
            paying_processes: sums.paying_processes,
            calls: sums.calls[0],
            wall_s: sums.wall_s.get(),
            calls_s: sums.calls_s.get(),
            offloadable_s: sums.offloadable_s.get(),
            saving_s: savings_s[0],
            // Less than a day says little about a week.
            weekly_saving_s: (span_s >= DAY_S).then(|| savings_s[0] * 7.0 * DAY_S / span_s),
            gpu_held_s: sums.gpu_held_s.get(),
            gpu_busy_s: sums.gpu_busy_s.get(),
            peak_gpus: peak(&sums.holds),
            command: sums
                .programs
                .iter()
                .max_by_key(|it| it.1)
                .map(|it| command(it.0, level)),
            marginal_processes: sums.marginal_processes,
            jobs: sums.jobs,
            paying_jobs: sums.paying_jobs,
            marginal_jobs: sums.marginal_jobs,
            calls_sampled: sums.is_sampled,
            calls_min: sums.calls[1],
            calls_max: sums.calls[2],
            speedup,
            speedup_low,
            speedup_high,
            core_hours_saved: sums.core_saving_s.get() / HOUR_S,
            core_hours_per_gpu_hour: ratio(sums.core_saving_s.get(), sums.gpu_held_s.get(), 0.0),
            gpu_memory_bytes: sums.gpu_memory_bytes,
            free_saving_s: sums.free_saving_s.get(),
            reason: reason.map(|it| it.0.clone()),
        }
    }
}

/// By what a GPU hour brings. Scripts of one name are told apart by their users.
fn ranking(tally: &Tally, span_s: f64, level: u8) -> Vec<Row> {
    let mut namesakes = FxHashMap::<&str, u32>::default();
    tally
        .keys
        .keys()
        .for_each(|(name, _)| *namesakes.entry(name).or_default() += 1);
    let mut rows = Vec::from_iter(tally.keys.iter().map(|((name, user), &row)| {
        let is_ambiguous = namesakes[name.as_str()] > 1 && !user.is_empty();
        let key = if is_ambiguous {
            format!("{name} ({user})")
        } else {
            name.clone()
        };
        Row::new(key, &tally.rows[row], span_s, level)
    }));
    rows.sort_by(|a, b| {
        (b.core_hours_per_gpu_hour
            .total_cmp(&a.core_hours_per_gpu_hour))
        .then(b.offloadable_s.total_cmp(&a.offloadable_s))
        .then(b.calls_s.total_cmp(&a.calls_s))
        .then_with(|| a.key.cmp(&b.key))
    });
    rows
}

impl Report {
    pub fn new(mut tally: Tally, by: By, question: &Question, prices: &Prices) -> Self {
        let span_s = tally
            .span
            .map_or(0.0, |(start, stop)| (stop - start) as f64 * 1e-6);
        let kinds = question.gpus.iter().zip(&mut tally.kinds).enumerate();
        let what_if = kinds.flat_map(|(number, (gpu, it))| {
            what_if(
                &gpu.describe().name,
                &mut it.claims,
                span_s,
                prices.of(number),
            )
        });
        let what_if = what_if.collect();
        let (all, rows) = (
            &tally.kinds[0].total,
            ranking(&tally, span_s, question.level),
        );
        let notes = notes(&tally, all, span_s);
        let slow = tally.slow.into_iter();
        let mut slow_libraries: Vec<_> = slow
            .map(|((program, library), it)| SlowLibrary {
                program: key_of(program),
                library,
                processes: it.processes,
                calls_s: it.calls_s.get(),
                flops_per_core: it.core_flops,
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
            gpu: question.gpus[0].describe(),
            level: question.level,
            start: tally.span.map(|span| timestamp(span.0)),
            stop: tally.span.map(|span| timestamp(span.1)),
            hosts: tally.hosts.len() as u64,
            files: tally.files,
            partial: !skipped.is_empty(),
            skipped,
            total: Row {
                command: None,
                ..Row::new("total".into(), all, span_s, question.level)
            },
            core_hours: tally.cpu_s.get() / HOUR_S,
            whole_hosts: !tally.lacks_other_work,
            saved_share: Some(all.core_saving_s.get() / tally.cpu_s.get())
                .filter(|it| it.is_finite()),
            what_if,
            span_s,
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
    let notable = |sum: Sum| Some(sum.get()).filter(|&s| s > NOTABLE * all.calls_s.get());
    let spans_s = tally
        .hosts
        .values()
        .map(|covered_s| covered_s.get().min(span_s));
    let watched = spans_s.sum::<f64>() / span_s / tally.hosts.len() as f64;
    let losses = LOSSES.iter().zip(tally.losses).filter(|&(_, it)| it > 0);
    let losses = losses.map(|((_, what), it)| format!("{what}: {}.", count(it)));
    let notes = [
        notable(all.unreachable_s).map(|time_s| {
            format!(
                "{} is in calls that a preloaded library cannot take, as in a set-uid program. None of it is counted as saved.",
                seconds(time_s)
            )
        }),
        notable(all.unattributed_s).map(|time_s| {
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
