//! The preloaded library that stands between a program and its BLAS and LAPACK.
//!
//! It exports no BLAS name, so the loader binds as it always would. As each library is loaded,
//! [`redirect`] puts a jump to a [`stub`] into its routines. A small call goes on from there at once. The
//! rest pass through [`entry`] to [`dispatch`], which may send them to the [`gpu`].
//!
//! The shim is a guest: it prints nothing but errors, lets no panic out, never loads CUDA, and starts
//! no thread and no server until it means to offload.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
compile_error!("the shim is written for glibc on x86-64 Linux");

mod contention;
mod copy;
mod dispatch;
mod entry;
mod gpu;
mod host;
mod known;
mod layout;
mod library;
mod lifecycle;
mod member;
mod modules;
mod nesting;
mod offload;
mod process;
mod record;
mod redirect;
mod routing;
mod setup;
mod stub;

// The system's libgcc_s, once preloaded, would stand in for a newer one that the program ships.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}
