//! The sentences and tables that the terminal and the page both show.

use gpu_offload_common::Problem;
use gpu_offload_estimate::render::units::{count, flops, percent, seconds, times};
use gpu_offload_estimate::render::{Table, wrapped};

use super::model::{Report, Row};
use super::what_if::{HOUR_S, WhatIf};
use crate::output::counted;

const COMMANDS: usize = 5;
pub const SLOW_ADVICE: &str = "A current OpenBLAS, MKL or BLIS is several times faster and free. \
    Switch first: the saving from a GPU will then be smaller.";

pub fn headline(report: &Report) -> String {
    let (total, gpu) = (&report.total, &report.gpu.name);
    let verdict = if total.jobs == 0 && report.partial {
        "The rest have no BLAS or LAPACK call in this time.".to_owned()
    } else if total.jobs == 0 {
        "No BLAS or LAPACK call was traced in this time.".to_owned()
    } else {
        purchase(report).unwrap_or_else(|| {
            format!(
                "No job would gain from {gpu}, of {}.",
                counted(total.jobs, "job", "jobs")
            )
        })
    };
    match report.skipped.len() as u64 {
        0 => verdict,
        files => format!(
            "Partial, without {}: {verdict}",
            counted(files, "file", "files")
        ),
    }
}

/// What to buy: the GPUs that leave most money, or else the fewest that win most of the best kind's saving.
fn purchase(report: &Report) -> Option<String> {
    let useful = report
        .what_if
        .iter()
        .rev()
        .filter(|it| it.jobs > 0 && (it.enough || it.net.is_some()));
    let merit = |it: &WhatIf| it.net.unwrap_or(it.core_hours_saved);
    let best = useful.max_by(|a, b| merit(a).total_cmp(&merit(b)))?;
    let gpus = counted(
        best.count,
        &format!("{} GPU", best.gpu),
        &format!("{} GPUs", best.gpu),
    );
    let effect = format!(
        "{gpus} would have saved {} in {}, held by jobs for {} of that time and computing for {}.",
        core_hours(best.core_hours_saved),
        seconds(report.span_s),
        percent(best.utilisation),
        percent(best.busy),
    );
    Some(match (best.value, best.cost) {
        (Some(value), Some(cost)) if value > cost => format!(
            "{effect} That is worth {}, and costs {}.",
            money(value),
            money(cost)
        ),
        (Some(value), Some(cost)) => format!(
            "No GPU would repay its price. {effect} That is worth {}, but costs {}.",
            money(value),
            money(cost)
        ),
        _ => format!("{effect} More would add little."),
    })
}

fn core_hours(hours: f64) -> String {
    match hours {
        ..1.0 => format!("{} of core time", seconds(hours * HOUR_S)),
        _ => format!("{} core hours", rounded(hours)),
    }
}

fn rounded(number: f64) -> String {
    match number {
        100.0.. => count(number.round() as u64),
        _ if number == 0.0 || number >= 0.1 => format!("{number:.1}"),
        _ => format!(
            "{number:.*}",
            (1.0 - number.log10().floor()).min(6.0) as usize
        ),
    }
}

fn money(amount: f64) -> String {
    match amount.abs() {
        size @ 100.0.. => format!("{}{}", if amount < 0.0 { "-" } else { "" }, rounded(size)),
        _ => format!("{amount:.2}"),
    }
}

/// What GPUs without number would do.
pub fn potential(report: &Report) -> Option<String> {
    let total = &report.total;
    let marginal = (total.marginal_jobs > 0)
        .then(|| format!(" ({} only marginally)", count(total.marginal_jobs)));
    let weekly = total
        .weekly_saving_s
        .map(|it| format!(" ({} a week)", seconds(it)));
    let whose = if report.whole_hosts {
        "the hosts' work"
    } else {
        "the work that was traced"
    };
    let share = report
        .saved_share
        .map(|it| format!(", {} of {whose}", percent(it)));
    let free = (total.free_saving_s > 0.01 * total.saving_s).then(|| {
        format!(
            " Better CPU libraries would save {} with no GPU.",
            seconds(total.free_saving_s)
        )
    });
    (total.paying_jobs > 0).then(|| {
        format!(
            "{} of {} would gain from {}{}, and end {} sooner in all{}. That saves {}{}, and takes up to {} at once.{}",
            count(total.paying_jobs),
            counted(total.jobs, "job", "jobs"),
            report.gpu.name,
            marginal.unwrap_or_default(),
            seconds(total.saving_s),
            weekly.unwrap_or_default(),
            core_hours(total.core_hours_saved),
            share.unwrap_or_default(),
            counted(total.peak_gpus, "GPU", "GPUs"),
            free.unwrap_or_default(),
        )
    })
}

/// It is empty if no job gains.
pub fn what_if(report: &Report) -> Table {
    let gains = report.what_if.iter().any(|it| it.jobs > 0);
    let rows = report.what_if.iter().filter(|_| gains).map(|it| {
        let mut cells = vec![
            it.gpu.clone(),
            count(it.count),
            count(it.jobs),
            rounded(it.core_hours_saved),
        ];
        cells.extend([it.share, it.utilisation, it.busy].map(percent));
        cells.extend([it.value, it.cost, it.net].into_iter().flatten().map(money));
        cells.push(
            if it.enough {
                "<- more would add little"
            } else {
                ""
            }
            .into(),
        );
        cells
    });
    let mut headings = vec![
        "GPU",
        "bought",
        "jobs",
        "core hours",
        "of all",
        "held",
        "computing",
    ];
    if report.what_if.iter().any(|it| it.net.is_some()) {
        headings.extend(["worth", "cost", "net"]);
    }
    headings.push("");
    Table::new(&headings, &[0, headings.len() - 1], rows)
}

pub fn basis(report: &Report) -> String {
    let span = report.start.as_ref().zip(report.stop.as_ref());
    format!(
        "{} of {}{}. The profile is {} ({}), at level {}.",
        counted(report.files, "file", "files"),
        counted(report.hosts, "host", "hosts"),
        span.map_or(String::new(), |(start, stop)| format!(
            ", {start} to {stop}"
        )),
        report.gpu.name,
        report.gpu.origin(),
        report.level,
    )
}

pub fn name(key: &str) -> &str {
    if key.is_empty() { "(none)" } else { key }
}

/// To two figures.
fn roughly(number: u64, round: fn(f64) -> f64) -> String {
    let unit = 10_u64.pow(number.max(10).ilog10() - 1);
    count((round(number as f64 / unit as f64) as u64).saturating_mul(unit))
}

pub fn ranking(report: &Report, top: usize) -> Table {
    let cells = |label: &str, row: &Row| {
        let calls = match row.calls_sampled {
            true => format!(
                "{} to {}",
                roughly(row.calls_min, f64::floor),
                roughly(row.calls_max, f64::ceil)
            ),
            false => count(row.calls),
        };
        let gain = [
            format!(
                "{} ({:.1}-{:.1})",
                times(row.speedup),
                row.speedup_low,
                row.speedup_high
            ),
            rounded(row.core_hours_saved),
            rounded(row.core_hours_per_gpu_hour),
            percent(row.gpu_busy_s / row.gpu_held_s),
            format!("{:.0} GiB", row.gpu_memory_bytes / f64::from(1 << 30)),
        ];
        let mut cells = vec![label.into(), count(row.jobs), calls, seconds(row.wall_s)];
        cells.extend(gain.map(|it| if row.paying_jobs > 0 { it } else { "-".into() }));
        cells.push(if row.free_saving_s > 0.0 {
            seconds(row.free_saving_s)
        } else {
            "-".into()
        });
        cells.push(row.reason.clone().unwrap_or_default());
        cells
    };
    let shown = report.rows.iter().take(top);
    let mut rows: Vec<_> = shown.map(|row| cells(name(&row.key), row)).collect();
    if report.rows.len() > 1 {
        rows.push(cells(
            &format!("(all {})", count(report.rows.len() as u64)),
            &report.total,
        ));
    }
    let headings = [
        report.by,
        "jobs",
        "calls",
        "run time",
        "speed-up",
        "core hours",
        "a GPU hour",
        "GPU use",
        "memory",
        "for free",
        "why none",
    ];
    Table::new(&headings, &[0, 10], rows)
}

pub fn commands(report: &Report) -> Table {
    let candidates = report.rows.iter().take(COMMANDS);
    let cells = |row: &Row| Some(vec![name(&row.key).to_owned(), row.command.clone()?]);
    Table::new(
        &[report.by, "command"],
        &[0, 1],
        candidates.filter_map(cells),
    )
}

pub fn slow_libraries(report: &Report, top: usize) -> Table {
    let rows = report.slow_libraries.iter().take(top).map(|slow| {
        vec![
            name(&slow.program).to_owned(),
            count(slow.processes),
            seconds(slow.calls_s),
            flops(slow.flops_per_core),
            slow.library.clone(),
        ]
    });
    Table::new(
        &["program", "processes", "in BLAS", "per core", "library"],
        &[0, 4],
        rows,
    )
}

/// The report on a terminal. Skipped files are named on standard error.
pub fn text(report: &Report, top: usize) -> String {
    let lines = potential(report).into_iter().chain([basis(report)]);
    let mut blocks = vec![
        Problem::printable(&headline(report))
            + "\n"
            + &String::from_iter(lines.map(|it| wrapped(&it, "", ""))),
    ];
    let slow = format!("On a slow CPU library. {SLOW_ADVICE}");
    for (title, table) in [
        ("What if we bought them?", what_if(report)),
        (
            "By the core hours that a GPU hour saves:",
            ranking(report, top),
        ),
        (
            "To run them on a GPU, with their own paths and arguments:",
            commands(report),
        ),
        (&slow, slow_libraries(report, top)),
    ] {
        if !table.rows.is_empty() {
            blocks.push(wrapped(title, "", "").trim_start().to_owned() + &table.text());
        }
    }
    if !report.notes.is_empty() {
        let notes = report
            .notes
            .iter()
            .map(|note| wrapped(note, "  - ", "    "));
        blocks.push("Notes:\n".to_owned() + &notes.collect::<String>());
    }
    blocks.join("\n")
}
