//! Makes a client's calls with cuBLAS and cuSOLVER, or declines them.
//!
//! A [`Device`] serves many calls at once. Each borrows a worker, which has a stream and handles of
//! its own, and is a job that runs one of the routines. It gets its inputs through its operands, from
//! the cache or else over the link, which moves all jobs' matrices.

mod cache;
mod cuda;
mod device;
mod fault;
mod host_matrix;
mod job;
mod link;
mod matrix;
mod memory;
mod operands;
mod precision;
mod routines;
mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use device::{Card, Cuda, Device, Load};
pub use link::{Port, Staging};

/// Locks a mutex whose contents are sound even after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
