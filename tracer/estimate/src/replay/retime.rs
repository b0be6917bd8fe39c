//! A run's time if its calls took other times, and no GPU had to be shared.

use std::array::from_fn;

use super::clock::{Clock, Span};
use crate::workload::{Call, Workload};

/// `factors` gives, for each of `N` cases, what becomes of a row's time.
pub(crate) fn retime<const N: usize>(
    workload: &Workload,
    factors: impl Fn(&Call) -> [f64; N],
) -> [f64; N] {
    let mut clock = Clock::<N>::new(workload);
    for call in &workload.calls {
        let (start, factors) = (clock.arrival(call), factors(call));
        let end = from_fn(|i| start[i] + factors[i] * f64::from(call.seconds));
        clock.record(call, Span { start, end });
    }
    clock.wall_s()
}
