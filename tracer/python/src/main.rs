//! Becomes a command, once its parent has had the chance to let it trace that parent.
//!
//! Under Yama a process may trace its parent only if that names it with `PR_SET_PTRACER`, which takes
//! the child's id. Naming one displaces whoever was named before, as MPI libraries do for their copies.
//! So the parent is told whether there is any need: on the socket that is standard input it gets `y` if
//! access is denied and else `n`, and it answers with a byte when it is ready.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let mut words = std::env::args_os().skip(1);
    let program = words
        .next()
        .filter(|it| it.as_encoded_bytes().starts_with(b"/"));
    let (cause, cure) = match program.map(|it| (await_admission(), it)) {
        Some((Ok(()), program)) => {
            let error = Command::new(&program).args(words).exec();
            let cause = format!("cannot start {}: {error}", program.display());
            (cause, "install gpu-offload again")
        }
        _ => (
            "gpu-offload-admit is only for the Python package".into(),
            "see `gpu-offload --help`",
        ),
    };
    eprintln!("error: {cause}\n  fix: {cure}");
    ExitCode::FAILURE
}

fn await_admission() -> io::Result<()> {
    // Opening its memory takes the same permission as tracing it.
    let memory = File::open(format!("/proc/{}/mem", parent_id()));
    let is_denied = memory.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    let mut parent = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    parent.write_all(if is_denied { b"y" } else { b"n" })?;
    parent.read_exact(&mut [0])
}
