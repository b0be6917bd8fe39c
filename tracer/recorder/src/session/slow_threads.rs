//! Timing the large calls of one thread while another makes tiny ones of the same routine.
//!
//! That routine's probes rest, and the tiny calls end each window before a large one has ended. So every
//! thread that computes in BLAS gets hardware breakpoints, and keeps them for as long as it seldom hits them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gpu_offload_ebpf::Site;
use gpu_offload_probe::kernel::Kernel;
use gpu_offload_probe::kernel::breakpoints::{Breakpoints, MOST_BREAKPOINTS};
use gpu_offload_probe::kernel::links::Linker;

use super::space::Space;

const MOST_THREADS: usize = 128;

/// The threads of one process that have been sampled in BLAS code.
#[derive(Default)]
pub struct SlowThreads {
    /// Those without breakpoints so far.
    candidates: HashSet<u32>,
    /// There are none for a thread that made too many calls, or could not be given any.
    breakpoints: HashMap<u32, Option<Breakpoints>>,
    sites: Vec<(u64, Site)>,
}

impl SlowThreads {
    pub fn sampled(&mut self, tid: u32) {
        if self.candidates.len() + self.breakpoints.len() < MOST_THREADS
            && !self.breakpoints.contains_key(&tid)
        {
            self.candidates.insert(tid);
        }
    }

    pub fn has_any(&self) -> bool {
        !self.candidates.is_empty() || self.breakpoints.values().any(Option::is_some)
    }

    /// Brings the breakpoints in line with the `hot` functions. A thread keeps them while they cost it
    /// under `allowance_ns` from one update to the next.
    pub fn update(
        &mut self,
        kernel: &mut Kernel,
        space: &Space,
        hot: Vec<(usize, Vec<(u64, Site)>)>,
        allowance_ns: u64,
    ) {
        let mut sites = Vec::new();
        for (file, offsets) in hot {
            let placed = offsets
                .iter()
                .map(|&(offset, site)| Some((space.address_of(file, offset)?, site)));
            let placed = placed.collect::<Option<Vec<_>>>();
            sites.extend(
                placed
                    .filter(|it| sites.len() + it.len() <= MOST_BREAKPOINTS)
                    .unwrap_or_default(),
            );
        }
        if sites != self.sites {
            self.clear(&kernel.linker);
            self.sites = sites;
        }
        for set in self.breakpoints.values_mut() {
            if let Some(spent) = set.take_if(|it| !it.renew()) {
                spent.remove(&kernel.linker);
            }
        }
        for tid in self.candidates.drain().filter(|_| !self.sites.is_empty()) {
            let set = kernel.set_breakpoints(tid, &self.sites, allowance_ns);
            let set =
                set.inspect_err(|error| log::info!("thread {tid} gets no breakpoints: {error}"));
            self.breakpoints.insert(tid, set.ok());
        }
    }

    /// Removes all breakpoints.
    pub fn clear(&mut self, linker: &Arc<Linker>) {
        self.breakpoints
            .drain()
            .filter_map(|it| it.1)
            .for_each(|it| it.remove(linker));
    }
}
