//! Allowances of time, and the rests between windows.

use crate::clock::SECOND;

/// Time that may be taken from a process: a token bucket that can go into debt.
pub struct Allowance {
    /// What it gains in each nanosecond.
    pub rate: f64,
    pub capacity_ns: f64,
    pub left_ns: f64,
}

impl Allowance {
    /// A full one, which holds what it gains in `seconds`.
    pub fn new(rate: f64, seconds: f64) -> Self {
        let capacity_ns = rate * seconds * SECOND as f64;
        Self {
            rate,
            capacity_ns,
            left_ns: capacity_ns,
        }
    }

    pub fn earn(&mut self, elapsed_ns: u64) {
        self.left_ns = (self.left_ns + self.rate * elapsed_ns as f64).min(self.capacity_ns);
    }

    pub fn spend(&mut self, cost_ns: u64) {
        self.left_ns -= cost_ns as f64;
    }

    /// Zero when in debt.
    pub fn available_ns(&self) -> u64 {
        self.left_ns as u64
    }
}

/// The usual cost of something, from recent cases. One case cannot raise it by much: a machine that
/// stands still during a window says nothing of the next, and would have that put off for seconds.
#[derive(Clone, Copy)]
pub struct Ewma(pub f64);

impl Ewma {
    pub fn add(&mut self, cost_ns: u64) {
        self.0 += ((cost_ns as f64).min(3.0 * self.0) - self.0) / 8.0;
    }
}

/// The rests between windows, and the time that each window stands for.
///
/// A window ends in step with the process, at a run of tiny calls. Only a rest of exponential length
/// forgets that, so that the next window finds the process at a typical moment of its rests.
#[derive(Default)]
pub struct Rests {
    /// Unwatched time that no window has stood for yet.
    balance_ns: i64,
}

impl Rests {
    pub fn length_ns(mean_ns: u64, random: &mut fastrand::Rng) -> u64 {
        (mean_ns as f64 * -(1.0 - random.f64()).ln()) as u64
    }

    /// What a window stands for after a rest of this mean. It must not depend on that rest's own
    /// length, which says something about what the window will find.
    pub fn window_share_ns(&mut self, mean_ns: u64, unwatched_ns: u64) -> u64 {
        let mean_ns = mean_ns as i64;
        let share_ns = mean_ns + (self.balance_ns / 16).clamp(-mean_ns / 2, mean_ns);
        self.balance_ns += unwatched_ns as i64 - share_ns;
        share_ns as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_cost_follows_a_lasting_change_and_not_one_stall() {
        let mut usual = Ewma(200.0);
        usual.add(100_000);
        assert_eq!(usual.0, 250.0);
        (0..60).for_each(|_| usual.add(100_000));
        assert!(usual.0 > 95_000.0);
    }

    /// A process alternates between tiny calls and one large call, and a window lasts until the
    /// next tiny call.
    #[test]
    fn windows_measure_the_time_in_large_calls_at_any_rhythm() {
        const MEAN: u64 = 1000;
        let mut random = fastrand::Rng::with_seed(1);
        for (tiny, large) in [
            (10, 200),
            (100, 100),
            (500, 500),
            (750, 750),
            (900, 100),
            (3000, 9000),
        ] {
            let (mut rests, mut now, mut estimate) = (Rests::default(), 0, 0);
            for _ in 0..200_000 {
                let rest = Rests::length_ns(MEAN, &mut random);
                now += rest;
                let (share, phase) = (rests.window_share_ns(MEAN, rest), now % (tiny + large));
                if phase >= tiny {
                    let seen = tiny + large - phase;
                    estimate += share + seen;
                    now += seen;
                }
            }
            let truth = now as f64 * large as f64 / (tiny + large) as f64;
            assert!(
                (estimate as f64 / truth - 1.0).abs() < 0.02,
                "{tiny} {large}: {estimate} for {truth}"
            );
        }
    }
}
