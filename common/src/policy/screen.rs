//! A test for small calls that takes a few instructions, and has one form for every routine.

use super::LEAST_OPS;
use crate::table::Size::{self, K, M, N};
use crate::{Routine, Shape};

/// A call has fewer than [`LEAST_OPS`] operations if `a * b * (c + d)` is below `limit`, where
/// `[a, b, c, d]` are its `sizes`. If not, it may have all the same.
#[derive(Clone, Copy, Debug)]
pub struct Screen {
    /// Sizes that the routine has.
    pub sizes: [Size; 4],
    /// See above.
    pub limit: u64,
}

impl Screen {
    /// The test for a routine.
    pub fn of(routine: Routine) -> Self {
        let present = Shape::typical(routine, false, 1);
        let rows = if present.m > 0 { M } else { N };
        let sizes = match (present.k > 0, routine.has_cblas()) {
            (true, true) => [rows, N, K, K],
            (true, false) => [rows, N, N, K],
            (false, _) => [rows, N, rows, N],
        };
        let real = if routine.has_cblas() { 2 } else { 16 };
        let most_ops_per_unit = real * if routine.precision.is_complex() { 4 } else { 1 };
        Self {
            sizes,
            limit: LEAST_OPS as u64 / most_ops_per_unit,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_large_call_passes() {
        const SIZES: [u64; 8] = [1, 3, 20, 49, 99, 400, 5000, 200_000];
        let options: [&[u8]; 4] = [b"LL", b"RL", b"AA", b"VV"];
        for (routine, flags) in Routine::all().flat_map(|it| options.map(|flags| (it, flags))) {
            let (screen, present) = (Screen::of(routine), Shape::typical(routine, false, 1));
            for index in 0..SIZES.len().pow(3) {
                let [m, n, k] = [1, 8, 64].map(|place| SIZES[index / place % SIZES.len()]);
                let shape = Shape::new(routine, flags, m * present.m, n, k * present.k);
                let [a, b, c, d] = screen.sizes.map(|size| shape.size(size));
                // More reflectors than rows or columns are invalid, and have no count.
                let counted = routine.family != crate::Family::Orgqr || k <= m.min(n);
                let passes = counted && a * b * (c + d) < screen.limit;
                assert!(!passes || shape.ops() < LEAST_OPS, "{shape:?}");
            }
        }
    }
}
