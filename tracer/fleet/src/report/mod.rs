//! `gpu-offload fleet report`.

mod by;
mod command;
mod demand;
mod job;
mod model;
mod page;
mod sums;
mod tally;
mod what_if;
mod words;

use std::fs::File;
use std::io::Read;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use clap::Args;
use futures::StreamExt;
use gpu_offload_common::Problem;
use gpu_offload_common::store::{Ending, Sink};

use crate::engine::{Engine, Scope};
use crate::output::{self, Format, counted, unwritable};
use crate::spreadsheet::as_text;
use crate::tables::Table;
use by::By;
use model::{Report, Row};
use tally::Tally;
use what_if::Prices;

#[derive(Args)]
pub struct Options {
    /// What to rank. An interpreter's script counts as the program
    #[arg(long, value_enum, value_name = "WHAT", default_value_t = By::Program)]
    by: By,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    prices: Prices,
    /// How many to list [default: 20 in a table or page, all in JSON and CSV]
    #[arg(long, value_name = "N")]
    top: Option<NonZero<usize>>,
    #[command(flatten)]
    format: Format,
    /// Also write a self-contained page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub async fn run(options: &Options) -> Result<(), Problem> {
    let sink = options.html.as_deref().map(open_page).transpose()?;
    let engine = Engine::open(&options.scope, &[Table::Findings]).await?;
    let (kinds, prices) = (
        engine.question.gpus.len(),
        options.prices.gpu_hour_price.len(),
    );
    if prices > 0 && prices != kinds {
        let cause = format!(
            "the options give {} but {}",
            counted(kinds as u64, "kind of GPU", "kinds of GPU"),
            counted(prices as u64, "price", "prices")
        );
        return Err(Problem::new(
            cause,
            "give --gpu-hour-price once for each --gpu, in the same order",
        ));
    }
    let started = engine.plan(tally::QUERY).await?.execute_stream().await;
    let mut batches = started.map_err(|error| engine.explain(&error))?;
    let mut tally = Tally::new(kinds);
    while let Some(batch) = batches.next().await {
        tally.add(&batch.map_err(|error| engine.explain(&error))?, options.by);
    }
    tally.finish();
    let mut report = Report::new(tally, options.by, &engine.question, &options.prices);
    let problems = report.skipped.iter().map(|skipped| &skipped.problem);
    engine.check_any_read(problems.clone())?;
    output::warn_of(problems);

    let top = options.top.map(usize::from);
    let page = options
        .html
        .as_ref()
        .map(|path| (path, page::html(&report, top.unwrap_or(20))));
    if options.format.json || options.format.csv {
        report.rows.truncate(top.unwrap_or(usize::MAX));
    }
    output::print(match options.format {
        Format { json: true, .. } => {
            serde_json::to_string_pretty(&report).map_err(unwritable)? + "\n"
        }
        Format { csv: true, .. } => csv(&report.rows)?,
        _ => words::text(&report, top.unwrap_or(20)),
    })?;
    if let Some(((path, html), sink)) = page.zip(sink) {
        let written = sink.write(html.as_bytes(), Ending::Succeeded);
        if let Some(note) = written.map_err(|error| no_page(path, error))? {
            output::tell(&note);
        }
    }
    Ok(())
}

fn csv(rows: &[Row]) -> Result<String, Problem> {
    // The writer takes the headings from the first row, and there may be none.
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows.iter().chain([&Row::default()]) {
        let key = as_text(&row.key).into();
        writer
            .serialize(Row { key, ..row.clone() })
            .map_err(unwritable)?;
    }
    let bytes = writer.into_inner().map_err(unwritable)?;
    let mut text = String::from_utf8(bytes).map_err(unwritable)?;
    text.truncate(text.trim_end().rfind('\n').map_or(0, |end| end + 1));
    Ok(text)
}

/// Before the work, which can take minutes.
fn open_page(path: &Path) -> Result<Sink, Problem> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    if folder.is_some_and(|folder| !folder.is_dir()) {
        return Err(no_page(path, "its folder does not exist"));
    }
    let mut magic = [0; 4];
    let read = path.is_file()
        && File::open(path)
            .and_then(|mut it| it.read_exact(&mut magic))
            .is_ok();
    if read && magic == *b"PAR1" {
        return Err(no_page(path, "it is a trace"));
    }
    Sink::open(path).map_err(|error| no_page(path, error))
}

fn no_page(path: &Path, why: impl std::fmt::Display) -> Problem {
    Problem::new(
        format!("cannot write the page to {}: {why}", path.display()),
        "give --html a name of its own, in a folder that you may write to",
    )
}
