//! Finding BLAS and LAPACK routines in a file. The tracer probes what is found here, and the shim
//! redirects it, so that what an estimate credits is what a run reaches.

#![forbid(unsafe_code)]

pub mod exits;
mod file;
mod find;
pub mod names;
mod prologue;

pub use file::{Elf, Section, Symbol};
pub use find::{Contents, Found};
pub use prologue::{JUMP_BYTES, Prologue, displacement};
