//! Traces written and read back, whole and damaged.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use gpu_offload_common::{Problem, Routine, Shape};
use gpu_offload_format::{
    Call, Cut, Library, Lost, Process, Reach, Reader, Source, Summary, Writer,
};
use parquet::file::reader::SerializedFileReader;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::NamedTempFile;

const START_NS: i64 = 1_800_000_000_000_000_000;

/// Two processes with one pid, and two libraries.
fn summary() -> Summary {
    let process = |start_ns, program: &str| Process {
        pid: 7,
        program: program.into(),
        start_ns,
        wall_ns: 1_000_000_000,
        ..Process::default()
    };
    let library = |path: &str| Library {
        path: path.into(),
        cpu_ns: 5,
        ..Library::default()
    };
    Summary {
        source: Source::Command,
        start_ns: START_NS,
        wall_ns: 2_000_000_000,
        processes: vec![
            process(START_NS, "sh"),
            process(START_NS + 1_000_000_123, "python"),
        ],
        libraries: vec![library("/lib/libblas.so.3"), library("/lib/liblapack.so.3")],
        lost: Lost {
            buffer_full: 3,
            ..Lost::default()
        },
        ..Summary::default()
    }
}

/// Synthetic calls that vary in every field.
fn calls(count: u64) -> Vec<Call> {
    let routines = ["dgemm", "zheevd", "sgesv"].map(|name| Routine::from_name(name).unwrap());
    let call = |i: u64| {
        let flags = [&b"NT"[..], b"VL", b""][i as usize % 3];
        let shape = Shape::new(routines[i as usize % 3], flags, i, i + 1, i + 2);
        Call {
            count: i % 5 + 1,
            process: i as u32 % 2,
            tid: i as u32 % 11,
            depth: i as u8 % 4,
            library: i as u32 / 2 % 2,
            reach: Reach::ALL[i as usize % 7],
            cut: Cut::ALL[i as usize % 4],
            weight: 1.0 + i as f64 / 8.0,
            error_ns: i * 3,
            ..Call::new(shape, START_NS + i as i64 * 1000, i * 17)
        }
    };
    (0..count).map(call).collect()
}

fn write(calls: &[Call]) -> (NamedTempFile, Writer) {
    let file = NamedTempFile::new().unwrap();
    let mut writer = Writer::new(File::create(file.path()).unwrap(), summary()).unwrap();
    calls.iter().for_each(|&call| writer.push(call).unwrap());
    (file, writer)
}

fn read(path: &Path) -> Result<(Summary, Vec<Call>), Problem> {
    let mut reader = Reader::open(path)?;
    let mut calls = Vec::new();
    reader.for_each(|call| calls.push(*call))?;
    Ok((reader.summary().clone(), calls))
}

fn read_bytes(bytes: &[u8]) -> Result<(Summary, Vec<Call>), Problem> {
    let file = NamedTempFile::new().unwrap();
    fs::write(file.path(), bytes).unwrap();
    read(file.path())
}

fn version_1() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/version-1.parquet")
}

#[test]
fn rows_and_summary_come_back() {
    for count in [0, 1, 16_384, 16_385, 33_000] {
        let (file, writer) = write(&calls(count));
        let summary = writer.finish().unwrap();
        assert!(summary.complete);
        assert_eq!(read(file.path()).unwrap(), (summary, calls(count)));
    }
}

#[test]
fn rows_say_whose_process_it_is_and_carry_its_earlier_totals() {
    let (file, mut writer) = write(&calls(1));
    writer.summary.host = "node7".into();
    let process = &mut writer.summary.processes[0];
    (process.user, process.cgroup) = ("ada".into(), "/slurm/job_42".into());
    (process.container, process.job) = ("0123abcd".into(), "42".into());
    (process.cpu_ns, process.earlier_cpu_ns) = (5, 30);
    let summary = writer.finish().unwrap();
    assert_eq!(read(file.path()).unwrap().0, summary);

    let plain = SerializedFileReader::new(file.reopen().unwrap()).unwrap();
    let row = plain.into_iter().next().unwrap().unwrap().to_string();
    let whose = r#"host: "node7", user: "ada", cgroup: "/slurm/job_42", container: "0123abcd", job: "42", process_id: "node7:7:1800000000000000""#;
    assert!(row.contains(whose), "{row}");
    assert!(row.contains("process_cpu_ns: 35,"), "{row}");
}

#[test]
fn an_unfinished_trace_holds_what_was_saved() {
    let (file, mut writer) = write(&calls(10));
    assert_eq!(read(file.path()).unwrap(), (summary(), Vec::new()));
    writer.save().unwrap();
    writer.push(calls(1)[0]).unwrap();
    assert_eq!(read(file.path()).unwrap(), (summary(), calls(10)));
}

#[test]
fn saving_often_wastes_no_space() {
    let (once, writer) = write(&calls(20));
    writer.finish().unwrap();
    let (often, mut writer) = write(&[]);
    for call in calls(20) {
        writer.push(call).unwrap();
        writer.save().unwrap();
    }
    writer.finish().unwrap();
    assert_eq!(fs::read(once).unwrap(), fs::read(often).unwrap());
}

#[test]
fn version_1_is_read() {
    let expected = Summary {
        complete: true,
        ..summary()
    };
    assert_eq!(read(&version_1()).unwrap(), (expected, calls(28)));
}

#[test]
fn what_is_no_trace_is_named() {
    let whole = fs::read(version_1()).unwrap();
    let key = br#""format_version":1"#;
    let mut newer = whole.clone();
    newer[whole
        .windows(key.len())
        .position(|bytes| bytes == key)
        .unwrap()
        + key.len()
        - 1] = b'2';
    for (bytes, cause) in [
        (&[][..], "is empty"),
        (b"routine,m\n", "is not a Parquet file"),
        (b"PAR1", "is cut off"),
        (&whole[..whole.len() / 2], "is cut off"),
        (&newer, "has format version 2"),
    ] {
        let problem = read_bytes(bytes).unwrap_err();
        assert!(problem.cause.contains(cause), "{problem}");
    }
}

#[test]
fn no_flipped_bit_in_a_file_of_ours_gives_other_rows_or_another_summary() {
    let (file, writer) = write(&calls(28));
    let sound = (writer.finish().unwrap(), calls(28));
    let (whole, mut refused) = (fs::read(file).unwrap(), 0);
    for at in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[at] ^= 1 << (at % 8);
        let Ok(mut reader) = Reader::from_bytes("t", &bytes.into(), u64::MAX) else {
            refused += 1;
            continue;
        };
        let mut calls = Vec::new();
        reader.for_each(|call| calls.push(*call)).unwrap();
        assert_eq!((reader.summary().clone(), calls), sound, "byte {at}");
    }
    // The rest is the writer's name, and what follows it in the footer.
    assert!(refused > whole.len() - 300, "{refused} of {}", whole.len());
}

#[test]
fn damage_in_any_row_group_is_found() {
    let (file, writer) = write(&calls(33_000));
    writer.finish().unwrap();
    let whole = fs::read(file).unwrap();
    for tenths in [1, 5, 9] {
        let mut bytes = whole.clone();
        bytes[whole.len() * tenths / 10] ^= 1;
        let problem = read_bytes(&bytes).unwrap_err();
        assert!(problem.cause.contains("checksum"), "{problem}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damage_is_refused_or_leaves_rows_that_the_summary_covers(edits: [(prop::sample::Index, u8); 2]) {
        let mut bytes = fs::read(version_1()).unwrap();
        for (index, byte) in edits {
            *index.get_mut(&mut bytes) = byte;
        }
        if let Ok((summary, calls)) = read_bytes(&bytes) {
            for call in calls {
                prop_assert!((call.process as usize) < summary.processes.len());
                prop_assert!((call.library as usize) < summary.libraries.len());
            }
        }
    }
}
