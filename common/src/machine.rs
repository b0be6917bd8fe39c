//! What this machine has, and whether that has changed since it was calibrated.

use std::path::Path;
use std::{env, fs};

use gpu_offload_model::{LibraryFile, Machine};

/// The file at `path` as it is now, if that is absolute and can be stored as text.
pub fn library_file(path: &Path) -> Option<LibraryFile> {
    path.to_str().filter(|_| path.is_absolute())?;
    Some(LibraryFile {
        path: path.into(),
        bytes: fs::metadata(path).ok()?.len(),
    })
}

/// The variables that set how many threads a CPU library uses.
pub const THREAD_COUNTS: [&str; 4] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
];

/// How many threads the environment now gives the CPU library called `blas`, if it is a known one.
pub fn threads_of(blas: &str) -> Option<u32> {
    let [general, particular @ ..] = THREAD_COUNTS;
    let is_its = |name: &&str| {
        blas.to_uppercase()
            .contains(name.trim_end_matches("_NUM_THREADS"))
    };
    let own = particular.into_iter().find(is_its)?;
    let count = |name| env::var(name).ok()?.split(',').next()?.trim().parse().ok();
    let mut counts = [own, general].into_iter().filter_map(count);
    let cores = std::thread::available_parallelism().ok()?.get() as u32;
    Some(counts.find(|&count| count > 0).unwrap_or(cores).min(cores))
}

/// This machine's name.
pub fn host_name() -> String {
    crate::cgroup::read("/proc/sys/kernel/hostname")
        .trim()
        .into()
}

/// The model of this machine's CPU.
pub fn installed_cpu() -> Option<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = cpus.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

/// Why `machine` no longer describes this machine, whose GPU has the [name](crate::card::Card::name) `gpu`, if it does not.
pub fn staleness(machine: &Machine, gpu: Option<String>) -> Option<String> {
    let threads = std::thread::available_parallelism().ok();
    // A slice's size is known only to CUDA.
    let gpu = gpu.filter(|it| !(it.ends_with(" MIG") && machine.gpu.starts_with(it)));
    let facts = [
        ("GPU", machine.gpu.clone(), gpu),
        ("CPU", machine.cpu.clone(), installed_cpu()),
        (
            "number of usable cores",
            machine.threads.to_string(),
            threads.map(|count| count.to_string()),
        ),
        (
            "CPU library's thread count",
            machine.blas_threads.unwrap_or(0).to_string(),
            threads_of(&machine.blas).map(|count| count.to_string()),
        ),
    ];
    let hardware = facts.into_iter().filter_map(|(what, was, now)| {
        let now = now.filter(|now| *now != was && !matches!(was.as_str(), "" | "0"))?;
        Some(format!("the {what} was {was} and is now {now}"))
    });
    let libraries = machine.libraries.iter().filter_map(|was| {
        let change = match library_file(&was.path) {
            None => "is gone",
            Some(now) if now != *was => "has changed",
            Some(_) => return None,
        };
        Some(format!("{} {change}", was.path.display()))
    });
    let change = hardware.chain(libraries).next()?;
    Some(format!("the calibration is stale: {change}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_that_changes_or_goes_makes_a_calibration_stale() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let machine = Machine {
            libraries: library_file(file.path()).into_iter().collect(),
            ..Machine::default()
        };
        assert_eq!(staleness(&machine, None), None);
        fs::write(&file, "a newer build").unwrap();
        assert!(staleness(&machine, None).unwrap().ends_with("has changed"));
        drop(file);
        assert!(staleness(&machine, None).unwrap().ends_with("is gone"));
    }
}
