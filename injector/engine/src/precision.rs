//! Computing in the precision that a client was promised.

use std::env;
use std::sync::Mutex;

use gpu_offload_call::NumberType;
use gpu_offload_common::{Precision, Reason};
use gpu_offload_cuda::{Math, Matrix, Result, lock, require};
use gpu_offload_protocol::server::Options;

use crate::job::Job;

/// For 32 and 64 bits, whether products keep every digit, once that is known.
pub struct Exactness(Mutex<[Option<bool>; 2]>);

impl Exactness {
    /// Job scripts set variables that force TF32 or emulation on whatever a handle's mode is.
    pub fn new() -> Self {
        let prefixes = ["NVIDIA_TF32", "CUBLAS_EMULAT", "CUBLAS_FIXEDPOINT"];
        let overrides = |name: &[u8]| prefixes.iter().any(|it| name.starts_with(it.as_bytes()));
        let is_in_doubt = env::vars_os().any(|(name, _)| overrides(name.as_encoded_bytes()));
        Self(Mutex::new([(!is_in_doubt).then_some(true); 2]))
    }

    /// Sets the mode that `options` allow for a job, or declines if it would get a worse one.
    pub fn set_mode(&self, job: &Job, options: Options) -> Result<()> {
        let is_double = job.precision.is_double();
        let math = match is_double {
            false if job.shape.routine.is_level3() && options.tf32 => Math::Tf32,
            true if job.shape.routine.is_level3() && options.emulate_fp64 => Math::EmulatedFp64,
            _ => Math::Native,
        };
        // A cuBLAS that has no emulation refuses the mode, and computes natively.
        if math != Math::Native && job.gpu.set_math(math).is_ok() {
            return Ok(());
        }
        job.gpu.set_math(Math::Native)?;
        let known = &mut lock(&self.0)[usize::from(is_double)];
        let is_exact = known.map_or_else(|| keeps_every_digit(job), Ok)?;
        require(*known.insert(is_exact), Reason::ReducedPrecision)
    }
}

/// Whether a product with the identity gives back numbers that need all their digits.
fn keeps_every_digit(job: &Job) -> Result<bool> {
    const ORDER: usize = 1024;
    let precision = if job.precision.is_double() {
        Precision::D
    } else {
        Precision::S
    };
    let (number, entry) = (NumberType::Float(precision), 1.0 + job.epsilon());
    let square = || Matrix::new(&job.gpu.pool, ORDER, ORDER, number);
    let (a, identity, product) = (square()?, square()?, square()?);
    for (matrix, value) in [(&a, entry), (&identity, 1.0)] {
        job.clear(matrix)?;
        job.fill(&matrix.diagonal(), [value; ORDER])?;
    }
    job.gpu
        .blas
        .gemm(1.0, (&a, b'N'), (&identity, b'N'), 0.0, &product)?;
    Ok(job
        .fetch(&product.diagonal())?
        .iter()
        .all(|it| it.re == entry))
}
