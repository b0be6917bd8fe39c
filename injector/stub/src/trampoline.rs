//! The way from a stub to its hooks, and on.
//!
//! The program's own function is always entered from here, with the caller's registers and stack
//! words. So hidden string lengths arrive as they were passed, and an exception or `longjmp` out of
//! `xerbla` crosses no Rust frame.

use std::arch::naked_asm;
use std::mem::{MaybeUninit, offset_of};

/// The length of the [`trampoline`].
pub const TRAMPOLINE_BYTES: usize = 768;
/// The parts of the processor's state that are saved: SSE, AVX and AVX-512.
const VECTOR_STATE: u32 = 0xe6;

/// What the trampoline does next.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Action {
    /// Jumps to the frame's `target`, which returns to the caller.
    Jump = 0,
    /// Calls that, then the site's `leave`, and returns.
    Wrap = 1,
    /// Returns: the work is done.
    Return = 2,
}

/// A function that has been redirected. Its hooks get the [`Frame`], an address, and the site.
#[repr(C)]
pub struct Site {
    /// The hook that gets the address of the call's return address, and answers with an [`Action`].
    pub enter: usize,
    /// The one that follows [`Action::Wrap`], and gets null.
    pub leave: usize,
    /// Where the function's own code goes on, with the stack as at its entry.
    pub resume: usize,
}

/// The trampoline's stack frame.
#[repr(C, align(64))]
pub struct Frame {
    /// As `xsave` leaves it.
    vectors: [[u64; 2]; 168],
    /// The arguments that travel in integer registers.
    pub integers: [usize; 6],
    /// rax, r10 and r11.
    pub scratch: [usize; 3],
    /// The function's own code.
    pub target: MaybeUninit<usize>,
    /// The `ret` instruction by which to return.
    pub exit: MaybeUninit<usize>,
    /// How many words of the stack are passed on under [`Action::Wrap`].
    pub stack_words: MaybeUninit<usize>,
    /// Room for the hooks.
    pub notes: [MaybeUninit<u128>; Self::NOTE_BYTES / 16],
}

impl Frame {
    /// How much room the hooks have.
    pub const NOTE_BYTES: usize = 768;

    /// The low halves of `xmm0` and `xmm1`.
    pub fn floats(&self) -> [u64; 2] {
        // The header says whether they were saved, which they need not be if they are all zero.
        let are_saved = self.vectors[32][0] & 2 != 0;
        [10, 11].map(|at| if are_saved { self.vectors[at][0] } else { 0 })
    }

    /// Whether the caller rounds to nearest, as a GPU does.
    pub fn rounds_to_nearest(&self) -> bool {
        const ROUNDING_CONTROL: u64 = 0x6000;
        self.vectors[1][1] & ROUNDING_CONTROL == 0
    }
}

/// Saves the call's registers, asks its [`Site`] what to do, and does it. The site has been
/// pushed below its return address, and that word is then used for where to go on.
///
/// It refers to nothing outside itself, so a copy works in another process.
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

        "2:",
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
        "call [rdx + {enter}]",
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
        "xor esi, esi",
        "mov rdx, [rbp + 8]",
        "call [rdx + {leave}]",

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
        ".org 2b + {bytes}",
        bytes = const TRAMPOLINE_BYTES,
        size = const size_of::<Frame>(),
        state = const VECTOR_STATE,
        integers = const offset_of!(Frame, integers),
        scratch = const offset_of!(Frame, scratch),
        target = const offset_of!(Frame, target),
        exit = const offset_of!(Frame, exit),
        stack_words = const offset_of!(Frame, stack_words),
        done = const Action::Return as u32,
        enter = const offset_of!(Site, enter),
        leave = const offset_of!(Site, leave),
    )
}
