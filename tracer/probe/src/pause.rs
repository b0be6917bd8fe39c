//! Pausing a thread that has new code, until that code is probed.
//!
//! The thread waits in the kernel program while a catcher here stops it with ptrace. Unlike
//! SIGSTOP, such a stop is invisible to the process and its parent, and ends if the recorder dies
//! or, by way of a [`Deadman`], is stopped.
//! The thread is at an `exec`, a `fork` or the loader's hook, so no system call is interrupted. The
//! waiting thread cannot be preempted, so catchers are pinned to different CPUs.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::thread::JoinHandle;

use aya::maps::{MapData, RingBuf};
use gpu_offload_ebpf::{Notice, WAIT_CLAIMED};
use gpu_offload_procfs::process;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::Pid;
use tokio::sync::mpsc::UnboundedSender;

use crate::clock::{MILLISECOND, SECOND, now};
use crate::deadman::Deadman;
use crate::heartbeat::Heartbeat;
use crate::kernel::maps::{Table, receive};
use crate::priority::preempt_others;

const MOST_CATCHERS: usize = 4;
/// A thread goes on after this long, even if the recorder is stuck on a slow file system.
const LONGEST_PAUSE_NS: u64 = 8 * SECOND;
/// A thread that is still held after this long is freed by killing the recorder. Users are promised 10 s.
const DEADLINE_NS: u64 = 9500 * MILLISECOND;
/// Nothing is paused for this long after the recorder was stopped in a pause, as it may be again.
const BACK_OFF_NS: u64 = 60 * SECOND;
/// Under a limit, and in the agent, no other thread waits for a main thread that has been silent for this long.
const STALL_NS: u64 = 1500 * MILLISECOND;
/// So many notices are kept for a stalled main thread. It makes up for lost ones by itself.
const MOST_STALLED_NOTICES: usize = 16_384;

/// Keeps a thread paused until it is dropped.
pub struct Pause {
    /// Gets the time at which the catcher lets the thread go on, if it does so first.
    token: Option<Arc<OnceLock<u64>>>,
    wake: Arc<EventFd>,
}

impl Pause {
    /// When the catcher let the thread go on, if it has.
    pub fn ended_ns(&self) -> Option<u64> {
        self.token.as_ref()?.get().copied()
    }

    pub fn holds(&self) -> bool {
        self.ended_ns().is_none()
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.token = None;
        let _ = self.wake.write(1);
    }
}

/// A change to a process.
pub struct Change {
    pub notice: Notice,
    /// Of the thread that made it, if that could be caught.
    pub pause: Option<Pause>,
    /// When a catcher saw it. Without a pause, the thread has waited no longer.
    pub seen_ns: u64,
}

struct Shared {
    inbox: Mutex<(RingBuf<MapData>, Table<u32, u32>)>,
    changes: UnboundedSender<Change>,
    stopping: AtomicBool,
    heartbeat: Arc<Heartbeat>,
    stall_ns: u64,
    backing_off_until_ns: AtomicU64,
}

impl Shared {
    fn is_stalled(&self) -> bool {
        self.heartbeat.silent_ns() > self.stall_ns
    }

    fn is_backing_off(&self) -> bool {
        now() < self.backing_off_until_ns.load(Ordering::Relaxed)
    }
}

/// The threads that take the kernel's notices. Dropping this releases every paused thread.
pub struct Catchers {
    shared: Arc<Shared>,
    threads: Vec<(JoinHandle<()>, Arc<EventFd>)>,
}

/// The CPUs that catchers run on. Pausing needs two.
pub fn cpus() -> Vec<usize> {
    Vec::from_iter(process::affinity(0).into_iter().take(MOST_CATCHERS))
}

impl Catchers {
    pub fn start(
        notices: RingBuf<MapData>,
        waits: Table<u32, u32>,
        changes: UnboundedSender<Change>,
        heartbeat: Arc<Heartbeat>,
        is_impatient: bool,
    ) -> io::Result<Self> {
        // SAFETY: the ring buffer keeps its descriptor open for longer than this statement.
        let ring =
            Arc::new(unsafe { BorrowedFd::borrow_raw(notices.as_raw_fd()) }.try_clone_to_owned()?);
        let shared = Arc::new(Shared {
            inbox: Mutex::new((notices, waits)),
            changes,
            stopping: AtomicBool::new(false),
            heartbeat,
            backing_off_until_ns: AtomicU64::new(0),
            stall_ns: if is_impatient {
                STALL_NS
            } else {
                LONGEST_PAUSE_NS
            },
        });
        let mut catchers = Self {
            shared,
            threads: Vec::new(),
        };
        for cpu in cpus() {
            let wake = Arc::new(EventFd::from_flags(
                EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK,
            )?);
            let (shared, own_wake) = (Arc::clone(&catchers.shared), Arc::clone(&wake));
            let ring = Arc::clone(&ring);
            let (ready, readiness) = std::sync::mpsc::channel();
            let thread = std::thread::Builder::new()
                .name("catcher".into())
                .spawn(move || {
                    settle_on(cpu);
                    match Deadman::new() {
                        Ok(deadman) => {
                            let _ = ready.send(Ok(()));
                            let catcher = Catcher {
                                shared,
                                wake: own_wake,
                                held: Vec::new(),
                                deadman,
                                stalled_notices: 0,
                            };
                            catcher.run(ring.as_fd());
                        }
                        Err(error) => drop(ready.send(Err(error))),
                    }
                })?;
            catchers.threads.push((thread, wake));
            // Until then it might be queued behind the very thread that waits for it.
            readiness.recv().map_err(io::Error::other)??;
        }
        Ok(catchers)
    }
}

impl Drop for Catchers {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::SeqCst);
        // The kernel lets go of whatever a thread still holds when it ends.
        for (thread, wake) in self.threads.drain(..) {
            let _ = wake.write(1);
            let _ = thread.join();
        }
    }
}

struct Held {
    tid: u32,
    token: Weak<OnceLock<u64>>,
    since_ns: u64,
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(token) = self.token.upgrade() {
            token.get_or_init(now);
        }
    }
}

struct Catcher {
    shared: Arc<Shared>,
    wake: Arc<EventFd>,
    /// Oldest first. Only the thread that stopped one can release it.
    held: Vec<Held>,
    deadman: Deadman,
    stalled_notices: usize,
}

impl Catcher {
    fn run(mut self, ring: BorrowedFd) {
        loop {
            let stopping = self.shared.stopping.load(Ordering::SeqCst);
            let stalled = self.shared.is_stalled();
            self.catch(stalled);
            let is_due = |held: &Held| {
                stopping
                    || held.token.strong_count() == 0
                    || (stalled && !self.shared.heartbeat.is_serving(held.tid))
                    || now() - held.since_ns > LONGEST_PAUSE_NS
            };
            self.held
                .retain(|held| !(is_due(held) && release(held.tid)));
            if stopping {
                return;
            }
            self.guard(self.held.first().map(|oldest| oldest.since_ns));
            let timeout = if self.held.is_empty() {
                PollTimeout::NONE
            } else {
                PollTimeout::from(1_u8)
            };
            let _ = poll(
                &mut [ring, self.wake.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN)),
                timeout,
            );
            let _ = self.wake.read();
        }
    }

    /// Renews the deadman's timers if a thread has been held `since_ns`, and otherwise stops them.
    fn guard(&mut self, since_ns: Option<u64>) {
        if self.deadman.has_fired() {
            (self.shared.backing_off_until_ns).store(now() + BACK_OFF_NS, Ordering::Relaxed);
        }
        match since_ns {
            Some(since_ns) => self.deadman.arm(since_ns + DEADLINE_NS),
            None => self.deadman.disarm(),
        }
    }

    /// Passes the notices on, in their order.
    fn catch(&mut self, stalled: bool) {
        let shared = Arc::clone(&self.shared);
        let (notices, waits) = &mut *shared.inbox.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(notice) = receive::<Notice>(notices) {
            let tid = notice.waiting;
            let mut pause = None;
            // If the entry is gone, the thread has given up and may be anywhere.
            if tid != 0 && waits.replace(tid, WAIT_CLAIMED) {
                self.guard(Some(self.held.first().map_or_else(now, |it| it.since_ns)));
                if !stalled && !shared.is_backing_off() && stop(tid) {
                    let token = Arc::new(OnceLock::new());
                    self.held.push(Held {
                        tid,
                        token: Arc::downgrade(&token),
                        since_ns: now(),
                    });
                    pause = Some(Pause {
                        token: Some(token),
                        wake: Arc::clone(&self.wake),
                    });
                }
                waits.remove(tid);
            }
            self.stalled_notices = if stalled { self.stalled_notices + 1 } else { 0 };
            if self.stalled_notices <= MOST_STALLED_NOTICES {
                // If the session is over, this drops the pause.
                let _ = self.shared.changes.send(Change {
                    notice,
                    pause,
                    seen_ns: now(),
                });
            }
        }
    }
}

/// Pins the calling thread to a CPU, where it runs ahead of ordinary threads.
fn settle_on(cpu: usize) {
    let mut only = CpuSet::new();
    let _ = only
        .set(cpu)
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &only));
    preempt_others();
}

fn ptrace(request: libc::c_uint, tid: u32, signal: libc::c_int) -> bool {
    // SAFETY: none of the requests made here takes an address.
    unsafe { libc::syscall(libc::SYS_ptrace, request, tid, 0_usize, signal as usize) == 0 }
}

/// Fails if a debugger has the thread, or without the privilege.
fn stop(tid: u32) -> bool {
    let seized = ptrace(libc::PTRACE_SEIZE, tid, 0);
    if seized {
        // This fails only if the thread is dying, and its end must be collected all the same.
        ptrace(libc::PTRACE_INTERRUPT, tid, 0);
    }
    seized
}

/// Gives false if the thread has not stopped yet, and so cannot be released.
fn release(tid: u32) -> bool {
    let mut status = 0;
    // SAFETY: the call writes one integer.
    match unsafe { libc::waitpid(tid as i32, &mut status, libc::__WALL | libc::WNOHANG) } {
        0 => false,
        1.. if libc::WIFSTOPPED(status) => {
            // It may have stopped for a signal instead, which it must still get.
            let signal = if status >> 16 == 0 {
                libc::WSTOPSIG(status)
            } else {
                0
            };
            // This fails if it has just been killed, and then its end comes next.
            ptrace(libc::PTRACE_DETACH, tid, signal)
        }
        _ => true,
    }
}
