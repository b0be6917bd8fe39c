//! The four answers that an estimate can give.

use std::fmt;
use std::str::FromStr;

use gpu_offload_common::policy::LEAST_SPEEDUP;
use serde::{Deserialize, Serialize, Serializer};

/// Whether a GPU is worth having for a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It gains at least the [`MinSpeedup`].
    Pays,
    /// It gains less, but `run` still offloads.
    Marginal,
    /// It gains nothing that can be counted on.
    No,
    /// The trace shows too little.
    Unknown,
}

impl Verdict {
    /// That of a workload for which offloading pays.
    pub(crate) fn of_gain(speedup: f64, least: MinSpeedup) -> Self {
        if speedup >= least.0 {
            Self::Pays
        } else {
            Self::Marginal
        }
    }

    /// The word for it in JSON and SQL.
    pub fn key(self) -> &'static str {
        match self {
            Self::Pays => "pays",
            Self::Marginal => "marginal",
            Self::No => "no",
            Self::Unknown => "unknown",
        }
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.key())
    }
}

/// The speed-up below which a gain is marginal.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MinSpeedup(f64);

impl Default for MinSpeedup {
    fn default() -> Self {
        Self(1.3)
    }
}

impl fmt::Display for MinSpeedup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for MinSpeedup {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().trim_end_matches(['x', 'X', '×']).parse().ok();
        let speedup = number.filter(|it: &f64| it.is_finite() && *it >= 1.0);
        speedup.map(Self).ok_or_else(|| {
            format!("give a speed-up of 1 or more, such as 1.5 or 2x; under {LEAST_SPEEDUP} nothing pays")
        })
    }
}
