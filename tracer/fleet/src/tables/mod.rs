//! The tables that queries see, and how a host's files become their rows.

mod assembly;
mod calls;
mod column;
mod estimates;
mod files;
mod grouping;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::{DataFusionError, Result};
use gpu_offload_format::{Call, Duplicates, Summary};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::period::Period;
use crate::store::Fetched;
use crate::trace::Trace;
use assembly::Assembly;
use calls::CallRow;
use column::Row;
pub use estimates::Appraisers;
use estimates::EstimateRow;
use files::FileRow;
use grouping::Unit;

const BATCH_ROWS: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Table {
    Calls,
    Processes,
    Jobs,
    Files,
    /// The rows of both `Jobs` and `Files`, so that a report reads each file once.
    Findings,
}

impl Table {
    pub fn name(self) -> &'static str {
        match self {
            Self::Calls => "calls",
            Self::Processes => "processes",
            Self::Jobs => "jobs",
            Self::Files => "files",
            Self::Findings => "findings",
        }
    }

    pub fn schema(self) -> SchemaRef {
        let fields = match self {
            Self::Calls => CallRow::fields(),
            Self::Processes | Self::Jobs => EstimateRow::fields(),
            Self::Files => FileRow::fields(),
            Self::Findings => {
                let (mut fields, mut more) = (EstimateRow::fields(), FileRow::fields());
                more.retain(|field| !fields.contains(field));
                fields.append(&mut more);
                fields
            }
        };
        Arc::new(Schema::new(fields))
    }
}

/// Makes a table's rows from files, which come host by host and day by day.
pub struct Tabulator<'a> {
    table: Table,
    period: Period,
    out: Out<'a>,
    assembly: Assembly<'a>,
    /// Of this host's files.
    fingerprints: FxHashSet<u64>,
    /// Of this host's day, for files that repeat another's rows and are no exact copy.
    duplicates: Duplicates,
    /// Rows that wait for a batch to fill.
    files: Vec<FileRow>,
    estimates: Vec<EstimateRow>,
}

/// Takes rows, and passes on the columns of `schema`.
pub struct Out<'a> {
    pub schema: SchemaRef,
    pub send: &'a dyn Fn(RecordBatch) -> Result<()>,
}

impl Out<'_> {
    fn calls(&self, file: &str, summary: &Summary, calls: &[Call]) -> Result<()> {
        let processes = summary.processes.iter().filter(|_| !calls.is_empty());
        let process_ids = &Vec::from_iter(processes.map(|it| summary.process_id(it)));
        self.rows(&Vec::from_iter(calls.iter().map(|call| CallRow {
            call,
            file,
            summary,
            process_ids,
        })))
    }

    fn rows<T: Row>(&self, rows: &[T]) -> Result<()> {
        let mut chunks = rows.chunks(BATCH_ROWS);
        chunks.try_for_each(|rows| (self.send)(T::batch(&self.schema, rows)?))
    }
}

impl<'a> Tabulator<'a> {
    pub fn new(table: Table, period: Period, appraisers: &'a Appraisers, out: Out<'a>) -> Self {
        Self {
            table,
            period,
            out,
            assembly: Assembly::new(
                if table == Table::Processes {
                    Unit::Process
                } else {
                    Unit::Job
                },
                appraisers,
                period,
            ),
            fingerprints: FxHashSet::default(),
            duplicates: Duplicates::default(),
            files: Vec::new(),
            estimates: Vec::new(),
        }
    }

    /// Gives what is wrong with the file, if it is skipped.
    pub fn add(&mut self, file: &Fetched) -> Result<Option<String>> {
        let mut trace = match Trace::read(file, self.period) {
            Ok(trace) => trace,
            Err(problem) => {
                self.list(Some(FileRow::skipped(file.shown.clone(), problem.clone())));
                return Ok(Some(problem));
            }
        };
        let is_copy = !self.fingerprints.insert(trace.fingerprint);
        let duplicate =
            is_copy || (self.take_rows(&file.shown, &mut trace)? == 0 && trace.calls > 0);
        self.list(FileRow::of(&file.shown, &trace, self.period, duplicate));
        Ok(None)
    }

    /// Takes those that no earlier file had, and gives how many they are.
    fn take_rows(&mut self, file: &str, trace: &mut Trace) -> Result<u64> {
        let assembles = !matches!(self.table, Table::Calls | Table::Files);
        self.duplicates.begin(&trace.summary);
        if assembles {
            self.assembly.begin(trace);
        }
        let (mut count, mut calls, mut sent) = (0, Vec::new(), Ok(()));
        let read = trace.for_each(|summary, call| {
            if !self.duplicates.is_new(call) {
                return;
            }
            count += 1;
            if assembles {
                self.assembly.push(call);
            } else if self.table == Table::Calls && sent.is_ok() {
                calls.push(*call);
                if calls.len() == BATCH_ROWS {
                    sent = self.out.calls(file, summary, &std::mem::take(&mut calls));
                }
            }
        });
        read.map_err(|problem| DataFusionError::External(problem.into()))?;
        sent.and_then(|()| self.out.calls(file, &trace.summary, &calls))
            .map(|()| count)
    }

    fn list(&mut self, row: Option<FileRow>) {
        if matches!(self.table, Table::Files | Table::Findings) {
            self.files.extend(row);
        }
    }

    pub fn end_day(&mut self, ends_host: bool) -> Result<()> {
        self.estimates.extend(self.assembly.end_day(ends_host));
        self.duplicates = Duplicates::default();
        if ends_host {
            self.fingerprints.clear();
        }
        if self.files.len().max(self.estimates.len()) >= BATCH_ROWS / 2 {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.rows(&std::mem::take(&mut self.files))?;
        self.out.rows(&std::mem::take(&mut self.estimates))
    }
}
