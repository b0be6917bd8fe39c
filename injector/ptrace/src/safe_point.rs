//! Whether a stopped thread may be made to call `dlopen`.
//!
//! It may if it holds no lock of libc, the loader or an allocator. They take their locks and give them
//! back within one call, so it holds none if its stack has no frame of theirs. Two kinds of frame are
//! harmless: those that started the thread, and those of a wait that the program has asked for.

use std::collections::HashMap;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder};
use libc::user_regs_struct as Registers;
use procfs::process::MMapPath;

use crate::image::{Image, Module};
use crate::signal_frame::SIGRETURN;

/// The files of glibc, by how their names begin.
const GLIBC: [&str; 8] = [
    "libc.so",
    "libc-2",
    "ld-",
    "libdl.",
    "libdl-",
    "libpthread",
    "librt.",
    "librt-",
];
/// `_start` and two of libc's, or two of libc's and the thread's function.
const STARTING_FRAMES: usize = 3;
const MOST_FRAMES: usize = 4096;
/// What a call is allowed on the stack.
const STACK_BYTES: u64 = 192 << 10;

/// Judges the threads of one process, and keeps the unwinding tables that it has read.
pub struct Inspector {
    /// The beginning of the name of another library that has locks.
    guest: &'static str,
    unwinder: UnwinderX86_64<Vec<u8>>,
    /// By the address and the inode of a mapping.
    owners: HashMap<(u64, u64), Owner>,
}

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Owner {
    Glibc,
    Guest,
    /// A file with a `malloc` of its own, or the kernel's code for the time, which that may be calling.
    Allocator,
    Program,
}

impl Inspector {
    /// One that also keeps out of the library whose name begins with `guest`.
    pub fn new(guest: &'static str) -> Self {
        Self {
            guest,
            unwinder: UnwinderX86_64::new(),
            owners: HashMap::new(),
        }
    }

    /// Whether a thread with these registers is at a safe point.
    pub fn is_safe(&mut self, image: &Image, registers: &Registers) -> bool {
        has_room(image, registers) && {
            let (frames, is_whole) = self.unwind(image, registers);
            holds_no_lock(&frames, is_whole, is_waiting(registers))
        }
    }

    /// The owners of a thread's frames from the innermost, and whether the outermost is among them. The
    /// way can be lost in hand-written kernels and compiled scripts, which libc does not call with a lock.
    fn unwind(&mut self, image: &Image, registers: &Registers) -> (Vec<Owner>, bool) {
        let mut state = UnwindRegsX86_64::new(registers.rip, registers.rsp, registers.rbp);
        let (mut frames, mut cache) = (Vec::new(), CacheX86_64::new());
        let mut frame = FrameAddress::from_instruction_pointer(registers.rip);
        let mut read = |address| image.memory.word(address).map_err(drop);
        while frames.len() < MOST_FRAMES {
            frames.push(self.owner(image, frame.address_for_lookup()));
            // What a signal has interrupted cannot be unwound. This frame is libc's, and is not the last.
            if image
                .memory
                .array(frame.address())
                .is_ok_and(|it| it == SIGRETURN)
            {
                break;
            }
            let caller = self
                .unwinder
                .unwind_frame(frame, &mut state, &mut cache, &mut read);
            match caller.map(|it| it.and_then(FrameAddress::from_return_address)) {
                Ok(Some(caller)) => frame = caller,
                Ok(None) => return (frames, true),
                Err(_) => break,
            }
        }
        (frames, false)
    }

    fn owner(&mut self, image: &Image, address: u64) -> Owner {
        let Some(mapping) = image.mapping_at(address) else {
            return Owner::Program;
        };
        *self
            .owners
            .entry((mapping.address.0, mapping.inode))
            .or_insert_with(|| {
                let Some(module) = image.module_at(address) else {
                    return if mapping.pathname == MMapPath::Vdso {
                        Owner::Allocator
                    } else {
                        Owner::Program
                    };
                };
                self.unwinder.remove_module(module.span.start);
                self.unwinder.add_module(for_unwinder(&module));
                match &module.name {
                    name if GLIBC.iter().any(|it| name.starts_with(it)) => Owner::Glibc,
                    name if name.starts_with(self.guest) => Owner::Guest,
                    _ if module.symbol("malloc").is_some() => Owner::Allocator,
                    _ => Owner::Program,
                }
            })
    }
}

fn for_unwinder(module: &Module) -> framehop::Module<Vec<u8>> {
    let mut sections = ExplicitModuleSectionInfo::default();
    if let Some([(index_at, index), (table_at, table)]) = module.unwinding_tables() {
        sections.eh_frame_hdr_svma = Some(index_at..index_at + index.len() as u64);
        sections.eh_frame_svma = Some(table_at..table_at + table.len() as u64);
        (sections.eh_frame_hdr, sections.eh_frame) = (Some(index), Some(table));
    }
    framehop::Module::new(String::new(), module.span.clone(), module.bias, sections)
}

fn holds_no_lock(frames: &[Owner], is_whole: bool, is_waiting: bool) -> bool {
    let waiting = frames
        .iter()
        .take_while(|&&it| is_waiting && it == Owner::Glibc)
        .count();
    let end = frames
        .len()
        .saturating_sub(if is_whole { STARTING_FRAMES } else { 0 });
    // A program that brings its own `malloc` is all allocator, and is only entered while it waits or computes elsewhere.
    frames
        .get(waiting)
        .is_some_and(|&it| it == Owner::Program || (is_waiting && it == Owner::Allocator))
        && !frames[waiting.min(end)..end].contains(&Owner::Glibc)
        && !frames.contains(&Owner::Guest)
}

/// Whether a thread was blocked in a system call that `malloc` and the loader do not wait in.
pub(crate) fn is_waiting(registers: &Registers) -> bool {
    use libc::*;
    #[rustfmt::skip]
    const WAITS: [i64; 22] = [
        SYS_accept, SYS_accept4, SYS_clock_nanosleep, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_epoll_wait, SYS_nanosleep,
        SYS_pause, SYS_poll, SYS_ppoll, SYS_pselect6, SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_restart_syscall,
        SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_select, SYS_semtimedop, SYS_wait4, SYS_waitid,
    ];
    // Conditions, semaphores and joins wait so. Locks do not.
    let is_for_condition = registers.rsi as i32 & FUTEX_CMD_MASK == FUTEX_WAIT_BITSET;
    let number = registers.orig_rax as i64;
    will_restart(registers)
        && (WAITS.contains(&number) || (number == SYS_futex && is_for_condition))
}

/// Whether a thread's system call has been interrupted, with one of the kernel's `ERESTART` codes.
pub(crate) fn will_restart(registers: &Registers) -> bool {
    registers.orig_rax as i64 >= 0 && matches!(registers.rax as i64, -516 | -514..=-512)
}

/// Whether a thread is on its own stack, and not a coroutine's or a handler's, with room below.
fn has_room(image: &Image, registers: &Registers) -> bool {
    image.mapping_at(registers.rsp).is_some_and(|it| {
        // glibc keeps a thread's variables at the top of its stack.
        let is_own = (registers.rsp..it.address.1).contains(&registers.fs_base);
        it.pathname == MMapPath::Stack || (is_own && registers.rsp - it.address.0 >= STACK_BYTES)
    })
}

#[cfg(test)]
mod tests {
    use super::Owner::{Allocator, Glibc, Guest, Program};
    use super::*;

    #[test]
    fn only_a_wait_and_the_start_may_be_libcs() {
        let start = [Program, Glibc, Glibc, Program];
        let judge = |inner: &[Owner], waits| holds_no_lock(&[inner, &start].concat(), true, waits);
        assert!(
            judge(&[], false) && judge(&[Glibc, Glibc], true) && judge(&[Glibc, Allocator], true)
        );
        assert!(!judge(&[Glibc], false), "in malloc");
        assert!(!judge(&[Allocator], false), "in another malloc");
        assert!(!judge(&[Program, Glibc], false), "in a constructor");
        assert!(
            !judge(&[Glibc, Program, Glibc], true),
            "waiting in a handler"
        );
        assert!(
            !judge(&[Program, Guest], false),
            "in a call that the guest is timing"
        );
        assert!(
            !holds_no_lock(&[Program, Glibc], false, false),
            "lost in a signal's frame"
        );
        assert!(
            !holds_no_lock(&[Glibc, Glibc], true, true),
            "not yet started"
        );
    }
}
