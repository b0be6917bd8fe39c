//! Builds the kernel program, for `kernel::OBJECT` to embed.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

const TARGET: &str = "bpfel-unknown-none";

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("error: cannot build the kernel program: {cause}");
            eprintln!("  fix: run `cargo xtask setup`, which installs bpf-linker and rust-src");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<(), Box<dyn std::error::Error>> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tracer-ebpf");
    for input in ["src", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", source.join(input).display());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // `out` is TARGET_DIR/PROFILE/build/PACKAGE/out. All profiles share one build of `core`.
    let target_dir = out.ancestors().nth(4).unwrap_or(&out).join("ebpf");
    let status = Command::new(env::var("CARGO")?)
        .current_dir(&source)
        .args([
            "build",
            "--release",
            "--locked",
            "--features=program",
            "-Zbuild-std=core",
        ])
        .args(["--target", TARGET, "--target-dir"])
        .arg(&target_dir)
        // No `core` ships for this target, and building one is not stable yet.
        .env("RUSTC_BOOTSTRAP", "1")
        .env(
            "CARGO_ENCODED_RUSTFLAGS",
            "--cfg=bpf_target_arch=\"x86_64\"\x1f-Clink-arg=--btf",
        )
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(format!("cargo ended with {status}").into());
    }
    std::fs::copy(
        target_dir.join(TARGET).join("release/program"),
        out.join("program"),
    )?;
    Ok(())
}
