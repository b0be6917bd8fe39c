//! What becomes of a call that has been intercepted: [`begin`] puts it to the policy, and makes it on
//! the GPU if that says so.
//!
//! This runs as a guest, on the program's own threads. It prints nothing but errors, never loads CUDA,
//! and starts no thread and no server until it means to offload.

mod contention;
mod dispatch;
mod gpu;
pub mod host;
mod intercepted;
mod layout;
mod member;
mod nesting;
mod offload;
mod process;
mod record;
mod routing;
mod setup;

pub use dispatch::{Outcome, Pending, begin, end};
pub use gpu::{after_fork, before_fork};
pub use intercepted::Intercepted;
pub use layout::{Arguments, Layout};
pub use nesting::as_own_call;
pub use process::Process;
pub use setup::{Setup, setup};
