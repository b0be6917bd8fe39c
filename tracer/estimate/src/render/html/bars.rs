//! The bar charts.

use super::svg::Svg;
use crate::render::tables::{level_groups, size};
use crate::render::units::seconds;
use crate::{Estimate, Row};

const WIDTH: f64 = 920.0;
/// The widest that a letter or digit of a label is.
const LETTER: f64 = 8.5;

/// The longest rows, each as traced and on the GPU.
pub(super) fn routines(estimate: &Estimate) -> String {
    const LINE: f64 = 36.0;
    let rows = &estimate.routines[..estimate.routines.len().min(8)];
    let rows = &rows[..rows.partition_point(|it| 200.0 * it.cpu_s >= rows[0].cpu_s)];
    let label = |row: &Row| format!("{} {}", row.routine, size(row));
    let left = 20.0 + LETTER * rows.iter().map(|it| label(it).len()).max().unwrap_or(0) as f64;
    let longest_s = rows
        .iter()
        .map(|row| row.cpu_s)
        .fold(f64::MIN_POSITIVE, f64::max);
    let mut svg = Svg::default();
    for (line, row) in (0..).zip(rows) {
        let top = f64::from(line) * LINE + 2.0;
        svg.text("end", (left - 10.0, top + 14.0), &label(row));
        for (class, y, time_s) in [
            ("cpu", top, Some(row.cpu_s)),
            ("gpu", top + 15.0, row.gpu_s),
        ] {
            if let Some(time_s) = time_s {
                let length = (time_s / longest_s * (WIDTH - left - 80.0)).max(1.0);
                svg.rect(class, (left, y), (length, 13.0));
                svg.text("start", (left + length + 6.0, y + 6.5), &seconds(time_s));
            }
        }
    }
    svg.finish(
        (WIDTH, rows.len() as f64 * LINE),
        "Time by routine and size",
    )
}

/// The whole run as it was traced and as it is predicted. The part that does not move is the same in both.
pub(super) fn whole_run(estimate: &Estimate) -> String {
    const MARGIN: f64 = 100.0;
    let moved = estimate.breakdown.iter().filter(|it| it.kind == "gpu");
    let (traced_s, predicted_s) = (
        estimate.working_s(),
        estimate.at_work(estimate.predicted_wall_s),
    );
    let staying_s = traced_s - moved.map(|it| it.seconds).sum::<f64>() - estimate.copy_saving_s;
    let longest_s = traced_s.max(predicted_s).max(1e-9);
    let length = |part_s: f64| (WIDTH - 2.0 * MARGIN) * part_s / longest_s;
    let mut svg = Svg::default();
    let runs = [
        ("traced", traced_s, "cpu", 4.0),
        ("with a GPU", predicted_s, "gpu", 34.0),
    ];
    for (name, wall_s, class, y) in runs {
        let same_s = staying_s.clamp(0.0, wall_s);
        svg.text("end", (MARGIN - 8.0, y + 12.0), name);
        svg.rect("rest", (MARGIN, y), (length(same_s), 24.0));
        svg.rect(
            class,
            (MARGIN + length(same_s), y),
            (length(wall_s - same_s), 24.0),
        );
        svg.text(
            "start",
            (MARGIN + length(wall_s) + 8.0, y + 12.0),
            &seconds(wall_s),
        );
    }
    svg.finish((WIDTH, 62.0), "The whole run, as traced and with a GPU")
}

/// The time saved at each level. A loss hangs below the axis.
pub(super) fn levels(estimate: &Estimate) -> String {
    const TOP: f64 = 22.0;
    const HEIGHT: f64 = 120.0;
    let savings = estimate.levels.iter().map(|level| level.saved_s);
    let (least_s, most_s) = (
        savings.clone().fold(0.0, f64::min),
        savings.fold(1e-9, f64::max),
    );
    let y = |saved_s: f64| TOP + HEIGHT * (most_s - saved_s) / (most_s - least_s);
    let groups = Vec::from_iter(level_groups(estimate));
    let step = WIDTH / groups.len() as f64;
    let mut svg = Svg::default();
    svg.line("", (0.0, y(0.0)), (WIDTH, y(0.0)));
    for (place, (name, group)) in groups.iter().enumerate() {
        let level = &group[0];
        let (middle, top) = ((place as f64 + 0.5) * step, y(level.saved_s.max(0.0)));
        let class = if level.saved_s < 0.0 { "cpu" } else { "gpu" };
        svg.rect(
            class,
            (middle - 28.0, top),
            (56.0, (y(level.saved_s) - y(0.0)).abs()),
        );
        svg.text("middle", (middle, top - 11.0), &seconds(level.saved_s));
        svg.text(
            "middle",
            (middle, TOP + HEIGHT + 14.0),
            &format!("level {name}"),
        );
    }
    svg.finish((WIDTH, TOP + HEIGHT + 26.0), "Time saved at each level")
}
