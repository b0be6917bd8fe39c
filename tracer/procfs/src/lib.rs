//! What `/proc` and the control groups say of processes.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the tracer's own crates use it")]

pub mod capability;
pub mod cgroup;
pub mod labels;
pub mod lineage;
pub mod mappings;
pub mod process;
pub mod users;
