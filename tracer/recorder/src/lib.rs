//! Making one trace. The [`session`] follows processes, has their libraries probed, and turns the
//! kernel's events into rows.

#![allow(missing_docs, reason = "only the tracer's own crates use it")]

pub mod messages;
pub mod options;
pub mod output;
pub mod session;
pub mod target;
