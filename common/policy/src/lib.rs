//! Where calls run, and whether offloading pays.
//!
//! The shim and the estimator both go by these three functions, so a prediction and a run cannot
//! drift apart. None reads a clock or a file: all that they need is in their arguments.
//!
//! 1. [`decide`] routes a [`Candidate`] under the [`Conditions`] of the moment. It changes nothing,
//!    so a caller that is told to use the GPU can get that ready, and ask again.
//! 2. [`observe`] takes the decision that was acted on, and later its outcome, into the [`State`].
//!    [`Corrections`] keep the part of that which outlasts the process.
//! 3. [`verdict`] says whether a whole run gains.

#![forbid(unsafe_code)]

mod call;
mod copies;
mod corrections;
mod history;
mod level;
mod routing;
mod verdict;

pub use call::{
    Candidate, Conditions, Contention, Decision, Evidence, LEAST_OPS, LEAST_PROXIED_OPS, Readiness,
    Reuse, Route, Sample, Side, SizeClass,
};
pub use copies::{LEAST_SPLIT_COPY, copying_threads};
pub use corrections::{Corrections, CpuTime};
pub use history::SPIN_S;
pub use level::Level;
pub use routing::{Event, Mode, State, decide, observe};
pub use verdict::{LEAST_SPEEDUP, early_starters, verdict};
