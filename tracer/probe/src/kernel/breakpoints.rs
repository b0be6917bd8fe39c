//! Hardware breakpoints. Unlike a probe, which is a whole process's, each belongs to one thread.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use gpu_offload_ebpf::Site;

use super::links::{Link, Linker};
use super::syscalls::{allow_hits, breakpoint_link};

/// How many a thread can have.
pub const MOST_BREAKPOINTS: usize = 4;

/// Those of one thread. The kernel switches each off after its quota of hits.
pub struct Breakpoints {
    /// Each one's event, and its hits at the last renewal.
    events: Vec<(File, u64)>,
    link: Link,
    quota: u64,
}

impl Breakpoints {
    pub(super) fn set(
        program: BorrowedFd,
        tid: u32,
        sites: &[(u64, Site)],
        quota: u64,
    ) -> io::Result<Self> {
        let mut all = Self {
            events: Vec::new(),
            link: Link::default(),
            quota,
        };
        for &(address, site) in sites {
            let [event, link] = breakpoint_link(program, tid, (address, site.cookie()))?;
            all.events.push((event.into(), 0));
            all.link.join(Link::of(site, link));
        }
        // Entries come first in `sites`, and no call is to be seen without its end.
        all.events
            .iter()
            .rev()
            .for_each(|it| allow_hits(it.0.as_fd(), quota));
        Ok(all)
    }

    /// Renews the quota. Gives false if that has been used up, or the thread has ended.
    pub fn renew(&mut self) -> bool {
        self.events.iter_mut().all(|(event, before)| {
            let mut count = [0; 8];
            let used = event
                .read_exact(&mut count)
                .map(|()| u64::from_ne_bytes(count) - *before);
            let Some(used) = used.ok().filter(|&it| it < self.quota) else {
                return false;
            };
            *before += used;
            if used > 0 {
                allow_hits(event.as_fd(), used);
            }
            true
        })
    }

    pub fn remove(self, linker: &Arc<Linker>) {
        drop(self.events);
        linker.close_first(self.link);
    }
}
