//! Tells a signal sent to the launcher from one sent to its whole process group.
//!
//! The first must be passed on. The second has reached the command already, and many programs
//! take a second SIGTERM or SIGINT as an order to quit without cleaning up. The kernel does not
//! say which it was, so an idle process in the same group serves as a witness.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::ptr;
use std::time::Duration;

use libc::{c_int, pid_t};

use super::inherited;
use super::signals::{self, Set};

/// Service managers and batch schedulers signal a job's processes one after the other.
const GROUP_TIMEOUT: Duration = Duration::from_millis(20);

/// The witness process, which ends when this is dropped or the launcher dies.
pub struct Witness {
    pub pid: pid_t,
    line: UnixStream,
}

impl Witness {
    /// Forks the witness. The process must have one thread, with all signals blocked.
    pub fn start() -> Option<Self> {
        let (line, far_end) = UnixStream::pair().ok()?;
        line.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
        // SAFETY: the launcher starts no threads, so the child may do anything.
        match unsafe { libc::fork() } {
            -1 => None,
            0 => {
                drop(line);
                answer(far_end)
            }
            pid => Some(Self { pid, line }),
        }
    }

    /// Whether a signal that the launcher has just taken went to the whole group.
    ///
    /// `timeout` signals its child and then the group. A process takes those as one, as they are pending
    /// together, so the launcher's second copy is dropped. Real-time signals are never merged.
    pub fn saw(&mut self, signal: c_int) -> bool {
        let seen = self.ask(signal);
        if seen && signal < libc::SIGRTMIN() && Set::of(signal).take(Some(Duration::ZERO)).is_some()
        {
            self.ask(signal);
        }
        seen
    }

    fn ask(&mut self, signal: c_int) -> bool {
        let mut seen = [0];
        self.line.write_all(&[signal as u8]).is_ok()
            && self.line.read_exact(&mut seen).is_ok()
            && seen == [1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        signals::send(self.pid, libc::SIGKILL);
        // SAFETY: waitpid accepts a null status.
        unsafe { libc::waitpid(self.pid, ptr::null_mut(), 0) };
    }
}

fn answer(mut line: UnixStream) -> ! {
    // The launcher's name and arguments go, or `pkill` would reach both and look like a group.
    inherited::hide_arguments(usize::MAX);
    // SAFETY: the name is a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr()) };
    inherited::release_files(&[line.as_raw_fd()]);
    let mut signal = [0];
    while line.read_exact(&mut signal).is_ok() {
        let seen = Set::of(signal[0].into())
            .take(Some(GROUP_TIMEOUT))
            .is_some();
        if line.write_all(&[seen.into()]).is_err() {
            break;
        }
    }
    // SAFETY: ends the process without running the launcher's exit handlers.
    unsafe { libc::_exit(0) }
}
