//! Starting a server that no other program shares, and what that costs.

use std::path::{Path, PathBuf};
use std::time::Instant;

use gpu_offload_client::{Connection, Finder};
use gpu_offload_common::{Family, Precision, Problem, Routine};
use gpu_offload_protocol::server::{Description, Refusal};

/// A server that is ready.
pub struct Started {
    pub connection: Connection,
    pub description: Description,
    /// How long that took.
    pub seconds: f64,
}

/// Starts the server in the file `program` twice, since the first may have to read CUDA from disk.
pub fn start(program: &Path, cuda_folders: &[PathBuf]) -> Result<Started, Problem> {
    let once = |name| {
        let finder = Finder::new(program, cuda_folders.into(), std::process::id())?;
        launch(finder.private(name)).map_err(|refusal| {
            let Problem { cause, cure } = refusal.into();
            Problem::new(
                cause,
                format!("{cure}; `estimate` needs no GPU, as it has built-in profiles"),
            )
        })
    };
    let first = once("first")?;
    let first_s = first.seconds;
    first.connection.close_and_wait();
    let second = once("second")?;
    Ok(Started {
        seconds: second.seconds.min(first_s),
        ..second
    })
}

fn launch(mut finder: Finder) -> Result<Started, Refusal> {
    let began = Instant::now();
    let mut connection = finder.find_or_start()?;
    let description = connection.prepare(None)?;
    // Nearly every routine needs these of cuSOLVER and cuBLAS, so they count as start-up.
    for family in [Family::Potrf, Family::Gemm] {
        connection.load_kernels(
            Routine {
                family,
                precision: Precision::D,
            },
            false,
        );
    }
    Ok(Started {
        connection,
        description,
        seconds: began.elapsed().as_secs_f64(),
    })
}
