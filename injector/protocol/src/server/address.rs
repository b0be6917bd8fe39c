//! Which server is a process's own. Processes share one only if their addresses agree.

use std::env;
use std::ffi::{CStr, OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use rustix::fs::Access;
use serde::{Deserialize, Serialize};

use crate::ShimConfig;

/// The beginnings of the variables that change which GPUs a server has, or what it computes.
const SETTINGS: [&str; 7] = [
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "CUDA_MPS_",
    "NVIDIA_TF32",
    "CUBLAS_EMULAT",
    "CUBLAS_FIXEDPOINT",
    "GPU_OFFLOAD_",
];

/// What a server is told as it is started, in its one argument.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// Where it listens.
    pub address: String,
    /// Folders with pip's or conda's CUDA, which comes before the system's.
    pub cuda_folders: Vec<PathBuf>,
    /// How long it stays without a client.
    pub idle: Duration,
    /// For a job's own server, a process after whose end it does not stay without one.
    pub job: Option<u32>,
}

impl Launch {
    /// The status with which a server ends if CUDA has failed in it, and a new one would do better.
    pub const RESTART: u8 = 75;
}

/// Where a process's servers listen.
#[derive(Clone, Debug)]
pub struct Addresses {
    /// That of `gpu-offload serve`, which any of the user's jobs may use if it has the same GPUs.
    pub standing: String,
    job: String,
}

impl Addresses {
    /// Those of this process, for the server in the file `program`.
    pub fn new(program: &Path, cuda_folders: &[PathBuf]) -> io::Result<Self> {
        // The first page holds the build's id.
        let mut build = [0; 4096];
        File::open(program)?.read_exact(&mut build)?;
        let namespace = fs::read_link("/proc/thread-self/ns/user").ok();
        let user = (rustix::process::geteuid().as_raw(), namespace);
        let mut hasher = DefaultHasher::new();
        (build, user, permitted_devices(), settings_in_environment()).hash(&mut hasher);
        let standing = format!("gpu-offload/{:016x}", hasher.finish());
        (
            job_cgroup("self"),
            cuda_folders,
            env::var_os("LD_LIBRARY_PATH"),
        )
            .hash(&mut hasher);
        let job = format!("gpu-offload/{:016x}", hasher.finish());
        Ok(Self { standing, job })
    }

    /// Those of the job's own server. A later one is for when the earlier are held by a server that
    /// has been stopped, or by somebody else.
    pub fn of_job(&self) -> impl Iterator<Item = String> {
        (0..8).map(|number| format!("{}/{number}", self.job))
    }
}

/// The variables that a server and its clients agree on. A program may change them as it runs.
pub fn settings_in_environment() -> Vec<(OsString, OsString)> {
    let is_setting = |name: &[u8]| {
        SETTINGS
            .iter()
            .any(|start| name.starts_with(start.as_bytes()))
            && ![ShimConfig::VARIABLE, ShimConfig::LEVEL_VARIABLE]
                .map(str::as_bytes)
                .contains(&name)
    };
    // This runs at every call, and `env::vars_os` would copy them all.
    let mut settings: Vec<(OsString, OsString)> = Vec::new();
    // SAFETY: as for `getenv`: the list is null, or C strings up to a null, and nobody changes it meanwhile.
    unsafe {
        let mut next = libc::environ;
        while let Some(entry) = next.as_ref().filter(|it| !it.is_null()) {
            let mut parts = CStr::from_ptr(*entry)
                .to_bytes()
                .splitn(2, |&byte| byte == b'=');
            if let Some((name, value)) = parts.next().filter(|it| is_setting(it)).zip(parts.next())
            {
                settings.push((
                    OsStr::from_bytes(name).into(),
                    OsStr::from_bytes(value).into(),
                ));
            }
            next = next.add(1);
        }
    }
    for (_, home) in settings
        .iter_mut()
        .filter(|(name, _)| name == "GPU_OFFLOAD_HOME")
    {
        *home = path::absolute(&home).unwrap_or_default().into();
    }
    settings.sort();
    settings
}

/// The control groups of the job that a process, named as in /proc, is in. Slurm gives each task of
/// a step a group of its own below the step's.
pub fn job_cgroup(process: &str) -> Vec<String> {
    // A main thread that has ended is listed, but is in no group of version 1.
    let is_live = |it: &PathBuf| {
        fs::read(it.join("stat")).is_ok_and(|it| !it.windows(4).any(|it| it == b") Z "))
    };
    let threads = fs::read_dir(format!("/proc/{process}/task"))
        .into_iter()
        .flatten();
    let thread = threads.flatten().map(|it| it.path()).find(is_live);
    let groups = thread.and_then(|it| fs::read_to_string(it.join("cgroup")).ok());
    let groups = groups.unwrap_or_default();
    let of_step = |line: &str| line.split("/task_").next().map(String::from);
    groups.lines().filter_map(of_step).collect()
}

/// The GPUs and MIG slices that this process may open. `access` asks the control group too, and
/// unlike `open` does not wake the card.
fn permitted_devices() -> Vec<u64> {
    let folders = ["/dev", "/dev/nvidia-caps"]
        .into_iter()
        .flat_map(fs::read_dir);
    let is_gpu = |name: &str| {
        let number = name
            .strip_prefix("nvidia-cap")
            .or(name.strip_prefix("nvidia"));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let files = folders
        .flatten()
        .flatten()
        .filter(|file| file.file_name().to_str().is_some_and(is_gpu));
    let permitted = files.filter(|file| rustix::fs::access(file.path(), Access::READ_OK).is_ok());
    let mut devices =
        Vec::from_iter(permitted.filter_map(|file| Some(file.metadata().ok()?.rdev())));
    devices.sort_unstable();
    devices
}
