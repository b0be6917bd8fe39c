//! Entries, exits and CPU samples.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_log_ebpf::debug;
use gpu_offload_ebpf::{
    Control, Event, Frame, Globals, Key, MAX_FILES, MAX_FRAMES, NO_SLOT, Site, Tally, Thread,
    file_of, layout_of, volume,
};

use crate::args::{Registers, decode, gather, user_word};
use crate::frames::{extra_ns, finish, frame_at, one_call, send, top, unwind};
use crate::lifecycle;
use crate::maps::{ALARMS, BLANK, LAYOUTS, RESTING, THREADS, Word, control, globals};
use crate::operands::count_repeats;
use crate::task::{Task, now, root_tid};

/// The least that a thread's own clock advances from one hit to the next.
const MIN_STEP_NS: u64 = 50;
/// For [`unwind`], where no function is being entered.
pub const NO_FUNCTION: u32 = u32::MAX;

#[inline(always)]
pub fn current_thread() -> Option<&'static mut Thread> {
    // SAFETY: only the thread itself writes its entry, and a sample does so only if it interrupted
    // user code, so never during a probe.
    THREADS
        .get_ptr_mut(root_tid())
        .map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
pub fn hit(ctx: &impl EbpfContext, site: Site, is_breakpoint: bool) {
    let now = now();
    let (Some(globals), Some(control)) = (globals(), control(site.slot.into())) else {
        return;
    };
    let is_entry = site.role == Site::ENTRY;
    let cost_ns = if is_breakpoint {
        globals.breakpoint_ns.get()
    } else if is_entry {
        globals.cost_ns[0].get()
    } else {
        globals.cost_ns[1].get()
    };

    let generation = u64::from(site.generation);
    let counts = if is_breakpoint {
        true
    } else if site.hot == 0 {
        control.generations[file_of(site.function) % MAX_FILES].get() == generation
            && RESTING.get_ptr(site.resting_key()).is_none()
    } else {
        control.window.get() == generation
    };
    // Probes that no longer count are on their way out, at the expense of the hot ones.
    if !is_breakpoint {
        charge(
            control,
            site,
            usize::from(site.hot != 0 || !counts),
            cost_ns,
        );
    }
    if !counts {
        // After an `exec` this may be a probe of the former program, which had another slot.
        if let Some(thread) = current_thread().filter(|thread| thread.slot == u32::from(site.slot))
        {
            advance_clock(thread, control, now, cost_ns);
        }
        return;
    }
    let Some(thread) = thread_of(site) else {
        return globals.table_full.add(is_entry.into());
    };
    advance_clock(thread, control, now, cost_ns);
    let sp = Registers::of(ctx).sp();
    if site.hot == 0 && !is_breakpoint {
        let hits = control.hits.get();
        control.hits.set(hits + 1);
        control.recent[hits as usize % control.recent.len()].set(site.function.into());
    } else if site.hot != 0 {
        // A breakpoint has just opened this very call.
        let is_it =
            |it: &mut Frame| it.key.hot == 0 && it.key.function == site.function && it.sp == sp;
        if is_entry && top(thread).is_some_and(is_it) {
            return;
        }
        // SAFETY: the helper has no preconditions.
        control
            .cpu
            .set(unsafe { bpf_get_smp_processor_id() }.into());
    }
    if is_entry && thread.failing != 0 {
        unwind(thread, u64::MAX, NO_FUNCTION);
    }
    unwind(
        thread,
        sp,
        if is_entry {
            site.function.into()
        } else {
            NO_FUNCTION
        },
    );
    (thread.alive_ns, thread.failing) = (now, 0);
    if is_entry {
        enter(ctx, thread, control, globals, site);
        thread.exit_sp = 0;
    } else {
        // Two functions can share an exit, whose second probe then finds nothing left.
        if !finish(thread, control, sp) && site.role == Site::EXIT && thread.exit_sp != sp {
            exit_without_entry(thread, control, site, sp);
        }
        thread.exit_sp = sp;
    }
}

/// After a `longjmp` the stack can look as if the call were still running. So a call that enters
/// the error handler is taken to be over, unless the handler returns.
#[inline(always)]
pub fn handle_error(registers: Registers, entering: bool) {
    let Some(thread) = current_thread() else {
        return;
    };
    if entering && thread.failing == 0 {
        unwind(thread, registers.sp(), NO_FUNCTION);
        thread.alive_ns = now();
    }
    thread.failing = entering.into();
}

#[inline(always)]
fn charge(control: &Control<Word>, site: Site, account: usize, cost_ns: u64) {
    let account = core::hint::black_box(account) % 2;
    control.spent_ns[account].add(cost_ns);
    if control.spent_ns[account].get() >= control.limit_ns[account].get() {
        control.limit_ns[account].set(u64::MAX);
        raise_alarm(site);
    }
}

#[inline(always)]
fn raise_alarm(site: Site) {
    // The recorder also looks at every process now and then, so a lost alarm is only late.
    let _ = ALARMS.output::<u32>(u32::from(site.slot), 0);
}

#[inline(always)]
fn thread_of(site: Site) -> Option<&'static mut Thread> {
    let thread = match current_thread() {
        Some(thread) if thread.slot == u32::from(site.slot) => return Some(thread),
        Some(thread) => thread,
        None => {
            THREADS
                .insert(root_tid(), BLANK.get(0)?, BPF_NOEXIST.into())
                .ok()?;
            current_thread()?
        }
    };
    (thread.tid, thread.slot) = (Task::current().id(), site.slot.into());
    (thread.open, thread.window) = (0, 0);
    Some(thread)
}

/// Moves the thread's own clock on by the time since its last hit, less what that hit cost.
#[inline(never)]
fn advance_clock(thread: &mut Thread, control: &Control<Word>, now: u64, cost_ns: u64) {
    let step_ns = (now - thread.hit_ns)
        .saturating_sub(thread.owed_ns)
        .max(MIN_STEP_NS);
    thread.own_ns += step_ns;
    (thread.hit_ns, thread.owed_ns) = (now, cost_ns);
    let window = control.window.get();
    if thread.window != window {
        (thread.window, thread.exit_sp) = (window, 0);
        thread.own_opened_ns =
            thread.own_ns - now.saturating_sub(control.opened_ns.get()).min(step_ns);
    }
}

#[inline(always)]
fn enter(
    ctx: &impl EbpfContext,
    thread: &mut Thread,
    control: &Control<Word>,
    globals: &Globals<Word>,
    site: Site,
) {
    let Some(layout) = LAYOUTS.get(layout_of(site.function)) else {
        return;
    };
    if thread.open >= MAX_FRAMES as u64 {
        return globals.too_deep.add(1);
    }
    let registers = Registers::of(ctx);
    let (tid, start_ns, own_start_ns) = (thread.tid, thread.hit_ns, thread.own_ns);
    let frame = frame_at(thread, thread.open);
    frame.sp = registers.sp();
    frame.key = Key {
        caller: user_word(frame.sp),
        tid,
        slot: site.slot,
        function: site.function,
        hot: site.hot,
        ..Key::default()
    };
    (frame.start_ns, frame.own_start_ns, frame.window) =
        (start_ns, own_start_ns, site.generation.into());
    gather(frame, layout, registers);
    decode(frame, layout);
    if frame.state == Frame::UNREAD {
        debug!(
            ctx,
            "thread {}: the arguments of a call from {:x} are not in memory", tid, frame.key.caller
        );
    }
    let min_volume = control.min_volume.get();
    if site.hot != 0 && min_volume != 0 {
        if volume(frame.key.sizes) < min_volume {
            return;
        }
        control.min_volume.set(0);
        raise_alarm(site);
    }
    if thread.open == 0 {
        count_repeats(frame_at(thread, 0), layout);
    }
    nest(thread, layout.routine);
    thread.open += 1;
}

/// Relates the frame that is about to be opened to the call around it.
#[inline(never)]
fn nest(thread: &mut Thread, routine: u16) {
    // A row-major call is forwarded with its sizes exchanged.
    let extent = |frame: &Frame| frame.key.sizes[0] + frame.key.sizes[1] + frame.key.sizes[2];
    let Some(outer) = top(thread) else { return };
    let (depth, outer_extent, outer_state) = (outer.key.depth, extent(outer), outer.state);
    let same_routine = is_of(outer, routine);
    let frame = frame_at(thread, thread.open);
    let unread = outer_state == Frame::UNREAD || frame.state == Frame::UNREAD;
    if same_routine && (unread || extent(frame) == outer_extent) {
        (frame.key.depth, frame.state) = (depth, Frame::SILENT);
    } else {
        frame.key.depth = depth + 1;
    }
}

#[inline(always)]
fn is_of(frame: &Frame, routine: u16) -> bool {
    LAYOUTS
        .get(layout_of(frame.key.function))
        .is_some_and(|layout| layout.routine == routine)
}

/// Reports the end of a call that was under way when its probes began to count.
#[inline(always)]
fn exit_without_entry(thread: &mut Thread, control: &Control<Word>, site: Site, sp: u64) {
    let Some(layout) = LAYOUTS.get(layout_of(site.function)) else {
        return;
    };
    let depth = match top(thread) {
        None => 0,
        // Its entry would have been seen, unless it was nested too deep; or it was forwarded.
        Some(outer) if site.hot == 0 || is_of(outer, layout.routine) => return,
        Some(outer) => outer.key.depth + 1,
    };
    let total_ns = (thread.own_ns - thread.own_opened_ns) * u64::from(site.hot);
    let key = Key {
        caller: user_word(sp),
        tid: thread.tid,
        slot: site.slot,
        function: site.function,
        depth,
        hot: site.hot,
        ..Key::default()
    };
    let tally = one_call(
        thread.hit_ns - total_ns,
        total_ns,
        extra_ns(control, 0, total_ns),
    );
    if !send(&Event {
        kind: Event::NO_ENTRY,
        key,
        tally,
    }) && let Some(globals) = globals()
    {
        globals.buffer_full.add(1);
    }
}

#[inline(always)]
pub fn sample(registers: Registers) {
    let (ip, sp) = (registers.ip(), registers.sp());
    let in_kernel = (ip as i64) < 0;
    if in_kernel {
        return;
    }
    let task = Task::current();
    let slot = lifecycle::sampled(task);
    if slot == NO_SLOT {
        return;
    }
    let now = now();
    let mut key = Key {
        caller: ip,
        tid: task.id(),
        slot: slot as u16,
        ..Key::default()
    };
    if let Some(thread) = current_thread().filter(|thread| thread.failing == 0) {
        unwind(thread, sp, NO_FUNCTION);
        thread.alive_ns = now;
        key.depth = u8::from(thread.open != 0);
    }
    if !send(&Event {
        kind: Event::SAMPLE,
        key,
        tally: Tally {
            start_ns: now,
            ..Tally::default()
        },
    }) && let Some(globals) = globals()
    {
        globals.lost_samples.add(1);
    }
}
