//! Periods, as the store's dates and the reports see them.

use chrono::{DateTime, NaiveDate, NaiveTime, SecondsFormat};
pub use gpu_offload_estimate::{Period, parse_instant};

const DAY_NS: i64 = 86_400_000_000_000;

/// Whether files of `date` are worth opening. A call lies in the file that was open when it
/// ended, so there is a day of slack.
pub fn concerns(period: Period, date: NaiveDate) -> bool {
    let midnight = date.and_time(NaiveTime::MIN).and_utc();
    midnight.timestamp_nanos_opt().is_none_or(|at_ns| {
        at_ns.saturating_add(2 * DAY_NS) > period.since_ns
            && at_ns.saturating_sub(DAY_NS) < period.until_ns
    })
}

/// Such as `2026-03-01T14:30:00Z`.
pub fn timestamp(at_us: i64) -> String {
    let at = DateTime::from_timestamp_micros(at_us).unwrap_or_default();
    at.to_rfc3339_opts(SecondsFormat::Secs, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_day_is_looked_for_in_three_dates() {
        let at = |text| parse_instant(text).ok();
        let period = Period::new(at("2026-03-10"), at("2026-03-11")).unwrap();
        let days = (1..=31)
            .filter(|&day| concerns(period, NaiveDate::from_ymd_opt(2026, 3, day).unwrap()));
        assert_eq!(days.collect::<Vec<_>>(), [9, 10, 11]);
    }
}
