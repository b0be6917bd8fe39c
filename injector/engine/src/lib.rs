//! Makes a client's calls with cuBLAS and cuSOLVER, or declines them.
//!
//! A [`Device`] serves many calls at once. Each borrows a worker, which has a stream and handles of
//! its own, and is a job that runs one of the routines. It gets its inputs through its operands, from
//! the cache or else over the link, which moves all jobs' matrices.

mod cache;
mod device;
mod host_matrix;
mod job;
mod link;
mod operands;
mod precision;
mod routines;
mod worker;

pub use device::{Card, Cuda, Device, Load};
pub use gpu_offload_cuda::lock;
pub use link::{Port, Staging};
