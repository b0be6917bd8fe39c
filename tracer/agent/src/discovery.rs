//! Finding the processes that are running already, and keeping the kernel's scope up to date.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use gpu_offload_common::Problem;
use gpu_offload_probe::kernel::scope::Scope;
use gpu_offload_procfs::cgroup::{self, Cgroup};
use gpu_offload_procfs::process;
use gpu_offload_recorder::session::tracees::Tracees;
use gpu_offload_recorder::target::filter::Filter;

/// A cgroup of the filter, which may be made, removed and made again.
struct Group {
    folder: PathBuf,
    included: bool,
    number: usize,
    /// The one that the kernel program has.
    inode: Option<u64>,
}

pub struct Discovery {
    scope: Scope,
    groups: Vec<Group>,
}

impl Discovery {
    /// Begins to follow what `filter` admits. With an included cgroup, nothing outside is looked at.
    pub fn start(tracees: &mut Tracees, filter: Filter) -> Result<Self, Problem> {
        let (include, exclude) = (&filter.include, &filter.exclude);
        let counts = (include.cgroups.len(), exclude.cgroups.len());
        let mut scope = Scope::new(&mut tracees.kernel, counts.0, counts.1)?;
        scope.set_users(&include.users, &exclude.users);
        let (root, mut groups) = (cgroup::unified_root().unwrap_or_default(), Vec::new());
        for (rules, included) in [(exclude, false), (include, true)] {
            for (number, path) in rules.cgroups.iter().enumerate() {
                let folder = root.join(path.strip_prefix("/").unwrap_or(path));
                if !folder.exists() {
                    log::warn!("there is no cgroup {} so far", path.display());
                }
                groups.push(Group {
                    folder,
                    included,
                    number,
                    inode: None,
                });
            }
        }
        tracees.filter = Some(filter);
        let mut discovery = Self { scope, groups };
        // The scope must be whole before it is in force, and in force before processes are listed.
        let cgroups = discovery.update_groups();
        discovery.scope.enable(gpu_offload_ebpf::Scope::STRICT);
        let pids = if counts.0 == 0 {
            process::all()
        } else {
            members(&cgroups)
        };
        for pid in pids {
            tracees.consider(pid, true);
        }
        Ok(discovery)
    }

    /// Takes in the cgroups that have been made since.
    pub fn review(&mut self, tracees: &mut Tracees) {
        for pid in members(&self.update_groups()) {
            tracees.consider(pid, false);
        }
    }

    /// Gives the included ones that are new.
    fn update_groups(&mut self) -> Vec<Cgroup> {
        let mut new = Vec::new();
        for group in &mut self.groups {
            let Ok(cgroup) = Cgroup::open(&group.folder) else {
                continue;
            };
            let inode = cgroup.folder.metadata().ok().map(|status| status.ino());
            if std::mem::replace(&mut group.inode, inode) != inode {
                self.scope
                    .set_cgroup(group.included, group.number, &cgroup.folder);
                new.extend(group.included.then_some(cgroup));
            }
        }
        new
    }
}

fn members(cgroups: &[Cgroup]) -> Vec<u32> {
    cgroups
        .iter()
        .filter_map(Cgroup::members)
        .flatten()
        .collect()
}
