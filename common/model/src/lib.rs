//! A machine's measured CPU and GPU timings, and the predictions that follow from them.

#![forbid(unsafe_code)]

mod builtin;
mod cost;
mod derived;
mod profile;
mod reason;

pub use cost::{Model, Prediction};
pub use derived::{DataSheet, Rates};
pub use profile::{Curve, LibraryFile, Machine, Point, Profile};
pub use reason::Reason;
