//! Builds the shim and the server, which the launcher embeds.
//!
//! Stable cargo cannot depend on another package's `cdylib` or program, so a nested cargo builds them.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PACKAGES: [&str; 2] = ["gpu-offload-shim", "gpu-offload-server"];
const FILES: [&str; 2] = ["libgpu_offload_shim.so", "gpu-offload-server"];

/// What the two are built from, relative to the workspace.
const SOURCES: [&str; 15] = [
    "Cargo.lock",
    "Cargo.toml",
    "common",
    "injector/call",
    "injector/client",
    "injector/cuda",
    "injector/engine",
    "injector/kernels",
    "injector/nvml",
    "injector/router",
    "injector/server",
    "injector/shim",
    "injector/stub",
    "injector/protocol",
    "injector/verify",
];

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

/// Builds them and returns the folder that holds them.
fn build(workspace: &Path, out: &Path) -> PathBuf {
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE-HASH/out. The outer cargo has locked TARGET/PROFILE.
    let target_dir = out.ancestors().nth(4).unwrap_or(out).join("guests");
    let (profile, folder) = match variable("PROFILE").as_str() {
        "release" => ("guest", "guest"),
        _ => ("dev", "debug"),
    };
    let status = Command::new(variable("CARGO"))
        .current_dir(workspace)
        .args(["build", "--profile", profile])
        .args(PACKAGES.iter().flat_map(|package| ["--package", package]))
        .env("CARGO_TARGET_DIR", &target_dir)
        .env_remove("CARGO_BUILD_TARGET")
        .env_remove("CARGO_BUILD_BUILD_DIR")
        .status()
        .expect("cargo can be started");
    assert!(status.success(), "building {PACKAGES:?} failed");
    target_dir.join(folder)
}

fn main() {
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    let out = PathBuf::from(variable("OUT_DIR"));
    for source in SOURCES {
        let path = workspace.join(source);
        println!("cargo::rerun-if-changed={}", path.display());
    }
    println!("cargo::rerun-if-env-changed=RUSTC_WORKSPACE_WRAPPER");

    // Clippy links nothing, so it need not wait for them.
    let linting = env::var("RUSTC_WORKSPACE_WRAPPER").is_ok_and(|tool| tool.contains("clippy"));
    let built = (!linting).then(|| build(&workspace, &out));
    let mut hasher = DefaultHasher::new();
    for name in FILES {
        let bytes = built.as_ref().map_or_else(Vec::new, |folder| {
            fs::read(folder.join(name)).expect("it was built")
        });
        hasher.write(&bytes);
        fs::write(out.join(name), bytes).expect("OUT_DIR is writable");
    }
    println!("cargo::rustc-env=GUESTS_HASH={:016x}", hasher.finish());
}
