//! Moving the program's arrays to and from a channel's buffers, which is most of what a call costs.
//!
//! The GPU reads pinned memory ten times faster than ordinary memory, but pinning a caller's arrays
//! costs more than copying them. So several threads each copy a piece into a pinned buffer, from
//! where the server sends it on, and the other way round.

mod arrays;
mod copier;
mod host_pool;
mod pack;
mod scan;
mod threads;
mod transaction;

pub use threads::CopyThreads;
