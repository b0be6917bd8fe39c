//! A routine's time on the CPU and on the GPU over its size, both axes logarithmic.

use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::{Model, Profile};
use gpu_offload_common::{Routine, Shape};

use super::svg::{Point, Svg};
use crate::break_even::{TELLING_ORDER, curve, timed_to, wins_between, wins_from};
use crate::render::tables::size;
use crate::render::units::seconds;
use crate::{Estimate, Row};

const CHARTS: usize = 4;
const LEFT: f64 = 70.0;
const TOP: f64 = 34.0;
const PLOT: Point = (360.0, 190.0);

/// A chart for each of the routines that take longest.
pub(super) fn curves(estimate: &Estimate, profile: &Profile) -> String {
    let model = Model::new(profile);
    let mut jobs = Vec::new();
    let longest_s = estimate.routines.first().map_or(0.0, |it| it.cpu_s);
    for job in estimate
        .routines
        .iter()
        .filter(|it| 100.0 * it.cpu_s >= longest_s)
        .map(job)
    {
        if !jobs.contains(&job) {
            jobs.push(job);
        }
    }
    let charts = jobs
        .into_iter()
        .filter_map(|job| chart(profile, &model, job, &estimate.routines));
    match charts.take(CHARTS).collect::<String>() {
        charts if charts.is_empty() => charts,
        charts => format!(r#"<div class="grid">{charts}</div>"#),
    }
}

fn job(row: &Row) -> (Routine, bool) {
    (row.largest.routine, row.largest.vectors())
}

fn chart(
    profile: &Profile,
    model: &Model,
    (routine, vectors): (Routine, bool),
    rows: &[Row],
) -> Option<String> {
    let mut curve = curve(model, routine, vectors);
    let (least_n, most_n) = (curve.first()?.0 as f64, curve.last()?.0 as f64 * 1.01);
    let cube_ops = Shape::typical(routine, vectors, 1000).ops() / 1e9;
    let dots: Vec<_> = rows
        .iter()
        .filter(|row| job(row) == (routine, vectors))
        .filter_map(|row| {
            let ops = row.largest.ops();
            Some(((ops / cube_ops).cbrt(), ops / row.cpu_flops?, row))
        })
        .filter(|(n, ..)| (least_n..=most_n).contains(n))
        .collect();

    // The traced CPU is taken to differ from the profile's by one factor, most as its longest calls do.
    let ratios = dots.iter().filter_map(|&(_, time_s, row)| {
        Some((
            (time_s / model.predict(&row.largest)?.cpu_s).ln(),
            row.cpu_s,
        ))
    });
    let (sum, weight) = ratios.fold((0.0, 0.0), |(sum, weight), it| {
        (sum + it.0 * it.1, weight + it.1)
    });
    (weight > 0.0).then_some(())?;
    curve
        .iter_mut()
        .for_each(|(_, times)| times.cpu_s *= (sum / weight).exp());

    let times = curve
        .iter()
        .flat_map(|(_, times)| [times.cpu_s, times.gpu_s]);
    let decades = times
        .chain(dots.iter().map(|dot| dot.1))
        .map(|time_s| time_s.log10().clamp(-9.0, 9.0));
    let low = decades.clone().fold(f64::INFINITY, f64::min).floor();
    let high = decades.fold(low + 1.0, f64::max).ceil();
    let x = |n: f64| LEFT + PLOT.0 * (n / least_n).ln() / (most_n / least_n).ln();
    let y = |time_s: f64| TOP + PLOT.1 * (high - time_s.log10()) / (high - low);
    let bottom = TOP + PLOT.1;

    let mut svg = Svg::default();
    for decade in low as i32..=high as i32 {
        let time_s = 10f64.powi(decade);
        let label = match decade {
            ..-3 => format!("{} µs", 10f64.powi(decade + 6)),
            -3..0 => format!("{} ms", 10f64.powi(decade + 3)),
            _ => format!("{time_s} s"),
        };
        svg.line("", (LEFT, y(time_s)), (LEFT + PLOT.0, y(time_s)));
        svg.text("end", (LEFT - 6.0, y(time_s)), &label);
    }
    for n in [100.0, 300.0, 1e3, 3e3, 1e4, 3e4]
        .into_iter()
        .filter(|n| (least_n..=most_n).contains(n))
    {
        svg.line("", (x(n), TOP), (x(n), bottom));
        svg.text("middle", (x(n), bottom + 13.0), &n.to_string());
    }
    svg.text("middle", (LEFT + PLOT.0 / 2.0, bottom + 30.0), "order n");
    svg.polyline(
        "cpu",
        curve
            .iter()
            .map(|&(n, times)| (x(n as f64), y(times.cpu_s))),
    );
    svg.polyline(
        "gpu",
        curve
            .iter()
            .map(|&(n, times)| (x(n as f64), y(times.gpu_s))),
    );
    for (n, time_s, row) in dots {
        svg.dot(
            "cpu",
            (x(n), y(time_s)),
            &format!("{}: {}", size(row), seconds(time_s)),
        );
    }
    let name = if vectors {
        format!("{routine} with vectors")
    } else {
        routine.to_string()
    };
    let any_gain = Level::all().last()?;
    let title = match wins_from(&curve, any_gain) {
        Some(n) => {
            svg.line("mark", (x(n as f64), TOP), (x(n as f64), bottom));
            format!("{name}: the GPU wins from n = {n}")
        }
        None if let Some([from, to]) = wins_between(&curve, any_gain) => {
            format!("{name}: wins only from n = {from} to {to}")
        }
        None => match timed_to(profile, routine, vectors)? {
            n @ ..TELLING_ORDER => format!("{name}: timed only up to n = {n}"),
            _ => format!("{name}: the GPU never wins"),
        },
    };
    svg.text("start", (4.0, 14.0), &title);
    Some(svg.finish((LEFT + PLOT.0 + 22.0, bottom + 42.0), &title))
}
