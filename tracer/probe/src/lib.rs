//! Setting probes and taking CPU samples.
//!
//! The [`kernel`] program is loaded once, and [`elf`] finds where to probe. What must happen within
//! microseconds has threads of its own: the [`governor`] rests hot probes, and [`pause`] stops a thread
//! that has new code.

#![allow(missing_docs, reason = "only the tracer's own crates use it")]

pub mod clock;
mod deadman;
pub mod elf;
pub mod fuse;
pub mod governor;
pub mod heartbeat;
pub mod kernel;
pub mod pause;
pub mod priority;
pub mod tuning;
