//! Where the calls of redirected functions arrive from the trampoline.

use std::arch::{asm, naked_asm};
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpu_offload_elf::Symbol;
use gpu_offload_router::{self as router, Arguments, Outcome, Pending, Process, host};
use gpu_offload_stub::{Action, Frame, Site};

use crate::copy::CopyRoutine;
use crate::known::Known;
use crate::{exec, switch};

/// Whether the server is yet to be started ahead of need.
pub static EARLY_START_DUE: AtomicBool = AtomicBool::new(false);

/// A function that has been redirected.
#[repr(C)]
pub struct Entry {
    /// What the trampoline knows of it.
    pub site: Site,
    /// What it is.
    pub callee: Callee,
    /// Where it is in its file.
    code: Symbol,
    /// The `ret` by which calls leave. It is one of the function's own, which a tracer watches.
    exit: OnceLock<Option<usize>>,
}

/// What the shim does with a function's calls.
pub enum Callee {
    /// Routes them.
    Routine(Known),
    /// Splits the long ones.
    Copy(CopyRoutine),
    /// Passes itself on to the new program.
    Exec,
}

impl Entry {
    /// One that is yet to be told where its function resumes.
    pub fn new(callee: Callee, code: Symbol) -> Self {
        Self {
            site: Site {
                enter: match callee {
                    Callee::Exec => enter_exec as *const () as usize,
                    _ => enter as *const () as usize,
                },
                leave: leave as *const () as usize,
                resume: 0,
            },
            callee,
            code,
            exit: OnceLock::new(),
        }
    }
}

/// Why no call could pass through here, if so.
pub fn obstacle() -> Option<&'static str> {
    let mut shadow_stack = 0_usize;
    // SAFETY: it only reads a register, and does nothing where there is no shadow stack.
    unsafe { asm!("rdsspq {}", inout(reg) shadow_stack, options(nomem, nostack)) };
    match shadow_stack {
        0 => (!is_x86_feature_detected!("xsave")).then_some("the processor lacks XSAVE"),
        _ => Some("the process has shadow stacks"),
    }
}

/// Starts the server in the background, if that is due.
pub fn start_early_if_due() {
    if EARLY_START_DUE.load(Relaxed) && EARLY_START_DUE.swap(false, Relaxed) {
        Process::current().gpu.start_early();
    }
}

/// Stands in for the `ret` of a function that has none.
#[unsafe(naked)]
extern "C" fn plain_exit() {
    naked_asm!(".cfi_startproc", "ret", ".cfi_endproc")
}

/// If the call turns out to be small, this takes no lock and allocates nothing.
///
/// # Safety
/// `stack` points to the return address of the call whose registers are in `frame`.
unsafe extern "C" fn enter(frame: &mut Frame, stack: *const usize, entry: &Entry) -> Action {
    let (integers, resume) = (frame.integers, entry.site.resume);
    let arguments = Arguments::new(&integers, frame.floats(), stack.wrapping_add(1));
    frame.target.write(resume);
    frame.exit.write(plain_exit as *const () as usize);
    let outcome = match &entry.callee {
        // SAFETY: the entry is of this call's function.
        Callee::Copy(copy) => host::catch_panic(|| unsafe { copy.run(&arguments) }),
        Callee::Exec => None,
        Callee::Routine(known) => {
            // SAFETY: the entry is of this call's function, and the caller's promise.
            let call =
                unsafe { known.call([resume, *stack], &arguments, frame.rounds_to_nearest()) };
            if call.is_small() {
                return Action::Jump;
            }
            frame.stack_words.write(known.layout.stack_words());
            let route = || {
                start_early_if_due();
                // A thread that was finding it may have been lost in a fork, so none waits for another.
                if entry.exit.get().is_none() {
                    let _ = entry.exit.set(known.library.exit_of(entry.code));
                }
                if let Some(&Some(exit)) = entry.exit.get() {
                    frame.exit.write(exit);
                }
                router::begin(&call, pending(frame))
            };
            host::catch_panic(|| switch::while_on(route)).flatten()
        }
    };
    match outcome.unwrap_or(Outcome::Passed) {
        Outcome::Passed => Action::Jump,
        Outcome::Pending => Action::Wrap,
        Outcome::Made => Action::Return,
    }
}

/// The same for `execve`. It is apart, since it may run on a stack that is too small for routing.
///
/// # Safety
/// As for [`enter`].
unsafe extern "C" fn enter_exec(frame: &mut Frame, _: *const usize, entry: &Entry) -> Action {
    if switch::is_on() {
        // SAFETY: the caller's promise.
        unsafe { exec::execute(frame.integers) };
    }
    frame.target.write(entry.site.resume);
    Action::Jump
}

/// # Safety
/// [`enter`] answered [`Action::Wrap`] for this frame.
unsafe extern "C" fn leave(frame: &mut Frame) {
    // SAFETY: the router has then filled it.
    host::catch_panic(|| router::end(unsafe { pending(frame).assume_init_mut() }));
}

fn pending(frame: &mut Frame) -> &mut MaybeUninit<Pending> {
    const _: () = assert!(size_of::<Pending>() <= Frame::NOTE_BYTES && align_of::<Pending>() <= 16);
    // SAFETY: it fits there, and any contents are valid.
    unsafe { &mut *frame.notes.as_mut_ptr().cast() }
}
