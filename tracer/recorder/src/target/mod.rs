//! The processes to trace: which they are, and what a trace may say of them.

pub mod command;
pub mod filter;
pub mod identity;
