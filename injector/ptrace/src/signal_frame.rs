//! A thread's state, as `rt_sigreturn` takes it from the stack. See `struct rt_sigframe` in the kernel.

use std::arch::x86_64::__cpuid_count;

use libc::user_regs_struct as Registers;

/// What a handler returns to: `mov rax, 15; syscall`.
pub const SIGRETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];
/// The room for all but the vector registers, which follow.
const HEAD_BYTES: usize = 504;
/// `UC_FP_XSTATE | UC_SIGCONTEXT_SS | UC_STRICT_RESTORE_SS`
const FLAGS: u64 = 7;
/// No valid flags of an alternate stack, so the thread keeps the one that it has.
const KEEP_ALTERNATE_STACK: u64 = 4;
const MAGIC: [u32; 2] = [0x4650_5853, 0x4650_5845];
/// Where `xsave` leaves room for the kernel's notes, and says which parts are in use.
const NOTES: usize = 464;
const IN_USE: usize = 512;
/// The part that only threads which have used AMX have room for.
const TILE_DATA: u32 = 18;

/// A frame that ends below the address `top` and begins with `return_address`, and where it begins. That
/// is aligned as the stack is at a function's entry.
pub fn below(
    top: u64,
    return_address: u64,
    it: &Registers,
    mask: u64,
    xstate: &[u8],
) -> (u64, Vec<u8>) {
    let vectors = vectors(xstate);
    let vectors_at = (top - vectors.len() as u64) & !63;
    #[rustfmt::skip]
    let words = [
        return_address, FLAGS, 0, 0, KEEP_ALTERNATE_STACK, 0,
        it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15,
        it.rdi, it.rsi, it.rbp, it.rbx, it.rdx, it.rax, it.rcx, it.rsp, it.rip, it.eflags,
        it.cs | it.ss << 48, 0, 0, 0, 0, vectors_at, 0, 0, 0, 0, 0, 0, 0, 0,
        mask,
    ];
    let mut frame = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes));
    frame.resize(HEAD_BYTES, 0);
    frame.extend(vectors);
    (vectors_at - HEAD_BYTES as u64, frame)
}

/// What `ptrace` gave, with the marks without which the kernel would restore only the SSE registers.
fn vectors(xstate: &[u8]) -> Vec<u8> {
    let word = |at: usize| {
        xstate[at..]
            .first_chunk()
            .map_or(0, |&it| u64::from_le_bytes(it))
    };
    let parts = word(NOTES) & (word(IN_USE) | !(1 << TILE_DATA));
    let ends = (2..64).filter(|part| parts >> part & 1 != 0).map(|part| {
        let layout = __cpuid_count(0xd, part);
        layout.ebx + layout.eax
    });
    let size = ends.max().unwrap_or(IN_USE as u32 + 64);
    let mut vectors = xstate.to_vec();
    // Some kernels look for the last mark at the size that we state, and some at the thread's own.
    vectors.extend(MAGIC[1].to_le_bytes());
    vectors[size as usize..][..4].copy_from_slice(&MAGIC[1].to_le_bytes());
    let notes = [MAGIC[0], size + 4, parts as u32, (parts >> 32) as u32, size];
    vectors[NOTES..][..20].copy_from_slice(notes.map(u32::to_le_bytes).as_flattened());
    vectors
}
