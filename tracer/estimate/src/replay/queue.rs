//! When one GPU is busy, in one scenario.
//!
//! Calls are replayed in their traced order, but threads that gain unequally drift apart. So a call can
//! arrive before others that have been served already, and then has the time that those left free. Only
//! the sum of that is kept: a list of the gaps would double the time of a large trace's replay.

use super::clock::later;

#[derive(Clone, Copy)]
pub(super) struct Queue {
    /// The latest stretch in which it is busy.
    busy_from: f64,
    busy_until: f64,
    /// The time before that in which it is free.
    spare_s: f64,
}

impl Queue {
    pub fn new(start: f64) -> Self {
        Self {
            busy_from: start,
            busy_until: start,
            spare_s: 0.0,
        }
    }

    /// When it could begin `seconds` of work that is ready at `ready`.
    #[inline]
    pub fn start(&self, ready: f64, seconds: f64) -> f64 {
        if self.spare_since(ready) >= seconds {
            ready
        } else {
            later(self.busy_until, ready)
        }
    }

    /// Takes that work on, and says when it ends.
    #[inline]
    pub fn serve(&mut self, ready: f64, seconds: f64) -> f64 {
        let spare_s = self.spare_since(ready);
        if spare_s >= seconds {
            self.spare_s = spare_s - seconds;
            return ready + seconds;
        }
        if ready > self.busy_until {
            self.spare_s += ready - self.busy_until;
            (self.busy_from, self.busy_until) = (ready, ready);
        }
        self.busy_until += seconds;
        self.busy_until
    }

    /// The most of the spare time that can lie after `at`.
    #[inline]
    fn spare_since(&self, at: f64) -> f64 {
        self.spare_s.min(self.busy_from - at)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Queue;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(19),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_order_of_arrival_gets_more_work_done_than_there_is_time_for(
            works in prop::collection::vec((0.0..200.0, 0.1..9.0), 0..60),
        ) {
            let (mut queue, mut work_s, mut last_s) = (Queue::new(0.0), 0.0, 0.0_f64);
            for (ready, seconds) in works {
                let start = queue.start(ready, seconds);
                let end = queue.serve(ready, seconds);
                (work_s, last_s) = (work_s + seconds, last_s.max(end));
                prop_assert!(start >= ready && end == start + seconds && work_s <= last_s + 1e-9);
            }
        }
    }
}
