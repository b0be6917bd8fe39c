//! What becomes of a call that is not simply passed on.

use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use gpu_offload_call::{Call, Refusal};
use gpu_offload_client::Survey;
use gpu_offload_common::Reason;
use gpu_offload_common::policy::{LEAST_OPS, Reuse, Route};
use gpu_offload_protocol::Mode;

use crate::contention::Stopwatch;
use crate::host;
use crate::intercepted::Intercepted;
use crate::nesting::{self, Mark};
use crate::offload::{Prepared, Verification};
use crate::process::Process;
use crate::record::Recording;
use crate::routing::Routed;
use crate::setup::setup;

/// The share of a call's predicted saving that it may spend waiting for a busy GPU.
const WAITING_SHARE: f64 = 0.1;
/// What routing and offloading are allowed on the caller's stack.
const STACK_BYTES: usize = 256 << 10;

/// What has become of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It is for the program's own function.
    Passed,
    /// The same, and [`end`] is due when that has returned.
    Pending,
    /// The work is done.
    Made,
}

/// A call that is under way in the program's own library. It lives on the thread's stack, and does not move.
pub struct Pending {
    mark: Mark,
    began: Instant,
    post_call: PostCall,
}

/// What is done when the program's own library has returned.
#[derive(Default)]
enum PostCall {
    #[default]
    Nothing,
    Learn(Routed, Stopwatch),
    Record(Recording),
    Verify(Box<Verification>),
}

/// Decides on a call, and makes it if it is for the GPU. Fills `pending` if it answers so.
pub fn begin(intercepted: &impl Intercepted, pending: &mut MaybeUninit<Pending>) -> Outcome {
    let (setup, shape) = (setup(), intercepted.shape());
    let mut mark = Mark::below(pending.as_ptr().wrapping_add(1) as usize, &shape);
    // The large calls inside one that the GPU cannot serve are candidates like any others.
    let is_nested = mark.depth > 0 && !(mark.is_inside_unserved && shape.ops() >= LEAST_OPS);
    if nesting::in_own_call() || mark.is_forwarded || (is_nested && !setup.config.count_all) {
        return Outcome::Passed;
    }
    let (routine, is_ilp64) = (shape.routine, intercepted.is_ilp64());
    // The low halves of wide integers are valid narrow ones.
    let call = match intercepted.decode(is_ilp64.unwrap_or(false)) {
        Ok(call) => call,
        Err(refusal) => {
            if refusal == Refusal::Invalid && mark.depth == 0 {
                setup.count_on_cpu(routine, Reason::InvalidArgument);
            }
            return Outcome::Passed;
        }
    };
    let post_call = if setup.config.mode == Mode::Record {
        let (process, mut repeats) = (Process::current(), [0; 2]);
        if mark.depth == 0 && is_ilp64.is_some() && shape.ops() >= LEAST_OPS && !call.is_trivial() {
            repeats = process.keeper.count_repeats(&call);
        }
        // A trace has the operands in the caller's order.
        if call.has_operands_exchanged() {
            repeats.reverse();
        }
        let repeats = repeats.map(|it| it.min(Reuse::MOST_TRACED.into()) as u8);
        PostCall::Record(Recording::begin(
            process.member,
            (intercepted.library(), intercepted.caller()),
            (shape, repeats),
            mark.depth,
        ))
    } else if is_nested {
        setup.count_on_cpu(routine, Reason::Nested);
        return Outcome::Passed;
    } else {
        let is_forced = setup.config.mode == Mode::Force;
        let routed = check_eligible(is_ilp64, &call, intercepted.rounds_to_nearest(), is_forced)
            .and_then(|()| route(Process::current(), intercepted, &call));
        match routed {
            Ok(None) => return Outcome::Made,
            Ok(Some(post_call)) => post_call,
            Err(reason) => {
                setup.count_on_cpu(routine, reason);
                mark.is_unserved = !call.shape().is_served();
                PostCall::Nothing
            }
        }
    };
    let began = Instant::now();
    pending
        .write(Pending {
            mark,
            began,
            post_call,
        })
        .mark
        .set();
    Outcome::Pending
}

/// Finishes a call that the program's own library has made.
pub fn end(pending: &mut Pending) {
    let took = pending.began.elapsed();
    pending.mark.clear();
    match std::mem::take(&mut pending.post_call) {
        PostCall::Nothing => {}
        PostCall::Learn(routed, stopwatch) => Process::current()
            .routing
            .observe(&routed, &stopwatch.stop()),
        PostCall::Record(recording) => recording.end(took),
        PostCall::Verify(verification) => verification.judge(setup()),
    }
}

/// Why a call is not even put to the policy.
fn check_eligible(
    is_ilp64: Option<bool>,
    call: &Call,
    rounds_to_nearest: bool,
    is_forced: bool,
) -> Result<(), Reason> {
    if is_ilp64.is_none() {
        Err(Reason::UnknownLibrary)
    } else if call.is_trivial() {
        Err(Reason::NothingToCompute)
    } else if !is_forced && call.shape().ops() < LEAST_OPS {
        Err(Reason::TooSmall)
    } else if !rounds_to_nearest {
        Err(Reason::RoundingMode)
    } else if call.is_aliased() {
        Err(Reason::Aliased)
    } else if host::stack_left().is_some_and(|left| left < STACK_BYTES) {
        Err(Reason::SmallStack)
    } else if !call.shape().is_served() {
        Err(Reason::UnsupportedOption)
    } else {
        Ok(())
    }
}

/// Routes an outermost call. Gives `None` if the GPU has made it, and nothing is left to do.
fn route(
    process: &Process,
    intercepted: &impl Intercepted,
    call: &Call,
) -> Result<Option<PostCall>, Reason> {
    let (setup, gpu) = (process.member.setup, &process.gpu);
    let survey = match setup.config.no_keep {
        true => Survey::default(),
        false => process.keeper.survey(call),
    };
    let verification = if setup.config.mode == Mode::Force {
        let prepared = Prepared::new(process, intercepted, call, None)?;
        let stopwatch = Stopwatch::start(process.member.in_flight(), gpu.id(), 0.0);
        prepared.run(process, call, &survey, None, stopwatch)?
    } else {
        let mut prepared = None;
        let (routed, stopwatch) = process.routing.route(
            (call.shape(), survey.reuse),
            intercepted.library(),
            gpu,
            |it| {
                let timeout = (setup.config.mode == Mode::Learn).then(|| {
                    Duration::try_from_secs_f64(WAITING_SHARE * it.gain_s()).unwrap_or_default()
                });
                Prepared::new(process, intercepted, call, timeout).map(|it| prepared = Some(it))
            },
        )?;
        match routed.decision.route {
            Route::Cpu(reason) if routed.decision.is_worth_timing() => {
                setup.count_on_cpu(call.shape().routine, reason);
                return Ok(Some(PostCall::Learn(routed, stopwatch)));
            }
            Route::Cpu(reason) => return Err(reason),
            Route::Gpu => (prepared.ok_or(Reason::GpuError)?).run(
                process,
                call,
                &survey,
                Some(&routed),
                stopwatch,
            )?,
        }
    };
    Ok(verification.map(|it| PostCall::Verify(Box::new(it))))
}
