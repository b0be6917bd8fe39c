//! Telling the kernel program which processes to follow for where they are.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use aya::maps::{CgroupArray, MapData};
use gpu_offload_common::Problem;
use gpu_offload_ebpf::MAX_CGROUPS;

use super::Kernel;
use super::maps::{Table, Word};

pub struct Scope {
    words: &'static gpu_offload_ebpf::Scope<Word>,
    cgroups: CgroupArray<MapData>,
    users: Table<u32, u8>,
}

impl Scope {
    /// A scope of every user in the cgroups that will be included, less those that will be excluded.
    pub fn new(kernel: &mut Kernel, included: usize, excluded: usize) -> Result<Self, Problem> {
        let words = &kernel.globals.scope;
        words.included_cgroups.set(included as u64);
        words.excluded_cgroups.set(excluded as u64);
        words.other_users.set(1);
        Ok(Self {
            words,
            cgroups: kernel.take("CGROUPS", |map| {
                CgroupArray::try_from(map).map_err(io::Error::other)
            })?,
            users: kernel.take("USERS", Table::new)?,
        })
    }

    /// Names the included or excluded cgroup of a number. One of version 1 is refused, and so
    /// holds nothing.
    pub fn set_cgroup(&mut self, included: bool, number: usize, folder: &File) {
        let place = number as u32 + if included { 0 } else { MAX_CGROUPS };
        let _ = self.cgroups.set(place, folder.as_fd(), 0);
    }

    pub fn set_users(&mut self, included: &[u32], excluded: &[u32]) {
        self.words.other_users.set(included.is_empty().into());
        for (users, inside) in [(included, 1), (excluded, 0)] {
            for &uid in users {
                self.users.insert(uid, inside);
            }
        }
    }

    /// Puts it in force, in one of the modes of [`gpu_offload_ebpf::Scope`].
    pub fn enable(&self, mode: u64) {
        self.words.mode.set(mode);
    }
}
