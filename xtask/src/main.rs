//! The project's chores, as `cargo xtask COMMAND`. Each command first installs what it needs.

mod build;
mod bundle;
mod check;
mod dist;
mod fleet;
mod glibc;
mod project;
mod setup;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use xshell::cmd;

use build::build;
use project::Project;
use setup::Need;

/// Set up, build, test and pack gpu-offload
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install everything that the tests need (uses sudo for apt)
    Setup,
    /// Build the binaries into target/release
    Build {
        /// Also gpu-offload-fleet, which takes far longer than the rest
        #[arg(long)]
        fleet: bool,
    },
    /// Trace, estimate and run a sample NumPy program
    Demo {
        /// The order of its matrices
        #[arg(long, default_value_t = 5000)]
        size: u32,
    },
    /// Run rustfmt, clippy, ruff and mypy
    Lint,
    /// Run the lints and all tests, or only the given end-to-end tests
    Test {
        /// Arguments for pytest, such as tests/estimate
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        pytest: Vec<String>,
    },
    /// Run a benchmark of tests/bench, or list them
    Bench {
        /// The benchmark's name, then its own arguments
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// Pack binaries, tests and benchmarks into one file, for a GPU machine with no Rust
    Bundle,
    /// Make a tarball, a .deb and a wheel in target/dist
    Dist(dist::Options),
    /// Run a Ballista scheduler and two executors on loopback, until Ctrl-C
    Cluster {
        /// The scheduler's port
        #[arg(long, default_value_t = 50050)]
        port: u16,
    },
    /// Run an S3 server on loopback, until Ctrl-C
    S3 {
        /// A folder to copy into its bucket
        folder: Option<PathBuf>,
    },
    /// Install into target/cargo-install with `cargo install --git`, for tests/packages
    #[command(hide = true)]
    InstallFromGit,
    /// Pack the binaries that have been built into target/test-dist, for tests/packages
    #[command(hide = true)]
    PackForTests,
    /// Build the binaries and lay them out for maturin, as `pip install .` does first
    #[command(hide = true)]
    StageWheel,
}

fn main() -> ExitCode {
    let task = Task::parse();
    match Project::open().and_then(|project| perform(&project, task)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn perform(project: &Project, task: Task) -> Result<()> {
    match task {
        Task::Setup => setup::install(project, Need::Tests),
        Task::Build { fleet: false } => build(project, Need::Build),
        Task::Build { fleet: true } => {
            build(project, Need::Build).and_then(|()| fleet::release(project).map(drop))
        }
        Task::Cluster { port } => fleet::cluster(project, port),
        Task::S3 { folder } => fleet::s3(project, folder.as_deref()),
        Task::Demo { size } => demo(project, size),
        Task::Lint => check::lint(project),
        Task::Test { pytest } => check::test(project, &pytest),
        Task::Bench { words } => bench(project, &words),
        Task::Bundle => build(project, Need::Bundle).and_then(|()| bundle::pack(project)),
        Task::PackForTests => dist::for_tests(project),
        Task::StageWheel => build(project, Need::Build)
            .and_then(|()| dist::wheel::stage(project, &dist::everyday_parts(project))),
        Task::InstallFromGit => build::install_from_git(project),
        Task::Dist(options) => {
            build(project, Need::Packages).and_then(|()| dist::for_users(project, &options))
        }
    }
}

fn demo(project: &Project, size: u32) -> Result<()> {
    build(project, Need::Python)?;
    let sh = &project.shell;
    let bin = project.binaries();
    let trace = sh.create_dir("target/demo")?.join("trace.parquet");
    let (python, size) = (project.python_tool("python"), size.to_string());
    let sample = [python.as_str(), "tests/programs/sample.py", &size];

    eprintln!("\n1. Trace the program's BLAS and LAPACK calls (probes need root)");
    let tracer = project.as_root(bin.join("gpu-offload-trace"));
    tracer.arg("-o").arg(&trace).arg("--").args(sample).run()?;

    eprintln!("\n2. Estimate what a GPU would gain");
    cmd!(sh, "{bin}/gpu-offload estimate {trace}").run()?;

    eprintln!("\n3. Run it again, on the GPU if there is one and it pays");
    Ok(cmd!(sh, "{bin}/gpu-offload-inject run {sample...}").run()?)
}

fn bench(project: &Project, words: &[String]) -> Result<()> {
    let mut names = Vec::new();
    for path in project.shell.read_dir("tests/bench")? {
        let is_script = path.extension().is_some_and(|extension| extension == "py");
        if is_script && project.shell.read_file(&path)?.contains("__main__") {
            names.extend(path.file_stem().map(|stem| stem.display().to_string()));
        }
    }
    let Some((name, arguments)) = words.split_first() else {
        println!("{}", names.join("\n"));
        return Ok(());
    };
    if !names.contains(name) {
        bail!(
            "no benchmark is named {name}\nchoose one of: {}",
            names.join(", ")
        );
    }
    build(project, Need::Benchmarks)?;
    if name.starts_with("fleet") {
        fleet::release(project)?;
    }
    let python = project.python(
        ["tracer", "agent", "yardstick"]
            .iter()
            .any(|it| name.starts_with(it)),
    );
    Ok(python
        .arg(format!("tests/bench/{name}.py"))
        .args(arguments)
        .run()?)
}
