//! A bound on a call's operations that takes a few instructions, and has one form for every routine.

use crate::table::Size::{self, K, M, N};
use crate::{Routine, Shape};

/// A call has at most `factor * a * b * (c + d)` operations, where `[a, b]` are its `outer` sizes
/// and `[c, d]` its `inner` ones. If it has none of those, their sum counts as one.
#[derive(Clone, Copy, Debug)]
pub struct FlopBound {
    /// Sizes that the routine has.
    pub outer: [Size; 2],
    /// Likewise.
    pub inner: Option<[Size; 2]>,
    /// See above.
    pub factor: u64,
}

impl FlopBound {
    /// The bound for a routine.
    pub fn of(routine: Routine) -> Self {
        let present = Shape::typical(routine, false, 1);
        let rows = if present.m > 0 { M } else { N };
        let inner = match (present.k > 0, routine.has_cblas()) {
            (true, true) => [K, K],
            (true, false) => [N, K],
            (false, _) => [rows, N],
        };
        let real = if routine.has_cblas() { 2 } else { 16 };
        Self {
            outer: [rows, N],
            inner: (!routine.is_level2()).then_some(inner),
            factor: real * if routine.precision.is_complex() { 4 } else { 1 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_call_exceeds_its_bound() {
        const SIZES: [u64; 8] = [1, 3, 20, 49, 99, 400, 5000, 200_000];
        let options: [&[u8]; 4] = [b"LL", b"RL", b"AA", b"VV"];
        for (routine, flags) in Routine::all().flat_map(|it| options.map(|flags| (it, flags))) {
            let (formula, present) = (FlopBound::of(routine), Shape::typical(routine, false, 1));
            for index in 0..SIZES.len().pow(3) {
                let [m, n, k] = [1, 8, 64].map(|place| SIZES[index / place % SIZES.len()]);
                let shape = Shape::new(routine, flags, m * present.m, n, k * present.k);
                let [a, b] = formula.outer.map(|size| shape.size(size));
                let sum = formula
                    .inner
                    .map_or(1, |[c, d]| shape.size(c) + shape.size(d));
                // More reflectors than rows or columns are invalid, and have no count.
                let counted = routine.family != crate::Family::Orgqr || k <= m.min(n);
                let bound = (formula.factor * a * b * sum) as f64;
                assert!(!counted || shape.ops() <= bound, "{shape:?}");
            }
        }
    }
}
