//! Numbers the kinds of call, so that what depends on a shape alone is worked out once.

use rustc_hash::FxHashMap;

use super::Kind;

/// After each this many kinds, sizes are rounded more coarsely, which bounds the table.
const STEP: usize = 50_000;
/// The significant bits that a size keeps at each step.
const BITS: [u32; 5] = [u64::BITS, 6, 4, 2, 1];

#[derive(Debug, Default)]
pub(super) struct Kinds {
    pub all: Vec<Kind>,
    numbers: FxHashMap<Kind, u32>,
}

impl Kinds {
    pub fn number(&mut self, mut kind: Kind) -> u32 {
        let bits = BITS[(self.all.len() / STEP).min(BITS.len() - 1)];
        for size in [&mut kind.shape.m, &mut kind.shape.n, &mut kind.shape.k] {
            *size = round(*size, bits);
        }
        *self.numbers.entry(kind).or_insert_with(|| {
            self.all.push(kind);
            self.all.len() as u32 - 1
        })
    }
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
