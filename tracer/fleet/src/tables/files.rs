//! The table `files`: what became of each file.

use gpu_offload_format::Lost;

use super::column::Row;
use super::column::Value::{self, Bool, Float, Int, Text, Time};
use crate::period::Period;
use crate::trace::{Trace, stop_ns};

#[derive(Default)]
pub struct FileRow {
    pub file: String,
    /// Why it was skipped, if it was.
    pub problem: String,
    /// Whether it repeats another file, and so is not counted.
    pub duplicate: bool,
    host: String,
    start_ns: i64,
    stop_ns: i64,
    rows: u64,
    unknown_rows: u64,
    lost: Lost,
    /// The CPU time of the whole host, or else of what was traced.
    cpu_s: f64,
    is_whole_host: bool,
}

impl FileRow {
    pub fn skipped(file: String, problem: String) -> Self {
        Self {
            file,
            problem,
            ..Self::default()
        }
    }

    /// None if the trace has nothing to do with `period`.
    pub fn of(file: &str, trace: &Trace, period: Period, duplicate: bool) -> Option<Self> {
        let summary = &trace.summary;
        let start_ns = period.clamp(summary.start_ns);
        let stop_ns = period.clamp(stop_ns(summary.start_ns, summary.wall_ns));
        // A file that has lost its footer and has no row has no time either.
        let is_dated = summary.start_ns != 0;
        let matters = start_ns < stop_ns || (is_dated && period.contains(summary.start_ns));
        (matters || trace.calls > 0).then(|| Self {
            file: file.into(),
            problem: String::new(),
            duplicate,
            host: summary.host.clone(),
            start_ns,
            stop_ns,
            rows: trace.calls,
            unknown_rows: trace.unknown_rows,
            lost: summary.lost,
            cpu_s: summary.host_cpu_ns.max(summary.cpu_ns) as f64
                * 1e-9
                * stop_ns.abs_diff(start_ns) as f64
                / summary.wall_ns.max(1) as f64,
            is_whole_host: summary.host_cpu_ns > 0,
        })
    }
}

impl Row for FileRow {
    fn columns() -> Vec<(&'static str, Value<Self>)> {
        vec![
            ("file", Text(|r| &r.file)),
            ("host", Text(|r| &r.host)),
            ("start", Time(|r| r.start_ns)),
            ("stop", Time(|r| r.stop_ns)),
            (
                "wall_s",
                Float(|r| r.stop_ns.abs_diff(r.start_ns) as f64 * 1e-9),
            ),
            ("cpu_s", Float(|r| r.cpu_s)),
            ("whole_host", Bool(|r| r.is_whole_host)),
            ("row_count", Int(|r| r.rows)),
            ("unknown_rows", Int(|r| r.unknown_rows)),
            ("lost_calls", Int(|r| r.lost.calls())),
            ("skipped_files", Int(|r| r.lost.skipped_files)),
            ("skipped_functions", Int(|r| r.lost.skipped_functions)),
            ("skipped_processes", Int(|r| r.lost.skipped_processes)),
            ("late_attachments", Int(|r| r.lost.late_attachments)),
            ("duplicate", Bool(|r| r.duplicate)),
            ("problem", Text(|r| &r.problem)),
        ]
    }
}
