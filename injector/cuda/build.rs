//! Compiles the kernels to PTX, for `kernels` to embed.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

/// Pascal. The driver compiles its PTX for every later card too.
const FLAGS: &str = "-Ctarget-cpu=sm_60\x1f-Ctarget-feature=+ptx63";

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("error: cannot build the GPU kernels: {cause}");
            eprintln!("  fix: run `cargo xtask setup`, which installs rust-src");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<(), Box<dyn Error>> {
    let source = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../kernels");
    println!("cargo::rerun-if-changed={}", source.display());
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let ptx = out.join("kernels.ptx");
    // `out` is TARGET_DIR/PROFILE/build/PACKAGE/out. All profiles share one build of `core`.
    let target_dir = out.ancestors().nth(4).unwrap_or(&out).join("kernels");
    let cargo = |command: &str, more: &[&str]| -> Result<(), Box<dyn Error>> {
        let status = Command::new(env::var("CARGO")?)
            .current_dir(&source)
            .args([
                command,
                "--release",
                "--locked",
                "--package=gpu-offload-kernels",
            ])
            .args(["--target=nvptx64-nvidia-cuda", "--target-dir"])
            .arg(&target_dir)
            .args(more)
            // Building `core`, and a kernel's calling convention, are not stable yet.
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_ENCODED_RUSTFLAGS", FLAGS)
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .status()?;
        let failure = || format!("cargo {command} ended with {status}").into();
        status.success().then_some(()).ok_or_else(failure)
    };
    // Cargo does not know of the PTX, and would not notice that it is missing.
    cargo("clean", &[])?;
    let emit = format!("--emit=asm={}", ptx.display());
    let inline_all = "-Cllvm-args=-inline-threshold=100000";
    cargo(
        "rustc",
        &[
            "-Zbuild-std=core",
            "--",
            "-Ccodegen-units=1",
            inline_all,
            &emit,
        ],
    )?;
    match fs::read_to_string(&ptx)?
        .lines()
        .find(|line| line.contains(".func"))
    {
        Some(line) => Err(format!("a kernel must call no function, but there is `{line}`").into()),
        None => Ok(()),
    }
}
