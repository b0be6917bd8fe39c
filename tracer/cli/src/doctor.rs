//! `gpu-offload doctor`. The tracer and the injector each try their own requirements.

use std::process::ExitCode;

use clap::Args;
use gpu_offload_common::profile::Source;
use gpu_offload_common::{Problem, store};
use serde::{Deserialize, Serialize};

use crate::{machine, output, sibling};

#[derive(Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// One requirement, as the other binaries print it.
#[derive(Deserialize, Serialize)]
struct Check {
    /// The job that needs it.
    #[serde(default)]
    needed_for: String,
    name: String,
    ok: bool,
    detail: String,
    cure: Option<String>,
}

impl Check {
    fn new(name: &str, outcome: Result<String, Problem>) -> Self {
        let (ok, detail, cure) = match outcome {
            Ok(detail) => (true, detail, None),
            Err(problem) => (false, problem.cause, Some(problem.cure)),
        };
        Self {
            needed_for: String::new(),
            name: name.to_owned(),
            ok,
            detail,
            cure,
        }
    }
}

#[derive(Serialize)]
struct Diagnosis {
    format_version: u32,
    ok: bool,
    checks: Vec<Check>,
}

pub fn run(options: &Options) -> Result<ExitCode, Problem> {
    let jobs = [
        ("tracing", checks_of(sibling::TRACER, "--check")),
        (
            "estimating",
            vec![
                Check::new("profile", profile()),
                Check::new("state", state()),
            ],
        ),
        ("offloading", checks_of(sibling::INJECTOR, "check")),
    ];
    let checks = jobs.into_iter().flat_map(|(job, checks)| {
        checks.into_iter().map(move |check| Check {
            needed_for: job.to_owned(),
            ..check
        })
    });
    let checks: Vec<_> = checks.collect();
    let ok = checks.iter().all(|check| check.ok);
    if options.json {
        output::print_json(&Diagnosis {
            format_version: 1,
            ok,
            checks,
        })?;
    } else {
        output::print(&text(&checks))?;
    }
    Ok(if ok {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn checks_of(binary: &str, argument: &str) -> Vec<Check> {
    let output = match sibling::command(binary).arg(argument).output() {
        Ok(output) => output,
        Err(error) => {
            return vec![Check::new(
                binary,
                Err(sibling::cannot_start(binary, &error)),
            )];
        }
    };
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Check>();
    let mut checks: Vec<_> = lines.map_while(Result::ok).collect();
    // A failed check may explain a nonzero status, but not a crash.
    let explained = output.status.code().is_some() && checks.iter().any(|check| !check.ok);
    if checks.is_empty() || !(output.status.success() || explained) {
        let cause = format!(
            "`{binary} {argument}` did not finish its checks ({})",
            output.status
        );
        let cure =
            "run it yourself to see why, and make sure that all three binaries are of one release";
        checks.push(Check::new(binary, Err(Problem::new(cause, cure))));
    }
    checks
}

fn profile() -> Result<String, Problem> {
    let (profile, source) = machine::profile()?;
    if let Some(why) = machine::staleness(&profile, &source) {
        return Err(Problem::new(why, "run `gpu-offload calibrate`"));
    }
    Ok(match source {
        Source::Calibration(path) => format!("this machine's calibration, in {}", path.display()),
        Source::Microbenchmark => format!(
            "one from a brief measurement of {}; `gpu-offload calibrate` makes a closer one",
            profile.name
        ),
        _ => format!(
            "the built-in {}; with a GPU, `gpu-offload calibrate` makes a closer one",
            profile.name
        ),
    })
}

fn state() -> Result<String, Problem> {
    let folder = store::state_dir()?;
    let probe = folder.join(format!(".doctor-{}", std::process::id()));
    store::replace(&probe, b"")?;
    // An empty file that is left behind does no harm.
    let _ = std::fs::remove_file(probe);
    Ok(format!("{} is writable", folder.display()))
}

fn text(checks: &[Check]) -> String {
    let width = checks
        .iter()
        .map(|check| check.name.len())
        .max()
        .unwrap_or(0);
    let mut lines = Vec::new();
    for job in checks.chunk_by(|a, b| a.needed_for == b.needed_for) {
        let state = if job.iter().all(|check| check.ok) {
            "ready"
        } else {
            "not ready"
        };
        lines.push(format!("{}: {state}", job[0].needed_for));
        for Check {
            name,
            ok,
            detail,
            cure,
            ..
        } in job
        {
            lines.push(format!(
                "  {:<4} {name:<width$}  {detail}",
                if *ok { "ok" } else { "FAIL" }
            ));
            let cure = cure.as_deref().filter(|cure| !cure.is_empty());
            lines.extend(cure.map(|cure| format!("       {:<width$}  fix: {cure}", "")));
        }
    }
    lines
        .iter()
        .map(|line| Problem::printable(line) + "\n")
        .collect()
}
