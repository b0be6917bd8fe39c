//! Finding the largest magnitude in memory that has just been copied and is still in the cache.

use gpu_offload_call::NumberType;

/// Nearly the largest magnitude of a real or imaginary part; infinite if there was a NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Peak(pub f64);

impl Peak {
    pub fn max(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }
}

/// Magnitudes are ordered as their bits are, with NaN above infinity, so integer comparisons of each
/// number's top 32 bits do it, and raise no floating-point flag.
pub fn peak(bytes: &[u8], number: NumberType) -> Peak {
    let NumberType::Float(precision) = number else {
        return Peak(0.0);
    };
    let masks = [if precision.is_double() { 0 } else { i32::MAX }, i32::MAX];
    let bits = if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        unsafe { top_bits_avx2(bytes, masks) }
    } else {
        top_bits(bytes, masks)
    } as u32;
    let value = if precision.is_double() {
        f64::from_bits(u64::from(bits) << 32)
    } else {
        f32::from_bits(bits).into()
    };
    Peak(if value.is_nan() { f64::INFINITY } else { value })
}

#[target_feature(enable = "avx2")]
fn top_bits_avx2(bytes: &[u8], masks: [i32; 2]) -> i32 {
    top_bits(bytes, masks)
}

/// `masks` are for the even and the odd words.
#[inline(always)]
fn top_bits(bytes: &[u8], masks: [i32; 2]) -> i32 {
    const WIDTH: usize = 32;
    let (blocks, rest) = bytes.as_chunks::<4>().0.as_chunks::<WIDTH>();
    let mut tops = [0; WIDTH];
    // The sign is masked at once and the low words at the end, which keeps this loop uniform.
    for block in blocks {
        for (top, word) in tops.iter_mut().zip(block) {
            *top = (i32::from_ne_bytes(*word) & i32::MAX).max(*top);
        }
    }
    let words = tops
        .into_iter()
        .chain(rest.iter().map(|word| i32::from_ne_bytes(*word)));
    words
        .zip(masks.into_iter().cycle())
        .map(|(word, mask)| word & mask)
        .max()
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use gpu_offload_common::Precision;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn largest(values: impl Iterator<Item = f64>) -> f64 {
        values
            .map(|value| {
                if value.is_nan() {
                    f64::INFINITY
                } else {
                    value.abs()
                }
            })
            .fold(0.0, f64::max)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn doubles_are_right_to_six_digits(values in prop::collection::vec(prop::num::f64::ANY, 0..70)) {
            let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_ne_bytes()).collect();
            let (found, exact) = (peak(&bytes, NumberType::Float(Precision::D)).0, largest(values.into_iter()));
            prop_assert!(found <= exact && found >= exact * (1.0 - 1e-6) - 1e-310);
        }

        #[test]
        fn singles_are_exact(values in prop::collection::vec(prop::num::f32::ANY, 0..70)) {
            let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_ne_bytes()).collect();
            prop_assert_eq!(peak(&bytes, NumberType::Float(Precision::S)).0, largest(values.into_iter().map(f64::from)));
        }
    }
}
