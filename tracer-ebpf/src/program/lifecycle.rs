//! Following processes through `fork`, `exec`, `dlopen` and `exit`.
//!
//! Probes are set for one process at a time, so new code would run unprobed until the recorder has
//! got round to it. So the thread waits here for the recorder to pause it.

use core::ffi::c_void;

use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_ANY, BPF_RB_FORCE_WAKEUP};
use aya_ebpf::helpers::generated::bpf_loop;
use gpu_offload_ebpf::{Followed, Notice, WAIT_CLAIMED};

use crate::calls::NO_FUNCTION;
use crate::frames::unwind;
use crate::maps::{CGROUP, FOLLOWED, NOTICES, THREADS, WAITS, globals};
use crate::task::{Task, now, root_tid};

/// 0 on kernels without `bpf_loop`, whose verifier then passes over the call.
#[unsafe(no_mangle)]
static CAN_WAIT: Global<u8> = Global::new(0);

#[inline(always)]
pub fn forked(child: Task) {
    let task = Task::current();
    let parent = task.leader().id();
    if FOLLOWED.get_ptr(parent).is_none() || child.leader() != child {
        return;
    }
    let pid = child.id();
    if follow(pid) {
        let borrows = child.memory() == task.memory();
        let (kind, waiting) = if borrows {
            (Notice::VFORK, 0)
        } else {
            (Notice::FORK, pid)
        };
        notify(Notice {
            kind,
            pid,
            parent,
            waiting,
            ..Notice::default()
        });
    }
}

/// `old_tid` is the id in the root namespace that the thread had before.
#[inline(always)]
pub fn executed(old_tid: u32) {
    forget_thread(old_tid);
    let pid = Task::current().id();
    let joined = || {
        globals().is_some_and(|globals| globals.follow_cgroup.get() != 0)
            && CGROUP.current_task_under_cgroup(0) == Ok(true)
    };
    if pid != 0 && (FOLLOWED.get_ptr(pid).is_some() || joined()) && follow(pid) {
        notify(Notice {
            kind: Notice::EXEC,
            pid,
            waiting: pid,
            ..Notice::default()
        });
    }
}

#[inline(always)]
pub fn loaded() {
    let task = Task::current();
    let pid = task.leader().id();
    let (Some(globals), Some(process)) = (globals(), FOLLOWED.get_ptr_mut(pid)) else {
        return;
    };
    let pages = task.code_pages();
    // SAFETY: the loader calls its hook under a lock, so from one thread at a time.
    let before = unsafe { core::mem::replace(&mut (*process).code_pages, pages) };
    if pages != before {
        let waiting = if pages >= before + globals.pause_pages.get() {
            task.id()
        } else {
            0
        };
        notify(Notice {
            kind: Notice::LOAD,
            pid,
            waiting,
            ..Notice::default()
        });
    }
}

#[inline(always)]
pub fn exited() {
    forget_thread(root_tid());
    let task = Task::current();
    let pid = task.leader().id();
    if FOLLOWED.get_ptr(pid).is_some()
        && let Some(cpu_ns) = task.final_cpu_ns()
        && FOLLOWED.remove(pid).is_ok()
    {
        notify(Notice {
            kind: Notice::EXIT,
            pid,
            cpu_ns,
            ..Notice::default()
        });
    }
}

#[inline(always)]
fn follow(pid: u32) -> bool {
    let process = core::hint::black_box(Followed::NEW);
    let followed = FOLLOWED.insert(pid, process, BPF_ANY.into()).is_ok();
    if !followed && let Some(globals) = globals() {
        globals.lost_processes.add(1);
    }
    followed
}

#[inline(always)]
fn forget_thread(tid: u32) {
    if let Some(thread) = THREADS.get_ptr_mut(tid) {
        // SAFETY: the entry is the current thread's, which is in the kernel and in no probe.
        unwind(unsafe { &mut *thread }, u64::MAX, NO_FUNCTION);
        let _ = THREADS.remove(tid);
    }
}

struct Wait {
    tid: u32,
    since_ns: u64,
    patience_ns: u64,
}

#[inline(always)]
fn notify(mut notice: Notice) {
    notice.time_ns = now();
    let tid = notice.waiting;
    let patience_ns = globals().map_or(0, |globals| globals.patience_ns.get());
    let waits = CAN_WAIT.load() != 0
        && tid != 0
        && patience_ns != 0
        && WAITS.insert(tid, 0, BPF_ANY.into()).is_ok();
    if !waits {
        notice.waiting = 0;
    }
    // The recorder also compares its processes with the map, so a lost notice is only late.
    let sent = NOTICES
        .output::<Notice>(&notice, BPF_RB_FORCE_WAKEUP.into())
        .is_ok();
    if waits {
        if sent && CAN_WAIT.load() != 0 {
            let mut wait = Wait {
                tid,
                since_ns: notice.time_ns,
                patience_ns,
            };
            // SAFETY: the callback has the signature that the helper expects, and gets `wait`.
            unsafe {
                bpf_loop(
                    1 << 23,
                    wait_is_over as *mut c_void,
                    (&raw mut wait).cast(),
                    0,
                )
            };
        }
        let _ = WAITS.remove(tid);
    }
}

extern "C" fn wait_is_over(_: u32, wait: &Wait) -> i64 {
    let Some(state) = WAITS.get_ptr(wait.tid) else {
        return 1;
    };
    // SAFETY: the map's memory outlives its entries.
    let claimed = unsafe { state.read_volatile() } == WAIT_CLAIMED;
    i64::from(now() - wait.since_ns > wait.patience_ns << u32::from(claimed))
}
