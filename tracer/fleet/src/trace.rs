//! One file of a store, read whole or not at all.

use std::hash::{Hash, Hasher};

use gpu_offload_common::Problem;
use gpu_offload_format::{Call, Reader, Summary};
use rustc_hash::FxHasher;

use crate::period::Period;
use crate::store::names::partition;
use crate::store::{Fetched, Local};

/// A file with more rows is read twice, first to find that it is whole, so that they need not be held.
const MOST_HELD_ROWS: u64 = 200_000;
/// Estimating so many takes a gigabyte, and the agent writes far fewer.
const MOST_ROWS: u64 = 32_000_000;

pub struct Trace {
    pub summary: Summary,
    rows: Rows,
    period: Period,
    /// How many calls began in the period.
    pub calls: u64,
    /// For each process, the start of the first of those and the end of the last.
    pub extents: Vec<Option<[i64; 2]>>,
    /// Rows of routines that this release does not know.
    pub unknown_rows: u64,
    /// Equal for copies of a file.
    pub fingerprint: u64,
}

enum Rows {
    Held(Vec<Call>),
    InFile(Box<Reader>),
}

impl Trace {
    /// Hands `each` the calls that began in the period. It fails only if the file has changed since it was read.
    pub fn for_each(&mut self, mut each: impl FnMut(&Summary, &Call)) -> Result<(), Problem> {
        match &mut self.rows {
            Rows::Held(calls) => calls.iter().for_each(|call| each(&self.summary, call)),
            Rows::InFile(reader) => {
                _ = reader.for_each(|call| {
                    if self.period.contains(call.start_ns) {
                        each(&self.summary, call)
                    }
                })?
            }
        }
        Ok(())
    }

    /// The trace, or a sentence that names the file and says what is wrong with it.
    pub fn read(file: &Fetched, period: Period) -> Result<Self, String> {
        let mut reader = open(file)?;
        if reader.mixes_hosts() {
            let what = "holds the rows of several hosts, but a trace is one host's";
            return Err(format!("{} {what}", file.shown));
        }
        let mut summary = reader.summary().clone();
        let (mut hasher, mut calls, mut extents) =
            (FxHasher::default(), 0, vec![None; summary.processes.len()]);
        let mut held =
            (reader.rows() <= MOST_HELD_ROWS).then(|| Vec::with_capacity(reader.rows() as usize));
        let unknown_rows = reader.for_each(|call| {
            (call.start_ns, call.duration_ns, call.tid).hash(&mut hasher);
            if period.contains(call.start_ns) {
                let [first, last] =
                    extents[call.process as usize].get_or_insert([call.start_ns; 2]);
                (*first, *last) = (
                    call.start_ns.min(*first),
                    stop_ns(call.start_ns, call.duration_ns).max(*last),
                );
                calls += 1;
                held.iter_mut().for_each(|it| it.push(*call));
            }
        });
        let unknown_rows = unknown_rows.map_err(|it| it.cause)?;
        if summary.host.is_empty() {
            summary.host = partition(&file.name, "host").unwrap_or_default().into();
        }
        (&summary.host, summary.start_ns, summary.wall_ns).hash(&mut hasher);
        for process in &mut summary.processes {
            // This machine's names for users need not be those of the one that was traced.
            if process.user.is_empty() && !summary.is_rebuilt {
                process.user = process.uid.to_string();
            }
            (process.pid, &process.program, &process.script).hash(&mut hasher);
        }
        Ok(Self {
            summary,
            rows: held.map_or_else(|| Rows::InFile(reader.into()), Rows::Held),
            period,
            calls,
            extents,
            unknown_rows,
            fingerprint: hasher.finish(),
        })
    }
}

/// The file's summary, or what is wrong with it.
pub fn summary(file: &Fetched) -> Result<Summary, String> {
    Ok(open(file)?.summary().clone())
}

fn open(file: &Fetched) -> Result<Reader, String> {
    let reader = match file.copy.as_ref()? {
        Local::InPlace(path) => Reader::open_at_most(path, MOST_ROWS),
        Local::Downloaded(bytes) => Reader::from_bytes(&file.shown, bytes, MOST_ROWS),
    };
    reader.map_err(|problem| problem.cause)
}

pub fn stop_ns(start_ns: i64, wall_ns: u64) -> i64 {
    start_ns.saturating_add_unsigned(wall_ns)
}
