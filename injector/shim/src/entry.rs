//! The exported functions, and the assembly between them and Rust.
//!
//! The program's own function is always entered from assembly, with the caller's registers and
//! stack words. So hidden string lengths arrive as they were passed, and an exception or `longjmp`
//! out of `xerbla` crosses no Rust frame.

use std::arch::naked_asm;
use std::io::Write;
use std::mem::{MaybeUninit, offset_of};

use gpu_offload_common::policy::LEAST_OPS;

use crate::binding::{self, Binding, Callee};
use crate::dispatch::{self, Action, Pending};
use crate::known::Known;
use crate::layout::Arguments;
use crate::process::Process;
use crate::setup::setup;
use crate::{exports, host, lifecycle};

/// An exported function. It sends a call that is plainly small to its target, and any other to the
/// [`trampoline`]. `$bound` leaves the product in the call's `FlopBound` in `rax`, or jumps to 5.
///
/// Any call may change `r10` and `r11`. Only variadic functions, which have no bound, read `rax`.
macro_rules! stub {
    ($name:ident, $index:literal, $bound:literal) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                // As `binding::find`.
                "mov r10, [rip + {heads} + 8 * {index}]",
                "2:",
                "test r10, r10",
                "jz 5f",
                "mov r11, [rsp]",
                "sub r11, [r10 + {start}]",
                "cmp r11, [r10 + {length}]",
                "jae 4f",
                "cmp qword ptr [r10 + {limit}], 0",
                "js 3f",
                $bound,
                "cmp rax, [r10 + {limit}]",
                "jae 5f",
                "3:",
                "jmp [r10 + {target}]",
                "4:",
                "mov r10, [r10 + {next}]",
                "jmp 2b",
                "5:",
                "mov r11d, {index}",
                "jmp {trampoline}",
                ".cfi_endproc",
                index = const $index,
                heads = sym binding::HEADS,
                start = const offset_of!(Binding, start),
                length = const offset_of!(Binding, length),
                next = const offset_of!(Binding, next),
                target = const offset_of!(Binding, target),
                limit = const offset_of!(Binding, limit),
                trampoline = sym trampoline,
            )
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));

/// The trampoline's stack frame, up to its saved `rbp`.
#[repr(C, align(16))]
struct Frame {
    vectors: [[u64; 2]; 8],
    integers: [usize; 6],
    rax: usize,
    target: MaybeUninit<usize>,
    stack_words: MaybeUninit<usize>,
    pending: MaybeUninit<Pending>,
}

/// Saves the call's registers, asks [`enter`] what to do, and does it. The index of the export is
/// in `r11`.
#[unsafe(naked)]
extern "C" fn trampoline() {
    naked_asm!(
        ".macro each_argument move",
        "  .irp n, 0,1,2,3,4,5,6,7",
        "    \\move movaps, xmm\\n, {vectors}+16*\\n",
        "  .endr",
        "  \\move mov, rdi, {integers}",
        "  \\move mov, rsi, {integers}+8",
        "  \\move mov, rdx, {integers}+16",
        "  \\move mov, rcx, {integers}+24",
        "  \\move mov, r8, {integers}+32",
        "  \\move mov, r9, {integers}+40",
        "  \\move mov, rax, {rax}",
        ".endm",
        ".macro store_slot instruction, register, offset",
        "  \\instruction [rbp - {size} + \\offset], \\register",
        ".endm",
        ".macro load_slot instruction, register, offset",
        "  \\instruction \\register, [rbp - {size} + \\offset]",
        ".endm",

        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "sub rsp, {size}",
        "each_argument store_slot",
        "mov rdi, rsp",
        "lea rsi, [rbp + 8]",
        "mov edx, r11d",
        "call {enter}",
        "load_slot mov, r11, {target}",
        "test eax, eax",
        "jnz 2f",
        "each_argument load_slot",
        ".cfi_remember_state",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "jmp r11",
        ".cfi_restore_state",

        "2:",
        "sub eax, {done}",
        "jz 5f",
        // Copy the stack arguments, keeping the stack aligned.
        "load_slot mov, rcx, {stack_words}",
        "lea rax, [8 * rcx]",
        "sub rsp, rax",
        "and rsp, -16",
        "jrcxz 4f",
        "3:",
        "mov rax, [rbp + 8 + 8 * rcx]",
        "mov [rsp - 8 + 8 * rcx], rax",
        "dec ecx",
        "jnz 3b",
        "4:",
        "each_argument load_slot",
        "call r11",
        // Libraries translated by f2c return an int.
        "store_slot mov, rax, {rax}",
        "lea rdi, [rbp - {size}]",
        "call {leave}",
        "load_slot mov, rax, {rax}",
        "5:",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "ret",
        ".cfi_endproc",
        size = const size_of::<Frame>(),
        vectors = const offset_of!(Frame, vectors),
        integers = const offset_of!(Frame, integers),
        rax = const offset_of!(Frame, rax),
        target = const offset_of!(Frame, target),
        stack_words = const offset_of!(Frame, stack_words),
        done = const Action::Return as u32,
        enter = sym enter,
        leave = sym leave,
    )
}

/// Binds the call. If it turns out to be small, this takes no lock and allocates nothing.
///
/// # Safety
/// `stack` points to the return address of the call whose registers are in `frame`.
unsafe extern "C" fn enter(frame: &mut Frame, stack: *const usize, index: u32) -> Action {
    // SAFETY: the caller's promise.
    let (caller, arguments) = unsafe {
        let floats = [frame.vectors[0][0], frame.vectors[1][0]];
        (
            *stack,
            Arguments::new(&frame.integers, floats, stack.add(1)),
        )
    };
    let binding =
        binding::find(index as usize, caller).unwrap_or_else(|| bind(index as usize, caller));
    frame.target.write(binding.target);
    let routine = match &binding.callee {
        Callee::Routine(routine) => routine,
        Callee::Unknown => return Action::Jump,
        Callee::Copy(copy) => {
            let split = || {
                let process = Process::if_any().filter(|it| it.gpu.is_in_use());
                // SAFETY: the binding is of this call's routine.
                process.is_some_and(|it| unsafe { copy.run(&arguments, &it.copy_team) })
            };
            return if host::catch_panic(split) == Some(true) {
                Action::Return
            } else {
                Action::Jump
            };
        }
        Callee::Missing(substitute) => {
            // SAFETY: as above.
            unsafe { substitute.run(&arguments) };
            return Action::Return;
        }
    };
    // SAFETY: the binding is of this call's routine.
    unsafe {
        if !routine.count_all && routine.layout.shape(&arguments).ops() < LEAST_OPS {
            return Action::Jump;
        }
        frame.stack_words.write(routine.layout.stack_words());
        examine(routine, &arguments, &mut frame.pending)
    }
}

#[cold]
#[inline(never)]
fn bind(index: usize, caller: usize) -> &'static Binding {
    let name = exports::name(index).unwrap_or_default();
    let resolve = || binding::resolve(&name, caller, setup().config.count_all);
    let Some(binding) = host::catch_panic(resolve).flatten() else {
        // There is nothing to call. End as the dynamic loader would have.
        let _ = writeln!(
            std::io::stderr(),
            "symbol lookup error: undefined symbol: {}",
            name.to_string_lossy()
        );
        // SAFETY: _exit has no preconditions.
        unsafe { libc::_exit(127) }
    };
    host::catch_panic(lifecycle::blas_is_in_use);
    host::catch_panic(|| binding::publish(index, binding)).unwrap_or_else(|| std::process::abort())
}

/// # Safety
/// As for [`dispatch::begin`].
#[cold]
#[inline(never)]
unsafe fn examine(
    known: &'static Known,
    arguments: &Arguments,
    pending: &mut MaybeUninit<Pending>,
) -> Action {
    let nearest = host::rounds_to_nearest();
    // SAFETY: the caller's promise.
    host::catch_panic(|| unsafe { dispatch::begin(known, arguments, nearest, pending) })
        .unwrap_or(Action::Jump)
}

/// # Safety
/// [`enter`] answered [`Action::Wrap`] for this frame, and so filled `pending`.
unsafe extern "C" fn leave(frame: &mut Frame) {
    // SAFETY: the caller's promise.
    host::catch_panic(|| dispatch::end(unsafe { frame.pending.assume_init_mut() }));
}
