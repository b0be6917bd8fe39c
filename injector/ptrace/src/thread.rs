//! The requests of `ptrace`, for one thread.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use libc::{c_int, c_uint, user_regs_struct as Registers};

use crate::process;

const NT_X86_XSTATE: usize = 0x202;
const MOST_XSTATE_BYTES: usize = 16 << 10;
/// How long a wait goes on without sleeping. Most stops come sooner.
const EAGER: Duration = Duration::from_micros(300);

/// A thread that this thread traces. It is let go when this is dropped, if it is stopped, and else
/// when this thread ends.
pub struct Thread {
    /// Its id.
    pub tid: i32,
    _stays_with_its_tracer: PhantomData<*const ()>,
}

/// Why a thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// It was asked to.
    Interrupted,
    /// Its process has been stopped by a signal.
    Suspended,
    /// It is entering or leaving a system call.
    SystemCall,
    /// It is about to get this signal.
    Signal(c_int),
}

impl Thread {
    /// Begins to trace a thread, which goes on running.
    pub fn seize(tid: i32) -> io::Result<Self> {
        let thread = Self::traced(tid);
        thread.command(libc::PTRACE_SEIZE, libc::PTRACE_O_TRACESYSGOOD)?;
        Ok(thread)
    }

    /// A child that has asked to be traced.
    pub fn traced(tid: i32) -> Self {
        Self {
            tid,
            _stays_with_its_tracer: PhantomData,
        }
    }

    /// Has it killed if its tracer ends without letting it go.
    pub fn tie(&self) -> io::Result<()> {
        self.command(libc::PTRACE_SETOPTIONS, libc::PTRACE_O_EXITKILL)
    }

    /// Lets it go from a stop, without the signal that it was about to get.
    pub fn release(&self) -> io::Result<()> {
        self.command(libc::PTRACE_DETACH, 0)
    }

    /// Asks it to stop.
    pub fn interrupt(&self) -> io::Result<()> {
        self.command(libc::PTRACE_INTERRUPT, 0)
    }

    /// Lets it go on, with a signal unless that is zero.
    pub fn resume(&self, signal: c_int) -> io::Result<()> {
        self.command(libc::PTRACE_CONT, signal)
    }

    /// The same, as far as the next start or end of a system call.
    pub fn resume_until_system_call(&self, signal: c_int) -> io::Result<()> {
        self.command(libc::PTRACE_SYSCALL, signal)
    }

    /// Lets it run one instruction.
    pub fn step(&self) -> io::Result<()> {
        self.command(libc::PTRACE_SINGLESTEP, 0)
    }

    /// Waits for it to stop, for at most `limit`. It is an error if it has ended.
    pub fn wait(&self, limit: Duration) -> io::Result<Option<Event>> {
        // Without WNOWAIT, a signal that it is about to get would be lost if we were killed.
        let options = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        let began = Instant::now();
        loop {
            let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
            // SAFETY: the pointer is valid, and zeroes are a valid siginfo_t, as is what waitid leaves.
            let (pid, code, status) = unsafe {
                if libc::waitid(libc::P_PID, self.tid as u32, info.as_mut_ptr(), options) != 0 {
                    return Err(io::ErrorKind::NotFound.into());
                }
                let info = info.assume_init();
                (info.si_pid(), info.si_code, info.si_status())
            };
            match (status >> 8, status & 0xff) {
                _ if pid == 0 => {}
                _ if code != libc::CLD_TRAPPED => return Err(io::ErrorKind::NotFound.into()),
                (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => return Ok(Some(Event::Interrupted)),
                (libc::PTRACE_EVENT_STOP, _) => return Ok(Some(Event::Suspended)),
                (_, signal) if signal == libc::SIGTRAP | 0x80 => {
                    return Ok(Some(Event::SystemCall));
                }
                (_, signal) => return Ok(Some(Event::Signal(signal))),
            }
            match began.elapsed() {
                waited if waited >= limit => return Ok(None),
                waited if waited < EAGER => std::hint::spin_loop(),
                _ if process::has_ended(self.tid) => return Err(io::ErrorKind::NotFound.into()),
                _ => thread::sleep(EAGER),
            }
        }
    }

    /// Waits, for at most `limit`, until it has obeyed [`Thread::interrupt`]. It gets its signals meanwhile.
    pub fn await_interruption(&self, limit: Duration) -> io::Result<Event> {
        loop {
            let signal = match self.wait(limit)?.ok_or(io::ErrorKind::TimedOut)? {
                Event::Signal(signal) => signal,
                Event::SystemCall => 0,
                event => return Ok(event),
            };
            // Any stop counts as the one that was asked for.
            self.interrupt()?;
            self.resume(signal)?;
        }
    }

    /// Its general registers.
    pub fn registers(&self) -> io::Result<Registers> {
        let mut registers = MaybeUninit::<Registers>::zeroed();
        // SAFETY: the request fills that type, for which zeroes are valid too.
        unsafe {
            self.request(
                libc::PTRACE_GETREGS,
                0,
                registers.as_mut_ptr().expose_provenance(),
            )?;
            Ok(registers.assume_init())
        }
    }

    /// Replaces them.
    pub fn set_registers(&self, registers: &Registers) -> io::Result<()> {
        // SAFETY: the request reads that type.
        unsafe {
            self.request(
                libc::PTRACE_SETREGS,
                0,
                ptr::from_ref(registers).expose_provenance(),
            )
        }
    }

    /// All its other registers, as `xsave` lays them out.
    pub fn xstate(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; MOST_XSTATE_BYTES];
        let length = self.transfer_xstate(libc::PTRACE_GETREGSET, &mut bytes)?;
        bytes.truncate(length);
        Ok(bytes)
    }

    /// Replaces them.
    pub fn set_xstate(&self, bytes: &mut [u8]) -> io::Result<()> {
        self.transfer_xstate(libc::PTRACE_SETREGSET, bytes)
            .map(drop)
    }

    /// The signals that it blocks.
    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0_u64;
        // SAFETY: the request fills as many bytes as it is told.
        unsafe {
            self.request(
                libc::PTRACE_GETSIGMASK,
                8,
                (&raw mut mask).expose_provenance(),
            )
        }?;
        Ok(mask)
    }

    /// Replaces them.
    pub fn set_signal_mask(&self, mask: u64) -> io::Result<()> {
        // SAFETY: the request reads as many bytes as it is told.
        unsafe {
            self.request(
                libc::PTRACE_SETSIGMASK,
                8,
                (&raw const mask).expose_provenance(),
            )
        }
    }

    fn transfer_xstate(&self, request: c_uint, bytes: &mut [u8]) -> io::Result<usize> {
        let mut vector = libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: the request keeps within the vector.
        unsafe {
            self.request(
                request,
                NT_X86_XSTATE,
                (&raw mut vector).expose_provenance(),
            )
        }?;
        Ok(vector.iov_len)
    }

    fn command(&self, request: c_uint, number: c_int) -> io::Result<()> {
        // SAFETY: callers make only requests that take a number.
        unsafe { self.request(request, 0, number as usize) }
    }

    /// # Safety
    /// If the request takes `data` for an address, that is valid for it.
    unsafe fn request(&self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: the caller's promise.
        if unsafe { libc::ptrace(request, self.tid, address, data) } == 0 {
            return Ok(());
        }
        let error = io::Error::last_os_error();
        Err(match error.raw_os_error() {
            Some(libc::ESRCH) => io::ErrorKind::NotFound.into(),
            _ => error,
        })
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // At another stop it may be about to get a signal, which the end of this thread leaves it.
        if let Ok(Some(Event::Interrupted | Event::Suspended)) = self.wait(Duration::ZERO) {
            let _ = self.release();
        }
    }
}
