//! gemm_batch and gemm_batch_strided. On the device, the members' matrices stand side by side.

use std::ops::Range;

use gpu_offload_call::{Call, View};
use gpu_offload_common::Reason;

use crate::fault::{Result, require};
use crate::job::{Job, arrive};
use crate::matrix::Matrix;
use crate::transfer::Part::Whole;

/// While the GPU computes one part of a batch, the next arrives and the last leaves.
const PARTS: usize = 8;

/// One argument of all members.
struct Operand {
    /// Each member's matrix, or just one if all share it.
    hosts: Vec<View>,
    device: Matrix,
}

pub fn run(job: &Job) -> Result<()> {
    let (call, count) = (job.call, job.shape.batch as usize);
    let (alpha, beta) = (call.scalar("alpha"), call.scalar("beta"));
    require(alpha.is_finite() && beta.is_finite(), Reason::NotFinite)?;
    let [a, b, c] = ["a", "b", "c"].map(|name| matrices(call, name));
    let (a, b, c) = (
        Operand::new(job, a)?,
        Operand::new(job, b)?,
        Operand::new(job, c)?,
    );
    let inputs = &[&a, &b, &c][..2 + usize::from(job.reads("c"))];
    let results = Vec::from_iter(c.runs(0..count).into_iter().map(|(host, _)| host));
    job.prepare_outputs("c", &results, Whole)?;
    job.gpu.stream.finish()?;

    let size = count.div_ceil(PARTS);
    let parts = (0..count)
        .step_by(size)
        .map(|start| start..count.min(start + size));
    let send = |part: Range<usize>| {
        let runs = inputs.iter().flat_map(|input| input.runs(part.clone()));
        let sending: Vec<_> = runs
            .map(|(host, device)| job.gpu.copy_pool.upload(host, Whole, &device, None))
            .collect();
        (part, sending)
    };
    let mut storing = Vec::new();
    for (part, sending) in parts.map(send).collect::<Vec<_>>() {
        arrive(sending)?;
        let [a, b, result] = [&a, &b, &c].map(|operand| operand.on_device(part.clone()));
        job.gpu
            .blas
            .gemm_batch(part.len(), [alpha, beta], [&a, &b, &result], job.shape)?;
        for (host, device) in c.runs(part) {
            storing.push(job.start_storing(&device, Whole, host)?);
        }
    }
    arrive(storing)
}

fn matrices(call: &Call, name: &str) -> Vec<View> {
    let mut views: Vec<_> = call.members().map(|member| member.view(name)).collect();
    if views.iter().all(|view| *view == views[0]) {
        views.truncate(1);
    }
    views
}

impl Operand {
    fn new(job: &Job, hosts: Vec<View>) -> Result<Self> {
        require(
            hosts.iter().all(|view| !view.at(0, 0).is_null()),
            Reason::InvalidArgument,
        )?;
        let device = job.matrix(hosts[0].rows(), hosts[0].cols() * hosts.len())?;
        Ok(Self { hosts, device })
    }

    /// These members' matrices, or the one that all share.
    fn on_device(&self, members: Range<usize>) -> Matrix {
        let cols = self.hosts[0].cols();
        match self.hosts.len() {
            1 => self.device.clone(),
            _ => self
                .device
                .columns(members.start * cols..members.end * cols),
        }
    }

    /// What moves for these members, joined where one follows the other in the caller's memory.
    fn runs(&self, members: Range<usize>) -> Vec<(View, Matrix)> {
        let mut runs: Vec<View> = Vec::new();
        for &host in self.hosts.iter().take(members.end).skip(members.start) {
            match runs.last_mut() {
                Some(last) if let Some(joined) = last.followed_by(host) => *last = joined,
                _ => runs.push(host),
            }
        }
        let mut end = members.start * self.hosts[0].cols();
        let with_place = |host: View| {
            end += host.cols();
            (host, self.device.columns(end - host.cols()..end))
        };
        runs.into_iter().map(with_place).collect()
    }
}
