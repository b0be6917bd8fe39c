//! What the launcher, the shim and the server share.
//!
//! A [`ShimConfig`] goes down to every process of the command in an environment variable. Counts come
//! back in a [`Ledger`] of shared memory, so they survive `_exit`, `exec` and `kill -9`. Calls go to
//! the [`server`]. A launcher embeds its own shim and server, so none of this is a stored format.

mod cells;
mod config;
pub mod control;
mod in_flight;
mod ledger;
mod mapping;
mod segment;
pub mod server;
mod window;

pub use cells::{Count, Seconds, Table, Text};
pub use config::{Mode, ShimConfig};
pub use in_flight::{InFlightCall, InFlightCalls, Ticket};
pub use ledger::{Calls, Ledger, Process, Tally};
pub use mapping::{Address, Cursor, Row, Shared};
pub use segment::Segment;

/// The shim's file name.
pub const SHIM_FILE: &str = "libgpu_offload_shim.so";
/// That of the server, which lies beside it.
pub const SERVER_FILE: &str = "gpu-offload-server";

/// Nanoseconds since 1970.
pub fn unix_ns() -> u64 {
    let since = std::time::UNIX_EPOCH.elapsed();
    since.map_or(0, |since| since.as_nanos() as u64)
}
