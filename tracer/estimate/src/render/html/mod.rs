//! The estimate as one page that loads nothing and runs no script.

mod bars;
mod curves;
pub(super) mod svg;
mod timeline;

use gpu_offload_common::Problem;
use gpu_offload_common::profile::Profile;

use super::table::Table;
use super::tables;
use crate::{Estimate, Workload};

const ROWS: usize = 40;
const LEGEND: &str = r#"<b class="gpu">■ GPU</b> <b class="cpu">■ CPU</b>"#;

/// The page for an `estimate` that was made from `workload` and `profile`.
pub fn html(estimate: &Estimate, workload: &Workload, profile: &Profile) -> String {
    let mut body = tagged("p", &Vec::from_iter(tables::next_step(estimate)));
    let mut section = |id: &str, title: &str, aside: &str, content: String| {
        if !content.is_empty() {
            body += &format!(
                r#"<section id="{id}"><h2>{title}</h2><p class="aside">{aside}</p>{content}</section>"#
            );
        }
    };
    let list = |items: &[String]| {
        if items.is_empty() {
            String::new()
        } else {
            format!("<ul>{}</ul>", tagged("li", items))
        }
    };
    let wide = |content: String| format!(r#"<div class="wide">{content}</div>"#);

    section("notes", "Caveats", "", list(&estimate.notes));
    section(
        "breakdown",
        "Where the time goes",
        &format!(
            "The calls that would move, on each side: {LEGEND}. Grey is all that stays as it is."
        ),
        wide(bars::whole_run(estimate) + &table(&tables::breakdown(estimate))),
    );
    if !estimate.call_sites.is_empty() {
        let sites = table(&tables::call_sites(&estimate.call_sites, ROWS));
        section(
            "sites",
            "Call sites",
            "Where the calls that cost most are made.",
            wide(sites),
        );
    }
    section("advice", "Advice", "", list(&estimate.advice));
    section(
        "basis",
        "What this rests on",
        "",
        tagged("p", &tables::findings(estimate)),
    );
    if estimate.gpus.len() > 1 {
        section(
            "gpus",
            "GPUs compared",
            "",
            wide(table(&tables::gpus(estimate))),
        );
    }
    if !estimate.routines.is_empty() {
        let aside = format!("When each routine ran in the trace, and where it would run: {LEGEND}");
        section(
            "timeline",
            "Timeline",
            &aside,
            wide(timeline::timeline(estimate, workload, profile)),
        );
        let content =
            bars::routines(estimate) + &table(&tables::routines(&estimate.routines, ROWS));
        let aside = format!("Time as traced, and on the GPU with copies: {LEGEND}");
        section(
            "routines",
            "Time by routine and size",
            &aside,
            wide(content),
        );
        let aside = format!(
            "One square call on the GPU and on the traced CPU: {LEGEND}. Dots are this trace's calls, at \
             the order that has as much work."
        );
        section(
            "curves",
            "Break-even",
            &aside,
            curves::curves(estimate, profile),
        );
        let aside = "Level 1 moves only sure, large wins; level 10 borderline calls too.";
        section(
            "levels",
            "Saving by level",
            aside,
            wide(bars::levels(estimate) + &table(&tables::levels(estimate))),
        );
    }

    page(&title(workload), &estimate.reason, estimate.pays, &body)
}

/// What ran, where and when.
fn title(workload: &Workload) -> String {
    fn some<'a>(before: &str, names: impl Iterator<Item = &'a str>) -> String {
        let mut distinct = Vec::new();
        for name in names.filter(|it| !it.is_empty()) {
            if distinct.len() <= 3 && !distinct.contains(&name) {
                distinct.push(name);
            }
        }
        match distinct.len() {
            0 => String::new(),
            1..=3 => format!("{before}{}", distinct.join(", ")),
            _ => format!("{before}{} and more", distinct[..3].join(", ")),
        }
    }
    let summaries = || workload.traces.iter().map(|it| &it.summary);
    let start_ns = summaries().map(|it| it.start_ns).min().unwrap_or(0);
    let start =
        jiff::Timestamp::from_second(start_ns.div_euclid(1_000_000_000)).unwrap_or_default();
    format!(
        "GPU estimate{}{}, traced {}",
        some(" for ", workload.processes.iter().map(|it| it.key())),
        some(" on ", summaries().map(|it| it.host.as_str())),
        start.strftime("%Y-%m-%d %H:%M UTC")
    )
}

/// A whole page. `body` is HTML, and the rest plain text.
pub fn page(title: &str, verdict: &str, pays: bool, body: &str) -> String {
    let (style, title, verdict) = (include_str!("page.css"), escape(title), with_code(verdict));
    let class = if pays { "pays" } else { "" };
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{style}</style></head>
<body><p class="aside">{title}</p><h1 class="{class}">{verdict}</h1>
{body}
</body></html>
"#
    )
}

/// Text that is safe in an element and in a quoted attribute.
pub fn escape(text: &str) -> String {
    let text = Problem::printable(text).replace('&', "&amp;");
    text.replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// `text` as HTML, in which a command between backticks is code.
fn with_code(mut text: &str) -> String {
    let mut html = String::new();
    while let [before, code, after] = Vec::from_iter(text.splitn(3, '`'))[..] {
        html += &format!("{}<code>{}</code>", escape(before), escape(code));
        text = after;
    }
    html + &escape(text)
}

/// An element for each text.
fn tagged(tag: &str, texts: &[String]) -> String {
    texts
        .iter()
        .map(|text| format!("<{tag}>{}</{tag}>\n", with_code(text)))
        .collect()
}

/// `table` as an element.
pub fn table(table: &Table) -> String {
    let line = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
        let cells = cells.enumerate().map(|(column, cell)| {
            let class = if table.left.contains(&column) {
                r#" class="left""#
            } else {
                ""
            };
            format!("<{tag}{class}>{}</{tag}>", escape(cell))
        });
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    let head = line("th", &mut table.headings.iter().map(String::as_str));
    let rows = table
        .rows
        .iter()
        .map(|row| line("td", &mut row.iter().map(String::as_str)));
    format!(
        "<table><thead>{head}</thead><tbody>{}</tbody></table>",
        rows.collect::<String>()
    )
}
