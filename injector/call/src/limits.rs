//! What is left of the limits on the job that we are a guest in.

use std::fs;
use std::os::unix::fs::MetadataExt;

use gpu_offload_common::Reason;
use gpu_offload_common::cgroup::{self, field, read};

/// What a job must have left for a server to start: about twice what that takes while it runs.
/// With CUDA 13.0 on an H100 or H200 it took 230 MiB and 15 GiB of address space.
const SERVER_MEMORY: u64 = 512 << 20;
const SERVER_ADDRESS_SPACE: u64 = 32 << 30;
/// It has five threads, and one for each that calls it at once.
const SERVER_THREADS: u64 = 64;

/// With fewer threads left than this, those that only make us faster are left to the job.
const PLENTY_OF_THREADS: u64 = 256;

/// Says why not, if the job cannot spare what a server takes. That inherits the process's limits.
pub fn admit_server() -> Result<(), Reason> {
    if memory_left().min(writable_left()) < SERVER_MEMORY
        || address_space_left() < SERVER_ADDRESS_SPACE
    {
        Err(Reason::HostMemory)
    } else if !has_threads(SERVER_THREADS) {
        Err(Reason::ThreadLimit)
    } else {
        Ok(())
    }
}

/// Whether the job will not miss a few threads.
pub fn can_spare_threads() -> bool {
    has_threads(PLENTY_OF_THREADS)
}

/// The bytes that the machine, and each control group that the process is in, can still give.
pub fn memory_left() -> u64 {
    let machine = kibibytes(&read("/proc/meminfo"), "MemAvailable:").unwrap_or(u64::MAX);
    machine.min(cgroup::memory_left())
}

/// The bytes that `ulimit -v` leaves. It counts every mapping, the device's memory too.
pub fn address_space_left() -> u64 {
    left_of(libc::RLIMIT_AS, "VmSize:").unwrap_or(u64::MAX)
}

/// The bytes that can still be mapped for writing, whether or not they get pages: also under
/// `ulimit -d`, and where the machine does not overcommit.
pub fn writable_left() -> u64 {
    let machine = || {
        let info = (read("/proc/sys/vm/overcommit_memory").trim() == "2")
            .then(|| read("/proc/meminfo"))?;
        Some(kibibytes(&info, "CommitLimit:")?.saturating_sub(kibibytes(&info, "Committed_AS:")?))
    };
    let others = [left_of(libc::RLIMIT_DATA, "VmData:"), machine()];
    others
        .into_iter()
        .flatten()
        .fold(address_space_left(), u64::min)
}

/// What is left of a limit on the process, whose use is the field `used` of its status.
fn left_of(resource: libc::__rlimit_resource_t, used: &str) -> Option<u64> {
    let most = soft_limit(resource)?;
    Some(most.saturating_sub(kibibytes(&read("/proc/thread-self/status"), used)?))
}

fn has_threads(count: u64) -> bool {
    let fits_user = |most: u64| {
        // All threads of the machine are quickly known, and the user's are not.
        let all = || {
            read("/proc/loadavg")
                .split(['/', ' '])
                .nth(4)?
                .parse::<u64>()
                .ok()
        };
        all().is_some_and(|all| all + count <= most) || threads_of_user() + count <= most
    };
    cgroup::tasks_left() >= count && soft_limit(libc::RLIMIT_NPROC).is_none_or(fits_user)
}

/// Those that `/proc` shows. A process's folder of tasks has two links, and one for each thread.
fn threads_of_user() -> u64 {
    // SAFETY: it has no preconditions.
    let user = unsafe { libc::getuid() };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let tasks = processes.filter_map(|process| process.path().join("task").metadata().ok());
    let own = tasks.filter(|tasks| tasks.uid() == user);
    own.map(|tasks| tasks.nlink().saturating_sub(2)).sum()
}

fn soft_limit(resource: libc::__rlimit_resource_t) -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: 0,
    };
    // SAFETY: it writes one such structure.
    unsafe { libc::getrlimit(resource, &raw mut limit) };
    Some(limit.rlim_cur).filter(|&most| most != libc::RLIM_INFINITY)
}

/// A field that counts kibibytes, in bytes.
fn kibibytes(text: &str, name: &str) -> Option<u64> {
    field(text, name).map(|count| count << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_thread_is_among_the_users() {
        assert!(threads_of_user() >= 1);
    }
}
