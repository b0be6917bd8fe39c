//! Noticing that the program loads CUDA for itself. On a card that admits only one process, the
//! server would lock it out, and so must leave first.
//!
//! A library's `_init` calls `__gmon_start__`, if anything defines that, before its constructors.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::process::Process;
use crate::setup::setup;
use crate::{host, modules};

/// Set from the shim's constructor, before which libc may not be ready, until CUDA has been seen.
static IS_WATCHING: AtomicBool = AtomicBool::new(false);

/// Looks now, and whenever a library is loaded.
pub fn watch() {
    IS_WATCHING.store(true, Relaxed);
    __gmon_start__();
}

#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    if IS_WATCHING.load(Relaxed)
        && modules::is_loaded("libcuda.so")
        && IS_WATCHING.swap(false, Relaxed)
    {
        host::catch_panic(|| {
            setup().note_use_of_cuda();
            Process::current().gpu.vacate();
        });
    }
}
