//! The cuBLAS and cuSOLVER back end. It makes a call on the GPU, or declines it and leaves the
//! arrays that the routine reads as they were.

mod cuda;
mod execute;
mod fault;
mod gpu;
mod guest;
mod job;
mod matrix;
mod memory;
mod routines;
mod service;
mod transfer;

use gpu_offload_call::Call;
use gpu_offload_call::backend::{Failure, Interface, Outcome, Settings, Start, Text};
use gpu_offload_common::{Reason, Routine};

/// The library's one export.
#[unsafe(no_mangle)]
pub static GPU_OFFLOAD_BACKEND: Interface = Interface {
    call_bytes: size_of::<Call>(),
    start,
    warm,
    offload,
};

extern "C" fn start(settings: &Settings) -> Start {
    guest::visit(|| service::start(settings)).unwrap_or_else(|| {
        Start::Failed(Failure {
            cause: Text::new("starting the GPU met a fault in gpu-offload itself"),
            cure: Text::new("report it, with the output of `gpu-offload doctor`"),
        })
    })
}

extern "C" fn warm(routine: Routine, vectors: bool) {
    guest::visit(|| service::warm(routine, vectors));
}

extern "C" fn offload(call: &Call) -> Outcome {
    match guest::visit(|| service::offload(call)) {
        Some(Ok(())) => Outcome::Done,
        Some(Err(reason)) => Outcome::Declined(reason),
        None => Outcome::Declined(Reason::GpuError),
    }
}
