//! Following processes through `fork`, `exec`, `dlopen` and `exit`.
//!
//! Probes are set for one process at a time, so new code would run unprobed until the recorder has
//! got round to it. So the thread waits here for the recorder to pause it. That is too dear for a
//! program that is known to use no BLAS, which is left unwatched unless its code outgrows the usual.
//! The agent leaves every process unwatched until a CPU sample finds it.

use core::ffi::c_void;

use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_ANY, BPF_RB_FORCE_WAKEUP};
use aya_ebpf::helpers::generated::bpf_loop;
use gpu_offload_ebpf::{Followed, NO_SLOT, Notice, WAIT_CLAIMED};

use crate::calls::NO_FUNCTION;
use crate::frames::unwind;
use crate::maps::{FOLLOWED, NOTICES, PLAIN, THREADS, WAITS, globals};
use crate::scope;
use crate::task::{Task, now, root_tid};

/// A tenth of a second of the tracer's.
const YOUNG_SAMPLES: u64 = 10;

/// 0 on kernels without `bpf_loop`, whose verifier then passes over the call.
#[unsafe(no_mangle)]
static CAN_WAIT: Global<u8> = Global::new(0);

#[inline(always)]
fn entry(pid: u32) -> Option<&'static Followed> {
    // SAFETY: the map's memory outlives its entries, and a stale value does no harm.
    unsafe { FOLLOWED.get(pid) }
}

#[inline(always)]
fn samples_first() -> bool {
    globals().is_some_and(|globals| globals.samples_first.get() != 0)
}

#[inline(always)]
fn about(task: Task, kind: u32, pid: u32) -> Notice {
    Notice {
        kind,
        pid,
        program: task.program(),
        code_pages: task.code_pages(),
        ..Notice::default()
    }
}

#[inline(always)]
pub fn forked(child: Task) {
    let task = Task::current();
    let parent = task.leader().id();
    let Some(&before) = entry(parent) else { return };
    let strict = scope::is_strict();
    if child.leader() != child || (strict && !scope::is_inside()) {
        return;
    }
    let pid = child.id();
    let notice = about(task, Notice::FORK, pid);
    let has_blas = before.slot != NO_SLOT;
    if child.memory() == task.memory() {
        // It borrows its parent's memory, and has nothing of its own to probe until `exec`.
        follow(pid, Followed::new(Followed::IGNORED, 0));
    } else if before.state != Followed::WATCHED {
        follow(
            pid,
            Followed {
                slot: NO_SLOT,
                ..before
            },
        );
    } else if samples_first() {
        follow(pid, Followed::new(Followed::UNWATCHED, 0));
    } else if has_blas && globals().is_some_and(|it| it.forks_are_brief.get() != 0) {
        follow(pid, Followed::after_samples(YOUNG_SAMPLES));
    } else if !has_blas && PLAIN.get_ptr(notice.program).is_some() {
        follow(pid, Followed::new(Followed::UNWATCHED, notice.code_pages));
    } else if follow(pid, Followed::new(Followed::WATCHED, notice.code_pages)) {
        // Among all of a machine's processes are debuggers, which seize their new children.
        let waiting = if has_blas || !strict { pid } else { 0 };
        notify(Notice {
            parent,
            waiting,
            ..notice
        });
    }
}

/// `old_tid` is the id in the root namespace that the thread had before.
#[inline(always)]
pub fn executed(old_tid: u32) {
    forget_thread(old_tid);
    let task = Task::current();
    let pid = task.id();
    if pid == 0 {
        return;
    }
    let state = entry(pid).map(|process| process.state);
    if samples_first() || ((state.is_none() || scope::is_strict()) && !scope::is_inside()) {
        return leave(pid, 0);
    }
    let notice = about(task, Notice::EXEC, pid);
    if state != Some(Followed::WATCHED) {
        // SAFETY: as in `entry`.
        if let Some(&code_pages) = unsafe { PLAIN.get(notice.program) } {
            follow(pid, Followed::new(Followed::UNWATCHED, code_pages));
            return;
        }
        if let (Some(_), Some(globals)) = (state, globals()) {
            globals.unwatched_cpu_ns.add(task.runtime_ns());
        }
    }
    if follow(pid, Followed::new(Followed::WATCHED, notice.code_pages)) {
        notify(Notice {
            waiting: pid,
            ..notice
        });
    }
}

/// Takes note of a process that a CPU sample has interrupted, and gives its slot.
#[inline(always)]
pub fn sampled(task: Task) -> u64 {
    let pid = task.leader().id();
    let grown = match entry(pid) {
        Some(process) if process.state == Followed::YOUNG => {
            let left = process.samples_left.saturating_sub(1);
            follow(pid, Followed::after_samples(left));
            false
        }
        Some(process) if process.state != Followed::UNWATCHED => {
            let slot = process.slot;
            if samples_first()
                && let Some(code_pages) = changed_code(task, pid)
            {
                announce(Notice {
                    kind: Notice::LOAD,
                    pid,
                    code_pages: code_pages.1,
                    ..Notice::default()
                });
            }
            return slot;
        }
        Some(process) => task.code_pages() > process.code_pages,
        None => pid != 0 && scope::is_strict() && scope::is_inside(),
    };
    if grown && follow(pid, Followed::new(Followed::UNWATCHED, task.code_pages())) {
        announce(about(task, Notice::GROWN, pid));
    }
    NO_SLOT
}

/// Tells the recorder, without waiting. If that is lost, the process is looked at when it next grows.
#[inline(always)]
fn announce(mut notice: Notice) {
    notice.time_ns = now();
    let _ = NOTICES.output::<Notice>(&notice, BPF_RB_FORCE_WAKEUP.into());
}

/// The size of a watched process's code when this was last asked and now, if they differ.
#[inline(always)]
fn changed_code(task: Task, pid: u32) -> Option<(u64, u64)> {
    let process = FOLLOWED.get_ptr_mut(pid)?;
    // SAFETY: as in `entry`. A child can inherit the loader's breakpoint without being watched.
    if unsafe { (*process).state } != Followed::WATCHED {
        return None;
    }
    let pages = task.code_pages();
    // SAFETY: as in `entry`. Threads that race here only tell the recorder twice.
    let before = unsafe { core::mem::replace(&mut (*process).code_pages, pages) };
    (pages != before).then_some((before, pages))
}

#[inline(always)]
pub fn loaded() {
    let task = Task::current();
    let pid = task.leader().id();
    if let (Some(globals), Some((before, pages))) = (globals(), changed_code(task, pid)) {
        let waiting = if pages >= before + globals.pause_pages.get() {
            task.id()
        } else {
            0
        };
        notify(Notice {
            kind: Notice::LOAD,
            pid,
            waiting,
            code_pages: pages,
            ..Notice::default()
        });
    }
}

#[inline(always)]
pub fn exited() {
    forget_thread(root_tid());
    let task = Task::current();
    let pid = task.leader().id();
    if let Some(process) = entry(pid)
        && let Some(cpu_ns) = task.final_cpu_ns()
    {
        // Older kernels have taken its memory away by now, so that its code has no size.
        if process.state == Followed::UNWATCHED && task.code_pages() > process.code_pages {
            let _ = PLAIN.remove(task.program());
        }
        leave(pid, cpu_ns);
    }
}

#[inline(always)]
fn leave(pid: u32, cpu_ns: u64) {
    let Some(state) = entry(pid).map(|process| process.state) else {
        return;
    };
    if FOLLOWED.remove(pid).is_err() {
        return;
    }
    if state == Followed::WATCHED {
        notify(Notice {
            kind: Notice::EXIT,
            pid,
            cpu_ns,
            ..Notice::default()
        });
    } else if let Some(globals) = globals() {
        globals.unwatched_cpu_ns.add(cpu_ns);
    }
}

#[inline(always)]
fn follow(pid: u32, process: Followed) -> bool {
    let process = core::hint::black_box(process);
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
    pause_timeout_ns: u64,
}

#[inline(always)]
fn notify(mut notice: Notice) {
    notice.time_ns = now();
    let tid = notice.waiting;
    let pause_timeout_ns = globals().map_or(0, |globals| globals.pause_timeout_ns.get());
    let waits = CAN_WAIT.load() != 0
        && tid != 0
        && pause_timeout_ns != 0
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
                pause_timeout_ns,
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
        // Nobody has answered, so the recorder may be stopped. If it runs, it asks for waits again.
        if WAITS.remove(tid).is_ok()
            && sent
            && let Some(globals) = globals()
        {
            globals.pause_timeout_ns.set(0);
        }
    }
}

extern "C" fn wait_is_over(_: u32, wait: &Wait) -> i64 {
    let Some(state) = WAITS.get_ptr(wait.tid) else {
        return 1;
    };
    // SAFETY: the map's memory outlives its entries.
    let claimed = unsafe { state.read_volatile() } == WAIT_CLAIMED;
    i64::from(now() - wait.since_ns > wait.pause_timeout_ns << u32::from(claimed))
}
