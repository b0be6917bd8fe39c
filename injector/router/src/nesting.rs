//! Whether a call is made inside another.
//!
//! A count would stay raised for good once `longjmp` or an exception had left a call. Instead a
//! thread keeps the address of a mark in the enclosing call's stack frame, and believes in it only
//! while it lies above the present frame and has not been overwritten.

use std::cell::Cell;
use std::ptr;

use gpu_offload_common::Shape;

/// Nested calls are much closer than this. A mark further off is on another stack.
const FURTHEST: usize = 4 << 20;
const SEAL: usize = 0x6770_755f_6f66_666c;

thread_local! {
    static INNERMOST: Cell<*const Mark> = const { Cell::new(ptr::null()) };
    static IN_OWN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// The mark of a call that is under way. It must not move between `set` and `clear`.
pub struct Mark {
    seal: usize,
    outer: *const Mark,
    /// How many calls enclose this one.
    pub depth: u32,
    /// Stands for the call's routine and sizes.
    signature: u64,
    /// Whether the enclosing call has the same, and so has only passed its work on, as CBLAS does to Fortran.
    pub is_forwarded: bool,
    /// Whether the GPU cannot serve this call, and whether it cannot serve the enclosing one.
    pub is_unserved: bool,
    pub is_inside_unserved: bool,
}

impl Mark {
    /// A mark for a call whose frame ends at the address `here`.
    pub fn below(here: usize, shape: &Shape) -> Self {
        // A row-major call is forwarded with its sizes exchanged.
        let signature = (shape.routine.index() as u64) << 48 ^ (shape.m + shape.n + shape.k);
        let outer = INNERMOST.get();
        // SAFETY: the address is a little way up this thread's stack, and so mapped. It may have
        // been reused, so it is believed to be a mark only if it has the seal.
        let open = unsafe {
            let is_open = (1..FURTHEST).contains(&(outer as usize).wrapping_sub(here))
                && (&raw const (*outer).seal).read_volatile() == outer as usize ^ SEAL;
            is_open.then(|| &*outer)
        };
        Self {
            seal: 0,
            outer: open.map_or(ptr::null(), ptr::from_ref),
            depth: open.map_or(0, |it| it.depth.saturating_add(1)),
            signature,
            is_forwarded: open.is_some_and(|it| it.signature == signature),
            is_unserved: false,
            is_inside_unserved: open.is_some_and(|it| it.is_unserved),
        }
    }

    /// Makes later calls of this thread nested ones.
    pub fn set(&mut self) {
        self.seal = ptr::from_ref(self) as usize ^ SEAL;
        INNERMOST.set(self);
    }

    /// Ends that.
    pub fn clear(&mut self) {
        self.seal = 0;
        INNERMOST.set(self.outer);
    }
}

/// Runs the shim's own calls of a CPU library. Calls that come back meanwhile are not the program's.
pub fn as_own_call<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IN_OWN_CALL.set(self.0);
        }
    }
    let _restore = Restore(IN_OWN_CALL.replace(true));
    work()
}

/// Whether this thread is inside [`as_own_call`].
pub fn in_own_call() -> bool {
    IN_OWN_CALL.get()
}
