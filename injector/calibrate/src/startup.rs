//! What using the GPU at all costs a process.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Instant;

use gpu_offload_call::backend::{Description, Interface, Settings, Start};
use gpu_offload_common::{Family, Precision, Problem, Routine};

pub fn start(
    backend: &Path,
    settings: &Settings,
) -> Result<(&'static Interface, Description), Problem> {
    let interface = Interface::load(backend).map_err(|cause| {
        Problem::new(
            cause,
            "set GPU_OFFLOAD_HOME to a folder from which libraries may be loaded",
        )
    })?;
    match (interface.start)(settings) {
        Start::Ready(description) => Ok((interface, description)),
        Start::Failed(failure) => Err(Problem::new(
            failure.cause.as_str(),
            format!(
                "{}; `estimate` needs no GPU, as it has built-in profiles",
                failure.cure.as_str()
            ),
        )),
    }
}

/// Loads what nearly every routine needs of cuSOLVER and cuBLAS, which counts as start-up.
pub fn load_common_kernels(gpu: &Interface) {
    for family in [Family::Potrf, Family::Gemm] {
        let precision = Precision::D;
        (gpu.warm)(Routine { family, precision }, false);
    }
}

/// The life of a process that starts the GPU, loads the common kernels and ends.
pub struct Startup {
    pub whole_s: f64,
    /// The part that goes to tearing CUDA down.
    pub exit_s: f64,
}

/// The shorter of two lives, since the first may have to read the libraries from disk.
pub fn measure(backend: &Path) -> Result<Startup, Problem> {
    let once = || {
        live(backend).map_err(|error| {
            Problem::new(
                format!("cannot start a process: {error}"),
                "raise the limits on processes and open files (ulimit -u, ulimit -n)",
            )
        })
    };
    let shorter = |a: &Startup, b: &Startup| a.whole_s.total_cmp(&b.whole_s);
    Ok(std::cmp::min_by(once()?, once()?, shorter))
}

fn live(backend: &Path) -> io::Result<Startup> {
    let (mut reader, mut writer) = io::pipe()?;
    let began = Instant::now();
    // SAFETY: the process has one thread, so the child may do anything.
    let child = unsafe { libc::fork() };
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    if child == 0 {
        // If starting fails, the parent meets the same failure and reports it.
        if let Ok((gpu, _)) = start(backend, &Settings::default()) {
            load_common_kernels(gpu);
            let _ = writer.write_all(&began.elapsed().as_secs_f64().to_ne_bytes());
        }
        std::process::exit(0);
    }
    drop(writer);
    // SAFETY: it takes no status pointer.
    unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
    let (whole_s, mut ready) = (began.elapsed().as_secs_f64(), [0; size_of::<f64>()]);
    let told = reader.read_exact(&mut ready);
    Ok(Startup {
        whole_s,
        exit_s: told.map_or(0.0, |()| whole_s - f64::from_ne_bytes(ready)),
    })
}
