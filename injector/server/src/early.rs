//! Getting ready ahead of the first call. CUDA loads a kernel when it is first used, so the server
//! makes small calls, as a client of its own.

use std::io::{self, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use gpu_offload_client::Connection;
use gpu_offload_common::verdict::Kernel;
use gpu_offload_common::{Problem, Reason, Routine};
use gpu_offload_protocol::server::{Description, Refusal, socket};

use crate::server::Server;

/// What most programs use, with or without vectors.
const COMMON: [(&str, bool); 7] = [
    ("dgemm", false),
    ("dsyrk", false),
    ("dpotrf", false),
    ("dgesv", false),
    ("dgeqrf", false),
    ("dsyevd", true),
    ("dgesdd", true),
];

/// The right to load kernels ahead. One has it at a time, since a pool's workers would all ask for the same.
pub struct Loader(&'static Server);

impl Loader {
    pub fn claim(server: &'static Server) -> Option<Self> {
        (!server.is_loading.swap(true, SeqCst)).then(|| Self(server))
    }

    /// Loads them in the background. Whatever is wrong will be met again, and reported, by the first real call.
    pub fn load(self, kernels: Vec<Kernel>) {
        let _ = thread::Builder::new().spawn(move || {
            let loader = self;
            warm_up(
                loader.0,
                kernels.iter().map(|it| (it.routine.as_str(), it.vectors)),
            )
        });
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        self.0.is_loading.store(false, SeqCst);
    }
}

/// Starts a GPU for `gpu-offload serve`, and says so. If that fails, the process ends.
pub fn start_standing(server: &'static Server) {
    thread::spawn(|| match warm_up(server, COMMON.into_iter()) {
        Ok(it) => {
            _ = writeln!(
                io::stderr(),
                "gpu-offload: serving {} ({}); Ctrl-C stops that",
                it.gpu,
                it.cuda
            )
        }
        Err(refusal) => {
            Problem::from(refusal).report();
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(1) }
        }
    });
}

fn warm_up<'a>(
    server: &Server,
    kernels: impl Iterator<Item = (&'a str, bool)>,
) -> Result<Description, Refusal> {
    let connected = socket::fetch(&server.launch.address, Duration::MAX)
        .and_then(|(file, pid)| Connection::new(&file, pid));
    let mut connection = connected.or(Err(Reason::HostMemory))?;
    let description = connection.prepare(None)?;
    for (name, vectors) in kernels {
        Routine::from_name(name).inspect(|&routine| connection.load_kernels(routine, vectors));
    }
    Ok(description)
}
