//! How soon the recorder's threads run. Without the privilege, none of this changes anything.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

const REAL_TIME: libc::c_int = libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK;
/// The priority for setting or removing probes, which can take long when many processes have the library.
const PROBING: libc::c_int = 1;
/// That of threads which do next to nothing each time.
const STEERING: libc::c_int = 2;

fn set_policy(policy: libc::c_int, sched_priority: libc::c_int) -> bool {
    // SAFETY: the call reads one parameter.
    unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) == 0 }
}

/// Has the calling thread run as soon as it wakes, whatever group other threads are scheduled in.
/// This is for threads that do little, while a traced process is slow or waits until they have.
pub fn preempt_others() {
    hurry();
    set_policy(REAL_TIME, STEERING);
}

/// Has a new thread that removes probes preempt others. It might wait long for its first turn.
pub fn promote(thread: &JoinHandle<()>) {
    let parameter = libc::sched_param {
        sched_priority: PROBING,
    };
    // SAFETY: the handle keeps the thread's id valid, and the call reads one parameter.
    unsafe { libc::pthread_setschedparam(thread.as_pthread_t(), REAL_TIME, &parameter) };
}

/// Gives the calling thread a large share of a busy CPU.
pub fn hurry() {
    // SAFETY: both calls take plain numbers and affect only this thread.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, 0, -15);
        libc::prctl(libc::PR_SET_TIMERSLACK, 1000 as libc::c_ulong);
    }
}

/// Has an ordinary thread preempt others until this is dropped.
///
/// It is for holding a lock that resting a probe needs, be it ours or the kernel's own on the probe.
/// Jobs in a heavier scheduling group could otherwise keep the holder off the CPU for seconds, and
/// run fully probed meanwhile.
pub struct Haste {
    former_policy: Option<libc::c_int>,
}

impl Haste {
    pub fn begin() -> Self {
        // SAFETY: the call takes a plain number.
        let policy = unsafe { libc::sched_getscheduler(0) };
        let ordinary = [libc::SCHED_OTHER, libc::SCHED_BATCH, libc::SCHED_IDLE];
        let raised = ordinary.contains(&(policy & !libc::SCHED_RESET_ON_FORK))
            && set_policy(REAL_TIME, PROBING);
        Self {
            former_policy: raised.then_some(policy),
        }
    }
}

impl Drop for Haste {
    fn drop(&mut self) {
        // Only a privileged thread may clear the flag, and a limit can allow real time without that.
        if let Some(policy) = self.former_policy
            && !set_policy(policy, 0)
        {
            set_policy(policy | libc::SCHED_RESET_ON_FORK, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy() -> libc::c_int {
        // SAFETY: the call takes a plain number.
        unsafe { libc::sched_getscheduler(0) }
    }

    #[test]
    fn haste_lasts_until_the_outermost_is_dropped_and_leaves_the_policy_as_it_was() {
        let check = || {
            let may = std::thread::spawn(|| set_policy(REAL_TIME, 1)).join();
            assert!(set_policy(libc::SCHED_BATCH, 0));
            let haste = Haste::begin();
            drop(Haste::begin());
            assert_eq!(policy() == REAL_TIME, may.unwrap());
            drop(haste);
            assert_eq!(policy() & !libc::SCHED_RESET_ON_FORK, libc::SCHED_BATCH);
        };
        std::thread::spawn(check).join().unwrap();
    }
}
