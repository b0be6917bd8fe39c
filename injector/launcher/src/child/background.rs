//! The processes that a command leaves running in the background.

use std::time::Duration;
use std::{fs, ptr};

use gpu_offload_protocol::SERVER_FILE;
use libc::{c_int, pid_t};

use super::signals::{self, Set};

/// The grace period, in polls. Python's helpers end just after their parent, and are not background jobs.
const GRACE_POLLS: u32 = 40;
const POLL: Duration = Duration::from_millis(5);

/// Whether to wait for the processes that outlast a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    No,
    Quietly,
    WithMessage,
}

/// What became of the processes that outlasted a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Background {
    /// There were none, or they were not looked for.
    None,
    Ended,
    Running,
    /// This signal ended the wait for them.
    Interrupted(c_int),
}

/// Has orphans among the command's processes become the launcher's children.
pub struct Orphans {
    /// The children that are not the command's, such as a shell's `>(tee log)`.
    pub others: Vec<pid_t>,
}

impl Orphans {
    pub fn adopt() -> Self {
        // SAFETY: this prctl takes no pointers.
        unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) };
        Self { others: children() }
    }

    /// Reaps those that have ended, and gives the rest.
    pub fn reap(&self) -> Vec<pid_t> {
        // SAFETY: waitpid accepts a null status.
        let has_ended =
            |&pid: &pid_t| unsafe { libc::waitpid(pid, ptr::null_mut(), libc::WNOHANG) } == pid;
        loop {
            let mut orphans = children();
            orphans.retain(|pid| !self.others.contains(pid));
            // One that has ended may have left orphans of its own.
            if !orphans.iter().any(has_ended) {
                return orphans;
            }
        }
    }

    /// Waits for them, or for a signal that asks to end. Daemons have left the session, and may never
    /// end.
    pub fn wait(&self, wait: Wait) -> Background {
        // SAFETY: getsid has no preconditions.
        let is_job = |&pid: &pid_t| unsafe { libc::getsid(pid) == libc::getsid(0) };
        let (mut found, mut polls) = (Background::None, 0);
        loop {
            match self.reap() {
                left if left.is_empty() => return found,
                left if !left.iter().any(is_job) => return Background::Running,
                _ => {}
            }
            if polls == GRACE_POLLS {
                found = Background::Ended;
                if wait == Wait::WithMessage {
                    crate::say("waiting for the command's background processes; Ctrl-C stops that");
                }
            }
            polls = polls.saturating_add(1);
            let pause = if polls < GRACE_POLLS { POLL } else { 10 * POLL };
            match Set::all().take(Some(pause)).map(|it| it.si_signo) {
                Some(signal) if signals::asks_to_end(signal) => {
                    return Background::Interrupted(signal);
                }
                Some(signal) if signals::asks_to_stop(signal) => signals::suffer(signal),
                _ => {}
            }
        }
    }
}

/// Whether `is_running` holds throughout the grace period.
pub fn outlasts_grace_period(is_running: impl Fn() -> bool) -> bool {
    for _ in 0..GRACE_POLLS {
        if !is_running() {
            return false;
        }
        std::thread::sleep(POLL);
    }
    true
}

/// This process's children, by their ids in its PID namespace. /proc may be that of an outer one.
///
/// The command's server is left out while it runs. It is an orphan too, and stays for as long as we do.
fn children() -> Vec<pid_t> {
    let ids = |process: &str| -> Vec<pid_t> {
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
        let line = status.lines().find_map(|it| it.strip_prefix("NSpid:"));
        let words = line.unwrap_or_default().split_whitespace();
        words.filter_map(|id| id.parse().ok()).collect()
    };
    let depth = ids("self").len().saturating_sub(1);
    let list = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    let is_server = |child: &str| {
        fs::read_link(format!("/proc/{child}/exe")).is_ok_and(|it| it.ends_with(SERVER_FILE))
    };
    (list.split_whitespace())
        .filter(|child| !is_server(child))
        .filter_map(|child| ids(child).get(depth).copied())
        .collect()
}
