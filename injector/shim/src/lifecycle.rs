//! Loading, fork, `dlclose` and exit.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::process::{Process, before_exit};
use crate::setup::setup;
use crate::{binding, exclusive, gpu, host, modules, resolve};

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
    let modules = modules::loaded();
    resolve::note_start_up(&modules);
    for ledger in setup.ledgers() {
        ledger.loaded.set(1);
        if modules.iter().any(|module| module.is_named(&["libjulia."])) {
            ledger.out_of_reach.set_once(
                "Julia binds its BLAS privately, where no preloaded library can take the calls",
            );
        }
    }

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
    exclusive::watch();

    let key = setup.identity.program_key();
    if setup.config.warm.iter().any(|wanted| wanted == key) {
        EARLY_START_DUE.store(true, Relaxed);
        if modules::next_global(c"dgemm_").is_some() {
            blas_is_in_use();
        }
    }
}

/// Starts the server, if the verdict says that this process will need it.
pub fn blas_is_in_use() {
    if EARLY_START_DUE.swap(false, Relaxed) {
        Process::current().gpu.start_early();
    }
}

/// Notices a module going away.
///
/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    let status = unsafe { modules::close(handle) };
    host::catch_panic(binding::forget_unloaded);
    status
}

/// AddressSanitizer refuses to run behind a preloaded library, unless told that it is harmless.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
