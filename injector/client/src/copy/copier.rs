//! Copying host memory past the cache.
//!
//! An ordinary store first reads the line that it replaces, and reads are what a server's memory is
//! short of. The GPU also reads a small buffer twice as fast from memory as from the core's cache.

use std::arch::x86_64::{
    __m128i, __m256i, __m512i, _MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm_stream_si128,
    _mm256_stream_si256, _mm512_stream_si512,
};

use gpu_offload_call::NumberType;

use super::scan::{Peak, peak};

const LINE: usize = 64;
/// Below this, the partial lines at the two ends cost more than the others gain.
const SHORTEST: usize = 1024;
/// What stays in the first-level cache between its copy and its scan.
const CACHED: usize = 16 << 10;
/// The processor's own prefetcher stops at the end of each page.
const AHEAD: usize = 4096;
/// A column up to this size can be fetched into the second-level cache during the one before.
const SHORT_COLUMN: usize = 64 << 10;

/// Where a copy goes.
#[derive(Clone, Copy)]
pub struct Target {
    pub address: *mut u8,
    pub past_cache: bool,
}

/// Makes copies whose targets must not be touched until it has been dropped.
pub struct Copier {
    stream_lines: StreamLines,
    /// How far ahead of the source to prefetch.
    ahead: usize,
}

/// Copies a number of whole lines past the cache, to an address that is aligned to one, and
/// prefetches at some distance ahead.
type StreamLines = unsafe fn(*const u8, *mut u8, usize, usize);

macro_rules! stream_lines {
    ($name:ident, $feature:literal, $word:ty, $store:ident) => {
        /// # Safety
        /// As for [`Copier::copy`], and the processor has the feature.
        #[target_feature(enable = $feature)]
        unsafe fn $name(source: *const u8, target: *mut u8, lines: usize, ahead: usize) {
            for line in (0..lines * LINE).step_by(LINE) {
                _mm_prefetch::<_MM_HINT_T1>(source.wrapping_add(line + ahead).cast());
                for at in (line..line + LINE).step_by(size_of::<$word>()) {
                    // SAFETY: the caller's promise.
                    unsafe {
                        let word = source.add(at).cast::<$word>().read_unaligned();
                        $store(target.add(at).cast(), word);
                    }
                }
            }
        }
    };
}
stream_lines!(with_sse2, "sse2", __m128i, _mm_stream_si128);
stream_lines!(with_avx, "avx", __m256i, _mm256_stream_si256);
stream_lines!(with_avx512, "avx512f", __m512i, _mm512_stream_si512);

/// Those that this processor can run, the fastest first. A Xeon's core is twice as fast when one
/// store fills a line.
fn ways() -> impl Iterator<Item = StreamLines> {
    let all: [(bool, StreamLines); 3] = [
        (is_x86_feature_detected!("avx512f"), with_avx512),
        (is_x86_feature_detected!("avx"), with_avx),
        (true, with_sse2),
    ];
    all.into_iter().filter_map(|(has, way)| has.then_some(way))
}

impl Copier {
    /// For a source that is contiguous.
    pub fn new() -> Self {
        Self {
            stream_lines: ways().next().unwrap_or(with_sse2),
            ahead: AHEAD,
        }
    }

    /// For a source that is read by columns, of this length and this far apart.
    pub fn by_columns(column_bytes: usize, stride_bytes: usize) -> Self {
        let mut copier = Self::new();
        if column_bytes < stride_bytes && column_bytes <= SHORT_COLUMN {
            copier.ahead = stride_bytes;
        }
        copier
    }

    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`], and nothing uses the target while `self` lives.
    pub unsafe fn copy(&self, source: *const u8, target: Target, bytes: usize) {
        let Target {
            address,
            past_cache,
        } = target;
        let (head, tail) = if past_cache && bytes >= SHORTEST {
            let head = address.align_offset(LINE);
            (head, bytes - (bytes - head) % LINE)
        } else {
            (bytes, bytes)
        };
        // SAFETY: the three stretches make up the caller's, and the middle one's target is aligned.
        unsafe {
            address.copy_from_nonoverlapping(source, head);
            (self.stream_lines)(
                source.add(head),
                address.add(head),
                (tail - head) / LINE,
                self.ahead,
            );
            address
                .add(tail)
                .copy_from_nonoverlapping(source.add(tail), bytes - tail);
        }
    }

    /// Copies numbers to each target, reading them from memory once, and gives the largest.
    ///
    /// # Safety
    /// As for [`Copier::copy`].
    pub unsafe fn copy_and_scan(
        &self,
        source: *const u8,
        targets: impl Iterator<Item = Target> + Clone,
        bytes: usize,
        number: NumberType,
    ) -> Peak {
        let stretches = (0..bytes).step_by(CACHED);
        stretches.fold(Peak::default(), |largest, start| {
            for target in targets.clone() {
                // A line that two stretches shared would have to go through the cache.
                let skew = target.address.align_offset(LINE);
                let from = bytes.min(if start == 0 { 0 } else { start + skew });
                let to = bytes.min(start + CACHED + skew);
                let address = target.address.wrapping_add(from);
                // SAFETY: the stretch is a part of the caller's.
                unsafe { self.copy(source.add(from), Target { address, ..target }, to - from) };
            }
            let length = CACHED.min(bytes - start);
            // SAFETY: so is this one.
            let copied = unsafe { std::slice::from_raw_parts(source.add(start), length) };
            largest.max(peak(copied, number))
        })
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        // SAFETY: every x86-64 processor has SSE.
        unsafe { _mm_sfence() };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_stretch_is_copied_and_no_more(from in 0..LINE, to in [0..LINE, 0..LINE], whole in 0..3_usize, rest in 0..2 * SHORTEST, past_cache: [bool; 2]) {
            let bytes = (whole * CACHED + rest).saturating_sub(SHORTEST / 4);
            let source: Vec<u8> = (0..from + bytes).map(|i| (i % 251) as u8).collect();
            for stream_lines in ways() {
                let mut copies = to.map(|to| vec![255; to + bytes + LINE]);
                let targets = [0, 1].map(|i| Target { address: copies[i][to[i]..].as_mut_ptr(), past_cache: past_cache[i] });
                // SAFETY: the vectors are that long, and the copier is dropped with the statement.
                unsafe { Copier { stream_lines, ahead: AHEAD }.copy_and_scan(source[from..].as_ptr(), targets.into_iter(), bytes, NumberType::Int64) };
                for (copy, to) in copies.iter().zip(to) {
                    prop_assert!(copy[to..to + bytes] == source[from..]);
                    prop_assert!(copy[..to].iter().chain(&copy[to + bytes..]).all(|&byte| byte == 255));
                }
            }
        }
    }
}
