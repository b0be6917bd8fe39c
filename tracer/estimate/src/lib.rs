//! Predicts from a trace what a GPU would gain.
//!
//! A [`Workload`] holds the calls of one or more traces on one timeline. An [`Estimate`] replays
//! them through the shim's own policy, at every level, and [`render`] shows the result.

#![forbid(unsafe_code)]

mod advice;
mod appraisal;
mod assemble;
mod baseline;
mod break_even;
mod breakdown;
mod call_sites;
mod copies;
mod cpu_times;
mod estimate;
mod free_gain;
mod gpu_memory;
mod judgement;
mod notes;
mod parallel;
mod period;
mod prediction;
pub mod render;
mod replay;
mod routines;
mod spent;
mod verdict;
mod workload;

pub use appraisal::{Appraisal, Appraiser};
pub use baseline::{Baseline, LibraryUse};
pub use break_even::{BreakEven, break_even_table};
pub use breakdown::Part;
pub use call_sites::Site;
pub use estimate::Estimate;
pub use period::{Period, parse_instant};
pub use prediction::{Comparison, Gpu, LevelEstimate, Range};
pub use routines::Row;
pub use spent::Spent;
pub use verdict::{MinSpeedup, Verdict};
pub use workload::{Builder, Selection, Workload};
