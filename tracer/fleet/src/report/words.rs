//! The sentences and tables that the terminal and the page both show.

use gpu_offload_common::Problem;
use gpu_offload_estimate::render::units::{count, flops, seconds};
use gpu_offload_estimate::render::{Table, wrapped};

use super::model::{Report, Row};
use crate::output::counted;

const COMMANDS: usize = 5;
pub const SLOW_ADVICE: &str = "A current OpenBLAS, MKL or BLIS is several times faster and free. \
    Switch first: the saving from a GPU will then be smaller.";

pub fn headline(report: &Report) -> String {
    let (total, gpu) = (&report.total, &report.gpu.name);
    let processes = counted(total.processes, "process", "processes");
    let verdict = if total.processes == 0 && report.partial {
        "The rest have no BLAS or LAPACK call in this time.".to_owned()
    } else if total.processes == 0 {
        "No BLAS or LAPACK call was traced in this time.".to_owned()
    } else if total.paying_processes == 0 {
        format!("No process would gain from {gpu}, of {processes}.")
    } else {
        let weekly = total
            .weekly_saving_s
            .map(|s| format!(" ({} a week)", seconds(s)));
        let marginal = (total.marginal_processes > 0)
            .then(|| format!(" ({} only marginally)", count(total.marginal_processes)));
        format!(
            "{} of {processes} would gain from {gpu}{}, and save {}{} with up to {} at once.",
            count(total.paying_processes),
            marginal.unwrap_or_default(),
            seconds(total.saving_s),
            weekly.unwrap_or_default(),
            counted(total.peak_gpus, "GPU", "GPUs"),
        )
    };
    match report.skipped.len() as u64 {
        0 => verdict,
        files => format!(
            "Partial, without {}: {verdict}",
            counted(files, "file", "files")
        ),
    }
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

pub fn ranking(report: &Report, top: usize) -> Table {
    let cells = |label: &str, row: &Row| {
        let counts = [row.processes, row.paying_processes, row.calls].map(count);
        let times = [
            row.calls_s,
            row.offloadable_s,
            row.saving_s,
            row.gpu_held_s,
            row.gpu_busy_s,
        ];
        [
            &[label.into()],
            &counts[..],
            &times.map(seconds),
            &[count(row.peak_gpus)],
        ]
        .concat()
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
        "processes",
        "gain",
        "calls",
        "in BLAS",
        "offloadable",
        "saved",
        "GPU held",
        "GPU busy",
        "peak GPUs",
    ];
    Table {
        headings: headings.to_vec().leak(),
        left: &[0],
        rows,
    }
}

pub fn commands(report: &Report) -> Table {
    let candidates = report.rows.iter().take(COMMANDS);
    let cells = |row: &Row| Some(vec![name(&row.key).to_owned(), row.command.clone()?]);
    Table {
        headings: vec![report.by, "command"].leak(),
        left: &[0, 1],
        rows: candidates.filter_map(cells).collect(),
    }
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
    Table {
        headings: &["program", "processes", "in BLAS", "per core", "library"],
        left: &[0, 4],
        rows: rows.collect(),
    }
}

/// The report on a terminal. Skipped files are named on standard error.
pub fn text(report: &Report, top: usize) -> String {
    let mut blocks =
        vec![Problem::printable(&headline(report)) + "\n" + &wrapped(&basis(report), "", "")];
    let slow = format!("On a slow CPU library. {SLOW_ADVICE}");
    for (title, table) in [
        ("", ranking(report, top)),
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
