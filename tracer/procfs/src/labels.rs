//! The cgroup, container and Slurm job that a process belongs to.

use std::path::Path;

use crate::cgroup::Cgroup;
use crate::process::{Status, read, read_text};

const LONGEST_PATH: usize = 1024;
const LONGEST_NAME: usize = 128;

/// Each is empty if it is unknown.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Labels {
    pub cgroup: String,
    pub container: String,
    pub job: String,
}

impl Labels {
    pub fn of(pid: u32) -> Self {
        Self::parse(
            &read_text(pid, "cgroup").unwrap_or_default(),
            &read(pid, "environ").unwrap_or_default(),
            job_of_step,
        )
    }

    /// A process chooses its own environment, so that counts only where its cgroups say nothing.
    fn parse(
        cgroups: &str,
        environment: &[u8],
        job_of_step: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let paths = || {
            let older = cgroups
                .lines()
                .filter_map(|line| line.splitn(3, ':').nth(2));
            unified_path(cgroups).into_iter().chain(older)
        };
        let groups = || paths().flat_map(|path| path.split('/'));
        let variable = |name: &str| {
            let mut entries = environment.split(|&byte| byte == 0);
            let value = entries.find_map(|entry| entry.strip_prefix(name.as_bytes()))?;
            str::from_utf8(value).ok()
        };
        let by_sluid = unified_path(cgroups)
            .and_then(step)
            .map(|(sluid, step)| job_of_step(step).unwrap_or(sluid.into()));
        let job = paths()
            .filter(|path| path.contains("slurm"))
            .flat_map(|path| path.split('/'))
            .find_map(|group| group.strip_prefix("job_").filter(is_number))
            .or(by_sluid.as_deref())
            .or_else(|| variable("SLURM_JOB_ID=").filter(is_number));
        let container = groups()
            .find_map(container)
            .or_else(|| variable("APPTAINER_NAME="))
            .or_else(|| variable("SINGULARITY_NAME="));
        let cut = |text: Option<&str>, most| {
            let text = text.unwrap_or_default();
            text[..text.floor_char_boundary(most)].to_owned()
        };
        let cgroup = paths().find(|&path| path != "/").or_else(|| paths().next());
        Self {
            cgroup: cut(cgroup, LONGEST_PATH),
            container: cut(container, LONGEST_NAME),
            job: cut(job, LONGEST_NAME),
        }
    }
}

fn is_number(id: &&str) -> bool {
    id.parse::<u64>().is_ok() && !id.starts_with('+')
}

/// From 26.05 on, Slurm names a job's group by its SLUID: an s, and 13 digits of base 32. Gives that, and
/// the path of the step's group.
fn step(path: &str) -> Option<(&str, &str)> {
    let (_, below) = path.split_once("slurmstepd.scope/")?;
    let sluid = below.split('/').next()?;
    let is_sluid = sluid.len() == 14
        && sluid.starts_with('s')
        && sluid.bytes().all(|it| it.is_ascii_alphanumeric());
    let inner = below.splitn(3, '/').nth(2).map_or(0, |it| it.len() + 1);
    is_sluid.then(|| (sluid, &path[..path.len() - inner]))
}

/// The job's number, from the title of the step's daemon, such as `slurmstepd: [4711.batch]`. That runs as root.
fn job_of_step(step: &str) -> Option<String> {
    let daemons = Cgroup::open(&Path::new(step).join("slurm"))
        .ok()?
        .members()?;
    let mut daemons = daemons
        .into_iter()
        .filter(|&pid| Status::of(pid).is_some_and(|it| it.word("Uid") == Some("0")));
    daemons.find_map(|pid| {
        let title = read_text(pid, "cmdline")?;
        let (job, _) = title.strip_prefix("slurmstepd: [")?.split_once('.')?;
        is_number(&job).then(|| job.into())
    })
}

/// The path in version 2, from the text of `/proc/PID/cgroup`.
pub fn unified_path(cgroups: &str) -> Option<&str> {
    cgroups.lines().find_map(|line| line.strip_prefix("0::"))
}

/// Docker, Podman, containerd and CRI-O name a group for 64 hexadecimal digits, and LXC for a name.
fn container(group: &str) -> Option<&str> {
    let id = group.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then_some(id).or(group.strip_prefix("lxc.payload."))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(cgroups: &str, environment: &[u8]) -> Labels {
        Labels::parse(cgroups, environment, |_| None)
    }

    #[test]
    fn runtimes_and_slurm_are_recognised() {
        let id = "0123456789abcdef".repeat(4);
        for path in [
            format!("/system.slice/docker-{id}.scope"),
            format!("/docker/{id}/inner"),
            format!("/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-{id}.scope"),
            format!("/user.slice/libpod-{id}.scope/container"),
        ] {
            let labels = parse(&format!("0::{path}\n"), b"APPTAINER_NAME=x\0");
            assert_eq!((labels.cgroup, labels.container), (path, id.clone()));
        }
        for (cgroups, environment, job) in [
            (
                "0::/system.slice/slurmstepd.scope/job_42/step_0",
                "SLURM_JOB_ID=7",
                "42",
            ),
            ("4:memory:/slurm/uid_5/job_43/step_batch\n0::/", "", "43"),
            (
                "0::/system.slice/n1_slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0",
                "SLURM_JOB_ID=7",
                "sEKNKTV3WPV500",
            ),
            ("0::/system.slice/slurmstepd.scope/system", "", ""),
            ("0::/ci/job_9", "A=1\0SLURM_JOB_ID=44\0", "44"),
            ("0::/", "SLURM_JOB_ID==cmd()", ""),
        ] {
            assert_eq!(parse(cgroups, environment.as_bytes()).job, job);
        }
        assert_eq!(parse("0::/lxc.payload.web", b"").container, "web");
        assert_eq!(parse("0::/", b"APPTAINER_NAME=r.sif").container, "r.sif");
        assert_eq!(parse("2:cpu:/\n1:memory:/a\n0::/", b"").cgroup, "/a");
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(500))]

        #[test]
        fn labels_are_short_and_a_job_is_a_number(path in "(/slurm|/job_|[0-9]|é{200}|\\PC){0,20}", value: Vec<u8>) {
            let labels = parse(&format!("0::{path}"), &[b"SLURM_JOB_ID=", &value[..]].concat());
            prop_assert!(labels.cgroup.len() <= LONGEST_PATH);
            prop_assert!(labels.job.bytes().all(|byte| byte.is_ascii_digit()));
        }
    }
}
