//! The kernel side of the tracer. It only ever reads the traced process, and it uses no return
//! probe: those replace the return address, which ends a program that throws through the call and,
//! on some kernels, one under a seccomp filter.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![allow(
    internal_features,
    reason = "core has no other atomic addition for this target"
)]

mod args;
mod calls;
mod frames;
mod lifecycle;
mod maps;
mod operands;
mod scope;
mod task;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_attach_cookie;
use aya_ebpf::macros::{perf_event, raw_tracepoint, uprobe};
use aya_ebpf::programs::{PerfEventContext, ProbeContext, RawTracePointContext};
use gpu_offload_ebpf::Site;

use crate::args::Registers;
use crate::task::Task;

/// Every uprobe. One program serves all, so that one link holds a file's entries and exits.
#[uprobe]
fn probe(ctx: ProbeContext) -> u32 {
    // SAFETY: the argument is this program's context.
    let site = Site::from_cookie(unsafe { bpf_get_attach_cookie(ctx.as_ptr()) });
    match site.role {
        Site::LOADER => lifecycle::loaded(),
        Site::HANDLER | Site::HANDLER_EXIT => {
            calls::handle_error(Registers::of(&ctx), site.role == Site::HANDLER)
        }
        _ => calls::hit(&ctx, site, false),
    }
    0
}

/// A hardware breakpoint, which stands in for a resting probe in one thread.
///
/// From Linux 6.10 a hit counts toward the breakpoint's quota only if this gives 1, and Aya's
/// `#[perf_event]` always gives 0.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
fn breakpoint(ctx: *mut core::ffi::c_void) -> u32 {
    let ctx = PerfEventContext::new(ctx.cast());
    // SAFETY: the argument is this program's context.
    let site = Site::from_cookie(unsafe { bpf_get_attach_cookie(ctx.as_ptr()) });
    calls::hit(&ctx, site, true);
    1
}

#[perf_event]
fn sample(ctx: PerfEventContext) -> u32 {
    calls::sample(Registers::of(&ctx));
    0
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn on_fork(ctx: RawTracePointContext) -> i32 {
    lifecycle::forked(Task(ctx.arg(1)));
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn on_exec(ctx: RawTracePointContext) -> i32 {
    lifecycle::executed(ctx.arg(1));
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn on_exit(_: RawTracePointContext) -> i32 {
    lifecycle::exited();
    0
}

/// Never attached: the recorder runs it once, to say which PID namespace it lives in.
#[raw_tracepoint]
fn introduce(_: RawTracePointContext) -> i32 {
    Task::current().make_home();
    0
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
