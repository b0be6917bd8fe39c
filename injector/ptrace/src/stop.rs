//! Stopping all threads of a process, so that the program cannot tell.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::Duration;

use libc::user_regs_struct as Registers;

use crate::image::Image;
use crate::process::{self, blocked_in, has_ended};
use crate::thread::{Event, Thread};

/// How long the others stay stopped for a thread that does not, as in a slow read from a disk.
const PATIENCE: Duration = Duration::from_millis(30);
/// What makes the kernel restart a system call, unless a handler runs first.
pub(crate) const ERESTARTNOHAND: i64 = 514;
/// How much of a stack is searched for the frame of a signal.
const SEARCHED_BYTES: usize = 32 << 10;

/// A process whose threads all stand still.
pub struct Stopped {
    /// They go on when they are dropped.
    pub threads: Vec<(Thread, Registers)>,
    /// Its memory.
    pub image: Image,
}

/// Runs `work` while a process is stopped. Errors of the kind `WouldBlock` say why not just now.
pub fn stop<T: Send>(
    pid: i32,
    work: impl FnOnce(Stopped) -> io::Result<T> + Send,
) -> io::Result<T> {
    // The end of a tracing thread lets go of those that it could not stop.
    std::thread::scope(|scope| {
        let tracer =
            std::thread::Builder::new().spawn_scoped(scope, || work(Stopped::new(pid)?))?;
        tracer
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Stopped {
    fn new(pid: i32) -> io::Result<Self> {
        let not_now = |why: &str| Err(io::Error::new(ErrorKind::WouldBlock, why));
        let (mut threads, mut tried) = (Vec::new(), Vec::new());
        // Until all are stopped, one may start another.
        loop {
            let mut new = process::threads(pid)?;
            new.retain(|tid| !tried.contains(tid));
            if new.is_empty() {
                break;
            } else if new.iter().any(|&tid| would_be_cut_short(tid)) {
                return not_now("it is blocked in a long write, which a stop would cut short");
            }
            let mut seized = Vec::new();
            for &tid in &new {
                match Thread::seize(tid).and_then(|it| it.interrupt().map(|()| it)) {
                    Ok(thread) => seized.push(thread),
                    Err(_) if has_ended(tid) => {}
                    Err(error) => return Err(error),
                }
            }
            // Each is seen to before any failure counts.
            let stops = Vec::from_iter(seized.iter().map(settle));
            for (thread, stop) in seized.into_iter().zip(stops) {
                match stop {
                    Ok((Event::Suspended, _)) => return not_now("it has been stopped by a signal"),
                    Ok((_, registers)) => threads.push((thread, registers)),
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Err(error) if error.kind() == ErrorKind::TimedOut => {
                        return not_now("one of its threads is held up in the kernel");
                    }
                    Err(error) => return Err(error),
                }
            }
            tried.extend(new);
        }
        let image = Image::of(threads.first().ok_or(ErrorKind::NotFound)?.0.tid)?;
        Ok(Self { threads, image })
    }

    /// Whether a thread is at one of some addresses, or may return there from a signal's handler. The
    /// ranges are in rising order.
    pub fn may_resume_in(&self, ranges: &[Range<u64>]) -> bool {
        let is_within = |address: u64| {
            let next = ranges.get(ranges.partition_point(|it| it.end <= address));
            next.is_some_and(|it| it.contains(&address))
        };
        self.threads.iter().any(|(_, registers)| {
            let stack = self
                .image
                .memory
                .read_up_to(registers.rsp & !7, SEARCHED_BYTES);
            let words = stack.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            words.chain([registers.rip]).any(is_within)
        })
    }
}

/// Waits for a thread's stop. Some system calls answer a stop with EINTR, and are made to restart as others do.
fn settle(thread: &Thread) -> io::Result<(Event, Registers)> {
    use libc::*;
    #[rustfmt::skip]
    const FAILING: [i64; 19] = [
        SYS_accept, SYS_accept4, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_epoll_wait, SYS_io_getevents,
        SYS_io_uring_enter, SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmmsg, SYS_recvmsg, SYS_rt_sigtimedwait,
        SYS_semop, SYS_semtimedop, SYS_sendmsg, SYS_sendto, SYS_write, SYS_writev,
    ];
    let (event, mut registers) = (thread.await_interruption(PATIENCE)?, thread.registers()?);
    let has_failed = registers.rax as i64 == -i64::from(EINTR);
    if event == Event::Interrupted && has_failed && FAILING.contains(&(registers.orig_rax as i64)) {
        registers.rax = -ERESTARTNOHAND as u64;
        thread.set_registers(&registers)?;
    }
    Ok((event, registers))
}

/// Whether a thread is blocked in a transfer that a stop would end halfway.
fn would_be_cut_short(tid: i32) -> bool {
    match blocked_in(tid)
        .as_ref()
        .map(|(number, arguments)| (*number, &arguments[..]))
    {
        Some((libc::SYS_write | libc::SYS_sendto, &[_, _, bytes, ..])) => {
            bytes > libc::PIPE_BUF as u64
        }
        Some((libc::SYS_recvfrom, &[_, _, _, flags, ..])) => flags as i32 & libc::MSG_WAITALL != 0,
        Some((libc::SYS_writev | libc::SYS_sendmsg, _)) => true,
        _ => false,
    }
}
