//! Sizes, durations and folders, as people type them.

use std::path::{Component, Path};
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// A number of bytes, such as `8m`, `1.5G`, `1MiB` or `8Gi`. Every unit is a power of 1024.
pub fn size(text: &str) -> Option<u64> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text.trim())
        .ok()
}

/// A time above zero, such as `500ms`, `5min` or `1h30m`. A bare number is of seconds.
pub fn duration(text: &str) -> Option<Duration> {
    const CENTURY: Duration = Duration::from_secs(3_200_000_000);
    let text = text.trim().to_lowercase();
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text
            .parse::<Span>()
            .ok()?
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .ok()?
            .try_into()
            .ok(),
    };
    duration.filter(|it| !it.is_zero() && *it <= CENTURY)
}

/// Refuses what would be a folder of the present one, but was surely meant otherwise.
pub fn local_path(path: &Path) -> Result<(), &'static str> {
    match path.components().next() {
        Some(Component::Normal(first)) if first.as_encoded_bytes().starts_with(b"~") => {
            Err("only a shell knows what ~ stands for, so write the whole path")
        }
        Some(Component::Normal(first)) if first.as_encoded_bytes().contains(&b':') => Err(
            "write a bucket as s3://BUCKET/PREFIX, and ./ before a folder with a colon in its name",
        ),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_are_read() {
        for text in ["1.5G", "1536m", "1536 MiB", "1.5gb", "1.5Gi", "1610612736"] {
            assert_eq!(size(text), Some(3 << 29), "{text}");
        }
        for text in [
            "1h30m",
            "1h 30min",
            "90m",
            "1.5H",
            "5400",
            " 5400s",
            "5400000ms",
        ] {
            assert_eq!(duration(text), Some(Duration::from_secs(5400)), "{text}");
        }
        assert_eq!(duration("1w1d"), duration("192h"));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in [
            "", "G", "-1", "nan", "inf", "1e300", "1X", "1GG", "1 é", "2 %",
        ] {
            assert_eq!((size(text), duration(text)), (None, None), "{text}");
        }
        for (path, is_local) in [
            ("s3:/bucket", false),
            ("s3:bucket", false),
            ("~/traces", false),
            ("./a:b", true),
            ("/a/~", true),
        ] {
            assert_eq!(local_path(path.as_ref()).is_ok(), is_local, "{path}");
        }
    }
}
