//! Putting the stubs and the hook into a program that has not yet begun.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{env, io, slice};

use gpu_offload_protocol::Segment;
use gpu_offload_protocol::control::Plain;
use gpu_offload_ptrace::{Event, Image, Thread};
use gpu_offload_stub::{Filter, STUB_BYTES, Site, Stub, TRAMPOLINE_BYTES, trampoline};
use libc::user_regs_struct as Registers;

use crate::hook::{HOOK_BYTES, Peer, RemoteSite, hook};
use crate::program::Program;

/// From the site of one routine to that of the next. Each is followed by its stub.
pub const SITE_STRIDE: usize = size_of::<RemoteSite>() + STUB_BYTES;

/// Stops a child as its program has been loaded.
pub struct Trap {
    /// The signals that the program is to have blocked.
    mask: u64,
    /// Shared with the child.
    is_traced: &'static AtomicBool,
}

impl Trap {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            mask: change_mask(libc::SIG_BLOCK, 0),
            // SAFETY: the segment is zeros, and is never detached.
            is_traced: unsafe { &*(Segment::create(1)?.start as *const AtomicBool) },
        })
    }

    pub fn set(&self, command: &mut Command) {
        let Self { mask, is_traced } = *self;
        let ask = move || {
            // Any other signal would stop it while its parent still waits for `exec`.
            change_mask(libc::SIG_SETMASK, !(1 << (libc::SIGTRAP - 1)));
            // SAFETY: this request takes no pointers.
            match unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0) } {
                0 => is_traced.store(true, SeqCst),
                _ => _ = change_mask(libc::SIG_SETMASK, mask),
            }
            Ok(())
        };
        // SAFETY: it makes only system calls.
        unsafe { command.pre_exec(ask) };
    }

    /// Runs `work` on the stopped child, and lets that go.
    pub fn spring(&self, pid: i32, work: impl FnOnce(&Thread) -> io::Result<()>) -> io::Result<()> {
        if !self.is_traced.load(SeqCst) {
            return Err(io::Error::other(
                "a debugger has it, or kernel.yama.ptrace_scope or a seccomp filter forbids that",
            ));
        }
        let thread = Thread::traced(pid);
        await_trap(&thread, |it| it.resume(0))?;
        let done = thread.tie().and_then(|()| work(&thread));
        thread.set_signal_mask(self.mask)?;
        thread.release().and(done)
    }
}

/// Gives the former mask.
fn change_mask(how: i32, mask: u64) -> u64 {
    let mut former = 0_u64;
    // SAFETY: both pointers are to masks of that size.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            how,
            &raw const mask,
            &raw mut former,
            8,
        )
    };
    former
}

/// Only SIGSTOP can come first, and is lost.
fn await_trap(thread: &Thread, go_on: fn(&Thread) -> io::Result<()>) -> io::Result<()> {
    while thread.wait(Duration::MAX)? != Some(Event::Signal(libc::SIGTRAP)) {
        go_on(thread)?;
    }
    Ok(())
}

/// Redirects the routines, whose calls of `least` operations or more then go to `peer`. Gives the
/// address of the first one's site.
pub fn install(thread: &Thread, program: &Program, peer: &Peer, least: u64) -> io::Result<usize> {
    if env::var("GLIBC_TUNABLES").is_ok_and(|it| it.contains("SHSTK")) {
        return Err(io::Error::other("it may use shadow stacks"));
    }
    let (image, registers) = (Image::of(thread.tid)?, thread.registers()?);
    let module = image
        .module_at(registers.rip)
        .ok_or(io::ErrorKind::InvalidData)?;
    let bias = module.bias as usize;
    // SAFETY: each function has that length.
    let mut code = unsafe {
        let parts = [
            (trampoline as *const u8, TRAMPOLINE_BYTES),
            (hook as *const u8, HOOK_BYTES),
        ];
        parts
            .map(|(start, length)| slice::from_raw_parts(start, length))
            .concat()
    };
    code.extend(peer.bytes());
    code.extend(least.to_le_bytes());
    let bytes = code.len() + program.functions.len() * SITE_STRIDE;
    // Above a program is its heap.
    let start = map(
        thread,
        &image,
        module.span.start.saturating_sub(bytes as u64 + (64 << 10)),
        bytes,
    )?;
    let (hook, first_site) = (start + TRAMPOLINE_BYTES, start + code.len());

    let mut jumps = Vec::new();
    for (index, function) in program.functions.iter().enumerate() {
        let (site, prologue) = (first_site + index * SITE_STRIDE, &function.prologue);
        let filter = Filter::Work(function.symbol, first_site - size_of_val(&least));
        let stub = Stub::new(
            prologue,
            bias,
            site + size_of::<RemoteSite>(),
            &filter,
            [site, start],
        );
        let stub = stub.ok_or_else(|| io::Error::other("there is no free memory near its code"))?;
        code.resize(site - start, 0);
        code.extend(
            RemoteSite {
                site: Site {
                    enter: hook,
                    leave: hook,
                    resume: stub.resume,
                },
                exit: function
                    .exit
                    .map_or(hook + HOOK_BYTES - 1, |it| bias.wrapping_add(it as usize)),
                stack_words: function.layout.stack_words(),
            }
            .bytes(),
        );
        code.extend(stub.code);
        let place = module.bias.wrapping_add(prologue.jump_at);
        if image.memory.read_up_to(place, prologue.displaced().len()) != prologue.displaced() {
            return Err(io::Error::other("its file has changed"));
        }
        jumps.push((place, stub.jump));
    }
    image.memory.write(start as u64, &code)?;
    jumps
        .iter()
        .try_for_each(|(place, jump)| image.memory.write(*place, jump))?;
    Ok(first_site)
}

/// Has the thread map memory for code, if it can at the address `hint`.
fn map(thread: &Thread, image: &Image, hint: u64, bytes: usize) -> io::Result<usize> {
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    let before = thread.registers()?;
    let first_bytes = image.memory.array::<2>(before.rip)?;
    image.memory.write(before.rip, &SYSCALL)?;
    thread.set_registers(&Registers {
        rax: libc::SYS_mmap as u64,
        rdi: hint & !0xfff,
        rsi: bytes as u64,
        rdx: (libc::PROT_READ | libc::PROT_EXEC) as u64,
        r10: (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64,
        r8: u64::MAX,
        r9: 0,
        ..before
    })?;
    thread.step()?;
    await_trap(thread, Thread::step)?;
    let result = thread.registers()?.rax as i64;
    image.memory.write(before.rip, &first_bytes)?;
    thread.set_registers(&before)?;
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result as i32))
}
