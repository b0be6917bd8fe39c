//! Numbers the kinds of call, so that what depends on a shape alone is worked out once.

use rustc_hash::FxHashMap;

use super::Kind;

/// After each this many kinds, sizes are rounded more coarsely, which bounds the table.
const STEP: usize = 50_000;
/// The significant bits that a size keeps at each step.
const BITS: [u32; 5] = [u64::BITS, 6, 4, 2, 1];

/// A tuple stays in registers, where an array would be compared in memory.
type Key = (u64, u64, u64, u64, u64, u16);

#[derive(Debug, Default)]
pub(super) struct Kinds {
    pub all: Vec<Kind>,
    /// Only those since the rounding last changed, since few of the earlier can come again.
    numbers: FxHashMap<Key, u32>,
    step: usize,
}

impl Kinds {
    #[inline]
    pub fn number(&mut self, kind: &Kind) -> u32 {
        let key = key(kind, BITS[self.step]);
        let known = self.numbers.get(&key).copied();
        known.unwrap_or_else(|| self.add(*kind, key))
    }

    #[cold]
    fn add(&mut self, mut kind: Kind, key: Key) -> u32 {
        let number = self.all.len() as u32;
        self.numbers.insert(key, number);
        (
            kind.shape.m,
            kind.shape.n,
            kind.shape.k,
            kind.shape.batch,
            ..,
        ) = key;
        self.all.push(kind);
        if self.numbers.len() == STEP && self.step + 1 < BITS.len() {
            (self.numbers, self.step) = (FxHashMap::default(), self.step + 1);
        }
        number
    }
}

/// Whole words hash and compare several times as fast as the fields do.
#[inline]
fn key(
    Kind {
        shape,
        repeats,
        reach,
        cut,
        library,
    }: &Kind,
    bits: u32,
) -> Key {
    let repeats = u64::from(repeats[0] << 4 | repeats[1]);
    let what =
        (shape.routine.index() as u64) << 16 | repeats << 8 | (*reach as u64) << 4 | *cut as u64;
    let flags = u64::from(u32::from_le_bytes(shape.flags));
    let [m, n, k, batch] = [shape.m, shape.n, shape.k, shape.batch].map(|size| round(size, bits));
    (m, n, k, batch, what << 32 | flags, *library)
}

/// The number nearest to `size` that has `bits` significant bits.
fn round(size: u64, bits: u32) -> u64 {
    match (u64::BITS - size.leading_zeros()).saturating_sub(bits) {
        0 => size,
        dropped => ((size >> (dropped - 1)) + 1) >> 1 << dropped,
    }
}

#[cfg(test)]
mod tests {
    use super::round;

    #[test]
    fn rounding_keeps_small_sizes_and_goes_to_the_nearest() {
        assert_eq!([0, 7, 15].map(|size| round(size, 4)), [0, 7, 15]);
        assert_eq!(
            [990, 1000, 1087, 1088].map(|size| round(size, 4)),
            [960, 1024, 1024, 1152]
        );
        assert_eq!(round(12_345, u64::BITS), 12_345);
    }
}
