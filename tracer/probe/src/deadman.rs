//! Timers that free paused threads from a recorder that has stopped running.
//!
//! Only the thread that has seized another can release it, and SIGSTOP, a debugger or the cgroup
//! freezer can stop that thread at any moment. But the kernel's timers run on, and their signals act
//! as any other's (`prepare_signal` in kernel/signal.c). So while a catcher holds a thread, it keeps
//! putting off a SIGCONT to the recorder and, for a stop which that does not end, a SIGKILL.

use std::io;
use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

use crate::clock::{self, MILLISECOND, SECOND};

/// How long the catcher may be silent before the recorder is continued.
const CONTINUE_AFTER_NS: u64 = SECOND;
/// The same before it is killed, if a thread's deadline has passed too.
const KILL_AFTER_NS: u64 = 1500 * MILLISECOND;
const RENEW_AFTER_NS: u64 = 100 * MILLISECOND;

/// One catcher's timers.
pub struct Deadman {
    resume: Timer,
    kill: Timer,
    /// When they were last set, if they are running.
    set_ns: Option<u64>,
}

impl Deadman {
    pub fn new() -> io::Result<Self> {
        let timer = |signal| {
            let notify = SigevNotify::SigevSignal {
                signal,
                si_value: 0,
            };
            Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(notify))
        };
        Ok(Self {
            resume: timer(Signal::SIGCONT)?,
            kill: timer(Signal::SIGKILL)?,
            set_ns: None,
        })
    }

    /// Whether the catcher has been silent for so long that the recorder was continued.
    pub fn has_fired(&self) -> bool {
        (self.set_ns).is_some_and(|set_ns| clock::now() - set_ns >= CONTINUE_AFTER_NS)
    }

    /// Starts the timers or puts them off, for a thread that must be free at `deadline_ns`.
    pub fn arm(&mut self, deadline_ns: u64) {
        let now = clock::now();
        if self
            .set_ns
            .is_none_or(|set_ns| now - set_ns > RENEW_AFTER_NS)
        {
            set(&mut self.resume, now + CONTINUE_AFTER_NS);
            set(&mut self.kill, deadline_ns.max(now + KILL_AFTER_NS));
            self.set_ns = Some(now);
        }
    }

    pub fn disarm(&mut self) {
        if self.set_ns.take().is_some() {
            set(&mut self.kill, 0);
            set(&mut self.resume, 0);
        }
    }
}

/// A time of 0 stops the timer.
fn set(timer: &mut Timer, at_ns: u64) {
    let expiration = Expiration::OneShot(Duration::from_nanos(at_ns).into());
    // This fails only for a time that is not valid.
    let _ = timer.set(expiration, TimerSetTimeFlags::TFD_TIMER_ABSTIME);
}
