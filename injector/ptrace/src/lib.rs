//! Working on a running process from outside.
//!
//! Nothing here sets a breakpoint, and no step leaves the process in need of a later one. So whenever
//! this process is killed, that one goes on as it would have.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("this is written for x86-64 Linux");

mod borrowed;
mod image;
mod process;
mod safe_point;
mod signal_frame;
mod stop;
mod thread;

pub use borrowed::Borrowed;
pub use image::{Image, Memory, Module};
pub use process::{io_error, live_thread};
pub use safe_point::Inspector;
pub use stop::{Stopped, stop};
pub use thread::{Event, Thread};
