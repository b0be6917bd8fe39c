//! A change of basis that keeps a matrix's eigenvalues and hides its structure from cuSOLVER.

use gpu_offload_cuda::{Matrix, Result};
use gpu_offload_verify::equations::probe;

use crate::job::Job;

/// The Householder reflection H in a fixed pseudo-random direction. It is its own inverse.
pub struct Reflection {
    direction: Matrix,
    weight: f64,
}

impl Reflection {
    pub fn new(job: &Job, order: usize) -> Result<Self> {
        // The vector continues the probe's pseudo-random sequence, so it is independent of the probe.
        // Multiples of 1/4 are exact in 32 bits too, so the weight fits the vector on the device.
        let entries = probe(2 * order).skip(order);
        let entries: Vec<_> = entries.map(|it| (4.0 * it.re).round() / 4.0).collect();
        Ok(Self {
            weight: -2.0 / entries.iter().map(|entry| entry * entry).sum::<f64>(),
            direction: job.send(entries, job.own())?,
        })
    }

    /// Replaces A by H A H.
    pub fn transform(&self, job: &Job, a: &Matrix) -> Result<()> {
        self.apply(job, a)?;
        let image = job.product((a, b'N'), &self.direction)?;
        (job.gpu.blas).gemm(self.weight, (&image, b'N'), (&self.direction, b'C'), 1.0, a)
    }

    /// Replaces V by H V, which turns eigenvectors of H A H into those of A.
    pub fn apply(&self, job: &Job, v: &Matrix) -> Result<()> {
        let along = job.product((v, b'C'), &self.direction)?;
        (job.gpu.blas).gemm(self.weight, (&self.direction, b'N'), (&along, b'C'), 1.0, v)
    }
}
