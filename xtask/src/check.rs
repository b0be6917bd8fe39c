//! Lints and tests. A failed check does not stop the others, so one run shows every fault.
//!
//! Most end-to-end tests leave a core idle, so all that compiles runs beside them, at the lowest
//! priority.

use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xshell::{Cmd, cmd};

use crate::project::Project;
use crate::setup::{self, Need};
use crate::{build, dist, fleet};

/// The end-to-end tests of what [`for_late_tests`] makes, which have to wait for it.
const LATE_TESTS: [&str; 2] = ["tests/fleet", "tests/packages"];

type Check<'a> = (&'static str, Cmd<'a>);

/// How a check went.
struct Finding {
    name: &'static str,
    passed: bool,
    took: Duration,
}

pub fn lint(project: &Project) -> Result<()> {
    setup::install(project, Need::Python)?;
    let mut lints = lints(project);
    lints.push(("clippy (fleet)", fleet::debug(project)));
    conclude(lints.into_iter().map(run).collect())
}

/// Everything, or with `selection` only those end-to-end tests.
pub fn test(project: &Project, selection: &[String]) -> Result<()> {
    let pytest = || project.pytest(true).arg("--durations=5");
    let started = Instant::now();
    build::build(project, Need::Tests)?;
    if !selection.is_empty() {
        let names = |part| selection.iter().any(|word| word.contains(part));
        if names("fleet") || names("packages") {
            fleet::debug(project).run()?;
        }
        if names("packages") {
            dist::wheel::install_with_pip(project)?;
            dist::for_tests(project)?;
            build::install_from_git(project)?;
        }
        return Ok(pytest().args(selection).run()?);
    }
    // It puts the binaries in place again, which no test may be running meanwhile.
    dist::wheel::install_with_pip(project)?;
    let mut findings = vec![Finding {
        name: "set-up and build",
        passed: true,
        took: started.elapsed(),
    }];
    let early = pytest().args(LATE_TESTS.map(|folder| format!("--ignore={folder}")));
    let early = ("end-to-end tests", early.arg("tests"));
    findings.extend(run_beside(early, for_late_tests)?);
    let late = ("later tests", pytest().args(LATE_TESTS));
    findings.extend(run_beside(late, remaining)?);
    conclude(findings)
}

/// Makes what the late tests run. `cargo install` reuses the Rust tests' dependencies.
fn for_late_tests(project: &Project) -> Vec<Check<'_>> {
    let sh = &project.shell;
    vec![
        ("clippy (fleet)", fleet::debug(project)),
        ("packages", cmd!(sh, "cargo xtask pack-for-tests")),
        (
            "Rust tests",
            cmd!(sh, "cargo test --workspace --no-fail-fast"),
        ),
        ("cargo install", cmd!(sh, "cargo xtask install-from-git")),
    ]
}

fn remaining(project: &Project) -> Vec<Check<'_>> {
    let mut checks = lints(project);
    checks.push(("Rust tests (fleet)", fleet::unit_tests(project)));
    checks
}

/// All but the fleet's clippy, which is its build.
fn lints(project: &Project) -> Vec<Check<'_>> {
    let sh = &project.shell;
    let (ruff, mypy) = (project.python_tool("ruff"), project.python_tool("mypy"));
    let ebpf = ["--manifest-path", "tracer-ebpf/Cargo.toml"];
    let bpf = [
        "--target=bpfel-unknown-none",
        "-Zbuild-std=core",
        "--target-dir=target/ebpf",
    ];
    let ebpf_clippy = cmd!(
        sh,
        "cargo clippy {ebpf...} --release --features=program {bpf...} -- -D warnings"
    )
    .env("RUSTC_BOOTSTRAP", "1")
    .env("RUSTFLAGS", r#"--cfg=bpf_target_arch="x86_64""#);
    vec![
        ("rustfmt", cmd!(sh, "cargo fmt --all --check")),
        ("rustfmt (eBPF)", cmd!(sh, "cargo fmt {ebpf...} --check")),
        (
            "clippy",
            cmd!(sh, "cargo clippy --workspace --all-targets -- -D warnings"),
        ),
        ("clippy (eBPF)", ebpf_clippy),
        ("rustfmt (fleet)", fleet::formatting(project)),
        (
            "ruff format",
            cmd!(sh, "{ruff} format --check tests tracer/python"),
        ),
        ("ruff", cmd!(sh, "{ruff} check tests tracer/python")),
        ("mypy", cmd!(sh, "{mypy}")),
    ]
}

/// Runs `tests`, and the `others` in the background meanwhile.
fn run_beside(tests: Check<'_>, others: fn(&Project) -> Vec<Check<'_>>) -> Result<Vec<Finding>> {
    std::thread::scope(|scope| {
        let others = scope.spawn(|| {
            let project = Project::open()?;
            let findings = others(&project).into_iter().map(run_in_background);
            anyhow::Ok(Vec::from_iter(findings))
        });
        let mut findings = vec![run(tests)];
        findings.extend(setup::joined(others)?);
        Ok(findings)
    })
}

fn run((name, command): Check<'_>) -> Finding {
    timed(name, || Ok(command.run()?))
}

/// Its output is held back until it ends, so as not to be mixed with that of the tests.
fn run_in_background((name, command): Check<'_>) -> Finding {
    let (line, command) = (command.to_string(), Command::from(command));
    let mut nice = Command::new("nice");
    nice.args(["-n", "19"])
        .arg(command.get_program())
        .args(command.get_args())
        .envs(
            command
                .get_envs()
                .filter_map(|(key, value)| Some((key, value?))),
        )
        .current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    timed(name, || {
        let output = nice.output()?;
        let heading = format!("\n$ {line}\n");
        let shown = [heading.as_bytes(), &output.stderr, &output.stdout].concat();
        std::io::stderr().write_all(&shown)?;
        ensure!(output.status.success(), "`{line}`: {}", output.status);
        Ok(())
    })
}

fn timed(name: &'static str, check: impl FnOnce() -> Result<()>) -> Finding {
    let started = Instant::now();
    let passed = check().map_err(|error| eprintln!("{error:#}")).is_ok();
    let took = started.elapsed();
    Finding { name, passed, took }
}

fn conclude(findings: Vec<Finding>) -> Result<()> {
    eprintln!();
    for Finding { name, passed, took } in &findings {
        let outcome = if *passed { "ok" } else { "FAILED" };
        eprintln!("{name:<20}{outcome:<8}{:>4} s", took.as_secs());
    }
    let failed = findings.iter().filter(|finding| !finding.passed);
    let failed: Vec<_> = failed.map(|finding| finding.name).collect();
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}
