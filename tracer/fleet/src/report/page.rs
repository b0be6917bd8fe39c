//! The report as one page that loads nothing and runs no script.

use gpu_offload_estimate::render::units::{count, seconds};
use gpu_offload_estimate::render::{Svg, Table, escape, html_table, page};

use super::model::Report;
use super::words;

const WIDTH: f64 = 920.0;

pub fn html(report: &Report, top: usize) -> String {
    let skipped = report.skipped.iter().map(|skipped| &skipped.problem);
    let ranked = format!("By {}", report.by);
    let legend = r#"By the core hours that a GPU hour saves. Run time <b class="cpu">■ on the CPU</b> and <b class="gpu">■ with a GPU</b>."#;
    let sections = [
        (
            "skipped",
            "Skipped files",
            "The figures lack these.",
            list(skipped),
        ),
        (
            "what-if",
            "What if we bought them?",
            "The period's jobs, replayed: each takes a GPU if one is free when it starts, and otherwise runs as it did. \
             Core hours are the CPU time that this frees for other work.",
            table(&words::what_if(report)),
        ),
        (
            "ranking",
            ranked.as_str(),
            legend,
            bars(report, top) + &table(&words::ranking(report, top)),
        ),
        (
            "demand",
            "GPUs held at once",
            "Each job that gains holds its GPUs for as long as it would run.",
            demand(report),
        ),
        (
            "commands",
            "Commands",
            "Add each program's own paths and arguments.",
            table(&words::commands(report)),
        ),
        (
            "slow",
            "On a slow CPU library",
            words::SLOW_ADVICE,
            table(&words::slow_libraries(report, top)),
        ),
        ("notes", "Notes", "", list(report.notes.iter())),
    ];
    let lines = words::potential(report)
        .into_iter()
        .chain([words::basis(report)]);
    let mut body = String::from_iter(lines.map(|it| format!("<p>{}</p>\n", escape(&it))));
    for (id, title, aside, content) in sections {
        if !content.is_empty() {
            body += &format!(r#"<section id="{id}"><h2>{title}</h2><p class="aside">{aside}</p>"#);
            body += &format!(r#"<div class="wide">{content}</div></section>"#);
        }
    }
    let pays = report
        .what_if
        .iter()
        .any(|it| it.jobs > 0 && it.net.is_none_or(|net| net > 0.0));
    page("GPU fleet report", &words::headline(report), pays, &body)
}

fn list<'a>(items: impl Iterator<Item = &'a String>) -> String {
    let items: String = items
        .map(|item| format!("<li>{}</li>\n", escape(item)))
        .collect();
    if items.is_empty() {
        items
    } else {
        format!("<ul>{items}</ul>")
    }
}

fn table(table: &Table) -> String {
    if table.rows.is_empty() {
        String::new()
    } else {
        html_table(table)
    }
}

fn bars(report: &Report, top: usize) -> String {
    const LEFT: f64 = 250.0;
    const PITCH: f64 = 34.0;
    /// As many of the widest letters as fit left of the bars. The table has the whole name.
    const LETTERS: usize = 17;
    let rows = &report.rows[..report.rows.len().min(top).min(12)];
    let Some(longest_s) = rows.iter().map(|row| row.wall_s).reduce(f64::max) else {
        return String::new();
    };
    let scale = (WIDTH - LEFT - 100.0) / longest_s.max(1e-9);
    let (mut svg, mut y) = (Svg::default(), 4.0);
    for row in rows {
        let mut letters = words::name(&row.key)
            .chars()
            .map(|c| if c.is_control() { '?' } else { c });
        let mut label: String = letters.by_ref().take(LETTERS).collect();
        label.extend(letters.next().map(|_| '…'));
        svg.text("end", (LEFT - 8.0, y + 13.0), &label);
        let bars = [
            ("cpu", y, row.wall_s),
            ("gpu", y + 14.0, row.wall_s - row.saving_s),
        ];
        for (class, y, time_s) in bars.into_iter().take(1 + usize::from(row.paying_jobs > 0)) {
            svg.rect(class, (LEFT, y), (time_s * scale, 12.0));
            svg.text(
                "start",
                (LEFT + time_s * scale + 6.0, y + 6.0),
                &seconds(time_s),
            );
        }
        y += PITCH;
    }
    svg.finish((WIDTH, y), "Run time on the CPU and with a GPU")
}

fn demand(report: &Report) -> String {
    const LEFT: f64 = 70.0;
    const TOP: f64 = 12.0;
    const BOTTOM: f64 = 150.0;
    let (peak, steps) = (report.total.peak_gpus, &report.gpus_over_time);
    let (Some(start), Some(stop), 1..) = (&report.start, &report.stop, peak) else {
        return String::new();
    };
    let mut svg = Svg::default();
    for (y, gpus) in [(TOP, peak), (BOTTOM, 0)] {
        svg.line("", (LEFT, y), (WIDTH, y));
        svg.text("end", (LEFT - 8.0, y), &count(gpus));
    }
    let pitch = (WIDTH - LEFT) / steps.len() as f64;
    for (step, &gpus) in (0..).zip(steps).filter(|&(_, &gpus)| gpus > 0) {
        let height = (BOTTOM - TOP) * gpus as f64 / peak as f64;
        let corner = (LEFT + f64::from(step) * pitch, BOTTOM - height);
        svg.rect("gpu", corner, (pitch - 1.0, height));
    }
    svg.text("start", (LEFT, BOTTOM + 16.0), start);
    svg.text("end", (WIDTH - 2.0, BOTTOM + 16.0), stop);
    svg.finish((WIDTH, BOTTOM + 30.0), "GPUs held at once, over time")
}
