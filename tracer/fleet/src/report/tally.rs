//! Adds up the rows of the table `findings`.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Float64Type, Int64Type, TimestampMicrosecondType};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::by::By;
use super::job::{Claim, Gain, Job, Part, jobs};
use super::sums::{Program, Sum, Sums};

pub const QUERY: &str = "select * from findings";

/// The columns of `files` that count what is missing, and the words for each in a note.
pub const LOSSES: [(&str, &str); 6] = [
    ("lost_calls", "Calls that the tracers lost"),
    (
        "unknown_rows",
        "Rows of routines that only a newer release knows",
    ),
    ("skipped_processes", "Processes that could not be followed"),
    (
        "skipped_files",
        "Times that a mapped file could not be read or probed",
    ),
    (
        "skipped_functions",
        "Times that a routine could not be probed",
    ),
    (
        "late_attachments",
        "Times that a library was probed late, so that first calls may be missing",
    ),
];

/// What a row stands for. A script's name means nothing beyond its user, who then comes second.
pub type Key = (String, String);

/// The processes on one slow library.
#[derive(Default)]
pub struct Slow {
    pub processes: u64,
    pub calls_s: Sum,
    /// The best that was seen.
    pub core_flops: f64,
}

/// The jobs, as they would fare on one kind of GPU.
#[derive(Default)]
pub struct Kind {
    /// Those that may have parts on other hosts.
    waiting: Vec<Part>,
    pub total: Sums,
    pub claims: Vec<Claim>,
}

#[derive(Default)]
pub struct Tally {
    /// The number of each row.
    pub keys: FxHashMap<Key, usize>,
    /// For the first kind of GPU.
    pub rows: Vec<Sums>,
    pub kinds: Vec<Kind>,
    /// By program and library.
    pub slow: BTreeMap<(Program, String), Slow>,
    /// What is wrong with each file that was skipped.
    pub skipped: BTreeMap<String, String>,
    /// The seconds that each host's files cover, added up.
    pub hosts: BTreeMap<String, Sum>,
    pub files: u64,
    pub duplicates: u64,
    pub losses: [u64; LOSSES.len()],
    /// The CPU time that the files tell of, and whether some know only of what was traced.
    pub cpu_s: Sum,
    pub lacks_other_work: bool,
    /// The first and last microsecond that a file covers.
    pub span: Option<(i64, i64)>,
}

/// One row of a batch.
#[derive(Clone, Copy)]
struct Cells<'a>(&'a FxHashMap<&'a str, &'a ArrayRef>, usize);

impl<'a> Cells<'a> {
    fn text(self, name: &str) -> &'a str {
        self.0[name].as_string::<i32>().value(self.1)
    }

    fn float(self, name: &str) -> f64 {
        self.0[name].as_primitive::<Float64Type>().value(self.1)
    }

    fn count(self, name: &str) -> u64 {
        self.0[name].as_primitive::<Int64Type>().value(self.1) as u64
    }

    fn time(self, name: &str) -> i64 {
        self.0[name]
            .as_primitive::<TimestampMicrosecondType>()
            .value(self.1)
    }

    fn flag(self, name: &str) -> bool {
        self.0[name].as_boolean().value(self.1)
    }

    fn program(self) -> Program {
        (self.text("program").into(), self.text("script").into())
    }
}

impl Tally {
    pub fn new(kinds: usize) -> Self {
        Self {
            kinds: (0..kinds).map(|_| Kind::default()).collect(),
            ..Self::default()
        }
    }

    /// Adds some rows of the [`QUERY`]'s result.
    pub fn add(&mut self, batch: &RecordBatch, by: By) {
        let names = batch
            .schema_ref()
            .fields()
            .iter()
            .map(|it| it.name().as_str());
        let columns = FxHashMap::from_iter(names.zip(batch.columns()));
        for cells in (0..batch.num_rows()).map(|row| Cells(&columns, row)) {
            if columns["file"].is_null(cells.1) {
                self.add_part(cells, by);
            } else if !cells.text("problem").is_empty() {
                self.skipped
                    .insert(cells.text("file").into(), cells.text("problem").into());
            } else if cells.flag("duplicate") {
                self.duplicates += 1;
            } else {
                self.add_file(cells);
            }
        }
    }

    fn add_file(&mut self, cells: Cells) {
        let (start, stop) = (cells.time("start"), cells.time("stop"));
        let span = self.span.get_or_insert((start, stop));
        *span = (span.0.min(start), span.1.max(stop));
        *self.hosts.entry(cells.text("host").into()).or_default() += cells.float("wall_s");
        self.files += 1;
        self.cpu_s += cells.float("cpu_s");
        self.lacks_other_work |= !cells.flag("whole_host") && cells.float("cpu_s") > 0.0;
        for (sum, (column, _)) in self.losses.iter_mut().zip(LOSSES) {
            *sum = sum.saturating_add(cells.count(column));
        }
    }

    fn add_part(&mut self, cells: Cells, by: By) {
        let key = match by {
            By::Program if cells.text("script").is_empty() => (cells.text("program"), ""),
            By::Program => (cells.text("script"), cells.text("user")),
            other => (cells.text(other.name()), ""),
        };
        let row = *self
            .keys
            .entry((key.0.into(), key.1.into()))
            .or_insert(self.rows.len());
        self.rows.resize_with(self.keys.len(), Sums::default);
        let kind = cells.count("gpu_number") as usize;
        if kind == 0 {
            add_calls(&mut self.rows[row], cells);
            add_calls(&mut self.kinds[0].total, cells);
            if !cells.text("slow_library").is_empty() {
                let slow = self
                    .slow
                    .entry((cells.program(), cells.text("slow_library").into()))
                    .or_default();
                slow.processes += cells.count("process_count");
                slow.calls_s += cells.float("calls_s");
                slow.core_flops = slow.core_flops.max(cells.float("slow_flops"));
            }
        }
        match part(cells, row) {
            part @ Part { job: Some(_), .. } => self.kinds[kind].waiting.push(part),
            part => self.add_job(kind, &[part]),
        }
    }

    fn add_job(&mut self, kind: usize, parts: &[Part]) {
        let job = Job::new(parts);
        job.add_to(&mut self.kinds[kind].total, |_| true);
        self.kinds[kind].claims.extend(job.claim);
        for row in BTreeSet::from_iter(parts.iter().map(|it| it.row).filter(|_| kind == 0)) {
            job.add_to(&mut self.rows[row], |it| it.row == row);
        }
    }

    /// Puts the Slurm jobs together, once all their hosts have been read.
    pub fn finish(&mut self) {
        for kind in 0..self.kinds.len() {
            let mut waiting = std::mem::take(&mut self.kinds[kind].waiting);
            jobs(&mut waiting).for_each(|parts| self.add_job(kind, parts));
        }
    }
}

/// Adds what does not depend on a job's other parts.
fn add_calls(sums: &mut Sums, cells: Cells) {
    for (sum, column) in sums
        .calls
        .iter_mut()
        .zip(["calls", "calls_min", "calls_max"])
    {
        *sum = sum.saturating_add(cells.count(column));
    }
    sums.is_sampled |= cells.flag("sampled");
    sums.calls_s += cells.float("calls_s");
    sums.offloadable_s += cells.float("offloadable_s");
    sums.unreachable_s += cells.float("unreachable_s");
    sums.unattributed_s += cells.float("unattributed_s");
    if !cells.flag("pays") {
        *sums.reasons.entry(cells.text("reason").into()).or_default() +=
            cells.float("calls_s") + cells.float("unattributed_s");
    }
}

fn part(cells: Cells, row: usize) -> Part {
    let (job, wall_s, idle_s) = (
        cells.text("job"),
        cells.float("wall_s"),
        cells.float("idle_s"),
    );
    Part {
        row,
        job: (!job.is_empty()).then(|| FxBuildHasher.hash_one((job, cells.text("user")))),
        host: FxBuildHasher.hash_one(cells.text("host")),
        start: cells.time("start"),
        stop: cells.time("stop"),
        processes: cells.count("process_count"),
        wall_s,
        working_s: wall_s - idle_s - cells.float("starved_s"),
        idle_s,
        calls_s: cells.float("calls_s"),
        cores: cells.float("cores"),
        free_saving_s: cells.float("free_saving_s"),
        gain: cells.flag("pays").then(|| {
            Box::new(Gain {
                program: cells.program(),
                savings_s: ["saving_s", "least_saving_s", "most_saving_s"]
                    .map(|it| cells.float(it)),
                is_marginal: cells.text("verdict") == "marginal",
                gpus: cells.count("gpus"),
                gpu_busy_s: cells.float("gpu_busy_s"),
                gpu_memory_bytes: cells.float("gpu_memory_bytes"),
            })
        }),
    }
}
