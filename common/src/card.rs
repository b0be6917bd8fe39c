//! The GPU that a job would get, as far as can be told without loading CUDA.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

use gpu_offload_model::Profile;

use crate::{Problem, machine, store};

const DRIVER: &str = "/proc/driver/nvidia";
/// Where WSL and its containers have NVIDIA's driver. Cards of any make have the same device file.
const WSL_CUDA: [&str; 2] = [
    "/usr/lib/wsl/lib/libcuda.so.1",
    "/usr/lib/x86_64-linux-gnu/libcuda.so.1",
];

/// A GPU, or the lack of any sign of one.
#[derive(Clone, Debug)]
pub struct Card {
    /// Its model. The driver does not give that under WSL, or in some containers.
    pub model: Option<String>,
    /// If it may be a MIG slice, all that tells it from the host's other slices.
    slice: Option<String>,
    is_under_wsl: bool,
    /// The model as the driver gave it. It names the microbenchmark's file, which `run` must find too
    /// where `estimate` has filled in `model` from `nvidia-smi`.
    driver_model: Option<String>,
}

impl Card {
    /// The one that `CUDA_VISIBLE_DEVICES` names first, or else the first on the bus.
    pub fn installed() -> Self {
        let visible = env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
        let read = |folder: PathBuf| fs::read_to_string(folder.join("information")).ok();
        let gpus = sorted_entries(&Path::new(DRIVER).join("gpus"))
            .into_iter()
            .map(read);
        let by_address = env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID");
        let model = first_visible(gpus, &visible, by_address);
        Self {
            driver_model: model.clone(),
            model,
            slice: slice(first_device(&visible)),
            is_under_wsl: Path::new("/dev/dxg").exists()
                && WSL_CUDA.iter().any(|it| Path::new(it).exists()),
        }
    }

    /// Its model, followed by `MIG` for a slice, as CUDA's name for that begins.
    pub fn name(&self) -> Option<String> {
        let part = if self.slice.is_some() { " MIG" } else { "" };
        Some(format!("{}{part}", self.model.as_ref()?))
    }

    /// Whether there is a sign of a GPU that no built-in profile describes. A slice has a part of its
    /// card's speed, and WSL slows copies down.
    pub fn is_unlisted(&self) -> bool {
        let is_unknown = |model: &String| Profile::built_in_name_of(model).is_none();
        self.slice.is_some() || self.is_under_wsl || self.model.as_ref().is_some_and(is_unknown)
    }

    /// Its built-in profile, or that of a card which should be no faster.
    pub fn nearest_built_in(&self) -> Profile {
        match (&self.slice, &self.model) {
            (None, Some(model)) => Profile::nearest_built_in(Some(model)),
            _ if self.is_unlisted() => Profile::slowest_built_in(),
            _ => Profile::nearest_built_in(None),
        }
    }

    /// Where the profile from its microbenchmark is kept.
    pub fn microbenchmark_path(&self) -> Result<PathBuf, Problem> {
        let mut hasher = DefaultHasher::new();
        (machine::host_name(), &self.driver_model, &self.slice).hash(&mut hasher);
        Ok(store::cache_dir()?.join(format!("cards/{:016x}.json", hasher.finish())))
    }
}

fn sorted_entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.sort();
    paths
}

fn first_device(visible: &str) -> &str {
    visible.split(',').next().unwrap_or("").trim()
}

/// The driver has a folder `gpuN/mig/giM` for each slice. Only a whole card's own id rules them out.
fn slice(wanted: &str) -> Option<String> {
    let gpus = sorted_entries(&Path::new(DRIVER).join("capabilities"));
    let slices = Vec::from_iter(gpus.iter().flat_map(|gpu| sorted_entries(&gpu.join("mig"))));
    let of_container = env::var("NVIDIA_VISIBLE_DEVICES").unwrap_or_default();
    let is_named = [wanted, &of_container]
        .iter()
        .any(|it| it.starts_with("MIG-"));
    (is_named || !(slices.is_empty() || wanted.starts_with("GPU-")))
        .then(|| format!("{wanted} {of_container} {slices:?}"))
}

/// CUDA numbers faster models first, so a number tells nothing here unless it counts `by_address`.
fn first_visible(
    gpus: impl Iterator<Item = Option<String>>,
    visible: &str,
    by_address: bool,
) -> Option<String> {
    let wanted = first_device(visible);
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
}
