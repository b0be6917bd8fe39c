//! Routing a process that is running already.
//!
//! `attach` borrows one of its threads, at a point where that holds no lock, to load the shim and have it
//! make its stubs. It then stops all threads for a moment to write the jumps. `detach` goes the other way.

mod begin;
mod end;
mod owner;
mod record;
mod shim;
mod status;
mod target;

pub use begin::{Args as AttachArgs, run as attach};
pub use end::{Args as DetachArgs, run as detach};
pub use record::{Args as RecordArgs, run as record};
pub use status::{Args as StatusArgs, run as status};
