//! What this machine has, and whether that has changed since it was calibrated.

use std::path::{Path, PathBuf};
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

/// The model of the GPU that `CUDA_VISIBLE_DEVICES` names first, or else of the first on the bus,
/// as the driver gives it without being loaded.
pub fn installed_gpu() -> Option<String> {
    let gpus = fs::read_dir("/proc/driver/nvidia/gpus").ok()?;
    let mut folders = Vec::from_iter(gpus.flatten().map(|entry| entry.path()));
    folders.sort();
    let read = |folder: &PathBuf| fs::read_to_string(folder.join("information")).ok();
    let visible = env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    let by_address = numbers_gpus_by_address();
    first_visible(folders.iter().map(read), &visible, by_address)
}

/// CUDA numbers faster models first, so a number tells nothing here unless it counts `by_address`.
fn first_visible(
    gpus: impl Iterator<Item = Option<String>>,
    visible: &str,
    by_address: bool,
) -> Option<String> {
    let wanted = visible.split(',').next().unwrap_or("").trim();
    let mut first = None;
    for (number, information) in gpus.enumerate() {
        let information = information.unwrap_or_default();
        let field = |name| (information.lines()).find_map(|it| Some(it.strip_prefix(name)?.trim()));
        let model = field("Model:").map(str::to_owned);
        let by_uuid = wanted.starts_with("GPU-");
        let is_wanted = match by_uuid {
            true => field("GPU UUID:").is_some_and(|uuid| uuid.starts_with(wanted)),
            false => by_address && wanted.parse() == Ok(number),
        };
        if is_wanted && model.is_some() {
            return model;
        }
        first = first.or(model);
    }
    first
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

/// Whether CUDA is told to number GPUs by PCI address, and not faster models first.
fn numbers_gpus_by_address() -> bool {
    env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID")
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

/// Why `machine` no longer describes this machine, whose GPU is the model `gpu`, if it does not.
pub fn staleness(machine: &Machine, gpu: Option<String>) -> Option<String> {
    let threads = std::thread::available_parallelism().ok();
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
    fn the_gpu_is_the_first_that_cuda_is_to_show() {
        let gpus = [("Small", "GPU-aa11"), ("Large", "GPU-bb22")]
            .map(|(model, uuid)| Some(format!("Model: \t\t {model}\nGPU UUID: \t {uuid}\n")));
        for (visible, by_address, model) in [
            ("", true, "Small"),
            ("1,0", true, "Large"),
            ("1,0", false, "Small"),
            ("GPU-bb", false, "Large"),
            ("7", true, "Small"),
            ("MIG-cc33", true, "Small"),
        ] {
            let found = first_visible(gpus.iter().cloned(), visible, by_address);
            assert_eq!(found.as_deref(), Some(model), "{visible}");
        }
    }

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
