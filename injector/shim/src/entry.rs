//! The assembly between a routine's stub and Rust.
//!
//! The program's own function is always entered from assembly, with the caller's registers and
//! stack words. So hidden string lengths arrive as they were passed, and an exception or `longjmp`
//! out of `xerbla` crosses no Rust frame.

use std::arch::{asm, naked_asm};
use std::mem::{MaybeUninit, offset_of};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gpu_offload_common::policy::LEAST_OPS;

use crate::copy::CopyRoutine;
use crate::dispatch::{self, Action, Pending};
use crate::host;
use crate::known::Known;
use crate::layout::Arguments;
use crate::process::Process;

/// The parts of the processor's state that are saved: SSE, AVX and AVX-512.
const VECTOR_STATE: u32 = 0xe6;

/// A function that has been redirected.
pub struct Site {
    /// Where its own code goes on, with the stack as at its entry.
    pub resume: usize,
    /// What it is.
    pub callee: Callee,
    /// Where it is in its file.
    pub code: gpu_offload_elf::Symbol,
    /// The `ret` by which calls leave. It is one of the function's own, which a tracer watches. Zero until it is needed.
    pub exit: AtomicUsize,
}

/// What the shim does with a function's calls.
pub enum Callee {
    /// Routes them.
    Routine(Known),
    /// Splits the long ones.
    Copy(CopyRoutine),
}

/// The trampoline's stack frame.
#[repr(C, align(64))]
struct Frame {
    /// As `xsave` leaves it. `xmm0` is at byte 160, and the header at 512.
    vectors: [[u64; 2]; 168],
    integers: [usize; 6],
    scratch: [usize; 3],
    target: MaybeUninit<usize>,
    exit: MaybeUninit<usize>,
    stack_words: MaybeUninit<usize>,
    pending: MaybeUninit<Pending>,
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

/// Saves the call's registers, asks [`enter`] what to do, and does it. The call's [`Site`] has been
/// pushed below its return address, and that word is then used for where to go on.
#[unsafe(naked)]
pub extern "C" fn trampoline() {
    naked_asm!(
        // The frame is at rbx. The caller's rbx is at rbp - 8.
        ".macro each_integer move",
        "  \\move rdi, {integers}",
        "  \\move rsi, {integers}+8",
        "  \\move rdx, {integers}+16",
        "  \\move rcx, {integers}+24",
        "  \\move r8, {integers}+32",
        "  \\move r9, {integers}+40",
        "  \\move rax, {scratch}",
        "  \\move r10, {scratch}+8",
        "  \\move r11, {scratch}+16",
        ".endm",
        ".macro store_slot register, offset",
        "  mov [rbx + \\offset], \\register",
        ".endm",
        ".macro load_slot register, offset",
        "  mov \\register, [rbx + \\offset]",
        ".endm",
        ".macro save_all",
        "  each_integer store_slot",
        "  xor edx, edx",
        "  .irp n, 0,1,2,3,4,5,6,7",
        "    mov [rbx + 512 + 8 * \\n], rdx",
        "  .endr",
        "  mov eax, {state}",
        "  xsave [rbx]",
        ".endm",
        ".macro restore_all",
        "  xor edx, edx",
        "  mov eax, {state}",
        "  xrstor [rbx]",
        "  each_integer load_slot",
        ".endm",

        ".cfi_startproc",
        ".cfi_def_cfa_offset 16",
        "push rbp",
        ".cfi_def_cfa_offset 24",
        ".cfi_offset rbp, -24",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push rbx",
        ".cfi_offset rbx, -32",
        "sub rsp, {size}",
        "and rsp, -64",
        "mov rbx, rsp",
        "save_all",
        "mov rdi, rbx",
        "lea rsi, [rbp + 16]",
        "mov rdx, [rbp + 8]",
        "call {enter}",
        "load_slot rcx, {target}",
        "test eax, eax",
        "jz 6f",
        "cmp eax, {done}",
        "je 5f",

        // Copy the stack arguments, keeping the stack aligned.
        "load_slot rcx, {stack_words}",
        "lea rax, [8 * rcx]",
        "sub rsp, rax",
        "and rsp, -16",
        "jrcxz 4f",
        "3:",
        "mov rax, [rbp + 16 + 8 * rcx]",
        "mov [rsp - 8 + 8 * rcx], rax",
        "dec ecx",
        "jnz 3b",
        "4:",
        "restore_all",
        "call [rbx + {target}]",
        "save_all",
        "mov rdi, rbx",
        "call {leave}",

        "5:",
        "load_slot rcx, {exit}",
        "6:",
        "mov [rbp + 8], rcx",
        "restore_all",
        "mov rbx, [rbp - 8]",
        ".cfi_restore rbx",
        "leave",
        ".cfi_def_cfa rsp, 16",
        ".cfi_restore rbp",
        "lea rsp, [rsp + 8]",
        ".cfi_def_cfa_offset 8",
        "jmp [rsp - 8]",
        ".cfi_endproc",
        size = const size_of::<Frame>(),
        state = const VECTOR_STATE,
        integers = const offset_of!(Frame, integers),
        scratch = const offset_of!(Frame, scratch),
        target = const offset_of!(Frame, target),
        exit = const offset_of!(Frame, exit),
        stack_words = const offset_of!(Frame, stack_words),
        done = const Action::Return as u32,
        enter = sym enter,
        leave = sym leave,
    )
}

/// Stands in for the `ret` of a function that has none.
#[unsafe(naked)]
extern "C" fn plain_exit() {
    naked_asm!(".cfi_startproc", "ret", ".cfi_endproc")
}

/// If the call turns out to be small, this takes no lock and allocates nothing.
///
/// # Safety
/// `stack` points to the return address of the call whose registers are in `frame`. The site lasts
/// while its library is loaded, and nothing that outlives the call refers to it.
unsafe extern "C" fn enter(frame: &mut Frame, stack: *const usize, site: &'static Site) -> Action {
    // `xsave` may skip registers that are all zero.
    let has_floats = frame.vectors[32][0] & 2 != 0;
    let floats = [10, 11].map(|at| if has_floats { frame.vectors[at][0] } else { 0 });
    let arguments = Arguments::new(&frame.integers, floats, stack.wrapping_add(1));
    frame.target.write(site.resume);
    frame.exit.write(plain_exit as *const () as usize);
    let known = match &site.callee {
        Callee::Routine(known) => known,
        Callee::Copy(copy) => {
            let split = || {
                let process = Process::if_any().filter(|it| it.gpu.is_in_use());
                // SAFETY: the site is of this call's routine.
                process.is_some_and(|it| unsafe { copy.run(&arguments, &it.copy_team) })
            };
            return if host::catch_panic(split) == Some(true) {
                Action::Return
            } else {
                Action::Jump
            };
        }
    };
    // SAFETY: the site is of this call's routine.
    if !known.count_all && unsafe { known.layout.shape(&arguments) }.ops() < LEAST_OPS {
        return Action::Jump;
    }
    frame.stack_words.write(known.layout.stack_words());
    let nearest = host::rounds_to_nearest();
    let examine = || {
        if site.exit.load(Relaxed) == 0 {
            let exit = known.library.exit_of(site.code);
            site.exit
                .store(exit.unwrap_or(plain_exit as *const () as usize), Relaxed);
        }
        frame.exit.write(site.exit.load(Relaxed));
        // SAFETY: as above.
        unsafe { dispatch::begin(known, site.resume, &arguments, nearest, &mut frame.pending) }
    };
    host::catch_panic(examine).unwrap_or(Action::Jump)
}

/// # Safety
/// [`enter`] answered [`Action::Wrap`] for this frame, and so filled `pending`.
unsafe extern "C" fn leave(frame: &mut Frame) {
    // SAFETY: the caller's promise.
    host::catch_panic(|| dispatch::end(unsafe { frame.pending.assume_init_mut() }));
}
