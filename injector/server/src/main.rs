//! `gpu-offload-server`: the one process that owns the GPUs for a job. The shim starts it, or else
//! `gpu-offload serve`; nobody runs it by hand.
//!
//! The main thread is the [`listener`]. It gives each client's channel a [`session`] with a thread of
//! its own, and those share the [`gpus`].

mod early;
mod gpus;
mod listener;
mod monitor;
mod server;
mod session;

use std::mem::MaybeUninit;
use std::process::ExitCode;
use std::{env, fs, ptr};

use gpu_offload_common::Problem;
use gpu_offload_protocol::server::{Launch, socket};

fn main() -> ExitCode {
    let argument = env::args().nth(1).unwrap_or_default();
    let Ok(launch) = serde_json::from_str::<Launch>(&argument) else {
        return Problem::new(
            "this program is started by gpu-offload itself",
            "use `gpu-offload serve`",
        )
        .report();
    };
    let Ok(listener) = socket::listen(&launch.address) else {
        return Problem::new(
            "a server with these settings is running already",
            "use that one, or end it first",
        )
        .report();
    };
    reset_signals();
    // Where memory runs out, the kernel should end us and not the program.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    let status = listener::run(listener, launch);
    // SAFETY: it has no preconditions. CUDA's exit handlers would wait for calls that may never end.
    unsafe { libc::_exit(status.into()) }
}

/// Undoes what came from the program, and has a limit on files' sizes give an error.
fn reset_signals() {
    // SAFETY: no handler is installed, and zeroes are an empty set.
    unsafe {
        libc::signal(libc::SIGTERM, libc::SIG_DFL);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::sigprocmask(
            libc::SIG_SETMASK,
            MaybeUninit::zeroed().as_ptr(),
            ptr::null_mut(),
        );
    }
}
