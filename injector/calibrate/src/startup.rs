//! What using the GPU at all costs a process.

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

/// The life of a process that starts the GPU, loads cuSOLVER and ends: tearing CUDA down takes time
/// too. The shorter of two, since the first may have to read the libraries from disk.
pub fn measure(backend: &Path) -> Result<f64, Problem> {
    let once = || {
        let began = Instant::now();
        // SAFETY: the process has one thread, so the child may do anything.
        match unsafe { libc::fork() } {
            -1 => {
                let cause = format!(
                    "cannot start a process: {}",
                    std::io::Error::last_os_error()
                );
                return Err(Problem::new(
                    cause,
                    "raise the limit on processes (ulimit -u)",
                ));
            }
            0 => {
                // If starting fails, the parent meets the same failure and reports it.
                if let Ok((gpu, _)) = start(backend, &Settings::default()) {
                    (gpu.warm)(
                        Routine {
                            family: Family::Potrf,
                            precision: Precision::D,
                        },
                        false,
                    );
                }
                std::process::exit(0);
            }
            // SAFETY: it takes no status pointer.
            child => unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) },
        };
        Ok(began.elapsed().as_secs_f64())
    };
    Ok(once()?.min(once()?))
}
