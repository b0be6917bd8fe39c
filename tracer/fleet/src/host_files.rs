//! Sorts a store's files by host. A process's rows may lie in many files, but all are its host's,
//! so hosts can be read independently and no row has to be shuffled.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use gpu_offload_common::Problem;
use gpu_offload_format::host_folder;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::period::{Period, concerns, date_of};
use crate::store::names::{date, partition};
use crate::store::{Fetched, Store, interrupted};
use crate::trace;

/// The names of one host's files, day by day.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostFiles {
    pub days: Vec<Vec<String>>,
}

/// The files that may concern `period`, by host, largest first.
pub async fn sort(
    store: &Store,
    names: Vec<String>,
    period: Period,
) -> Result<Vec<HostFiles>, Problem> {
    let mut hosts = BTreeMap::<String, BTreeMap<Date, Vec<String>>>::new();
    let mut add = |host, date, name| {
        let days = hosts.entry(host).or_default();
        days.entry(date).or_default().push(name);
    };
    let mut loose = Vec::new();
    for name in names {
        match (partition(&name, "host"), date(&name)) {
            (_, Some(date)) if !concerns(period, date) => {}
            (Some(host), Some(date)) => add(host_folder(host), date, name),
            _ => loose.push(name),
        }
    }

    let mut surveyed = store
        .fetch(loose)
        .map_ok(|file| async {
            let surveyed = tokio::task::spawn_blocking(|| survey(file)).await;
            surveyed.map_err(|error| interrupted(&error))
        })
        .try_buffered(std::thread::available_parallelism().map_or(1, usize::from));
    while let Some(file) = surveyed.next().await {
        let (host, date, name) = file?;
        add(host, date, name);
    }

    let files = |days: BTreeMap<_, _>| HostFiles {
        days: days.into_values().collect(),
    };
    let mut sorted: Vec<_> = hosts.into_values().map(files).collect();
    sorted.sort_by_cached_key(|files| std::cmp::Reverse(files.days.iter().flatten().count()));
    Ok(sorted)
}

/// The host and date of a file whose name does not give them. A damaged one is named later.
fn survey(file: Fetched) -> (String, Date, String) {
    let (host, start_ns) = trace::summary(&file)
        .map(|summary| (summary.host, summary.start_ns))
        .unwrap_or_default();
    (host_folder(&host), date_of(start_ns), file.name)
}
