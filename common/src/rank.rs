//! The ranks of a parallel job, as its launcher tells them apart.

use std::env;
use std::os::unix::process::parent_id;
use std::time::Duration;

use crate::cgroup::read;

/// The variables of Open MPI, MPICH and its kin, MVAPICH, Cray's PALS and Slurm, for a rank and for the
/// number of ranks. `mpirun` inside a Slurm job sets its own, so Slurm's come last.
const VARIABLES: [(&str, &str); 5] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PALS_RANKID", "PALS_LOCAL_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

/// The rank that a process has by its variables, unless it is the only one.
pub fn by_variables(variable: impl Fn(&str) -> Option<String>) -> Option<u32> {
    let number = |name| variable(name)?.trim().parse::<u32>().ok();
    let (rank, size) = VARIABLES
        .iter()
        .find_map(|&(rank, size)| Some((number(rank)?, number(size))))?;
    // A batch script has rank 0 and no number of ranks.
    (rank > 0 || size.is_some_and(|it| it > 1)).then_some(rank)
}

/// This process's.
pub fn own() -> Option<u32> {
    by_variables(|name| env::var(name).ok())
}

/// Another's, if its environment may be read.
pub fn of(pid: u32) -> Option<u32> {
    let environment = read(format!("/proc/{pid}/environ"));
    by_variables(|name| {
        environment
            .split('\0')
            .find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()))
    })
}

/// The process on this host that launched the rank whose parent is `parent`, and its start in ticks since boot.
pub fn launcher(mut parent: u32) -> Option<(u32, u64)> {
    const MOST_WRAPPERS: usize = 16;
    for _ in 0..MOST_WRAPPERS {
        let stat = read(format!("/proc/{parent}/stat"));
        let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
        if of(parent).is_none() {
            return Some((parent, fields.get(19)?.parse().ok()?));
        }
        parent = fields.get(1)?.parse().ok()?;
    }
    None
}

/// For how long the job has run of which this process is a rank.
pub fn age_of_job() -> Option<Duration> {
    const TICKS_PER_S: f64 = 100.0;
    let (_, start_ticks) = own().and_then(|_| launcher(parent_id()))?;
    let uptime_s: f64 = read("/proc/uptime").split(' ').next()?.parse().ok()?;
    Duration::try_from_secs_f64(uptime_s - start_ticks as f64 / TICKS_PER_S).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn mpirun_counts_before_slurm_and_a_lone_task_is_no_rank() {
        for (variables, rank) in [
            ("SLURM_PROCID=0", None),
            ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", None),
            ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4", Some(0)),
            ("SLURM_PROCID=1 OMPI_COMM_WORLD_RANK=7", Some(7)),
            ("PMI_RANK=x", None),
        ] {
            let value = |name: &str| {
                variables
                    .split(' ')
                    .find_map(|it| Some(it.strip_prefix(name)?[1..].into()))
            };
            assert_eq!(super::by_variables(value), rank, "{variables}");
        }
    }
}
