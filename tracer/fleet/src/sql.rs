//! `gpu-offload fleet sql`.

use clap::Args;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::WriterBuilder;
use datafusion::arrow::json::writer::LineDelimited;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::StreamExt;
use gpu_offload_common::Problem;
use gpu_offload_estimate::render;

use crate::engine::{Engine, Scope};
use crate::output::{self, Format, unwritable};
use crate::spreadsheet::as_text;
use crate::tables::Table;

/// A table has to be held whole to be aligned. JSON and CSV are streamed.
const TABLE_ROWS: usize = 10_000;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    /// One SELECT, or `show tables`, or `describe TABLE`
    #[arg(value_name = "QUERY")]
    query: String,
    #[command(flatten)]
    format: Format,
}

pub async fn run(options: &Options) -> Result<(), Problem> {
    let tables = [Table::Calls, Table::Processes, Table::Jobs, Table::Files];
    let engine = Engine::open(&options.scope, &tables).await?;
    let started = engine.plan(&options.query).await?.execute_stream().await;
    let mut batches = started.map_err(|error| engine.explain(&error))?;

    let schema = batches.schema();
    let mut printer: Box<dyn Printer> = match options.format {
        Format { json: true, .. } => Box::new(Json { begun: false }),
        Format { csv: true, .. } => Box::new(Csv::new(&schema)),
        _ => Box::new(Aligned::new(&schema)),
    };
    while let Some(batch) = batches.next().await {
        if !printer.add(&batch.map_err(|error| engine.explain(&error))?)? {
            break;
        }
    }
    drop(batches);
    let problems = engine.skipped().await?;
    engine.check_any_read(problems.iter())?;
    printer.finish()?;
    output::warn_of(problems.iter());
    Ok(())
}

/// Prints nothing before the first rows, so that a query that fails leaves no beginning behind.
trait Printer {
    /// Gives whether more rows are wanted.
    fn add(&mut self, batch: &RecordBatch) -> Result<bool, Problem>;
    fn finish(&mut self) -> Result<(), Problem>;
}

/// An array of objects, one on each line.
struct Json {
    begun: bool,
}

impl Printer for Json {
    fn add(&mut self, batch: &RecordBatch) -> Result<bool, Problem> {
        let builder = WriterBuilder::new().with_explicit_nulls(true);
        let mut writer = builder.build::<_, LineDelimited>(Vec::new());
        writer.write(batch).map_err(unprintable)?;
        let mut text = Vec::new();
        for line in writer.into_inner().split(|&byte| byte == b'\n') {
            if !line.is_empty() {
                let begun = std::mem::replace(&mut self.begun, true);
                text.extend(if begun { b",\n" } else { b"[\n" });
                text.extend(line);
            }
        }
        output::print(text)
    }

    fn finish(&mut self) -> Result<(), Problem> {
        output::print(if self.begun { "\n]\n" } else { "[]\n" }).map(drop)
    }
}

struct Csv {
    pending: Vec<Vec<String>>,
    /// The columns that are neither numbers nor times nor truths.
    texts: Vec<usize>,
}

impl Csv {
    fn new(schema: &Schema) -> Self {
        let names = schema.fields().iter().map(|it| as_text(it.name()).into());
        Self {
            pending: vec![names.collect()],
            texts: places(schema, |kind| {
                !(kind.is_numeric() || kind.is_temporal() || *kind == DataType::Boolean)
            }),
        }
    }

    fn flush(&mut self) -> Result<bool, Problem> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in self.pending.drain(..) {
            writer.write_record(row).map_err(unwritable)?;
        }
        output::print(writer.into_inner().map_err(unwritable)?)
    }
}

impl Printer for Csv {
    fn add(&mut self, batch: &RecordBatch) -> Result<bool, Problem> {
        for mut row in cells(batch)? {
            for &place in &self.texts {
                row[place] = as_text(&row[place]).into();
            }
            self.pending.push(row);
        }
        self.flush()
    }

    fn finish(&mut self) -> Result<(), Problem> {
        self.flush().map(drop)
    }
}

struct Aligned(render::Table);

impl Aligned {
    fn new(schema: &Schema) -> Self {
        Self(render::Table {
            headings: schema.fields().iter().map(|it| it.name().clone()).collect(),
            left: places(schema, |kind| !kind.is_numeric()),
            rows: Vec::new(),
        })
    }
}

impl Printer for Aligned {
    fn add(&mut self, batch: &RecordBatch) -> Result<bool, Problem> {
        self.0.rows.extend(cells(batch)?);
        Ok(self.0.rows.len() <= TABLE_ROWS)
    }

    fn finish(&mut self) -> Result<(), Problem> {
        let is_cut = self.0.rows.len() > TABLE_ROWS;
        self.0.rows.truncate(TABLE_ROWS);
        if output::print(self.0.text())? && is_cut {
            let rows = output::counted(TABLE_ROWS as u64, "row", "rows");
            output::tell(&format!(
                "warning: a table ends after {rows}; --csv and --json give all"
            ));
        }
        Ok(())
    }
}

fn places(schema: &Schema, chosen: impl Fn(&DataType) -> bool) -> Vec<usize> {
    let all = 0..schema.fields().len();
    all.filter(|&place| chosen(schema.field(place).data_type()))
        .collect()
}

fn cells(batch: &RecordBatch) -> Result<Vec<Vec<String>>, Problem> {
    let options = FormatOptions::default();
    let columns = batch
        .columns()
        .iter()
        .map(|it| ArrayFormatter::try_new(it, &options));
    let columns = columns
        .collect::<Result<Vec<_>, _>>()
        .map_err(unprintable)?;
    let row = |row| {
        columns
            .iter()
            .map(|it| it.value(row).try_to_string())
            .collect()
    };
    (0..batch.num_rows())
        .map(row)
        .collect::<Result<_, _>>()
        .map_err(unprintable)
}

fn unprintable(error: ArrowError) -> Problem {
    Problem::new(
        format!("cannot print the result: {error}"),
        "cast that column to varchar",
    )
}
