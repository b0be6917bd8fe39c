//! NumPy's copies around a solver.
//!
//! NumPy turns a matrix into column order, and its result back, with one strided `dcopy` for each
//! column. Every entry then misses the cache, which takes longer than the solver does on a GPU. So
//! beside offloaded work those calls are split by rows over a [`Team`].

mod strided;
mod team;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use gpu_offload_common::Precision;
use gpu_offload_common::policy::LEAST_SPLIT_COPY;
use gpu_offload_common::symbol::Spelling;
use gpu_offload_router::{Arguments, Outcome, Process, as_own_call};
use gpu_offload_stub::Filter;

use crate::library::Library;
use crate::modules::Module;
use strided::Strided;
use team::Team;

/// The calls that are split.
pub const FILTER: Filter = Filter::Copy(LEAST_SPLIT_COPY as i32, &NUMPY_LINALG);

/// Where the one caller whose copies are split begins, and its length. LAPACK's own copies come between
/// its library's threaded steps.
static NUMPY_LINALG: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Notes a module that has been loaded.
pub fn note_module(module: &Module) {
    if module.is_named("_umath_linalg.") {
        NUMPY_LINALG[0].store(module.span.start, SeqCst);
        NUMPY_LINALG[1].store(module.span.len(), SeqCst);
    }
}

/// `?copy`, as NumPy calls it.
pub struct CopyRoutine {
    precision: Precision,
    spelling: Spelling,
    library: Arc<Library>,
    is_ilp64: OnceLock<Option<bool>>,
}

impl CopyRoutine {
    /// The routine that is called `name`, if that is such a one.
    pub fn new(name: &str, library: Arc<Library>) -> Option<Self> {
        let (precision, spelling) = Spelling::of_copy(name)?;
        Some(Self {
            precision,
            spelling,
            library,
            is_ilp64: OnceLock::new(),
        })
    }

    /// Makes a call, or says that it is for the program's own library.
    ///
    /// # Safety
    /// `arguments` are those of a call of this routine that is under way.
    pub unsafe fn run(&self, arguments: &Arguments) -> Outcome {
        static TEAM: Team = Team::new();
        if !Process::if_any().is_some_and(|it| it.gpu.is_in_use()) {
            return Outcome::Passed;
        }
        let lookup = |name: &str| Some(self.library.lookup(name)? as _);
        let test = || {
            // SAFETY: one of the library's functions is being called, and the other is found by its name.
            as_own_call(|| unsafe { gpu_offload_call::library_is_ilp64(self.spelling, lookup) })
        };
        let Some(is_ilp64) = *self.is_ilp64.get_or_init(test) else {
            return Outcome::Passed;
        };
        // SAFETY: the routine has five arguments, of which these three point to its integers.
        let (words, [count, source_step, target_step]) = unsafe {
            let words = [0, 1, 2, 3, 4].map(|position| arguments.word(position));
            let read = |position: usize| match is_ilp64 {
                true => (words[position] as *const i64).read_unaligned(),
                false => (words[position] as *const i32).read_unaligned().into(),
            };
            (words, [0, 2, 4].map(read))
        };
        if count.min(source_step).min(target_step) < 1 || source_step.max(target_step) == 1 {
            return Outcome::Passed;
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
        match unsafe { TEAM.run(copy) } {
            true => Outcome::Made,
            false => Outcome::Passed,
        }
    }
}
