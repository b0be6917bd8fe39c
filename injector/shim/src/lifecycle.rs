//! Loading, fork and exit.

use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::process::{Process, before_exit};
use crate::setup::setup;
use crate::{copy, gpu, host, modules, redirect};

/// Set between the shim's constructor and the early start.
static EARLY_START_DUE: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        host::catch_panic(set_up);
    }
    construct
};

fn set_up() {
    let setup = setup();
    setup.ledgers().for_each(|ledger| ledger.loaded.set(1));

    extern "C" fn before_fork() {
        gpu::before_fork();
        modules::before_fork();
    }
    extern "C" fn in_parent() {
        modules::after_fork(false);
        gpu::after_fork();
    }
    extern "C" fn in_child() {
        modules::after_fork(true);
        gpu::after_fork();
        EARLY_START_DUE.store(false, Relaxed);
        Process::begin_afresh();
    }
    // SAFETY: the handlers live as long as the process, and those after the fork take no lock.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    // SAFETY: the handler lives as long as the process.
    unsafe { libc::atexit(before_exit) };

    let key = setup.identity.program_key();
    EARLY_START_DUE.store(
        setup.config.warm.iter().any(|wanted| wanted == key),
        Relaxed,
    );
    take_in_modules(false);
}

/// Each object's `_init` calls this, if anything defines it, after relocation and before its constructors.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    // SAFETY: it is only read. It is null until libc is ready.
    if !unsafe { libc::environ }.is_null() {
        host::catch_panic(|| take_in_modules(true));
    }
}

fn take_in_modules(is_announced: bool) {
    for module in redirect::new_modules(is_announced) {
        copy::note_module(&module);
        // On a card that admits only one process, the server would lock the program out.
        if module.is_named("libcuda.so") {
            setup().note_use_of_cuda();
            Process::current().gpu.vacate();
        }
    }
    // The verdict says that this process will need the server.
    if EARLY_START_DUE.load(Relaxed) && redirect::has_blas() && EARLY_START_DUE.swap(false, Relaxed)
    {
        Process::current().gpu.start_early();
    }
}

/// AddressSanitizer refuses to run behind a preloaded library, unless told that it is harmless.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
