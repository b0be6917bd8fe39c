//! The stretch of time that a question is about.

use gpu_offload_common::Problem;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde::{Deserialize, Serialize};

/// From `since_ns` up to but not including `until_ns`, in nanoseconds of Unix time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    /// The first instant.
    pub since_ns: i64,
    /// The first one after it.
    pub until_ns: i64,
}

impl Period {
    /// One with either end open.
    pub fn new(since_ns: Option<i64>, until_ns: Option<i64>) -> Result<Self, Problem> {
        let period = Self {
            since_ns: since_ns.unwrap_or(i64::MIN),
            until_ns: until_ns.unwrap_or(i64::MAX),
        };
        if period.since_ns >= period.until_ns {
            return Err(Problem::new(
                "--since is not before --until",
                "a date stands for its start, so for one day give --until the day after",
            ));
        }
        Ok(period)
    }

    /// Whether an instant lies in it.
    pub fn contains(self, at_ns: i64) -> bool {
        (self.since_ns..self.until_ns).contains(&at_ns)
    }

    /// The nearest instant from one end to the other.
    pub fn clamp(self, at_ns: i64) -> i64 {
        at_ns.clamp(self.since_ns, self.until_ns)
    }
}

impl Default for Period {
    fn default() -> Self {
        Self {
            since_ns: i64::MIN,
            until_ns: i64::MAX,
        }
    }
}

/// A date, a time, or an age such as `7d`, as nanoseconds of Unix time.
pub fn parse_instant(text: &str) -> Result<i64, &'static str> {
    instant(text.trim(), Timestamp::now())
        .and_then(|at| at.as_nanosecond().try_into().ok())
        .ok_or("give a date (2026-03-01), a time (2026-03-01T14:30) or an age (36h, 7d, 4w)")
}

fn instant(text: &str, now: Timestamp) -> Option<Timestamp> {
    let in_utc = || {
        TimeZone::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    let ago = || {
        let age = text
            .to_lowercase()
            .parse::<Span>()
            .ok()
            .filter(|it| !it.is_negative())?;
        Some(
            now.to_zoned(TimeZone::UTC)
                .checked_sub(age)
                .ok()?
                .timestamp(),
        )
    };
    text.parse().ok().or_else(in_utc).or_else(ago)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_time_is_understood() {
        let now = "2026-03-08T12:00:00Z".parse().unwrap();
        let read = |text| instant(text, now).map(|at| at.to_string());
        for (text, meaning) in [
            ("2026-03-01", "2026-03-01T00:00:00Z"),
            ("2026-03-01 14:30", "2026-03-01T14:30:00Z"),
            ("2026-03-01T14:30Z", "2026-03-01T14:30:00Z"),
            ("2026-03-01T14:30:05", "2026-03-01T14:30:05Z"),
            ("2026-03-01T14:30:05+02:00", "2026-03-01T12:30:05Z"),
            ("90m", "2026-03-08T10:30:00Z"),
            ("1h30min", "2026-03-08T10:30:00Z"),
            ("1w", "2026-03-01T12:00:00Z"),
        ] {
            assert_eq!(read(text).as_deref(), Some(meaning));
        }
        for text in ["", "d", "-1d", "2026-02-30", "yesterday", "4000000000w"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
