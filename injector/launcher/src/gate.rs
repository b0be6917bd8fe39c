//! Whether a command gets the shim.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, io};

use gpu_offload_common::card::Card;
use gpu_offload_common::policy::CpuTime;
use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::{self, Machine, Profile, Source};
use gpu_offload_common::verdict::{self, Circumstances, Kernel, Verdict};
use gpu_offload_common::{Problem, store};
use serde::Deserialize;

use crate::hashes::Hashes;
use crate::launch::Job;
use crate::{check, say};

/// How the reason begins if that is what closes the gate.
pub const NO_GPU: &str = "no usable GPU";

/// The gate's answer.
pub enum Gate {
    /// The command runs without the shim, for this reason.
    Closed(String),
    /// It runs with the shim.
    Open(Box<Outlook>),
}

/// What is known ahead of a run.
#[derive(Default)]
pub struct Outlook {
    /// The program keys of the processes that should start the GPU at once.
    pub warm: Vec<String>,
    /// The kernels that they should load.
    pub kernels: Vec<Kernel>,
    /// The CPU times that a trace of the command showed.
    pub cpu_times: Vec<CpuTime>,
    /// The time of the traced run, and the time predicted for this one.
    pub walls_s: Option<(f64, f64)>,
    /// The verdict that was stored when the run began, whether or not it still held.
    pub stored: Option<Verdict>,
    /// The profile to judge this run by, if its verdict is to be stored.
    pub profile: Option<Profile>,
    /// What the calibration that routes it was made on, if there is one.
    pub calibrated_on: Option<Machine>,
    /// Or else the name of the built-in profile that does.
    pub built_in: Option<String>,
}

/// What is read of `gpu-offload estimate --json`.
#[derive(Clone, Deserialize)]
pub struct Estimate {
    pays: bool,
    /// False where the trace shows too little to go by.
    conclusive: bool,
    reason: String,
    wall_s: f64,
    predicted_wall_s: f64,
    #[serde(default)]
    warm: Vec<String>,
    #[serde(default)]
    kernels: Vec<Kernel>,
    #[serde(default)]
    cpu_times: Vec<CpuTime>,
    #[serde(default)]
    commands: Vec<String>,
}

impl Estimate {
    /// That of a trace, if there is one that can tell.
    pub fn of(trace: Option<&Path>, level: Level) -> Result<Option<Self>, Problem> {
        let estimate = trace.map(|trace| estimate(trace, level)).transpose()?;
        Ok(estimate.filter(|estimate| estimate.conclusive))
    }
}

/// Decides by the trace's estimate if there is one, and else by the stored verdict, unless it `ignores_stored` ones.
/// Doubts go to `warn`.
pub fn decide(
    job: &Job,
    hashes: &Hashes,
    estimate: Option<Estimate>,
    level: Level,
    ignores_stored: bool,
    warn: impl Fn(String),
) -> Result<Gate, Problem> {
    if let Some(doubt) = estimate.as_ref().and_then(|it| hashes.doubt(&it.commands)) {
        warn(doubt.into());
    }
    if let Some(Estimate {
        pays: false,
        reason,
        ..
    }) = &estimate
    {
        return Ok(Gate::Closed(format!(
            "the trace says so. {reason} To overrule it, leave --trace out and use a higher --level, or --force"
        )));
    }
    if let Err(problem) = check::find_gpu() {
        return Ok(Gate::Closed(format!("{NO_GPU}: {}", problem.cause)));
    }
    let hash = hashes.of_verdict();
    let ignore = |problem: Problem| say(&format!("ignoring the stored verdict: {}", problem.cause));
    let stored = (!ignores_stored).then(|| Verdict::load(hash).map_err(ignore).ok()?);
    let mut outlook = Outlook {
        stored: stored.flatten(),
        ..Outlook::default()
    };
    if let Some(estimate) = estimate {
        (outlook.warm, outlook.kernels) = (estimate.warm, estimate.kernels);
        outlook.cpu_times = estimate.cpu_times;
        outlook.walls_s = Some((estimate.wall_s, estimate.predicted_wall_s));
    } else if let Some(verdict) = outlook.stored.clone().filter(|it| holds(it, job, level)) {
        if !verdict.pays && !verdict.is_learned {
            let counted = Verdict {
                skipped_runs: verdict.skipped_runs + 1,
                ..verdict.clone()
            };
            // If the count cannot be kept, the verdict still lapses with age.
            let _ = counted.store(hash, |stored| *stored != verdict);
            return Ok(Gate::Closed(format!(
                "the stored verdict says so. {} To overrule it, use a higher --level or --force, or delete {}",
                verdict.reason,
                verdict::path(hash)?.display()
            )));
        }
        (outlook.warm, outlook.kernels) = (verdict.warm, verdict.kernels);
        outlook.cpu_times = verdict.cpu_times;
        outlook.walls_s = verdict
            .walls_s
            .filter(|_| verdict.level == Some(level.get()));
    }
    // Read even if it is not needed here, so that a damaged one is refused before the run.
    let (profile, source) = profile::for_this_machine(&Card::installed())?;
    outlook.calibrated_on =
        matches!(source, Source::Calibration(_)).then(|| profile.machine.clone());
    outlook.built_in = (source == Source::BuiltIn).then(|| profile.name.clone());
    outlook.profile = (!ignores_stored).then_some(profile);
    Ok(Gate::Open(Box::new(outlook)))
}

fn holds(verdict: &Verdict, job: &Job, level: Level) -> bool {
    let changed = |path: &Path| {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        // A file that is moved or copied into place may keep an old time of modification.
        u64::try_from(file.mtime().max(file.ctime())).ok()
    };
    let paths = job.words[1..]
        .iter()
        .map(Path::new)
        .chain([job.program.as_path()]);
    let newest_input = paths.filter_map(changed).max().unwrap_or(0);
    let given = Circumstances {
        now: store::now(),
        newest_input,
        calibration: calibration_since(verdict.created),
        level,
    };
    verdict.holds(&given)
}

/// The id of this machine's calibration, if it has changed since `time`. Parsing it every time
/// would slow every launch down.
fn calibration_since(time: u64) -> Option<String> {
    let path = profile::calibration_paths().find(|path| path.exists())?;
    if path.metadata().ok()?.ctime() < time as i64 {
        return None;
    }
    Some(profile::read(&path).ok()??.id())
}

/// Asks the estimator. Reading Parquet here would slow every launch down.
fn estimate(trace: &Path, level: Level) -> Result<Estimate, Problem> {
    const ESTIMATOR: &str = "gpu-offload";
    let sibling = env::current_exe().map(|own| own.with_file_name(ESTIMATOR));
    let unusable = |error: io::Error| {
        Problem::new(
            format!("--trace needs {ESTIMATOR}, which did not answer: {error}"),
            format!("install {ESTIMATOR} beside gpu-offload-inject, from the same release"),
        )
    };
    let output = Command::new(
        sibling
            .ok()
            .filter(|path| path.exists())
            .unwrap_or(ESTIMATOR.into()),
    )
    .args([
        "estimate",
        "--json",
        "--no-store",
        "--level",
        &level.to_string(),
        "--",
    ])
    .arg(trace)
    .stdin(Stdio::null())
    .output()
    .map_err(unusable)?;
    if !output.status.success() {
        let told = Problem::from_stderr(&output.stderr);
        return Err(told.unwrap_or_else(|| unusable(io::Error::other(output.status.to_string()))));
    }
    serde_json::from_slice(&output.stdout).map_err(|error| unusable(error.into()))
}
