//! What gpu-offload stores, and what it reads of the machine. It re-exports the crates that need
//! neither files nor clocks: the routines, the cost model and the policy.

#![forbid(unsafe_code)]

pub mod card;
pub mod cgroup;
pub mod command;
pub mod corrections;
pub mod events;
pub mod machine;
mod problem;
pub mod profile;
pub mod rank;
pub mod store;
pub mod verdict;

pub use gpu_offload_model::Reason;
pub use gpu_offload_policy as policy;
pub use gpu_offload_routines::{Family, FlopBound, Precision, Routine, Shape, symbol, table};

pub use problem::Problem;
