//! Moving matrices between clients and the device.
//!
//! A transfer is cut into pieces, and each piece takes a slot of the client's channel: the client
//! packs it into the slot's pinned buffer and the GPU reads that, or the other way round. One thread
//! moves all clients' pieces along. It never waits for any, so a client that stops holds up no other.

mod pump;
mod staging;
mod transfer;

pub use pump::Link;
pub use staging::{Load, Pending, Staging, arrive, finite};
pub use transfer::Port;
