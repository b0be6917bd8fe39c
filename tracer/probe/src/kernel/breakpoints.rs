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
/// With a smaller quota, a thread would lose its breakpoints at its first call.
pub(super) const LEAST_QUOTA: u64 = 2;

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
        // If a call's entry were seen but not its exit, a later call's exit would end it. So exits
        // are switched on first, and get one more hit.
        let mut events = Vec::from_iter(all.events.iter().zip(sites));
        events.sort_by_key(|(_, (_, site))| site.role == Site::ENTRY);
        for ((event, _), (_, site)) in events {
            let is_exit = site.role != Site::ENTRY;
            allow_hits(event.as_fd(), quota + u64::from(is_exit));
        }
        // This gives the exits back the hits that they used before their entries were on.
        all.renew();
        Ok(all)
    }

    /// Renews the quota. Gives false if that has been used up, or the thread has ended.
    pub fn renew(&mut self) -> bool {
        self.events.iter_mut().all(|(event, before)| {
            let mut count = [0; 8];
            if event.read_exact(&mut count).is_err() {
                return false;
            }
            let used = u64::from_ne_bytes(count) - *before;
            if used >= self.quota {
                log::info!("a breakpoint goes after {used} hits, of {}", self.quota);
                return false;
            }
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
