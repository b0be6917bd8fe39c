//! `microbenchmark`: a profile of a card that has no built-in one, from four rates that are quickly measured.

use std::path::{Path, PathBuf};
use std::time::Duration;

use gpu_offload_client::Connection;
use gpu_offload_common::card::Card;
use gpu_offload_common::profile::{self, Profile, Rates};
use gpu_offload_common::{Family, Precision, Problem, Routine, Shape, cgroup, store};

use crate::bench;
use crate::startup::{self, Started};

/// CUDA and the matrices count against a control group that a job may be using too.
const HOST_BYTES: u64 = 2 << 30;
/// Another program's load would be taken for a slow card.
const BUSY_TIMEOUT: Duration = Duration::from_millis(500);

/// Measures with the server in the file `server`, and stores the profile.
pub fn run(server: &Path, cuda_folders: &[PathBuf]) -> Result<(), Problem> {
    let unfit = |why: &str| Problem::new(why, "run `gpu-offload calibrate` when it is idle");
    if cgroup::memory_left() < HOST_BYTES {
        return Err(unfit("this job has too little memory left"));
    }
    let Started {
        mut connection,
        description,
        seconds,
    } = startup::start(server, cuda_folders)?;
    connection.prepare(Some(BUSY_TIMEOUT))?;
    let link_bytes_per_s = bench::link_speed(&mut connection)?;
    let mut rates = || {
        Some(Rates {
            link_bytes_per_s,
            resident_bytes_per_s: bench::resident_speed(&mut connection)?,
            flops: [
                flops(&mut connection, Precision::S)?,
                flops(&mut connection, Precision::D)?,
            ],
        })
    };
    let rates = rates().ok_or_else(|| unfit("the GPU could not keep a matrix of 400 MB"))?;
    let mut profile = Profile::from_rates(&description.gpu, description.memory_bytes, &rates);
    (profile.created, profile.startup_s, profile.exit_s) = (store::now(), seconds, 0.0);
    profile.machine.cuda = description.cuda;
    profile::write(&profile, &Card::installed().microbenchmark_path()?)
}

/// The rate of a product whose inputs are on the GPU already. Copying the result back is included, so
/// the rate is too low. That matters only on a fast card, where copies take most of any call's time.
fn flops(gpu: &mut Connection, precision: Precision) -> Option<f64> {
    const LONG_ENOUGH_S: f64 = 0.01;
    let routine = Routine {
        family: Family::Gemm,
        precision,
    };
    let mut best = 0.0_f64;
    for depth in [2048, 16_384] {
        let shape = Shape::new(routine, b"NN", 1024, 1024, depth);
        let seconds = bench::with_kept_inputs(gpu, shape, 3)?;
        best = best.max(shape.ops() / seconds);
        if seconds > LONG_ENOUGH_S {
            break;
        }
    }
    Some(best)
}
