//! Lints and tests. A failed check does not stop the others, so one run shows every fault.

use std::time::Instant;

use anyhow::{Result, ensure};
use xshell::{Cmd, cmd};

use crate::project::Project;
use crate::setup::{self, Need};

type Check<'a> = (&'static str, Cmd<'a>);

pub fn lint(project: &Project) -> Result<()> {
    setup::install(project, Need::Python)?;
    run_all(lints(project))
}

/// Everything, or with `selection` only those end-to-end tests.
pub fn test(project: &Project, selection: &[String]) -> Result<()> {
    crate::build(project, Need::Tests)?;
    let pytest = project
        .python(true)
        .args(["-m", "pytest", "-c", "tests/pytest.ini"]);
    let pytest = pytest.args(["-p", "no:cacheprovider", "--durations=5"]);
    if !selection.is_empty() {
        return Ok(pytest.args(selection).run()?);
    }
    let mut checks = lints(project);
    checks.push((
        "Rust tests",
        cmd!(project.shell, "cargo test --workspace --no-fail-fast"),
    ));
    checks.push(("end-to-end tests", pytest.arg("tests")));
    run_all(checks)
}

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
        ("ruff format", cmd!(sh, "{ruff} format --check tests")),
        ("ruff", cmd!(sh, "{ruff} check tests")),
        ("mypy", cmd!(sh, "{mypy}")),
    ]
}

fn run_all(checks: Vec<Check<'_>>) -> Result<()> {
    let mut summary = String::new();
    let mut failed = Vec::new();
    for (name, command) in checks {
        let started = Instant::now();
        let outcome = match command.run() {
            Ok(()) => "ok",
            Err(error) => {
                eprintln!("{error}");
                failed.push(name);
                "FAILED"
            }
        };
        summary += &format!(
            "{name:<18}{outcome:<8}{:>4} s\n",
            started.elapsed().as_secs()
        );
    }
    eprint!("\n{summary}");
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}
