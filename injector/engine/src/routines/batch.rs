//! gemm_batch and gemm_batch_strided. On the device, the members' matrices stand side by side.

use std::ops::Range;

use gpu_offload_call::Part::Whole;
use gpu_offload_call::RemoteArray;
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Matrix, Result, require};

use crate::job::Job;
use crate::link::arrive;

/// While the GPU computes one part of a batch, the next arrives and the last leaves.
const PARTS: usize = 8;

/// One argument of all members.
struct Operand {
    /// Each member's matrix, or just one if all share it.
    host: RemoteArray,
    members: usize,
    device: Matrix,
}

pub fn run(job: &Job) -> Result<()> {
    let (call, count) = (job.call, job.shape.batch as usize);
    let (alpha, beta) = (call.scalar("alpha"), call.scalar("beta"));
    require(alpha.is_finite() && beta.is_finite(), Reason::NotFinite)?;
    let [a, b, c] = ["a", "b", "c"].map(|name| Operand::new(job, name));
    let (a, b, c) = (a?, b?, c?);
    require(c.members == count, Reason::Aliased)?;
    let inputs = &[&a, &b, &c][..2 + usize::from(job.call.reads("c"))];
    job.prepare_output("c", Whole)?;
    job.gpu.stream.finish()?;

    let size = count.div_ceil(PARTS);
    let parts = (0..count)
        .step_by(size)
        .map(|start| start..count.min(start + size));
    let send = |part: Range<usize>| {
        let unsent = inputs.iter().filter(|input| part.start < input.members);
        let blocks = unsent.map(|input| input.of(&part));
        let sending =
            Vec::from_iter(blocks.map(|(host, device)| job.operands.upload(host, Whole, &device)));
        (part, sending)
    };
    let mut storing = Vec::new();
    for (part, sending) in parts.map(send).collect::<Vec<_>>() {
        arrive(sending)?;
        let [a, b, result] = [&a, &b, &c].map(|operand| operand.of(&part).1);
        job.gpu
            .blas
            .gemm_batch(part.len(), [alpha, beta], [&a, &b, &result], job.shape)?;
        storing.push(job.start_storing(&result, Whole, c.of(&part).0)?);
    }
    arrive(storing)
}

impl Operand {
    fn new(job: &Job, name: &str) -> Result<Self> {
        let (host, members) = (job.call.array(name), job.call.members(name));
        Ok(Self {
            host,
            members,
            device: job.matrix(host.rows(), host.cols())?,
        })
    }

    /// These members' matrices, or the one that all share.
    fn of(&self, members: &Range<usize>) -> (RemoteArray, Matrix) {
        let width = self.host.cols() / self.members;
        let cols = match self.members {
            1 => 0..width,
            _ => members.start * width..members.end * width,
        };
        (
            self.host.block(0..self.host.rows(), cols.clone()),
            self.device.columns(cols),
        )
    }
}
