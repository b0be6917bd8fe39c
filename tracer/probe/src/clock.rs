//! Clocks, in nanoseconds, and the urgency of threads.

use std::time::Duration;

use nix::time::ClockId;

pub const MICROSECOND: u64 = 1000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

fn read(clock: ClockId) -> Option<u64> {
    clock
        .now()
        .ok()
        .map(|time| Duration::from(time).as_nanos() as u64)
}

/// The clock that the kernel program reads.
pub fn now() -> u64 {
    read(ClockId::CLOCK_MONOTONIC).unwrap_or(0)
}

pub fn thread_cpu_ns() -> u64 {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0)
}

/// Turns readings of [`now`] into Unix time.
#[derive(Clone, Copy)]
pub struct Calendar(i64);

impl Calendar {
    pub fn current() -> Self {
        Self(read(ClockId::CLOCK_REALTIME).unwrap_or(0) as i64 - now() as i64)
    }

    /// Whether the system's time has been set since, or the machine suspended.
    pub fn is_outdated(self) -> bool {
        self.0.abs_diff(Self::current().0) > SECOND
    }

    pub fn unix_ns(self, monotonic_ns: u64) -> i64 {
        self.0.saturating_add_unsigned(monotonic_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_calendar_is_outdated_by_a_step_either_way() {
        let stepped = |seconds: i64| Calendar(Calendar::current().0 + seconds * SECOND as i64);
        assert_eq!(
            [-60, 0, 60].map(|it| stepped(it).is_outdated()),
            [true, false, true]
        );
    }
}
