//! The router's state in one process, which begins afresh in the child of a fork.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use gpu_offload_client::Keeper;
use gpu_offload_protocol::unix_ns;

use crate::gpu::Gpu;
use crate::member::Member;
use crate::routing::Routing;
use crate::setup::setup;

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());
/// Zero, unless this is a fork that has not called `exec`.
static FORKED_NS: AtomicU64 = AtomicU64::new(0);

/// Everything that has a lock or a thread.
pub struct Process {
    /// Its place in the run.
    pub(crate) member: &'static Member,
    /// Decides where calls run.
    pub(crate) routing: Routing,
    /// Runs those for the GPU.
    pub gpu: Gpu,
    /// Knows which matrices are there.
    pub(crate) keeper: Keeper,
}

impl Process {
    /// This process's state, made on first use.
    pub fn current() -> &'static Self {
        Self::if_any().unwrap_or_else(|| {
            let forked_ns = Some(FORKED_NS.load(Relaxed)).filter(|&it| it != 0);
            let member = &*Box::leak(Box::new(Member::new(setup(), forked_ns)));
            let new = Box::into_raw(Box::new(Self {
                member,
                routing: Routing::new(member),
                gpu: Gpu::new(member),
                keeper: Keeper::new(|why| member.setup.report_not_kept(&why.to_string())),
            }));
            let winner = CURRENT.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire);
            // SAFETY: both came from a box that is never freed.
            unsafe { &*winner.err().unwrap_or(new) }
        })
    }

    /// The same, if it has been made.
    pub fn if_any() -> Option<&'static Self> {
        // SAFETY: it is null or came from a box that is never freed.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    /// Abandons the parent's state, whose locks may be held by threads that the child lacks.
    pub fn begin_afresh() {
        Self::if_any().inspect(|it| it.keeper.abandon());
        CURRENT.store(ptr::null_mut(), Release);
        FORKED_NS.store(unix_ns(), Relaxed);
    }

    /// Gives back the connections and the watched pages, and begins afresh. No call is on the GPU.
    pub fn release() {
        // SAFETY: it is null or came from a box that is never freed.
        if let Some(process) = unsafe { CURRENT.swap(ptr::null_mut(), AcqRel).as_ref() } {
            process.member.forget_rows();
            process.routing.release();
            process.gpu.disconnect();
            process.keeper.forget_all();
            process.keeper.abandon();
        }
    }

    /// Stores what has been learned, and when the process was last alive.
    pub fn save(&self) {
        self.routing.save();
        self.member.entry();
    }
}
