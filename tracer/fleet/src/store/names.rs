//! What the names of files and folders say.

use jiff::civil::Date;

use crate::period::{Period, concerns};

/// The value of a folder such as `host=node7` in a file's name.
pub fn partition<'a>(name: &'a str, key: &str) -> Option<&'a str> {
    let mut folders = name.rsplit('/').skip(1);
    folders.find_map(|folder| folder.strip_prefix(key)?.strip_prefix('='))
}

pub fn date(name: &str) -> Option<Date> {
    partition(name, "date")?.parse().ok()
}

/// Whether a folder, whose name ends in a slash, need not even be listed.
pub fn lies_outside(folder: &str, period: Period) -> bool {
    date(folder).is_some_and(|date| !concerns(period, date))
}

/// The agent gives a dot to what is not finished.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.')
}

pub fn is_parquet(name: &str) -> bool {
    name.ends_with(".parquet")
}
