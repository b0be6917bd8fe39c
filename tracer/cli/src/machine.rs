//! This machine's GPU and profile, found without loading CUDA.

use std::process::Command;

use gpu_offload_common::Problem;
use gpu_offload_common::profile::{Profile, Source};

/// The model of the first NVIDIA GPU, if there is one.
pub fn gpu_model() -> Option<String> {
    Profile::installed_gpu()
        .or_else(from_nvidia_smi)
        .filter(|model| !model.is_empty())
}

/// Containers and WSL have the tool but not the driver's folder.
fn from_nvidia_smi() -> Option<String> {
    let query = ["--query-gpu=name", "--format=csv,noheader"];
    let output = Command::new("nvidia-smi").args(query).output().ok()?;
    let names = String::from_utf8(output.stdout)
        .ok()
        .filter(|_| output.status.success())?;
    Some(names.lines().next()?.trim().to_owned())
}

/// This machine's calibration, or else the nearest built-in profile.
pub fn profile() -> Result<(Profile, Source), Problem> {
    Profile::for_this_machine(gpu_model().as_deref())
}

/// Why a calibration no longer describes this machine, if it does not.
pub fn staleness(profile: &Profile, source: &Source) -> Option<String> {
    if !matches!(source, Source::Calibration(_)) {
        return None;
    }
    let was = &profile.machine;
    let threads = std::thread::available_parallelism()
        .ok()
        .map(|count| count.to_string());
    let facts = [
        ("GPU", was.gpu.clone(), gpu_model()),
        ("CPU", was.cpu.clone(), cpu_model()),
        ("number of usable cores", was.threads.to_string(), threads),
    ];
    facts.into_iter().find_map(|(what, was, now)| {
        let now = now.filter(|now| *now != was && !matches!(was.as_str(), "" | "0"))?;
        Some(format!(
            "the calibration is stale: the {what} was {was} and is now {now}"
        ))
    })
}

fn cpu_model() -> Option<String> {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = cpus.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}
