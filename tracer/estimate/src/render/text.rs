//! The estimate on a terminal.

use gpu_offload_common::Problem;

use super::tables;
use crate::{BreakEven, Estimate};

const WIDTH: usize = 100;
const ROWS: usize = 8;
const SITES: usize = 5;

/// The estimate as plain text, verdict first.
pub fn text(estimate: &Estimate) -> String {
    let findings = tables::findings(estimate)
        .into_iter()
        .map(|line| wrapped(&line, "", ""));
    let mut blocks = vec![Problem::printable(&estimate.reason) + "\n"];
    if !estimate.breakdown.is_empty() {
        blocks.push(tables::breakdown(estimate).text());
    }
    if !estimate.routines.is_empty() {
        blocks.push(tables::routines(&estimate.routines, ROWS).text());
    }
    blocks.extend(tables::next_step(estimate).map(|line| wrapped(&line, "", "")));
    if !estimate.call_sites.is_empty() {
        blocks.push(tables::call_sites(&estimate.call_sites, SITES).text());
    }
    blocks.push(findings.collect());
    if !estimate.routines.is_empty() {
        blocks.push(tables::levels(estimate).text());
    }
    if estimate.gpus.len() > 1 {
        blocks.push(tables::gpus(estimate).text());
    }
    for (title, items) in [
        ("Notes:\n", &estimate.notes),
        ("Advice:\n", &estimate.advice),
    ] {
        if !items.is_empty() {
            let items = items.iter().map(|item| wrapped(item, "  - ", "    "));
            blocks.push(title.to_owned() + &items.collect::<String>());
        }
    }
    blocks.join("\n")
}

/// A break-even table as plain text.
pub fn break_even_text(entries: &[BreakEven]) -> String {
    let legend = if entries.iter().any(BreakEven::is_unknown) {
        "\n>N: the GPU loses at order N, and the profile has timed nothing larger.\n"
    } else {
        ""
    };
    tables::break_even(entries).text() + legend
}

/// `paragraph` broken into lines, of which the first begins with `first` and the rest with `later`.
pub fn wrapped(paragraph: &str, first: &str, later: &str) -> String {
    let (mut text, mut line) = (String::new(), first.to_owned());
    for word in Problem::printable(paragraph).split(' ') {
        if line.len() > later.len() && line.chars().count() + word.chars().count() > WIDTH {
            text = text + line.trim_end() + "\n";
            line = later.to_owned();
        }
        line = line + word + " ";
    }
    text + line.trim_end() + "\n"
}
