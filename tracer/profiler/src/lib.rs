//! Finds where a job's time goes beside its calls, for the tracer and for `measure` alike.
//!
//! A [`Profiler`] watches from outside, and never stops or signals a process. It reads the scheduler's
//! figures, samples each thread's instruction pointer, and reads Python's stacks. Once it is told of the
//! job's calls, its [`Profile`] sets the samples inside them apart from the rest.

#![deny(unsafe_code)]

mod activity;
mod attribution;
mod code;
mod cpu;
mod job;
mod libraries;
mod names;
mod profile;
mod python;
mod series;
mod timer;
mod watch;

pub use cpu::describe_cpu;
pub use profile::{Profile, SeenCall};
pub use watch::Profiler;
