//! Writes the traces of a synthetic fleet as agents would, with one file for each host and day, or 96 on busy hosts.

#[path = "../src/testing.rs"]
mod testing;

use std::error::Error;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use clap::Parser;
use gpu_offload_common::{Routine, Shape};
use gpu_offload_format::{Call, Library, Process, Reach, Source, Summary, Writer};
use jiff::Timestamp;

use testing::Random;

const SECOND: i64 = 1_000_000_000;
const DAY: i64 = 86_400 * SECOND;
/// 2026-03-01.
const FIRST_DAY: i64 = 20_513 * DAY;
/// In a day: one that lives throughout, and others that start and end within the day.
const PROCESSES: u64 = 24;
const PROGRAMS: u64 = 40;
const LIBRARIES: [(&str, f64); 2] = [("/opt/libopenblas.so.0", 80e9), ("/opt/libblas.so.3", 3e9)];
const ROUTINES: [(&str, &[u8]); 4] = [
    ("dgemm", b"NN"),
    ("sgemm", b"NT"),
    ("dpotrf", b"L"),
    ("dsyevd", b"VL"),
];

#[derive(Parser)]
struct Options {
    folder: PathBuf,
    #[arg(long, default_value_t = 1000)]
    hosts: u64,
    #[arg(long, default_value_t = 30)]
    days: u32,
    /// One host in this many has 96 files a day, as the agent writes by default
    #[arg(long)]
    busy: Option<u64>,
    /// For each host and day
    #[arg(long, default_value_t = 3334)]
    rows: u64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    for host in 0..options.hosts {
        let mut random = Random(host);
        for day in 0..options.days {
            let date = Timestamp::from_nanosecond((FIRST_DAY + i64::from(day) * DAY).into())?
                .strftime("%F");
            let folder = options
                .folder
                .join(format!("date={date}/host=node{host:04}"));
            std::fs::create_dir_all(&folder)?;
            let (summary, calls) = a_day(host, day, options.rows, &mut random);
            let files = if options.busy.is_some_and(|it| host % it == 0) {
                96
            } else {
                1
            };
            for number in 0..files {
                let from_ns = summary.start_ns + number * DAY / files;
                write(
                    &folder.join(format!("{number:02}.parquet")),
                    &summary,
                    &calls,
                    from_ns..from_ns + DAY / files,
                )?;
            }
        }
    }
    Ok(())
}

/// Writes the processes that live in a stretch of a day, and the calls that end in it.
fn write(path: &Path, day: &Summary, calls: &[Call], stretch: Range<i64>) -> std::io::Result<()> {
    let is_last = stretch.end == day.start_ns + DAY;
    let mut summary = Summary {
        start_ns: stretch.start,
        wall_ns: stretch.end.abs_diff(stretch.start),
        processes: Vec::new(),
        ..day.clone()
    };
    let mut places = Vec::new();
    for process in &day.processes {
        places.push(summary.processes.len() as u32);
        let stop_ns = process.start_ns + process.wall_ns as i64;
        let until_ns = if is_last {
            stop_ns
        } else {
            stop_ns.min(stretch.end)
        };
        if process.start_ns < stretch.end && stop_ns >= stretch.start {
            let (wall_ns, before_ns) = (
                until_ns.abs_diff(process.start_ns),
                (stretch.start - process.start_ns).max(0) as u64,
            );
            let saw_exit = process.saw_exit && until_ns == stop_ns;
            summary.processes.push(Process {
                wall_ns,
                cpu_ns: wall_ns - before_ns,
                earlier_cpu_ns: before_ns,
                saw_exit,
                ..process.clone()
            });
        }
    }
    let before = |at_ns| calls.partition_point(|it| it.start_ns + (it.duration_ns as i64) < at_ns);
    let own = &calls[before(stretch.start)..if is_last {
        calls.len()
    } else {
        before(stretch.end)
    }];
    let mut writer = Writer::new(File::create(path)?, summary)?;
    own.iter().try_for_each(|&call| {
        writer.push(Call {
            process: places[call.process as usize],
            ..call
        })
    })?;
    writer.finish().map(drop)
}

/// A host's day, with its calls by their ends.
fn a_day(host: u64, day: u32, rows: u64, random: &mut Random) -> (Summary, Vec<Call>) {
    let midnight = FIRST_DAY + i64::from(day) * DAY;
    let library = |(path, _): (&str, f64)| Library {
        path: path.into(),
        ..Library::default()
    };
    let mut summary = Summary {
        source: Source::Attach,
        host: format!("node{host:04}"),
        start_ns: midnight,
        wall_ns: DAY as u64,
        libraries: LIBRARIES.map(library).into(),
        ..Summary::default()
    };
    let mut calls = Vec::new();
    for place in 0..PROCESSES {
        let (resident, pid) = (place == 0, 1000 + place as u32 * (1 + day));
        let program = if resident {
            host % PROGRAMS
        } else {
            random.below(PROGRAMS)
        };
        let start_ns = midnight + random.below(18 * 3600) as i64 * SECOND;
        let mut now_ns = start_ns + SECOND;
        for _ in 0..(rows + place) / PROCESSES {
            let call = call(program, now_ns, random);
            now_ns += call.duration_ns as i64 + 2000 + random.below(200_000_000) as i64;
            calls.push(Call {
                process: place as u32,
                tid: pid,
                ..call
            });
        }
        let (start_ns, stop_ns) = match resident {
            true => (FIRST_DAY, midnight + DAY),
            false => (start_ns, now_ns),
        };
        let (wall_ns, python) = (stop_ns.abs_diff(start_ns), program % 3 > 0);
        summary.processes.push(Process {
            pid,
            ppid: 1,
            user: format!(
                "user{:03}",
                program * 5 + if resident { 0 } else { random.below(5) }
            ),
            job: if resident {
                String::new()
            } else {
                ((host * 1000 + u64::from(day)) * PROCESSES + place).to_string()
            },
            program: if python {
                "python3".into()
            } else {
                format!("solver{program}")
            },
            script: python.then(|| format!("job{program}.py")),
            command_hash: format!("{program:032x}"),
            start_ns,
            wall_ns,
            saw_start: true,
            saw_exit: !resident,
            cpus: 4.0,
            ..Process::default()
        });
    }
    calls.sort_by_key(|call| call.start_ns + call.duration_ns as i64);
    (summary, calls)
}

/// A program calls two routines at eight sizes. A quarter of the programs make large calls, a
/// quarter middling ones and the rest tiny ones; some have a slow library or a static one.
fn call(program: u64, start_ns: i64, random: &mut Random) -> Call {
    let (name, flags) = ROUTINES[((program / 4 + random.below(2)) % 4) as usize];
    let routine = Routine::from_name(name).expect("a routine of the table");
    let unit = [400, 100, 8, 2][(program % 4) as usize];
    let Shape { m, n, k, .. } = Shape::typical(routine, true, unit * (3 + random.below(8)));
    let shape = Shape::new(routine, flags, m, n, k);
    let library = usize::from(program % 16 == 1);
    let each_ns = shape.ops() / LIBRARIES[library].1 * (1e9 + random.below(200_000_000) as f64);
    let count = if each_ns < 1e4 {
        1 + random.below(500)
    } else {
        1
    };
    Call {
        count,
        library: library as u32,
        reach: if program == 12 {
            Reach::Static
        } else {
            Reach::Preload
        },
        ..Call::new(shape, start_ns, (each_ns as u64 + 100) * count)
    }
}
