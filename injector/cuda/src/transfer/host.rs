//! Pooled host memory for saved inputs. Fresh pages cost as much as the copy into them.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use gpu_offload_common::Reason;
use memmap2::{Advice, MmapMut};

use crate::fault::{Result, require};
use crate::guest::lock;

const HUGE_PAGE: usize = 2 << 20;
/// Below this, asking how much memory is left would cost more than it protects.
const WORTH_ASKING: usize = 32 << 20;

/// Mappings that are not in use. A call needs at most two at once.
#[derive(Clone, Debug, Default)]
pub struct HostPool(Arc<Mutex<Vec<MmapMut>>>);

/// A mapping that goes back to its pool.
pub struct Spare(HostPool, Option<MmapMut>);

impl HostPool {
    /// At least `bytes` of memory, unless that could bring the out-of-memory killer on the process.
    pub fn take(&self, bytes: usize) -> Result<Spare> {
        let mut spare = lock(&self.0);
        spare.sort_by_key(|mapping| mapping.len());
        let mapping = if let Some(index) = spare.iter().position(|mapping| mapping.len() >= bytes) {
            spare.remove(index)
        } else {
            spare.clear();
            require(
                bytes < WORTH_ASKING || bytes as u64 <= headroom() / 2,
                Reason::HostMemory,
            )?;
            let mapping = MmapMut::map_anon(bytes.max(1).next_multiple_of(HUGE_PAGE))
                .map_err(|_| Reason::HostMemory)?;
            // Both are only hints.
            let _ = (
                mapping.advise(Advice::HugePage),
                mapping.advise(Advice::DontFork),
            );
            mapping
        };
        Ok(Spare(self.clone(), Some(mapping)))
    }

    pub fn trim(&self) {
        lock(&self.0).clear();
    }
}

impl Spare {
    pub fn address(&mut self) -> *mut u8 {
        self.1
            .as_mut()
            .map_or(std::ptr::null_mut(), |mapping| mapping.as_mut_ptr())
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        lock(&self.0.0).extend(self.1.take());
    }
}

/// The memory that the machine, and each control group that the process is in, can still give.
fn headroom() -> u64 {
    /// For each version: its mount, its files of the limit and the use, and its name for clean cache.
    const GROUPS: [[&str; 4]; 2] = [
        [
            "/sys/fs/cgroup",
            "memory.max",
            "memory.current",
            "inactive_file",
        ],
        [
            "/sys/fs/cgroup/memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ],
    ];
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let machine =
        field(&read(Path::new("/proc/meminfo")), "MemAvailable:").map_or(u64::MAX, |kib| kib << 10);
    let memberships = read(Path::new("/proc/self/cgroup"));
    let groups =
        memberships
            .lines()
            .filter_map(|line| match *line.splitn(3, ':').collect::<Vec<_>>() {
                [_, "", path] => Some((GROUPS[0], path)),
                [_, "memory", path] => Some((GROUPS[1], path)),
                _ => None,
            });
    let rooms = groups.flat_map(|([mount, limit, used, cache], path)| {
        Path::new(path.trim_start_matches('/'))
            .ancestors()
            .filter_map(move |group| {
                let file = |name: &str| read(&Path::new(mount).join(group).join(name));
                let (limit, used): (u64, u64) = (
                    file(limit).trim().parse().ok()?,
                    file(used).trim().parse().ok()?,
                );
                Some(limit.saturating_sub(
                    used.saturating_sub(field(&file("memory.stat"), cache).unwrap_or(0)),
                ))
            })
    });
    rooms.fold(machine, u64::min)
}

/// The number after the word `name` at the start of a line.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines()
        .map(str::split_whitespace)
        .find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_than_the_machine_has_is_refused() {
        let refused = HostPool::default().take(headroom() as usize).err();
        assert_eq!(refused, Some(Reason::HostMemory.into()));
    }

    #[test]
    fn memory_is_reused() {
        let pool = HostPool::default();
        let first = pool.take(3 << 20).unwrap().address();
        assert_eq!(pool.take(1 << 20).unwrap().address(), first);
    }
}
