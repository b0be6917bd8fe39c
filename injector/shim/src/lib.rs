//! The library that stands between a program and its BLAS and LAPACK, inside the program's process.
//!
//! It exports no BLAS name, so the loader binds as it always would. As each library is loaded,
//! [`redirect`] puts a jump into its routines. Their large calls arrive at [`entry`], which hands them
//! to the router. Where it was not preloaded, it waits for a [`request`]. It lets no panic out.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
compile_error!("the shim is written for glibc on x86-64 Linux");

mod copy;
mod entry;
mod exec;
mod known;
mod library;
mod lifecycle;
mod modules;
mod origin;
mod redirect;
mod redirection;
mod request;
mod switch;

// The system's libgcc_s, once preloaded, would stand in for a newer one that the program ships.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}
