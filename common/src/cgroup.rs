//! What is left of the limits of this process's control groups, in versions 1 and 2.

use std::fs;
use std::path::Path;

/// A limit of a control group, by the names of its files.
struct Limit {
    /// Empty in version 2 of control groups, which has one hierarchy for all.
    controller: &'static str,
    most: &'static str,
    used: &'static str,
    /// The lines of `memory.stat` for the page cache, which the kernel takes back before it kills.
    cache: &'static [&'static str],
}

const CACHE_1: &[&str] = &["total_active_file", "total_inactive_file"];
const CACHE_2: &[&str] = &["active_file", "inactive_file"];

#[rustfmt::skip]
const MEMORY: [Limit; 4] = [
    Limit { controller: "", most: "memory.max", used: "memory.current", cache: CACHE_2 },
    Limit { controller: "", most: "memory.high", used: "memory.current", cache: CACHE_2 },
    Limit { controller: "memory", most: "memory.limit_in_bytes", used: "memory.usage_in_bytes", cache: CACHE_1 },
    Limit { controller: "memory", most: "memory.memsw.limit_in_bytes", used: "memory.memsw.usage_in_bytes", cache: CACHE_1 },
];

#[rustfmt::skip]
const TASKS: [Limit; 2] = [
    Limit { controller: "", most: "pids.max", used: "pids.current", cache: &[] },
    Limit { controller: "pids", most: "pids.max", used: "pids.current", cache: &[] },
];

/// The bytes of memory that are left, or `u64::MAX` if there is no limit.
pub fn memory_left() -> u64 {
    left_in_own_groups(&MEMORY)
}

/// Likewise, the threads and processes.
pub fn tasks_left() -> u64 {
    left_in_own_groups(&TASKS)
}

fn left_in_own_groups(limits: &[Limit]) -> u64 {
    left_in_groups(
        Path::new("/sys/fs/cgroup"),
        &read("/proc/thread-self/cgroup"),
        limits,
    )
}

/// The least that is left of `limits`, in the groups of `memberships` and in all above them.
fn left_in_groups(mounts: &Path, memberships: &str, limits: &[Limit]) -> u64 {
    let mut least = u64::MAX;
    for line in memberships.lines() {
        let [_, controllers, path] = *line.splitn(3, ':').collect::<Vec<_>>() else {
            continue;
        };
        let applies = |limit: &&Limit| controllers.split(',').any(|it| it == limit.controller);
        for group in Path::new(path.trim_start_matches('/')).ancestors() {
            let folder = mounts.join(controllers).join(group);
            let left = limits
                .iter()
                .filter(applies)
                .filter_map(|it| it.left(&folder));
            least = left.fold(least, u64::min);
        }
    }
    least
}

impl Limit {
    fn left(&self, group: &Path) -> Option<u64> {
        /// Version 1 writes "no limit" as a number above this, and version 2 as a word.
        const UNLIMITED: u64 = 1 << 62;
        let number = |name| read(group.join(name)).trim().parse::<u64>().ok();
        let most = number(self.most).filter(|&most| most < UNLIMITED)?;
        let cache = if self.cache.is_empty() {
            0
        } else {
            let statistics = read(group.join("memory.stat"));
            let sizes = self.cache.iter().filter_map(|it| field(&statistics, it));
            sizes.sum()
        };
        Some(most.saturating_sub(number(self.used)?.saturating_sub(cache)))
    }
}

/// One of the kernel's files, or nothing if it is not there.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The number after the word `name` at the start of a line.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines()
        .map(str::split_whitespace)
        .find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(files: &[(&str, &str)], memberships: &str, limits: &[Limit]) -> u64 {
        let mounts = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mounts.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        left_in_groups(mounts.path(), memberships, limits)
    }

    #[test]
    fn the_tightest_limit_of_version_2_counts_at_any_level() {
        let files = [
            ("job/memory.max", "1000"),
            ("job/memory.high", "900"),
            ("job/memory.current", "700"),
            ("job/memory.stat", "active_file 5\ninactive_file 50"),
            ("job/step/memory.max", "max"),
            ("job/step/memory.current", "10"),
            ("job/step/pids.max", "20"),
            ("job/step/pids.current", "3"),
        ];
        assert_eq!(left(&files, "0::/job/step\n", &MEMORY), 255);
        assert_eq!(left(&files, "0::/job/step\n", &TASKS), 17);
        assert_eq!(left(&files, "0::/other\n", &MEMORY), u64::MAX);
    }

    #[test]
    fn a_container_sees_its_group_of_version_1_at_the_top() {
        let files = [
            ("cpu,memory/memory.limit_in_bytes", "1000"),
            ("cpu,memory/memory.usage_in_bytes", "400"),
            (
                "cpu,memory/memory.memsw.limit_in_bytes",
                "9223372036854771712",
            ),
            ("cpu,memory/memory.memsw.usage_in_bytes", "400"),
        ];
        assert_eq!(
            left(
                &files,
                "5:pids:/\n4:cpu,memory:/docker/a:b\n0::/\n",
                &MEMORY
            ),
            600
        );
    }

    #[test]
    fn a_group_over_its_limit_has_nothing_left() {
        let files = [("memory.high", "100"), ("memory.current", "130")];
        assert_eq!(left(&files, "0::/\n", &MEMORY), 0);
    }
}
