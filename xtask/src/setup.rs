//! Installs what a task needs. Every step first looks whether it has been done.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread::ScopedJoinHandle;

use anyhow::{Context, Result, bail};
use xshell::{Cmd, cmd};

use crate::glibc;
use crate::project::Project;

/// The newest release that links against the LLVM inside Rust 1.95.
const BPF_LINKER: &str = "0.10.4";

/// The tests boot this in an emulator, since CI's own kernel is newer than most users'.
const KERNEL: &str = "linux-image-cloud-amd64";

/// Conda-forge environments, for the libraries that neither Debian nor PyPI has.
const CONDA: [(&str, &[&str]); 2] = [
    (
        "mkl",
        &["python=3.12", "numpy=2.5", "mkl=2026", "libblas=*=*mkl"],
    ),
    ("julia", &["julia=1.12"]),
];

/// What is about to be done.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Build,
    Bundle,
    Packages,
    Python,
    S3,
    Benchmarks,
    Tests,
}

impl Need {
    fn debian_packages(self, project: &Project) -> Vec<&'static str> {
        const PYTHON: &[&str] = &["python3", "python3-venv"];
        const BLAS: &[&str] = &["libopenblas-dev", "gfortran"];
        const BUNDLED: &[&str] = &["libblas-test", "liblapack-test", "r-base-core"];
        const OTHER_BLAS: &[&str] = &["libblas-dev", "liblapack3", "libblis4-openmp", "libgsl-dev"];
        const PROGRAMS: &[&str] = &[
            "octave",
            "elk-lapw",
            "liblapacke-dev",
            "systemd",
            "openmpi-bin",
            "libopenmpi-dev",
            "squashfuse",
            "squashfs-tools",
        ];
        const PACKAGES: &[&str] = &["git", "man-db", "zsh", "fish"];
        // Ubuntu's Chromium only installs a snap, which cannot read the tests' temporary folders.
        // The emulator is for Debian's kernel.
        let on_debian: &[&str] = if is_debian(project) {
            &["chromium", "qemu-system-x86", "busybox"]
        } else {
            &[]
        };
        let groups: &[&[&str]] = match self {
            Need::Build => &[],
            Need::Bundle => &[PYTHON, BLAS, BUNDLED],
            Need::Packages | Need::Python | Need::S3 => &[PYTHON],
            Need::Benchmarks => &[PYTHON, BLAS, &["bpftrace"]],
            Need::Tests => &[
                PYTHON, BLAS, BUNDLED, OTHER_BLAS, PROGRAMS, PACKAGES, on_debian,
            ],
        };
        groups.concat()
    }
}

pub fn install(project: &Project, need: Need) -> Result<()> {
    install_beside(project, need, || Ok(()))
}

/// Installs what compiling needs and then runs `compile`, while all else is installed. That mostly
/// waits for the network and the disk.
pub fn install_beside(
    project: &Project,
    need: Need,
    compile: impl FnOnce() -> Result<()>,
) -> Result<()> {
    // `pip install .` comes here too, for users who have a compiler and no sudo.
    if !["gcc", "g++", "make"].iter().all(|it| project.has(it)) {
        debian(project, &["build-essential"])?;
    }
    std::thread::scope(|scope| {
        let rest = scope.spawn(|| {
            let project = Project::open()?;
            debian(&project, &need.debian_packages(&project))?;
            environments(&project, need)
        });
        let linker = scope.spawn(|| bpf_linker(&Project::open()?));
        rust_source(project)?;
        old_glibc(project)?;
        joined(linker)?;
        compile()?;
        joined(rest)
    })
}

/// The outcome of a thread.
pub fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Without it the binaries are linked against this machine's glibc, which only `dist` minds.
fn old_glibc(project: &Project) -> Result<()> {
    if !project.has("micromamba") {
        return Ok(());
    }
    match conda_environment(project, "glibc", glibc::CONDA) {
        Ok(()) => glibc::configure(project)?,
        Err(error) => eprintln!("linking against this machine's glibc, since: {error:#}"),
    }
    Ok(())
}

fn environments(project: &Project, need: Need) -> Result<()> {
    if matches!(need, Need::Packages | Need::Tests) {
        pip_environment(project, "maturin")?;
    }
    if !matches!(need, Need::Build | Need::Packages) {
        if python_minor_version(project)? < 11 {
            bail!(
                "python3 is older than 3.11, which the pinned NumPy needs\n\
                 put a newer python3 first on PATH"
            );
        }
        pip_environment(project, "main")?;
    }
    if matches!(need, Need::S3 | Need::Tests) {
        conda_environment(project, "seaweedfs", &["seaweedfs=4.18"])?;
    }
    if need != Need::Tests {
        return Ok(());
    }
    if python_minor_version(project)? <= 12 {
        pip_environment(project, "numpy1")?;
    } else {
        eprintln!("NumPy 1.26 has no wheels for Python above 3.12: its tests will be skipped");
    }
    for (name, specs) in CONDA {
        conda_environment(project, name, specs)?;
    }
    if is_debian(project) {
        once(project, "kernel", KERNEL, |prefix| kernel(project, prefix))?;
    }
    Ok(())
}

fn is_debian(project: &Project) -> bool {
    let system = project.shell.read_file("/etc/os-release");
    system.is_ok_and(|system| system.lines().any(|line| line == "ID=debian"))
}

/// Unpacks the image into `prefix`. Installing its package would change how this machine boots.
fn kernel(project: &Project, prefix: &Path) -> Result<()> {
    let sh = &project.shell;
    apt(project).arg("update").ignore_status().run()?;
    let needs = cmd!(sh, "apt-cache depends {KERNEL}").read()?;
    let mut words = needs.split_whitespace();
    let package = words.find(|word| word.starts_with("linux-image-") && *word != KERNEL);
    let package = package.with_context(|| format!("{KERNEL} names no kernel"))?;
    let scratch = sh.create_temp_dir()?;
    let _inside = sh.push_dir(scratch.path());
    cmd!(sh, "apt-get -qq download {package}").run()?;
    sh.create_dir(prefix)?;
    let unpack = "dpkg-deb --fsys-tarfile *.deb | tar -xO --wildcards '*/boot/vmlinuz-*' > \"$0\"";
    Ok(cmd!(sh, "sh -c {unpack} {prefix}/vmlinuz").run()?)
}

fn apt(project: &Project) -> Cmd<'_> {
    project
        .as_root("env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"])
}

fn debian(project: &Project, packages: &[&str]) -> Result<()> {
    if !project.has("apt-get") && !packages.is_empty() {
        eprintln!(
            "This system has no apt. Install its versions of: {}",
            packages.join(" ")
        );
        return Ok(());
    }
    let is_installed = |package: &&str| {
        let format = "${db:Status-Status}";
        let query = cmd!(
            project.shell,
            "dpkg-query --show --showformat {format} {package}"
        );
        query
            .ignore_stderr()
            .read()
            .is_ok_and(|status| status.starts_with("installed"))
    };
    let missing: Vec<_> = packages
        .iter()
        .filter(|package| !is_installed(package))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    // One unreachable third-party source fails the update, and need not fail the installation.
    apt(project).arg("update").ignore_status().run()?;
    let install = apt(project)
        .args(["install", "--yes", "--no-install-recommends"])
        .args(missing);
    Ok(install.ignore_stdout().run()?)
}

fn bpf_linker(project: &Project) -> Result<()> {
    let sh = &project.shell;
    if !project.has("bpf-linker") {
        cmd!(
            sh,
            "cargo install --quiet --locked bpf-linker --version {BPF_LINKER}"
        )
        // It is a thin layer over LLVM, which comes compiled.
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
        .env("CARGO_PROFILE_RELEASE_LTO", "off")
        .env("CARGO_PROFILE_RELEASE_DEBUG", "false")
        .run()?;
    }
    Ok(())
}

/// The kernel program's target has no prebuilt `core`, so it is built from Rust's source.
fn rust_source(project: &Project) -> Result<()> {
    const PLACE: &str = "lib/rustlib/src/rust";
    let sh = &project.shell;
    let sysroot = cmd!(sh, "rustc --print sysroot").read()?;
    let source = Path::new(&sysroot).join(PLACE);
    if source.exists() || cmd!(sh, "rustup component add rust-src").run().is_ok() {
        return Ok(());
    }
    if !project.has("micromamba") {
        bail!(
            "Rust's source is not in {}\ninstall the rust-src component",
            source.display()
        );
    }
    eprintln!("rustup could not add rust-src: taking it from conda-forge");
    let banner = cmd!(sh, "rustc --version").read()?;
    let version = banner.split(' ').nth(1).context("rustc gave no version")?;
    let prefix = Path::new(&sysroot).join("rust-src");
    micromamba(
        project,
        &prefix,
        &["--no-deps", &format!("rust-src={version}")],
    )?;
    sh.create_dir(source.with_file_name(""))?;
    Ok(cmd!(sh, "ln -sfn {prefix}/{PLACE} {source}").run()?)
}

fn python_minor_version(project: &Project) -> Result<u32> {
    let script = "import sys; print(sys.version_info.minor)";
    Ok(cmd!(project.shell, "python3 -c {script}").read()?.parse()?)
}

fn pip_environment(project: &Project, name: &str) -> Result<()> {
    let sh = &project.shell;
    let requirements = format!("tests/envs/{name}.txt");
    once(project, name, &sh.read_file(&requirements)?, |prefix| {
        cmd!(sh, "python3 -m venv {prefix}").run()?;
        Ok(cmd!(
            sh,
            "{prefix}/bin/pip install --quiet --requirement {requirements}"
        )
        .run()?)
    })
}

fn conda_environment(project: &Project, name: &str, specs: &[&str]) -> Result<()> {
    if !project.has("micromamba") {
        eprintln!("micromamba is not on PATH: the tests that need {name} will be skipped");
        return Ok(());
    }
    once(project, name, &specs.join(" "), |prefix| {
        micromamba(project, prefix, specs)
    })
}

/// Makes `prefix` anew from conda-forge.
fn micromamba(project: &Project, prefix: &Path, specs: &[&str]) -> Result<()> {
    // Two at once would fight over the package cache.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let sh = &project.shell;
    sh.remove_path(prefix)?;
    // Its --quiet would hide its errors too.
    let create = cmd!(
        sh,
        "micromamba create -y -p {prefix} -c conda-forge {specs...}"
    );
    Ok(create.ignore_stdout().run()?)
}

/// Runs `make` unless the environment `name` was completed from the same `recipe`.
fn once(
    project: &Project,
    name: &str,
    recipe: &str,
    make: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let prefix = project.environment(name);
    let stamp = prefix.join(".recipe");
    if project.shell.read_file(&stamp).ok().as_deref() != Some(recipe) {
        make(&prefix)?;
        project.shell.write_file(&stamp, recipe)?;
    }
    Ok(())
}
