//! NumPy's copies around a solver.
//!
//! NumPy turns a matrix into column order, and its result back, with one strided `dcopy` for each
//! column. Every entry then misses the cache, which takes longer than the solver does on a GPU. So
//! beside offloaded work those calls are split by rows over a [`Team`].

mod strided;
mod team;

use std::ffi::{CStr, CString};

use gpu_offload_common::Precision;
use gpu_offload_common::symbol::Spelling;

use strided::Strided;
pub use team::Team;

use crate::layout::Arguments;
use crate::modules::Module;
use crate::nesting;

/// A shorter call takes no longer than handing it out would.
pub const LEAST_ENTRIES: usize = 1024;

/// The one caller whose copies are split. LAPACK's own come between its library's threaded steps.
const NUMPY_LINALG: [&str; 1] = ["_umath_linalg."];

/// `?copy`, as NumPy calls it.
pub struct CopyRoutine {
    precision: Precision,
    is_ilp64: bool,
}

impl CopyRoutine {
    /// The routine that `caller` means by `name`, if its calls are to be split.
    pub fn new(name: &CStr, caller: &Module, library: &Module) -> Option<Self> {
        let (precision, spelling) = Spelling::of_copy(name.to_str().ok()?)?;
        caller.is_named(&NUMPY_LINALG).then_some(())?;
        let lookup = |name: &str| Some(library.lookup(&CString::new(name).ok()?)? as _);
        // SAFETY: the library is pinned, and its functions are found by their names.
        let is_ilp64 = nesting::as_own_call(|| unsafe {
            gpu_offload_call::library_is_ilp64(spelling, lookup)
        })?;
        Some(Self {
            precision,
            is_ilp64,
        })
    }

    /// Makes a call, or says that it is for the program's own library.
    ///
    /// # Safety
    /// `arguments` are those of a call of this routine that is under way.
    pub unsafe fn run(&self, arguments: &Arguments, team: &Team) -> bool {
        // SAFETY: the routine has five arguments, of which these three point to its integers.
        let (words, [count, source_step, target_step]) = unsafe {
            let words = [0, 1, 2, 3, 4].map(|position| arguments.word(position));
            let read = |position: usize| match self.is_ilp64 {
                true => (words[position] as *const i64).read_unaligned(),
                false => (words[position] as *const i32).read_unaligned().into(),
            };
            (words, [0, 2, 4].map(read))
        };
        if count.min(source_step).min(target_step) < 1 || source_step.max(target_step) == 1 {
            return false;
        }
        let entry_bytes = self.precision.bytes();
        let copy = Strided {
            count: count as usize,
            entry_bytes,
            source: words[1],
            source_step: source_step as usize * entry_bytes,
            target: words[3],
            target_step: target_step as usize * entry_bytes,
        };
        // SAFETY: those are the caller's vectors. One is NumPy's own buffer, so they do not overlap.
        unsafe { team.run(copy) }
    }
}
