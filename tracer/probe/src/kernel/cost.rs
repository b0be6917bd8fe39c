//! Measuring what a probe costs, on a function of the recorder's own.
//!
//! The cost differs tenfold between machines, mostly with how they virtualise the single step that
//! a probed `ret` needs. The measurement also shows that probes work, in a thread other than the
//! first: the multi link's process filter passed over those until Linux 6.10.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use gpu_offload_common::{Family, Precision, Routine};
use gpu_offload_ebpf::{Control, Key, MAX_SLOTS, NO_SLOT, Site, Tally};
use gpu_offload_procfs::mappings;

use super::breakpoints::Breakpoints;
use super::layout::Convention;
use super::links::Linker;
use super::maps::{Table, Word};
use crate::clock::now;

/// The slot that the recorder keeps for itself.
pub const OWN_SLOT: u16 = MAX_SLOTS as u16 - 1;
const BATCHES: i32 = 8;
const CALLS: u64 = 25;

/// Takes `dgemm`'s first arguments, and is a `push`, a `pop` and a `ret` of one byte each.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
extern "C" fn idle(_: &u8, _: &u8, _: &i32, _: &i32, _: &i32) {
    std::arch::naked_asm!("push rbp", "pop rbp", "ret")
}

/// Never called: loading the kernel program fails first.
#[cfg(not(target_arch = "x86_64"))]
extern "C" fn idle(_: &u8, _: &u8, _: &i32, _: &i32, _: &i32) {}

/// The time of one call of [`idle`] in the quickest batch, which is the least disturbed.
fn time_a_call() -> Option<u64> {
    let batch = |n: i32| {
        let start_ns = now();
        (0..CALLS).for_each(|_| idle(&b'N', &b'N', &n, &n, &n));
        (now() - start_ns) / CALLS
    };
    (0..BATCHES).map(batch).min()
}

/// The cost of one hit of a hardware breakpoint, measured in the calling thread. It is at least 1.
pub fn measure_breakpoint(linker: &Arc<Linker>, program: BorrowedFd) -> io::Result<u64> {
    const THIS_THREAD: u32 = 0;
    // With no slot, the kernel program records nothing.
    let site = Site {
        slot: NO_SLOT as u16,
        ..Site::default()
    };
    let sites = [(idle as *const () as u64, site)];
    let set = Breakpoints::set(program, THIS_THREAD, &sites, BATCHES as u64 * CALLS)?;
    let cost_ns = time_a_call();
    set.remove(linker);
    Ok(cost_ns.unwrap_or(0).max(1))
}

/// The cost from an entry to the next hit, and from an exit to the next hit.
pub fn measure(
    linker: &Arc<Linker>,
    control: &Control<Word>,
    tallies: &mut Table<Key, Tally>,
) -> io::Result<[u64; 2]> {
    let address = idle as *const () as u64;
    let mapping = mappings::read("self")?
        .into_iter()
        .find(|mapping| mapping.range.contains(&address));
    let offset = mapping.ok_or(io::ErrorKind::NotFound)?.offset_of(address);
    let routine = Routine {
        family: Family::Gemm,
        precision: Precision::D,
    };
    let function = Convention {
        routine,
        cblas: false,
        wide: false,
    }
    .number();
    // A new generation, since the probes of an earlier attempt may still be on their way out.
    let generation = control.generations[0].get() as u16 + 1;
    let site = |role| Site {
        slot: OWN_SLOT,
        function,
        generation,
        role,
        hot: 0,
    };
    control
        .limit_ns
        .iter()
        .for_each(|limit| limit.set(u64::MAX));
    control.generations[0].set(generation.into());
    let probes = [(offset, site(Site::ENTRY)), (offset + 2, site(Site::EXIT))];
    let link = linker.link(&File::open("/proc/self/exe")?, std::process::id(), &probes)?;

    let whole_ns = std::thread::Builder::new()
        .spawn(time_a_call)
        .map(|thread| thread.join());
    linker.close(link);
    let mut inside_ns = None;
    for key in tallies.keys() {
        let mean_ns = tallies
            .get(key)
            .and_then(|tally| tally.total_ns.checked_div(tally.count));
        inside_ns = inside_ns.into_iter().chain(mean_ns).min();
        tallies.remove(key);
    }
    match (inside_ns, whole_ns?) {
        (Some(inside_ns), Ok(Some(whole_ns))) => {
            Ok([inside_ns, whole_ns.saturating_sub(inside_ns)])
        }
        _ => Err(io::Error::other("a trial probe never fired")),
    }
}
