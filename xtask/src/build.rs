//! Building the product, and installing it from a git repository as a user would.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::cmd;

use crate::glibc;
use crate::project::Project;
use crate::setup::{self, Need};

/// The everyday binaries, each named as its package is. The front door comes first.
pub const PROGRAMS: [&str; 3] = ["gpu-offload", "gpu-offload-trace", "gpu-offload-inject"];
/// The shim and the server, which the launcher embeds.
pub const GUESTS: [&str; 2] = ["libgpu_offload_shim.so", "gpu-offload-server"];

/// Builds the binaries, while the rest of what `need` asks for is installed.
pub fn build(project: &Project, need: Need) -> Result<()> {
    setup::install_beside(project, need, || release(project))
}

/// Builds the binaries with the tools that are there.
pub fn release(project: &Project) -> Result<()> {
    // The launcher's build script compiles these, in a profile of their own.
    let guests = ["shim", "server", "engine", "cuda", "verify"];
    let messages = glibc::cargo(project, "build")
        .args(["--release", "--workspace", "--exclude=xtask"])
        .args(guests.map(|name| format!("--exclude=gpu-offload-{name}")))
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    let out_dir = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        Some(PathBuf::from(message["out_dir"].as_str()?))
    };
    let embedded = messages
        .lines()
        .filter_map(out_dir)
        .find(|folder| folder.join(GUESTS[1]).exists())
        .context("the launcher's build script left no shim")?;
    for name in GUESTS {
        let copy = project.binaries().join(name);
        // A running program may have the old file mapped.
        project.shell.remove_path(&copy)?;
        let original = embedded.join(name);
        cmd!(project.shell, "install {original} {copy}")
            .quiet()
            .run()?;
    }
    Ok(())
}

/// Cargo takes the files of its clones never to change, so a clone and the checkout would each be
/// given whatever the other had last compiled.
fn forget_own_crates(project: &Project) -> Result<()> {
    let (sh, target) = (&project.shell, project.target());
    let metadata = cmd!(sh, "cargo metadata --no-deps --format-version=1").read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let names = packages.filter_map(|package| package["name"].as_str());
    let own = Vec::from_iter(
        names
            .filter(|&it| it != "xtask")
            .map(|it| format!("-p{it}")),
    );
    for (own, folder) in [(&own, target.join("guests")), (&own, target.to_owned())] {
        cmd!(sh, "cargo clean --quiet --target-dir {folder} {own...}")
            .quiet()
            .run()?;
    }
    let ebpf = target.join("ebpf");
    cmd!(
        sh,
        "cargo clean --quiet --release --target-dir {ebpf} -pgpu-offload-ebpf"
    )
    .args([
        "--manifest-path=tracer-ebpf/Cargo.toml",
        "--target=bpfel-unknown-none",
    ])
    .quiet()
    .run()?;
    Ok(())
}

/// Runs `cargo install --git` on a repository of the files as they are now, into
/// `target/cargo-install`, and deletes the repository and cargo's clone of it.
pub fn install_from_git(project: &Project) -> Result<()> {
    let sh = &project.shell;
    let scratch = sh.create_temp_dir()?;
    let name = format!("gpu-offload-snapshot-{}", std::process::id());
    let repository = scratch.path().join(&name);
    let git = || {
        // The user's configuration may ask for hooks or signatures.
        cmd!(sh, "git --git-dir={repository} --work-tree=.")
            .args(["-c", "user.name=xtask", "-c", "user.email=xtask@invalid"])
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env_remove("GIT_INDEX_FILE")
            .quiet()
    };
    git().args(["init", "--quiet"]).run()?;
    git().args(["add", "--all"]).run()?;
    git()
        .args(["commit", "--quiet", "--message=Snapshot"])
        .run()?;

    let (root, target) = ("target/cargo-install", project.target());
    sh.remove_path(root)?;
    forget_own_crates(project)?;
    // Without optimisation, so that it shares the dependencies that the Rust tests have compiled.
    let installed = cmd!(sh, "cargo install --quiet --locked --debug --root {root}")
        .arg(format!("--git=file://{}", repository.display()))
        .args(PROGRAMS)
        .env("CARGO_TARGET_DIR", target)
        .run();
    forget_own_crates(project)?;

    let home = sh.var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(std::env::home_dir()?.join(".cargo")));
    let home = home.context("cargo has no home folder")?;
    for folder in ["git/db", "git/checkouts"] {
        for clone in sh.read_dir(home.join(folder)).unwrap_or_default() {
            let clone_name = clone.file_name().unwrap_or_default().to_string_lossy();
            if clone_name.starts_with(&format!("{name}-")) {
                sh.remove_path(&clone)?;
            }
        }
    }
    Ok(installed?)
}
