//! Loading, fork and exit.

use std::ffi::c_char;
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use gpu_offload_protocol::control::State;
use gpu_offload_protocol::{Mode, Shared, ShimConfig};
use gpu_offload_router::{self as router, Process, host, setup};

use crate::switch::{self, STATUS};
use crate::{copy, entry, modules, origin, redirect};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        host::catch_panic(|| {
            set_up();
            if !origin::is_attached() {
                register_handlers();
                admit_profiler();
                prepare_early_start();
                take_in_modules(false);
                if !redirect::has_blas() && !origin::gets_announcements() {
                    setup().report_out_of_reach("the libraries that the program loads run untouched, since it was linked with -pg and -rdynamic");
                }
            }
        });
    }
    construct
};

/// Each object's `_init` calls this, if anything defines it, after relocation and before its constructors.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    // SAFETY: it is only read. It is null until libc is ready.
    if !unsafe { libc::environ }.is_null() {
        host::catch_panic(|| {
            set_up();
            take_in_modules(true);
        });
    }
}

/// AddressSanitizer refuses to run behind a preloaded library, unless told that it is harmless.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Another library's constructor can need this before the shim's has run.
fn set_up() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // This is the shim's own copy of the standard library; the host's hook is another.
        std::panic::set_hook(Box::new(|_| {}));
        if !origin::is_attached() {
            let config = ShimConfig::from_environment();
            let shared = config.ledger.as_ref().and_then(Shared::open);
            switch::configure(config, shared, State::On);
        }
    });
}

/// Has the shim told of forks and of the end.
pub fn register_handlers() {
    extern "C" fn before_fork() {
        router::before_fork();
        modules::before_fork();
    }
    extern "C" fn in_parent() {
        modules::after_fork(false);
        router::after_fork();
    }
    extern "C" fn in_child() {
        modules::after_fork(true);
        router::after_fork();
        entry::EARLY_START_DUE.store(false, Relaxed);
        STATUS.busy_threads.store(0, SeqCst);
        Process::begin_afresh();
        admit_profiler();
    }
    extern "C" fn before_exit() {
        host::catch_panic(|| Process::if_any().map(Process::save));
    }
    static ARE_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !ARE_REGISTERED.swap(true, Relaxed) {
        // SAFETY: the handlers live as long as the process, and those after the fork take no lock.
        unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
            libc::atexit(before_exit);
        }
    }
}

/// Lets the launcher's other child read Python's stacks under Yama, which admits only ancestors. This
/// comes before the program's own code, which may name somebody else.
fn admit_profiler() {
    if let Some(shared) = setup()
        .shared
        .filter(|it| setup().config.mode == Mode::Record && it.has_rows())
    {
        // SAFETY: this prctl takes no pointers.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, shared.ledger.creator.get()) };
    }
}

/// Has the server started at the next occasion, if the verdict says that this process will need it.
pub fn prepare_early_start() {
    let key = setup().identity.program_key();
    let is_wanted = setup().config.warm.iter().any(|wanted| wanted == key);
    entry::EARLY_START_DUE.store(is_wanted, Relaxed);
}

fn take_in_modules(is_announced: bool) {
    let new = redirect::new_modules(is_announced);
    new.iter().for_each(copy::note_module);
    switch::while_on(|| {
        // On a card that admits only one process, the server would lock the program out.
        if new.iter().any(|it| it.is_cuda()) {
            setup().note_use_of_cuda();
            Process::current().gpu.vacate();
        }
        if redirect::has_blas() {
            entry::start_early_if_due();
        }
    });
}
