//! The project's other two binaries.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use gpu_offload_common::Problem;

pub const INJECTOR: &str = "gpu-offload-inject";
pub const TRACER: &str = "gpu-offload-trace";

/// The binary called `name`: the one beside this one, or else the one on PATH.
pub fn command(name: &str) -> Command {
    let beside = std::env::current_exe()
        .ok()
        .map(|path| path.with_file_name(name));
    Command::new(
        beside
            .filter(|path| path.exists())
            .unwrap_or_else(|| name.into()),
    )
}

pub fn cannot_start(name: &str, error: &io::Error) -> Problem {
    let cure = format!("install {name} in the same folder as gpu-offload, or on PATH");
    Problem::new(format!("cannot start {name}: {error}"), cure)
}

/// Replaces this process by the injector, so that streams, signals and the status are its own.
/// Returns only if that fails.
pub fn become_injector(arguments: impl IntoIterator<Item = OsString>) -> Problem {
    cannot_start(INJECTOR, &command(INJECTOR).args(arguments).exec())
}
