//! When each routine ran, in slices of time, so that the page's size does not grow with the trace.

use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::Profile;

use super::svg::Svg;
use crate::render::units::seconds;
use crate::replay::{Fate, Replay, Scenario};
use crate::workload::Cover;
use crate::{Estimate, Workload};

const SLICES: usize = 400;
/// Routines beyond these share a lane.
const NAMED_LANES: usize = 7;
const LEFT: f64 = 80.0;
const SLICE_WIDTH: f64 = 2.0;
const LANE_HEIGHT: f64 = 24.0;
const LANE_STEP: f64 = 30.0;

/// For each slice, the part of it in calls that would move, and in those that would not.
#[derive(Clone)]
struct Lane {
    cover: Cover,
    slices: Vec<[f64; 2]>,
}

impl Lane {
    /// `start` and `end` are in slices.
    fn add(&mut self, start: f64, end: f64, stays: bool) {
        let start = self.cover.add(start, end);
        let slices = self.slices.iter_mut().enumerate().take(end.ceil() as usize);
        for (index, slice) in slices.skip(start as usize) {
            slice[usize::from(stays)] += end.min(index as f64 + 1.0) - start.max(index as f64);
        }
    }

    /// Neighbouring slices that look alike become one rectangle.
    fn draw(&self, svg: &mut Svg, top: f64) {
        svg.rect(
            "lane",
            (LEFT, top),
            (SLICES as f64 * SLICE_WIDTH, LANE_HEIGHT),
        );
        let pixels = |part: f64| (part * LANE_HEIGHT - 1e-6).ceil().clamp(0.0, LANE_HEIGHT);
        let heights: Vec<_> = self.slices.iter().map(|slice| slice.map(pixels)).collect();
        let mut x = LEFT;
        for run in heights.chunk_by(|a, b| a == b) {
            let (width, mut base) = (run.len() as f64 * SLICE_WIDTH, top + LANE_HEIGHT);
            for (class, height) in ["gpu", "cpu"].into_iter().zip(run[0]) {
                if height > 0.0 {
                    base -= height;
                    svg.rect(class, (x, base), (width, height));
                }
            }
            x += width;
        }
    }
}

pub(super) fn timeline(estimate: &Estimate, workload: &Workload, profile: &Profile) -> String {
    let mut routines = Vec::new();
    for row in &estimate.routines {
        if !routines.contains(&row.largest.routine) {
            routines.push(row.largest.routine);
        }
    }
    let lane_of = |routine| {
        routines
            .iter()
            .position(|&r| r == routine)
            .unwrap_or(0)
            .min(NAMED_LANES)
    };
    let lane_of_kind: Vec<_> = workload
        .kinds
        .iter()
        .map(|kind| lane_of(kind.shape.routine))
        .collect();
    let empty = Lane {
        cover: Cover::default(),
        slices: vec![[0.0; 2]; SLICES],
    };
    let mut lanes = vec![empty; routines.len().min(NAMED_LANES + 1)];

    let span_s = (workload.end_s - workload.start_s).max(1e-9);
    let slice = |at_s: f64| (at_s - workload.start_s) / span_s * SLICES as f64;
    let level = Level::new(estimate.level).unwrap_or_default();
    Replay::new(workload, profile).run([Scenario::expected(level)], |call, fate| {
        let lane = &mut lanes[lane_of_kind[call.kind as usize]];
        lane.add(
            slice(call.start_s),
            slice(call.end_s()),
            !matches!(fate, Fate::Gpu { .. }),
        );
    });

    let mut svg = Svg::default();
    for (index, (lane, routine)) in lanes.iter().zip(&routines).enumerate() {
        let top = index as f64 * LANE_STEP + 2.0;
        let name = if index < NAMED_LANES {
            routine.to_string()
        } else {
            "others".to_owned()
        };
        svg.text("end", (LEFT - 10.0, top + LANE_HEIGHT / 2.0), &name);
        lane.draw(&mut svg, top);
    }
    let (bottom, width) = (lanes.len() as f64 * LANE_STEP, SLICES as f64 * SLICE_WIDTH);
    for part in [0.0, 0.25, 0.5, 0.75, 1.0] {
        let x = LEFT + part * width;
        svg.line("", (x, bottom - 2.0), (x, bottom + 5.0));
        svg.text("middle", (x, bottom + 15.0), &seconds(part * span_s));
    }
    svg.finish(
        (LEFT + width + 40.0, bottom + 26.0),
        "When each routine ran",
    )
}
