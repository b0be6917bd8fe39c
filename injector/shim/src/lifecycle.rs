//! Loading, fork and exit.

use std::ffi::c_char;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpu_offload_common::policy;
use gpu_offload_protocol::{SERVER_FILE, Shared, ShimConfig};
use gpu_offload_router::{self as gpu, Process, Setup, host, setup};

use crate::{copy, known, modules, origin, redirect};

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

/// Another library's constructor can need the settings before the shim's has run.
fn configure() -> &'static Setup {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // This is the shim's own copy of the standard library; the host's hook is another.
        std::panic::set_hook(Box::new(|_| {}));
        let config = ShimConfig::from_environment();
        let least = if config.count_all {
            0.0
        } else {
            policy::LEAST_OPS
        };
        known::LEAST_OPS.store(least as u64, Relaxed);
        let shared = config.ledger.as_ref().and_then(Shared::open);
        Setup::install(
            config,
            shared,
            origin::identity(),
            origin::shim().with_file_name(SERVER_FILE),
        );
    });
    setup()
}

extern "C" fn before_exit() {
    host::catch_panic(|| Process::if_any().map(Process::save));
}

fn set_up() {
    let setup = configure();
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
    configure();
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
