//! Making a call on the GPU. With `--verify` that is on copies, and the CPU makes it too.

use std::io::Write;
use std::time::Duration;

use gpu_offload_call::{Call, OwnedCall, WorkspaceAnswer};
use gpu_offload_client::Survey;
use gpu_offload_common::Reason;
use gpu_offload_verify::Judgement;

use crate::contention::Stopwatch;
use crate::gpu::Lease;
use crate::intercepted::Intercepted;
use crate::process::Process;
use crate::routing::Routed;
use crate::setup::Setup;
use crate::{host, nesting};

/// A call for which everything is ready.
pub struct Prepared<'a> {
    intercepted: &'a dyn Intercepted,
    lease: Lease<'a>,
    workspace: WorkspaceAnswer,
    verification: Option<Verification>,
}

/// A call, and the copies on which the GPU makes it.
pub struct Verification {
    call: Call,
    input: OwnedCall,
    on_gpu: OwnedCall,
}

impl<'a> Prepared<'a> {
    /// Makes the tests that take time, and gets the GPU ready, for which see [`Gpu::prepare`](crate::gpu::Gpu::prepare).
    pub fn new(
        process: &'a Process,
        intercepted: &'a dyn Intercepted,
        call: &Call,
        timeout: Option<Duration>,
    ) -> Result<Self, Reason> {
        if call.has_overlapping_members() {
            return Err(Reason::Aliased);
        }
        let workspace = nesting::as_own_call(|| call.check_workspace(|it| intercepted.query(it)))
            .ok_or(Reason::ShortWorkspace)?;
        let verification = (process.member.setup.config.verify)
            .then(|| Verification::new(&intercepted.fetch(call)?).ok_or(Reason::NoRoomToVerify))
            .transpose()?;
        Ok(Self {
            intercepted,
            lease: process.gpu.prepare(timeout)?,
            workspace,
            verification,
        })
    }

    /// Makes and counts the call, which was `routed` unless it is forced. Gives what is left to verify.
    pub fn run(
        self,
        process: &Process,
        call: &Call,
        survey: &Survey,
        routed: Option<&Routed>,
        stopwatch: Stopwatch,
    ) -> Result<Option<Verification>, Reason> {
        let offload = |call: &Call| self.lease.offload(call, &process.keeper, survey);
        let result = match &self.verification {
            Some(verification) => offload(verification.on_gpu.call()),
            None => self.intercepted.fetch(call).and_then(|call| {
                offload(&call)?;
                host::catch_panic(|| self.workspace.write(&call));
                self.intercepted.store()
            }),
        };
        let sample = stopwatch.stop();
        if let Err(reason) = result {
            routed.inspect(|it| process.routing.observe_decline(it, sample.seconds));
            return Err(reason);
        }
        // A panic from here on must not send the call, whose arrays now hold results, to the CPU.
        host::catch_panic(|| {
            let setup = process.member.setup;
            let (cpu_s, gpu_s) = routed.map_or((0.0, 0.0), |it| (it.call.cpu_s, it.call.gpu_s));
            for tally in setup.tallies(call.shape().routine) {
                tally.gpu.add(1);
                tally.gpu_s.add(sample.seconds);
                tally.predicted_cpu_s.add(cpu_s);
                tally.predicted_gpu_s.add(gpu_s);
            }
            setup.count_saving(cpu_s - sample.seconds);
            routed.inspect(|it| process.routing.observe(it, &sample));
        });
        Ok(self.verification)
    }
}

impl Verification {
    fn new(call: &Call) -> Option<Self> {
        Some(Self {
            call: *call,
            input: OwnedCall::copy_of(call)?,
            // What the GPU has kept of those is then judged too.
            on_gpu: OwnedCall::sharing_operands_of(call)?,
        })
    }

    /// Compares the two results, once the CPU has made the call.
    pub fn judge(&self, setup: &Setup) {
        let (input, on_gpu) = (self.input.call(), self.on_gpu.call());
        let judge = || gpu_offload_verify::judge(input, on_gpu, &self.call, setup.config.tf32);
        // A judgement that could not be reached is no agreement.
        let judgement = host::catch_panic(judge).unwrap_or(Judgement::WRONG);
        let routine = self.call.shape().routine;
        for tally in setup.tallies(routine) {
            tally.verified.add(1);
            tally.disagreed.add(u64::from(!judgement.agrees));
            tally.difference_bits.raise(judgement.difference.to_bits());
        }
        // A launcher has gone, or is out of reach.
        let is_unread = setup.ledger().is_none() || setup.ledgers().any(|it| it.closed.get() != 0);
        if !judgement.agrees && is_unread {
            let said =
                format!("gpu-offload: the GPU and the CPU disagree on a call of {routine}\n");
            let _ = std::io::stderr().write_all(said.as_bytes());
        }
    }
}
