//! The code that is put into the program, and the messages that it exchanges with the launcher.
//!
//! It connects anew for each call, so it has no state for a fork, a thread or `close` to spoil. It uses
//! nothing of the program's libc. Whenever the launcher does not answer, the routine's own code runs.

use std::arch::naked_asm;
use std::mem::offset_of;

use gpu_offload_common::table::{MAX_ARGS, MAX_FLAGS};
use gpu_offload_protocol::control::Plain;
use gpu_offload_stub::{Action, Frame, Site};

/// The length of [`hook`]. Its [`Peer`] follows it.
pub const HOOK_BYTES: usize = 768;
/// The room for one argument of a call that the hook is told to make.
pub const SLOT_BYTES: usize = 128;
const WORDS: usize = MAX_ARGS + MAX_FLAGS;

/// In place of a function: returns `words[0]` to the trampoline.
pub const FINISH: usize = 0;
/// In place of a function: attaches the segment `words[0]` and makes the `words[2]` [`Run`]s at its offset
/// `words[1]`. Leaves [`COPIED`] in `words[0]` if it has.
pub const COPY: usize = 1;
pub const COPIED: usize = usize::MAX;

/// A redirected routine.
#[repr(C)]
pub struct RemoteSite {
    pub site: Site,
    /// These two are for the [`Frame`].
    pub exit: usize,
    pub stack_words: usize,
}

/// Where the launcher listens. Once it has ended anybody may take its address, so it is known by its ids.
#[repr(C)]
pub struct Peer {
    pub pid_and_user: [u32; 2],
    pub family: u16,
    /// An abstract name, which begins with zero.
    pub name: [u8; 30],
}

/// What goes back and forth. The hook keeps it on its stack.
#[repr(C, align(16))]
pub struct Message {
    /// Where it is there.
    pub address: usize,
    /// What the trampoline gave the hook.
    pub frame: usize,
    pub stack: usize,
    pub site: usize,
    pub tid: usize,
    /// What the hook is to call, or [`FINISH`] or [`COPY`].
    pub function: usize,
    /// Its arguments, and what those point to.
    pub words: [usize; WORDS],
    pub slots: [[u8; SLOT_BYTES]; MAX_ARGS],
}

/// Bytes of a segment that belong in the program's memory.
#[repr(C)]
pub struct Run {
    pub address: usize,
    pub offset: usize,
    pub bytes: usize,
}

// SAFETY: each of these is only integers, with no padding.
unsafe impl Plain for Message {}
// SAFETY: as above.
unsafe impl Plain for Peer {}
// SAFETY: as above.
unsafe impl Plain for RemoteSite {}

/// Both hooks of every [`RemoteSite`]. Its last byte is a `ret`.
#[unsafe(naked)]
#[rustfmt::skip]
pub extern "C" fn hook() {
    const _: () = assert!(WORDS == 28);
    naked_asm!(
        // rbx is the message, with 32 spare bytes after it. r12 is the socket, and r13 the answer so far.
        ".macro system number",
        "  mov eax, \\number",
        "  syscall",
        "  test rax, rax",
        ".endm",
        ".macro pass_on from, to",
        "  mov rax, [rdx + \\from]",
        "  mov [rdi + \\to], rax",
        ".endm",
        "2:",
        "push rbx", "push r12", "push r13",
        "sub rsp, {size} + 32",
        "mov rbx, rsp",
        "mov [rbx + {address}], rbx",
        "mov [rbx + {frame}], rdi",
        "mov [rbx + {stack}], rsi",
        "mov [rbx + {site}], rdx",
        "pass_on {resume}, {target}",
        "pass_on {own_exit}, {exit}",
        "pass_on {own_stack_words}, {stack_words}",
        "mov r13d, {jump}",
        "system {gettid}",
        "mov [rbx + {tid}], rax",

        // Signals wait, since a handler might jump out of the copying.
        "mov qword ptr [rbx + {size}], -1",
        "mov edi, {block}", "lea rsi, [rbx + {size}]", "lea rdx, [rbx + {size} + 8]", "mov r10d, 8",
        "system {sigprocmask}",
        "mov edi, {unix}", "mov esi, {kind}", "xor edx, edx",
        "system {socket}",
        "js 8f",
        "mov r12, rax",
        "mov edi, r12d", "lea rsi, [rip + 9f + 8]", "mov edx, 32",
        "system {connect}",
        "js 7f",
        "mov dword ptr [rbx + {size}], 8",
        "mov edi, r12d", "mov esi, {level}", "mov edx, {credentials}",
        "lea r10, [rbx + {size} + 16]", "lea r8, [rbx + {size}]",
        "system {getsockopt}",
        "js 7f",
        "mov rax, [rip + 9f]",
        "cmp rax, [rbx + {size} + 16]",
        "jne 7f",

        "3:",
        "mov edi, r12d", "mov rsi, rbx", "mov edx, {size}", "mov r10d, {quietly}", "xor r8d, r8d", "xor r9d, r9d",
        "system {sendto}",
        "js 7f",
        "system {read}",
        "cmp rax, rdx",
        "jne 7f",
        "cmp qword ptr [rbx + {function}], {copy}",
        "jb 6f",
        "je 4f",
        "mov ecx, 28",
        "23:",
        "push [rbx + {words} - 8 + 8 * rcx]",
        "loop 23b",
        "pop rdi", "pop rsi", "pop rdx", "pop rcx", "pop r8", "pop r9",
        "call [rbx + {function}]",
        "mov rsp, rbx",
        "jmp 3b",

        "4:",
        "mov rdi, [rbx + {words}]", "xor esi, esi", "mov edx, {read_only}",
        "system {shmat}",
        "js 3b",
        "mov r8, [rbx + {words} + 8]",
        "add r8, rax",
        "24:",
        "dec qword ptr [rbx + {words} + 16]",
        "js 5f",
        "mov rdi, [r8]", "mov rsi, [r8 + 8]", "add rsi, rax", "mov rcx, [r8 + 16]",
        "rep movsb",
        "add r8, {run}",
        "jmp 24b",
        "5:",
        "mov r13d, {done}",
        "mov rdi, rax",
        "system {shmdt}",
        "mov qword ptr [rbx + {words}], -1",
        "jmp 3b",

        // Once the results are there, nothing else may be done with the call.
        "6:",
        "cmp r13d, {done}",
        "cmovne r13, [rbx + {words}]",
        "7:",
        "mov edi, r12d",
        "system {close}",
        "8:",
        "mov edi, {set_mask}", "lea rsi, [rbx + {size} + 8]", "xor edx, edx", "mov r10d, 8",
        "system {sigprocmask}",
        "mov eax, r13d",
        "add rsp, {size} + 32",
        "pop r13", "pop r12", "pop rbx",
        "ret",
        ".org 2b + {bytes}, 0xc3",
        "9:",
        bytes = const HOOK_BYTES,
        size = const size_of::<Message>(),
        run = const size_of::<Run>(),
        address = const offset_of!(Message, address),
        frame = const offset_of!(Message, frame),
        stack = const offset_of!(Message, stack),
        site = const offset_of!(Message, site),
        tid = const offset_of!(Message, tid),
        function = const offset_of!(Message, function),
        words = const offset_of!(Message, words),
        resume = const offset_of!(RemoteSite, site.resume),
        own_exit = const offset_of!(RemoteSite, exit),
        own_stack_words = const offset_of!(RemoteSite, stack_words),
        target = const offset_of!(Frame, target),
        exit = const offset_of!(Frame, exit),
        stack_words = const offset_of!(Frame, stack_words),
        jump = const Action::Jump as u32,
        done = const Action::Return as u32,
        copy = const COPY,
        block = const libc::SIG_BLOCK,
        set_mask = const libc::SIG_SETMASK,
        unix = const libc::AF_UNIX,
        kind = const libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC,
        level = const libc::SOL_SOCKET,
        credentials = const libc::SO_PEERCRED,
        quietly = const libc::MSG_NOSIGNAL,
        read_only = const libc::SHM_RDONLY,
        close = const libc::SYS_close,
        connect = const libc::SYS_connect,
        getsockopt = const libc::SYS_getsockopt,
        gettid = const libc::SYS_gettid,
        read = const libc::SYS_read,
        sendto = const libc::SYS_sendto,
        shmat = const libc::SYS_shmat,
        shmdt = const libc::SYS_shmdt,
        sigprocmask = const libc::SYS_rt_sigprocmask,
        socket = const libc::SYS_socket,
    )
}
