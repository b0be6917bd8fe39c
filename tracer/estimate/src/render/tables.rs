//! The tables and sentences that the terminal and the page share.

use gpu_offload_common::policy::Level;
use gpu_offload_common::{Precision, Routine};

use super::table::Table;
use super::units::{bytes, count, flops, percent, seconds, times};
use crate::{Baseline, BreakEven, Estimate, LevelEstimate, Range, Row, Site};

const PARTS: usize = 9;

/// What the GPU is compared with.
fn baseline(estimate: &Estimate) -> String {
    let Baseline {
        cpu,
        threads,
        cpus,
        library,
        best_cpu_wall_s,
        all_cores_wall_s,
        ..
    } = &estimate.baseline;
    let is_seen = estimate.baseline.cpu_share.is_some();
    let mut line = format!(
        "Baseline: {}{threads} thread{} on {}",
        if is_seen { "" } else { "at least " },
        if *threads == 1 { "" } else { "s" },
        if cpu.is_empty() {
            "a CPU that the trace does not name"
        } else {
            cpu
        }
    );
    if *cpus > 0.0 {
        line += &format!(" ({} allowed)", (cpus * 100.0).round() / 100.0);
    }
    if !library.is_empty() {
        line += &format!(", with {library}");
    }
    let [now, best, all] = [
        estimate.working_s(),
        estimate.at_work(*best_cpu_wall_s),
        estimate.at_work(*all_cores_wall_s),
    ]
    .map(seconds);
    line + &match (best != now, all != best) {
        (true, true) => {
            format!(". A good library would take about {best}, and {all} on all those CPUs.")
        }
        (true, false) => format!(". A good library would take about {best}."),
        (false, true) => format!(". All those CPUs would take about {all}."),
        (false, false) => ".".into(),
    }
}

/// The costliest call sites, down to a hundredth of the first.
pub(super) fn call_sites(sites: &[Site], limit: usize) -> Table {
    let notable = sites
        .iter()
        .take(limit)
        .take_while(|it| 100.0 * it.seconds >= sites[0].seconds);
    let rows = notable.map(
        |Site {
             function,
             file,
             line,
             seconds: time_s,
         }| {
            vec![
                seconds(*time_s),
                line.map_or(file.clone(), |line| format!("{file}:{line}")),
                function.clone(),
            ]
        },
    );
    Table::new(&["calls", "made at", "in"], &[1, 2], rows)
}

/// What stands between the verdict and the tables.
pub(super) fn findings(estimate: &Estimate) -> Vec<String> {
    let share = estimate.share(estimate.spent.long_calls_s);
    let (long, wall) = (
        seconds(estimate.spent.long_calls_s),
        seconds(estimate.working_s()),
    );
    let mut lines = vec![format!(
        "Calls of 1 ms or more take {} of the run ({long} of {wall}).",
        percent(share)
    )];
    let in_blas_s = estimate.spent.long_calls_s + estimate.spent.unexplained_s;
    if !estimate.pays && estimate.share(in_blas_s) < 1.0 / 3.0 {
        lines[0] += " That is under a third: no offloading will help much.";
    } else if let Some(ceiling) = estimate.ceiling.filter(|_| estimate.conclusive) {
        lines[0] += &format!(
            " If those that a GPU can take cost nothing, it would be {} as fast.",
            times(ceiling)
        );
    }
    let gpu_s: f64 = estimate.routines.iter().filter_map(|row| row.gpu_s).sum();
    if gpu_s > 0.0 {
        lines.push(format!(
            "Predicted time at level {}: {} (range {}), with {} for the GPU's start-up.",
            estimate.level,
            seconds(estimate.at_work(estimate.predicted_wall_s)),
            range(estimate, estimate.predicted_range),
            seconds(estimate.startup_s),
        ));
        let (moved, rate) = (
            bytes(estimate.bytes_moved),
            bytes(estimate.bytes_moved / gpu_s),
        );
        lines.push(format!(
            "Offloaded calls move {moved}, at {rate}/s over their time on the GPU."
        ));
    }
    lines.push(baseline(estimate));
    lines.push(format!(
        "Profile: {} ({}; {}).",
        estimate.gpu.name,
        estimate.gpu.model,
        estimate.gpu.origin()
    ));
    lines
}

/// What to type next, if offloading pays.
pub(super) fn next_step(estimate: &Estimate) -> Option<String> {
    let level = match estimate.level == Level::default().get() {
        true => String::new(),
        false => format!(" --level {}", estimate.level),
    };
    let command = match estimate.running_pid {
        Some(pid) => format!(
            "`sudo gpu-offload attach{level} {pid}`, or next time `gpu-offload run{level} COMMAND`"
        ),
        None => format!("`gpu-offload run{level} COMMAND`"),
    };
    let gibibytes = (estimate.gpu_memory_bytes / f64::from(1 << 30)).round();
    (estimate.pays)
        .then(|| format!("Next: {command}, on a GPU with about {gibibytes} GiB of memory or more."))
}

/// Where the time went. Parts of under a hundredth share a row.
pub(super) fn breakdown(estimate: &Estimate) -> Table {
    let row =
        |name: String, part_s: f64| vec![seconds(part_s), percent(part_s / estimate.wall_s), name];
    let notable = estimate
        .breakdown
        .iter()
        .take(PARTS)
        .take_while(|it| estimate.share(it.seconds) >= 0.01)
        .count();
    let (shown, rest) = estimate.breakdown.split_at(notable);
    let mut rows = Vec::from_iter(shown.iter().map(|it| row(it.name.clone(), it.seconds)));
    rows.extend(match rest {
        [] => None,
        [one] => Some(row(one.name.clone(), one.seconds)),
        _ => Some(row(
            format!("{} smaller parts", rest.len()),
            rest.iter().map(|it| it.seconds).sum(),
        )),
    });
    Table::new(&["time", "share", "went to"], &[2], rows)
}

/// The levels, with neighbours that give the same answer together, and a name for each group.
pub(super) fn level_groups(
    estimate: &Estimate,
) -> impl Iterator<Item = (String, &[LevelEstimate])> {
    let shown = move |it: &LevelEstimate| {
        (
            seconds(estimate.at_work(it.predicted_wall_s)),
            times(it.speedup),
        )
    };
    estimate
        .levels
        .chunk_by(move |a, b| shown(a) == shown(b))
        .map(|group| match group {
            [first, .., last] => (format!("{}-{}", first.level, last.level), group),
            _ => (group[0].level.to_string(), group),
        })
}

fn job(name: &str, vectors: bool) -> String {
    format!("{name}{}", if vectors { ", vectors" } else { "" })
}

fn range(estimate: &Estimate, range: Range) -> String {
    let range = range.plus(-estimate.idle_s);
    format!("{} to {}", seconds(range.low_s), seconds(range.high_s))
}

pub(super) fn size(row: &Row) -> String {
    let sizes = [row.batch, row.m, row.n, row.k]
        .into_iter()
        .filter(|&size| size > 0);
    match sizes
        .map(|size| size.to_string())
        .collect::<Vec<_>>()
        .join("x")
    {
        sizes if sizes.is_empty() => "-".to_owned(),
        sizes if row.one_size => sizes,
        sizes => format!("up to {sizes}"),
    }
}

/// The longest rows, up to `limit` and down to a thousandth of the first, and one for all the rest.
pub(super) fn routines(rows: &[Row], limit: usize) -> Table {
    let limit = limit.min(rows.partition_point(|it| 1000.0 * it.cpu_s >= rows[0].cpu_s));
    let (shown, rest) = rows.split_at(if rows.len() > limit + 1 {
        limit
    } else {
        rows.len()
    });
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    let mut rows: Vec<_> = shown
        .iter()
        .map(|row| {
            vec![
                job(&row.routine, row.vectors),
                size(row),
                count(row.calls),
                seconds(row.cpu_s),
                or_dash(row.cpu_flops.map(flops)),
                or_dash(row.gpu_s.map(seconds)),
                if row.gpu_s.is_some() {
                    row.why.to_owned()
                } else {
                    format!("CPU: {}", row.why)
                },
            ]
        })
        .collect();
    if !rest.is_empty() {
        let calls = count(
            rest.iter()
                .map(|row| row.calls)
                .fold(0, u64::saturating_add),
        );
        let cpu = seconds(rest.iter().map(|row| row.cpu_s).sum());
        let mut last = vec![format!("{} more", rest.len()), String::new(), calls, cpu];
        last.resize(7, String::new());
        rows.push(last);
    }
    let headings = &[
        "routine",
        "size",
        "calls",
        "traced",
        "rate",
        "on GPU",
        "would run on",
    ];
    Table::new(headings, &[0, 1, 6], rows)
}

pub(super) fn levels(estimate: &Estimate) -> Table {
    let rows = level_groups(estimate).map(|(name, group)| {
        let own = group.iter().find(|it| it.level == estimate.level);
        let level = own.unwrap_or(&group[0]);
        vec![
            name,
            seconds(estimate.at_work(level.predicted_wall_s)),
            seconds(level.saved_s),
            times(level.speedup),
            if own.is_some() { "<- this verdict" } else { "" }.to_owned(),
        ]
    });
    Table::new(&["level", "predicted", "saved", "speed-up", ""], &[4], rows)
}

pub(super) fn gpus(estimate: &Estimate) -> Table {
    let rows = estimate.gpus.iter().map(|line| {
        vec![
            line.gpu.name.clone(),
            seconds(estimate.at_work(line.predicted_wall_s)),
            range(estimate, line.predicted_range),
            times(line.speedup),
            if line.pays { "yes" } else { "no" }.to_owned(),
            line.gpu.origin().to_owned(),
        ]
    });
    let headings = &["GPU", "predicted", "range", "speed-up", "pays", "profile"];
    Table::new(headings, &[0, 4, 5], rows)
}

/// A line for each family and job, and a column for each precision.
pub(super) fn break_even(entries: &[BreakEven]) -> Table {
    let mut lines: Vec<_> = entries
        .iter()
        .map(|entry| (entry.routine.family, entry.vectors))
        .collect();
    lines.sort();
    lines.dedup();
    let rows = lines.into_iter().map(|(family, vectors)| {
        let [real, complex] = family.row().names;
        let name = if real == complex {
            real.to_owned()
        } else {
            format!("{real}/{complex}")
        };
        let cells = Precision::ALL.map(|precision| {
            let job = (Routine { family, precision }, vectors);
            match entries
                .iter()
                .find(|entry| (entry.routine, entry.vectors) == job)
            {
                Some(BreakEven {
                    from_n: Some(n), ..
                }) => n.to_string(),
                Some(BreakEven {
                    only_between_n: Some([from, to]),
                    ..
                }) => format!("{from}-{to}"),
                Some(entry) if entry.is_unknown() => format!(">{}", entry.timed_to_n),
                Some(_) => "never".to_owned(),
                None => "-".to_owned(),
            }
        });
        [job(&name, vectors)].into_iter().chain(cells).collect()
    });
    let headings = &["routine", "float32", "float64", "complex64", "complex128"];
    Table::new(headings, &[0], rows)
}
