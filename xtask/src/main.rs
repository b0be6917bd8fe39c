//! The project's chores, as `cargo xtask COMMAND`. Each command first installs what it needs.

mod bundle;
mod check;
mod project;
mod setup;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use xshell::cmd;

use project::Project;
use setup::Need;

/// Set up, build, test and pack gpu-offload
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install everything that the tests need (uses sudo for apt)
    Setup,
    /// Build all binaries into target/release
    Build,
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
        Task::Build => build(project, Need::Build),
        Task::Demo { size } => demo(project, size),
        Task::Lint => check::lint(project),
        Task::Test { pytest } => check::test(project, &pytest),
        Task::Bench { words } => bench(project, &words),
        Task::Bundle => build(project, Need::Bundle).and_then(|()| bundle::pack(project)),
    }
}

/// Installs what `need` asks for, then builds the binaries.
fn build(project: &Project, need: Need) -> Result<()> {
    setup::install(project, need)?;
    let sh = &project.shell;
    Ok(cmd!(sh, "cargo build --release --workspace --exclude xtask").run()?)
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
    let python = project.python(name.starts_with("tracer"));
    Ok(python
        .arg(format!("tests/bench/{name}.py"))
        .args(arguments)
        .run()?)
}
