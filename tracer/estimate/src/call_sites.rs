//! The places in the program whose calls cost most.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::workload::Workload;

/// One of them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Site {
    /// Empty if it is unknown.
    pub function: String,
    /// The source file, or without debug information the program or library.
    pub file: String,
    /// None without debug information.
    pub line: Option<u32>,
    /// The traced time of its calls, added up over threads.
    pub seconds: f64,
}

/// Longest first.
pub(crate) fn call_sites(workload: &Workload) -> Vec<Site> {
    let mut sums = BTreeMap::<_, f64>::new();
    for site in workload.traces.iter().flat_map(|it| &it.summary.call_sites) {
        *sums
            .entry((&site.file, site.line, &site.function))
            .or_default() += site.duration_ns as f64 * 1e-9;
    }
    let mut sites =
        Vec::from_iter(
            sums.into_iter()
                .map(|((file, line, function), seconds)| Site {
                    function: function.clone(),
                    file: file.clone(),
                    line: Some(line).filter(|&it| it > 0),
                    seconds,
                }),
        );
    sites.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    sites
}
