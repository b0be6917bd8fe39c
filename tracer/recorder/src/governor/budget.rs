//! Allowances of time, and the moments at which windows open.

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

/// Picks one moment at random in each period. What a process is doing at such a moment stands for
/// the whole period, without bias, whatever rhythm the process has.
#[derive(Default)]
pub struct Moments {
    period_end_ns: u64,
}

impl Moments {
    /// The next moment after `now`. Those that have passed fell in a window, where all was seen.
    pub fn next(&mut self, now: u64, period_ns: u64, random: &mut fastrand::Rng) -> u64 {
        if self.period_end_ns + period_ns < now {
            self.period_end_ns = now;
        }
        loop {
            let moment = self.period_end_ns + random.u64(..period_ns);
            self.period_end_ns += period_ns;
            if moment >= now {
                return moment;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A process alternates between tiny calls and one large call. A window lasts until the next
    /// tiny call, so its end keeps step with the process, which a fixed rest would turn into bias.
    #[test]
    fn moments_measure_the_time_in_large_calls_at_any_rhythm() {
        const PERIOD: u64 = 1000;
        let mut random = fastrand::Rng::with_seed(1);
        for (tiny, large) in [(100, 100), (500, 500), (750, 750), (900, 100), (3000, 9000)] {
            let (mut moments, mut now, mut estimate) = (Moments::default(), 0, 0);
            while now < 20_000 * PERIOD {
                now = moments.next(now, PERIOD, &mut random);
                let phase = now % (tiny + large);
                if phase >= tiny {
                    let seen = tiny + large - phase;
                    estimate += PERIOD + seen;
                    now += seen;
                }
            }
            let truth = now as f64 * large as f64 / (tiny + large) as f64;
            assert!(
                (estimate as f64 / truth - 1.0).abs() < 0.04,
                "{tiny} {large}: {estimate} for {truth}"
            );
        }
    }
}
