//! Stored verdicts: whether offloading pays for a command.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::profile::Profile;
use crate::store::{self, Format};

const FORMAT: Format = Format {
    noun: "verdict",
    version: 1,
    cure: "delete it; the next run makes a new one",
};

/// Whether offloading pays for one command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// The version of this format.
    pub format_version: u32,
    /// Whether it pays.
    pub pays: bool,
    /// Why, in a sentence.
    pub reason: String,
    /// The program keys of the processes that would offload.
    pub warm: Vec<String>,
    /// The [`Profile::id`] that it was judged by.
    pub profile: String,
    /// When, in seconds since 1970.
    pub created: u64,
    /// How many runs it has kept the shim out of.
    pub skipped_runs: u32,
}

impl Verdict {
    /// A verdict reached now.
    pub fn new(pays: bool, reason: String, warm: Vec<String>, profile: &Profile) -> Self {
        let (format_version, created) = (FORMAT.version, store::now());
        Self {
            format_version,
            pays,
            reason,
            warm,
            profile: profile.id(),
            created,
            skipped_runs: 0,
        }
    }

    /// The verdict stored for a command's hash, if there is one.
    pub fn load(hash: &str) -> Result<Option<Self>, Problem> {
        FORMAT.read(&path(hash)?)
    }

    /// Stores it for a command's hash.
    pub fn store(&self, hash: &str) -> Result<(), Problem> {
        let json = serde_json::to_vec_pretty(self)
            .map_err(|error| FORMAT.damaged(hash, &error.to_string()))?;
        store::replace(&path(hash)?, &json)
    }
}

fn path(hash: &str) -> Result<PathBuf, Problem> {
    // Hashes come from traces, and a trace can come from anywhere.
    if hash.is_empty() || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(Problem::new(
            format!("{hash:?} is not a command's hash"),
            "record the trace again",
        ));
    }
    Ok(store::state_dir()?
        .join("verdicts")
        .join(format!("{hash}.json")))
}
