//! Making one call on a started GPU, in the precision that it was promised.

use gpu_offload_call::{Call, OwnedCall};
use gpu_offload_common::{Family, Precision, Reason, Routine, Shape};

use crate::cuda::Math;
use crate::fault::{Fault, Result, require};
use crate::gpu::Gpu;
use crate::job::Job;
use crate::routines;

impl Gpu {
    /// Makes a call, or says why not.
    pub fn run(&mut self, call: &Call) -> std::result::Result<(), Reason> {
        let shape = call.shape();
        let screened = require(shape.is_served(), Reason::UnsupportedOption)
            .and(require(!call.is_trivial(), Reason::NothingToCompute))
            .and(require(!self.broken, Reason::GpuError));
        let _current = screened
            .and_then(|()| self.context.enter())
            .map_err(Fault::reason)?;
        let result = self.run_in_context(call);
        // An error that the stream still reports is one that every later call would meet.
        self.broken = result.is_err() && self.stream.finish().is_err();
        if result == Err(Reason::OutOfMemory.into()) {
            self.pool.trim();
        }
        result.map_err(Fault::reason)
    }

    fn run_in_context(&mut self, call: &Call) -> Result<()> {
        let routine = call.shape().routine;
        let math = match routine.precision.is_double() {
            false if routine.has_cblas() && self.settings.tf32 => Math::Tf32,
            true if routine.has_cblas() && self.settings.emulate_fp64 => Math::EmulatedFp64,
            _ => Math::Native,
        };
        // A cuBLAS that has no emulation refuses the mode, and computes natively.
        if math == Math::Native || self.blas.set_math(math).is_err() {
            require(self.is_exact(routine.precision)?, Reason::ReducedPrecision)?;
            return Job::run(self, call, routines::run);
        }
        let result = Job::run(self, call, routines::run);
        if self.blas.set_math(Math::Native).is_err() {
            self.exact = [Some(false); 2];
        }
        result
    }

    /// Whether a product with the identity gives back numbers that need all their digits.
    fn is_exact(&mut self, precision: Precision) -> Result<bool> {
        const ORDER: usize = 1024;
        let wide = precision.is_double();
        if let Some(known) = self.exact[usize::from(wide)] {
            return Ok(known);
        }
        let (precision, step) = if wide {
            (Precision::D, f64::EPSILON)
        } else {
            (Precision::S, f32::EPSILON.into())
        };
        let shape = Shape::typical(
            Routine {
                family: Family::Gemm,
                precision,
            },
            false,
            ORDER as u64,
        );
        let product = OwnedCall::zeroed(shape, false).ok_or(Reason::HostMemory)?;
        let [a, b, c] = ["a", "b", "c"].map(|name| product.call().view(name));
        for i in 0..ORDER {
            a.set(i, i, 1.0 + step);
            b.set(i, i, 1.0);
        }
        Job::run(self, product.call(), routines::run)?;
        Ok(*self.exact[usize::from(wide)].insert(c.diagonal().eq(a.diagonal())))
    }
}
