//! A routine of the table, in the library that provides it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use gpu_offload_call::{Call, Provider, Refusal};
use gpu_offload_common::Shape;
use gpu_offload_common::symbol::Symbol;
use gpu_offload_common::table::Source;
use gpu_offload_router::{Arguments, Intercepted, Layout, as_own_call};
use gpu_offload_stub::Filter;

use crate::library::Library;

/// Calls with fewer operations are not looked at. The stubs read it.
pub static LEAST_OPS: AtomicU64 = AtomicU64::new(u64::MAX);

/// A function of the table, in the library that provides it.
pub struct Known {
    /// Where its arguments are.
    pub layout: Layout,
    /// The library.
    pub library: Arc<Library>,
    symbol: Symbol,
    /// The size of its integers; zero until that has been tested, one if the test failed.
    integer_bytes: AtomicU8,
}

/// A call of it that is under way on this thread.
pub struct LocalCall<'a> {
    known: &'a Known,
    resume: usize,
    caller: usize,
    arguments: &'a Arguments<'a>,
    rounds_to_nearest: bool,
}

impl Known {
    pub fn new(symbol: Symbol, library: Arc<Library>) -> Self {
        // R's integers always have 32 bits.
        let is_of_r = symbol.routine.family.row().source == Source::R;
        Self {
            layout: Layout::of(symbol),
            library,
            symbol,
            integer_bytes: AtomicU8::new(4 * u8::from(is_of_r)),
        }
    }

    /// Which of its calls are looked at. A batch's sizes may not be read until it is known to have a group.
    pub fn filter(&self) -> Filter {
        match self.symbol.routine.is_batch() {
            true => Filter::All,
            false => Filter::Work(self.symbol, LEAST_OPS.as_ptr().expose_provenance()),
        }
    }

    /// # Safety
    /// `arguments` are those of a call of this function that is under way, and its own code is at `resume`.
    pub unsafe fn call<'a>(
        &'a self,
        [resume, caller]: [usize; 2],
        arguments: &'a Arguments,
        rounds_to_nearest: bool,
    ) -> LocalCall<'a> {
        LocalCall {
            known: self,
            resume,
            caller,
            arguments,
            rounds_to_nearest,
        }
    }
}

impl LocalCall<'_> {
    /// Whether it is below [`LEAST_OPS`], of which its stub knows only a bound.
    pub fn is_small(&self) -> bool {
        let least = LEAST_OPS.load(Relaxed);
        least > 0 && self.shape().ops() < least as f64
    }
}

impl Intercepted for LocalCall<'_> {
    fn shape(&self) -> Shape {
        // SAFETY: the promise made to `Known::call`.
        unsafe { self.known.layout.shape(self.arguments) }
    }

    fn library(&self) -> &'static Path {
        self.known.library.name
    }

    fn caller(&self) -> usize {
        self.caller
    }

    fn is_ilp64(&self) -> Option<bool> {
        let known = self.known;
        if known.integer_bytes.load(Relaxed) == 0 {
            let lookup = |name: &str| Some(known.library.lookup(name)? as _);
            // SAFETY: one of the library's functions is being called, and the others are found by their names.
            let wide = as_own_call(|| unsafe {
                gpu_offload_call::is_ilp64(known.symbol, self.resume as _, lookup)
            });
            let bytes = wide.map_or(1, |wide| if wide { 8 } else { 4 });
            known.integer_bytes.store(bytes, Relaxed);
        }
        let bytes = known.integer_bytes.load(Relaxed);
        (bytes > 1).then_some(bytes == 8)
    }

    fn decode(&self, is_ilp64: bool) -> Result<Call, Refusal> {
        // SAFETY: the promise made to `Known::call`.
        unsafe { self.known.layout.decode(self.arguments, is_ilp64) }
    }

    fn rounds_to_nearest(&self) -> bool {
        self.rounds_to_nearest
    }

    fn query(&self, query: &Call) {
        // SAFETY: the function is being called. Only the Fortran form has workspaces, and they are asked
        // for only once the width is known.
        unsafe { Provider::new(self.resume as _) }.call(query);
    }
}
