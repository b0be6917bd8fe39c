//! Periods, as the store's dates and the reports see them.

pub use gpu_offload_estimate::{Period, parse_instant};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

const DAY_NS: i64 = 86_400_000_000_000;

/// Whether files of `date` are worth opening. A call lies in the file that was open when it
/// ended, so there is a day of slack.
pub fn concerns(period: Period, date: Date) -> bool {
    let midnight = TimeZone::UTC.to_timestamp(date.into()).ok();
    midnight
        .and_then(|it| i64::try_from(it.as_nanosecond()).ok())
        .is_none_or(|at_ns| {
            at_ns.saturating_add(2 * DAY_NS) > period.since_ns
                && at_ns.saturating_sub(DAY_NS) < period.until_ns
        })
}

/// The date in UTC.
pub fn date_of(at_ns: i64) -> Date {
    TimeZone::UTC
        .to_datetime(Timestamp::from_nanosecond(at_ns.into()).unwrap_or_default())
        .date()
}

/// Such as `2026-03-01T14:30:00Z`.
pub fn timestamp(at_us: i64) -> String {
    Timestamp::from_second(at_us.div_euclid(1_000_000))
        .unwrap_or_default()
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_day_is_looked_for_in_three_dates() {
        let at = |text| parse_instant(text).ok();
        let period = Period::new(at("2026-03-10"), at("2026-03-11")).unwrap();
        let days = (1..=31).filter(|&day| concerns(period, Date::constant(2026, 3, day)));
        assert_eq!(days.collect::<Vec<_>>(), [9, 10, 11]);
    }
}
