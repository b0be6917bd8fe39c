//! The machine code between a redirected routine and whoever decides on its calls.
//!
//! A jump in the routine leads to its [`Stub`], which lets small calls go on at once. The others reach
//! the [`trampoline`], which saves them in a [`Frame`] and asks the hooks of their [`Site`] what to do.

#[cfg(not(target_arch = "x86_64"))]
compile_error!("this is machine code for x86-64");

mod assembler;
mod trampoline;

pub use assembler::{Filter, STUB_BYTES, Stub};
pub use trampoline::{Action, Frame, Site, TRAMPOLINE_BYTES, trampoline};
