//! Noticing that a call reads the same matrix as an earlier one. Only a count leaves the kernel.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use gpu_offload_ebpf::{Frame, KEPT_NS, LEAST_KEPT_BYTES, Layout, MOST_REPEATS};

use crate::args::user_word;

/// How many words of a matrix are compared.
const SAMPLES: u64 = 8;

/// By process, address and size.
#[map]
static SIGHTINGS: LruHashMap<[u64; 3], Sighting> = LruHashMap::with_max_entries(4096, 0);

#[repr(C)]
struct Sighting {
    sample: u64,
    seen_ns: u64,
    repeats: u64,
}

/// Fills in the repeats of a frame whose sizes have been read.
#[inline(always)]
pub fn count_repeats(frame: &mut Frame, layout: &Layout) {
    let (a, b) = (
        frame.args[Layout::OPERANDS],
        frame.args[Layout::OPERANDS + 1],
    );
    frame.key.repeats[0] = note(a, bytes(frame, layout, layout.extents[0]), frame.start_ns);
    frame.key.repeats[1] = match a == b {
        true => frame.key.repeats[0],
        false => note(b, bytes(frame, layout, layout.extents[1]), frame.start_ns),
    };
}

#[inline(never)]
fn bytes(frame: &Frame, layout: &Layout, [rows, cols]: [u8; 2]) -> u64 {
    let sizes = &frame.key.sizes;
    let size = |extent: u8| match extent {
        0 => sizes[0],
        1 => sizes[1],
        2 => sizes[2],
        _ => sizes[0].min(sizes[1]),
    };
    size(rows)
        .wrapping_mul(size(cols))
        .wrapping_mul(layout.entry_bytes.into())
}

/// The words are spread over the bytes that the matrix would take with no padding. One that is not in
/// memory reads as zero.
#[inline(never)]
fn note(address: u64, bytes: u64, now_ns: u64) -> u32 {
    if address == 0 || bytes < LEAST_KEPT_BYTES {
        return 0;
    }
    let (step, mut sample) = ((bytes - 8) / (SAMPLES - 1) / 8 * 8, 0_u64);
    for index in 0..SAMPLES {
        sample = (sample.rotate_left(5)
            ^ user_word(address.wrapping_add(index.wrapping_mul(step))))
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    let key = [bpf_get_current_pid_tgid() >> 32, address, bytes];
    // SAFETY: another thread may replace the entry meanwhile, which only makes the count wrong.
    let last = unsafe { SIGHTINGS.get(key) };
    let repeats = match last {
        Some(last) if last.sample == sample && now_ns < last.seen_ns + KEPT_NS => last.repeats + 1,
        _ => 0,
    };
    let repeats = repeats.min(MOST_REPEATS.into());
    let _ = SIGHTINGS.insert(
        key,
        &Sighting {
            sample,
            seen_ns: now_ns,
            repeats,
        },
        0,
    );
    repeats as u32
}
