//! The report's one query, and the adding up of its groups.

use std::collections::BTreeMap;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{
    Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use rustc_hash::FxHashMap;

use super::by::By;
use super::demand::Hold;

/// The columns of `processes` that are added up. As decimals they have the same sums in any order,
/// so a cluster gives the very same report.
const SUMMED: [&str; 10] = [
    "marginal",
    "calls",
    "wall_s",
    "calls_s",
    "offloadable_s",
    "unreachable_s",
    "unattributed_s",
    "saving_s",
    "gpu_held_s",
    "gpu_busy_s",
];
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
const UNIT: f64 = 1e9;

/// Processes that do not pay, which are most, fall into few groups. Those that do stay apart by
/// the time for which they would hold a GPU. Files are grouped by host.
pub fn query(by: By) -> String {
    let key = match by {
        By::Program => "case when script = '' then program else script end",
        other => other.name(),
    };
    let sum = |name| format!("sum(cast({name} as decimal(28, 9))) as {name}");
    let sums: Vec<_> = SUMMED
        .into_iter()
        .chain(LOSSES.map(|(column, _)| column))
        .map(sum)
        .collect();
    format!(
        "select case when file is null then {key} else host end as name,
            program, script, slow_library, problem, duplicate,
            case when problem <> '' then file end as skipped,
            case when pays then start end as held_from,
            case when pays then predicted_stop end as held_until,
            count(*) as members, min(start) as earliest, max(stop) as latest,
            max(slow_flops) as slow_flops, {}
        from (select *, case when verdict = 'marginal' then 1 else 0 end as marginal from findings)
        group by 1, 2, 3, 4, 5, 6, 7, 8, 9",
        sums.join(", ")
    )
}

/// Some processes together.
#[derive(Default)]
pub struct Sums {
    pub processes: u64,
    /// One for each process that pays.
    pub holds: Vec<Hold>,
    sums: [i128; SUMMED.len()],
}

impl Sums {
    /// The sum of one of the [`SUMMED`] columns.
    pub fn of(&self, column: &str) -> f64 {
        let place = SUMMED.iter().position(|&name| name == column);
        self.sums[place.expect("a summed column")] as f64 / UNIT
    }

    pub fn add(&mut self, other: &Self) {
        self.processes += other.processes;
        self.holds.extend(&other.holds);
        for (sum, more) in self.sums.iter_mut().zip(other.sums) {
            *sum += more;
        }
    }
}

/// A program and its script, which may be empty.
pub type Program = (String, String);

#[derive(Default)]
pub struct Tally {
    /// By the report's key.
    pub groups: FxHashMap<String, BTreeMap<Program, Sums>>,
    /// By program and library, with the best rate that was seen.
    pub slow: BTreeMap<(Program, String), (Sums, f64)>,
    /// What is wrong with each file that was skipped.
    pub skipped: BTreeMap<String, String>,
    /// The seconds that each host's files cover, added up.
    pub hosts: BTreeMap<String, f64>,
    pub files: u64,
    pub duplicates: u64,
    pub losses: [f64; LOSSES.len()],
    /// The first and last microsecond that a file covers.
    pub span: Option<(i64, i64)>,
}

impl Tally {
    /// Adds some rows of the [`query`]'s result.
    pub fn add(&mut self, batch: &RecordBatch) {
        let text = |name| batch[name].as_string::<i32>();
        let time = |name| batch[name].as_primitive::<TimestampMicrosecondType>();
        let sum = |name| batch[name].as_primitive::<Decimal128Type>();
        let [name, program, script, library, problem, skipped] = [
            "name",
            "program",
            "script",
            "slow_library",
            "problem",
            "skipped",
        ]
        .map(text);
        let [from, until, earliest, latest] =
            ["held_from", "held_until", "earliest", "latest"].map(time);
        let (sums, losses) = (SUMMED.map(sum), LOSSES.map(|(column, _)| sum(column)));
        let wall = sum("wall_s");
        let members = batch["members"].as_primitive::<Int64Type>();
        let flops = batch["slow_flops"].as_primitive::<Float64Type>();
        let duplicate = batch["duplicate"].as_boolean();

        for row in 0..batch.num_rows() {
            let (name, members) = (name.value(row).to_owned(), members.value(row) as u64);
            if program.is_valid(row) {
                let program = (program.value(row).to_owned(), script.value(row).to_owned());
                let hold = from
                    .is_valid(row)
                    .then(|| (from.value(row), until.value(row)));
                let group = Sums {
                    processes: members,
                    holds: hold.map_or(Vec::new(), |hold| vec![hold; members as usize]),
                    sums: sums.map(|column| column.value(row)),
                };
                if !library.value(row).is_empty() {
                    let key = (program.clone(), library.value(row).to_owned());
                    let (sums, best) = self.slow.entry(key).or_default();
                    sums.add(&group);
                    *best = best.max(flops.value(row));
                }
                let programs = self.groups.entry(name).or_default();
                programs.entry(program).or_default().add(&group);
            } else if skipped.is_valid(row) {
                self.skipped
                    .insert(skipped.value(row).into(), problem.value(row).into());
            } else if duplicate.value(row) {
                self.duplicates += members;
            } else {
                let (start, stop) = (earliest.value(row), latest.value(row));
                let span = self.span.get_or_insert((start, stop));
                *span = (span.0.min(start), span.1.max(stop));
                *self.hosts.entry(name).or_default() += wall.value(row) as f64 / UNIT;
                self.files += members;
                for (sum, column) in self.losses.iter_mut().zip(losses) {
                    *sum += column.value(row) as f64 / UNIT;
                }
            }
        }
    }
}
