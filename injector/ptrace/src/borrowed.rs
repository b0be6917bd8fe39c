//! Having a thread of another process call functions, and then go on where it was.
//!
//! Its state is first put on its stack as the frame of a signal, and each function returns to libc's
//! code for ending a handler. So if we are killed, the thread restores itself. Otherwise we do that,
//! which is exact also for a sleep that it was in.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use libc::user_regs_struct as Registers;

use crate::image::{Memory, Module};
use crate::process::blocked_in;
use crate::safe_point::{Inspector, is_waiting, will_restart};
use crate::signal_frame::{self, SIGRETURN};
use crate::stop::Stopped;
use crate::thread::{Event, Thread};

const RED_ZONE: u64 = 128;
const DIRECTION_FLAG: u64 = 0x400;
/// Blocking these would cost the program its handlers, if one came.
const FAULTS: [i32; 5] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGSYS,
];
const POLL: Duration = Duration::from_micros(400);
/// How long the other threads stay stopped during a call, for which one of them may hold a lock.
const OTHERS_WAIT: Duration = Duration::from_millis(10);
/// How long a call may wait for a lock, whose holder may be waiting for this very thread.
const LOCK_WAIT: Duration = Duration::from_secs(3);
/// After this, a call that is slow, as on a file system that hangs, is left to end by itself.
const PATIENCE: Duration = Duration::from_secs(60);

/// A thread at a safe point.
pub struct Borrowed {
    thread: Thread,
    /// The process's other threads, for as long as they are stopped.
    others: Vec<Thread>,
    /// The process's memory.
    pub memory: Memory,
    registers: Registers,
    sigreturn: u64,
    /// The address of its `errno`.
    errno: u64,
    /// The lowest address of its stack that is in use.
    top: u64,
}

impl Borrowed {
    /// One of a process's threads, and rather one that has nothing to do.
    pub fn choose(stopped: Stopped, inspector: &mut Inspector) -> io::Result<Self> {
        let Stopped { mut threads, image } = stopped;
        let unknown = || io::Error::new(ErrorKind::Unsupported, "it does not use glibc on x86-64");
        let libc = image
            .module_named(&["libc.so.6", "libc-2."])
            .ok_or_else(unknown)?;
        threads.sort_by_key(|(_, registers)| !is_waiting(registers));
        let found = threads
            .iter()
            .position(|(_, it)| inspector.is_safe(&image, it));
        let busy = || {
            io::Error::new(
                ErrorKind::WouldBlock,
                "none of its threads came out of libc and the loader",
            )
        };
        let (thread, registers) = threads.remove(found.ok_or_else(busy)?);
        let sigreturn = libc.find_code(&SIGRETURN).ok_or_else(unknown)?;
        let errno = errno_offset(&libc, &image.memory).ok_or_else(unknown)?;
        Ok(Self {
            thread,
            others: threads.into_iter().map(|it| it.0).collect(),
            memory: image.memory,
            registers,
            sigreturn,
            errno: registers.fs_base.wrapping_add(errno),
            top: registers.rsp - RED_ZONE,
        })
    }

    /// Its id.
    pub fn tid(&self) -> i32 {
        self.thread.tid
    }

    /// Lets the other threads go on.
    pub fn release_others(&mut self) {
        self.others.clear();
    }

    /// Puts bytes on its stack, and gives their address.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<u64> {
        self.top = (self.top - bytes.len() as u64) & !15;
        self.memory.write(self.top, bytes).map(|()| self.top)
    }

    /// Calls a function, with signals blocked. Watching for its return slows its system calls down, so
    /// one that makes many should set the word at `done` as its last act, and then wait a moment.
    pub fn call(
        &mut self,
        function: u64,
        [rdi, rsi, rdx]: [u64; 3],
        done: Option<u64>,
    ) -> io::Result<()> {
        let (mut xstate, mask) = (self.thread.xstate()?, self.thread.signal_mask()?);
        let errno = self.memory.array::<4>(self.errno)?;
        let (rsp, frame) =
            signal_frame::below(self.top, self.sigreturn, &self.restarted(), mask, &xstate);
        self.memory.write(rsp, &frame)?;
        self.thread.set_registers(&Registers {
            rip: function,
            rsp,
            rdi,
            rsi,
            rdx,
            orig_rax: u64::MAX,
            eflags: self.registers.eflags & !DIRECTION_FLAG,
            ..self.registers
        })?;
        let unblocked = FAULTS.iter().chain(&[libc::SIGKILL, libc::SIGSTOP]);
        let blocked = unblocked.fold(u64::MAX, |mask, it| mask & !(1 << (it - 1)));
        self.thread.set_signal_mask(blocked)?;

        let outcome = self.run(rsp + 8, done)?;
        self.thread.await_interruption(PATIENCE)?;
        // It may have found its own way back, if we were slow. No program has this mask, with glibc's own signals.
        if self.thread.signal_mask()? != blocked {
            return Err(io::Error::new(
                ErrorKind::WouldBlock,
                "this machine is too busy",
            ));
        }
        self.memory.write(self.errno, &errno)?;
        self.thread.set_xstate(&mut xstate)?;
        self.thread.set_signal_mask(mask)?;
        self.thread.set_registers(&self.registers)?;
        outcome
    }

    /// Lets the call run, whose return leaves the stack at `end`, and then interrupts the thread. Gives
    /// how the call went, or an error if the thread must be left to itself.
    fn run(&mut self, end: u64, done: Option<u64>) -> io::Result<io::Result<()>> {
        let resume = match done {
            Some(_) => Thread::resume,
            None => Thread::resume_until_system_call,
        };
        let (began, mut stops) = (Instant::now(), 0);
        resume(&self.thread, 0)?;
        let outcome = loop {
            if began.elapsed() > OTHERS_WAIT {
                self.release_others();
            }
            match self.thread.wait(POLL)? {
                Some(Event::Signal(signal)) if FAULTS.contains(&signal) => {
                    self.thread.interrupt()?;
                    self.thread.resume(0)?;
                    let cause = format!("the call met signal {signal}, and was abandoned");
                    return Ok(Err(io::Error::other(cause)));
                }
                Some(Event::Signal(signal)) => resume(&self.thread, signal)?,
                Some(_) => {
                    let now = self.thread.registers()?;
                    if (now.orig_rax as i64, now.rsp) == (libc::SYS_rt_sigreturn, end) {
                        // It makes a harmless call instead, and is then about to make this one again.
                        let (orig_rax, rip) = (libc::SYS_getpid as u64, self.sigreturn);
                        self.thread.set_registers(&Registers {
                            orig_rax,
                            rip,
                            ..now
                        })?;
                        self.thread.interrupt()?;
                        return self.thread.resume(0).map(Ok);
                    }
                    stops += 1;
                    resume(&self.thread, 0)?;
                }
                None if done.is_some_and(|at| self.memory.word(at).is_ok_and(|it| it != 0)) => {
                    break Ok(());
                }
                // A call whose first system call waits for a lock has taken none yet, so it can be dropped.
                None if done.is_none()
                    && stops == 1
                    && began.elapsed() > LOCK_WAIT
                    && blocked_in(self.tid()).is_some_and(|it| it.0 == libc::SYS_futex) =>
                {
                    break Err(io::Error::other("the lock of its loader was not given up"));
                }
                None if began.elapsed() > PATIENCE => {
                    return Err(io::Error::other(
                        "a thread is held up in loading the shim, and will go on once that ends",
                    ));
                }
                None => {}
            }
        };
        self.thread.interrupt()?;
        Ok(outcome)
    }

    /// Its registers, with a system call that was interrupted about to be made anew.
    fn restarted(&self) -> Registers {
        let mut registers = self.registers;
        if will_restart(&registers) {
            (registers.rip, registers.rax) = (registers.rip - 2, registers.orig_rax);
            // After an earlier stop, only the `mov eax` before it tells which call it was.
            if registers.rax as i64 == libc::SYS_restart_syscall
                && let Ok([0xb8, number @ ..]) = self.memory.array::<5>(registers.rip - 5)
            {
                registers.rax = u32::from_le_bytes(number).into();
            }
        }
        registers
    }
}

/// How far `errno` is from a thread's pointer. `__errno_location` loads that from a table, or adds it.
fn errno_offset(libc: &Module, memory: &Memory) -> Option<u64> {
    let function = libc.symbol("__errno_location")?;
    let code = memory.array::<32>(function).ok()?;
    code.array_windows()
        .zip(7..)
        .find_map(|(instruction, end)| match *instruction {
            [0x48, 0x8b | 0x03, 0x05, a, b, c, d] => memory
                .word((function + end).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
                .ok(),
            _ => None,
        })
}
