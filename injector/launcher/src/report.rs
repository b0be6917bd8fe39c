//! What a run did, as `--report` writes it. Scripts rely on these keys.

use std::collections::BTreeMap;
use std::io;

use gpu_offload_common::store::{Ending, Sink};
use gpu_offload_common::{Reason, Routine};
use gpu_offload_protocol::{Ledger, Tally};
use serde::{Serialize, Serializer};

/// The whole run, child processes included.
#[derive(Default, Serialize)]
pub struct Report {
    format_version: u32,
    /// Whether the shim was loaded.
    pub injected: bool,
    /// Why calls could not reach the shim or the GPU.
    pub reason: Option<String>,
    /// Calls that ran on the GPU.
    pub calls_gpu: u64,
    /// The program's calls that ran in its own library.
    pub calls_cpu: u64,
    /// The command's time from start to end.
    pub wall_s: Option<f64>,
    /// The longest that a process waited for the GPU to start.
    pub start_up_s: f64,
    /// What was copied to the GPU.
    pub bytes_to_gpu: u64,
    /// What was copied from it.
    pub bytes_from_gpu: u64,
    /// What did not have to be copied, since the GPU had kept it.
    pub bytes_spared: u64,
    /// Why a matrix that repeated could not be kept there.
    pub not_kept: Option<String>,
    /// Every routine that was called.
    pub routines: BTreeMap<String, Line>,
}

/// One routine.
#[derive(Serialize)]
pub struct Line {
    /// Calls that ran on the GPU.
    pub calls_gpu: u64,
    /// The program's calls that ran in its own library.
    pub calls_cpu: u64,
    /// Calls that the library made inside other calls, which are not among those.
    pub calls_nested: u64,
    /// Why `calls_cpu` stayed there.
    #[serde(serialize_with = "by_key")]
    pub reasons: Vec<(Reason, u64)>,
    /// The time of `calls_gpu`.
    pub gpu_s: f64,
    /// Their predicted time.
    pub predicted_gpu_s: f64,
    /// Their predicted time on the CPU.
    pub predicted_cpu_s: f64,
    /// What `--verify` found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<Verified>,
}

/// What `--verify` found for one routine.
#[derive(Serialize)]
pub struct Verified {
    /// Calls that were computed both ways.
    pub calls: u64,
    /// Those whose results disagreed.
    pub disagreements: u64,
    /// The largest relative difference; null in JSON if it is infinite.
    pub largest_difference: f64,
}

fn by_key<S: Serializer>(reasons: &[(Reason, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(reasons.iter().map(|(reason, count)| (reason.key(), count)))
}

impl Report {
    const VERSION: u32 = 1;

    /// The report of a run without the shim.
    pub fn not_injected(reason: String) -> Self {
        Self {
            format_version: Self::VERSION,
            reason: Some(reason),
            ..Self::default()
        }
    }

    /// The report of a run that has ended.
    pub fn of(ledger: &Ledger, wall_s: f64, out_of_reach: Option<String>) -> Self {
        let routines: BTreeMap<_, _> = Routine::all()
            .map(|routine| (routine, Line::of(ledger.tally(routine))))
            .filter(|(_, line)| line.calls_gpu + line.calls_cpu + line.calls_nested > 0)
            .map(|(routine, line)| (routine.to_string(), line))
            .collect();
        let trouble = ledger.trouble.get_if_set();
        Self {
            format_version: Self::VERSION,
            injected: ledger.loaded.get() > 0,
            reason: out_of_reach.or(trouble.map(|why| format!("the GPU could not be used: {why}"))),
            calls_gpu: routines.values().map(|line| line.calls_gpu).sum(),
            calls_cpu: routines.values().map(|line| line.calls_cpu).sum(),
            wall_s: Some(wall_s),
            start_up_s: ledger.start_up_wait_ns.get() as f64 / 1e9,
            bytes_to_gpu: ledger.traffic[0].get(),
            bytes_from_gpu: ledger.traffic[1].get(),
            bytes_spared: ledger.spared_bytes.get(),
            not_kept: ledger.not_kept.get_if_set(),
            routines,
        }
    }

    /// How many calls `--verify` found the two sides to disagree on.
    pub fn disagreements(&self) -> u64 {
        let verified = self
            .routines
            .values()
            .filter_map(|line| line.verified.as_ref());
        verified.map(|it| it.disagreements).sum()
    }

    /// Writes it as JSON. Gives a note if another file had to be kept beside it.
    pub fn write(&self, sink: Sink, succeeded: bool) -> io::Result<Option<String>> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        sink.write(
            json.as_bytes(),
            Ending::of(succeeded, !self.routines.is_empty()),
        )
    }
}

impl Line {
    fn of(tally: &Tally) -> Self {
        let counts = Reason::ALL
            .iter()
            .map(|&reason| (reason, tally.cpu(reason).get()));
        let reasons: Vec<_> = counts
            .filter(|&(reason, count)| count > 0 && reason != Reason::Nested)
            .collect();
        Self {
            calls_gpu: tally.gpu.get(),
            calls_cpu: reasons.iter().map(|(_, count)| count).sum(),
            calls_nested: tally.cpu(Reason::Nested).get(),
            reasons,
            gpu_s: tally.gpu_s.get(),
            predicted_gpu_s: tally.predicted_gpu_s.get(),
            predicted_cpu_s: tally.predicted_cpu_s.get(),
            verified: (tally.verified.get() > 0).then(|| Verified {
                calls: tally.verified.get(),
                disagreements: tally.disagreed.get(),
                largest_difference: f64::from_bits(tally.difference_bits.get()),
            }),
        }
    }
}
