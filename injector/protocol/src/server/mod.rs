//! How a client and the server talk.
//!
//! A client connects to one of the [`Addresses`] and is handed a [`Channel`] of shared memory. The
//! socket is then closed, since a program may close or reuse any descriptor. Each [`Request`] gets a
//! [`Reply`], and in between the server posts [`Step`]s, in which the client copies its own arrays.

mod address;
mod bell;
mod channel;
mod kept;
mod message;
pub mod socket;

pub use address::{Addresses, Launch, job_cgroup, settings_in_environment};
pub use bell::Bell;
pub use channel::{BUFFER_BYTES, Channel, Control, HEARTBEAT, MOST_SLOTS, Mailbox, Slot};
pub use kept::{BANDS, KEPT_FOR, Keeping, Kept, Key, Tag, bands_of, columns_of};
pub use message::{Description, Options, Refusal, Reply, Request, Step, StepResult, Task};
