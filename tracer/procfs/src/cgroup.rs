//! Control groups, of either version.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use gpu_offload_common::Problem;

use super::process::read_text;

pub const ROOT: &str = "/sys/fs/cgroup";
const MEMBERS: &str = "cgroup.procs";
/// The most groups below the chosen one that are looked at.
const MAX_GROUPS: usize = 4096;

pub struct Cgroup {
    pub path: PathBuf,
    pub folder: File,
}

impl Cgroup {
    /// Takes a folder, or a path as `/proc/PID/cgroup` gives it.
    pub fn open(given: &Path) -> Result<Self, Problem> {
        let inside = given.strip_prefix("/").unwrap_or(given);
        let candidates = [
            given.to_owned(),
            Path::new(ROOT).join(inside),
            Path::new(ROOT).join("unified").join(inside),
        ];
        let open = |path: PathBuf| {
            Some(Self {
                folder: File::open(&path).ok()?,
                path,
            })
        };
        candidates
            .into_iter()
            .find(|path| path.join(MEMBERS).is_file())
            .and_then(open)
            .ok_or_else(|| {
                Problem::new(
                    format!("{} is not a cgroup", given.display()),
                    format!("give a folder under {ROOT}, or a path from /proc/PID/cgroup"),
                )
            })
    }

    /// Its processes and those of the groups below it, or `None` once it has been removed.
    pub fn members(&self) -> Option<Vec<u32>> {
        let (mut pids, mut folders) = (Vec::new(), vec![self.path.clone()]);
        for _ in 0..MAX_GROUPS {
            let Some(folder) = folders.pop() else { break };
            let text = fs::read_to_string(folder.join(MEMBERS)).unwrap_or_default();
            // A process of another PID namespace is listed as 0.
            pids.extend(
                text.lines()
                    .filter_map(|line| line.parse::<u32>().ok())
                    .filter(|&pid| pid != 0),
            );
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders.extend(
                entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| entry.path()),
            );
        }
        self.path.exists().then_some(pids)
    }
}

/// Where version 2 is mounted, alone or beside version 1.
pub fn unified_root() -> Option<PathBuf> {
    [PathBuf::from(ROOT), Path::new(ROOT).join("unified")]
        .into_iter()
        .find(|root| root.join("cgroup.controllers").is_file())
}

/// The tightest CPU quota on a process's group and the groups above it, in CPUs.
pub fn cpu_quota(pid: u32) -> Option<f64> {
    let groups = read_text(pid, "cgroup")?;
    let quotas = groups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (root, files): (_, &[&str]) = match controllers {
            "" => (PathBuf::from(ROOT), &["cpu.max"]),
            _ if controllers.split(',').any(|name| name == "cpu") => (
                Path::new(ROOT).join("cpu"),
                &["cpu.cfs_quota_us", "cpu.cfs_period_us"],
            ),
            _ => return None,
        };
        let quota = |group: &Path| {
            let read = |name: &&str| fs::read_to_string(root.join(group).join(name)).ok();
            let text = files.iter().map(read).collect::<Option<String>>()?;
            let mut numbers = text.split_whitespace().map(|word| word.parse::<f64>().ok());
            Some(numbers.next()?? / numbers.next()??).filter(|quota| *quota > 0.0)
        };
        Path::new(path)
            .ancestors()
            .filter_map(quota)
            .reduce(f64::min)
    });
    quotas.reduce(f64::min)
}
