//! A routine of the table, in the library that provides it.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use gpu_offload_common::FlopBound;
use gpu_offload_common::policy::LEAST_OPS;
use gpu_offload_common::symbol::Symbol;
use gpu_offload_common::table::Source;

use crate::layout::Layout;
use crate::library::Library;
use crate::nesting;
use crate::stub::Filter;

/// A function of the table, in the library that provides it.
pub struct Known {
    /// Where its arguments are.
    pub layout: Layout,
    /// Whether small calls are looked at too.
    pub count_all: bool,
    /// The library.
    pub library: Arc<Library>,
    symbol: Symbol,
    /// The size of its integers; zero until that has been tested, one if the test failed.
    integer_bytes: AtomicU8,
}

impl Known {
    pub fn new(symbol: Symbol, library: Arc<Library>, count_all: bool) -> Self {
        // R's integers always have 32 bits.
        let is_of_r = symbol.routine.family.row().source == Source::R;
        Self {
            layout: Layout::of(symbol),
            count_all,
            library,
            symbol,
            integer_bytes: AtomicU8::new(4 * u8::from(is_of_r)),
        }
    }

    /// Which of its calls are looked at. A batch's sizes may not be read until it is known to have a group.
    pub fn filter(&self) -> Filter {
        match self.count_all || self.symbol.routine.is_batch() {
            true => Filter::All,
            false => Filter::Work(
                self.symbol,
                LEAST_OPS as i32 / FlopBound::of(self.symbol.routine).factor as i32,
            ),
        }
    }

    /// Whether the library's integers have 64 bits, if that can be established. `resume` is the function's own code.
    pub fn is_ilp64(&self, resume: usize) -> Option<bool> {
        if self.integer_bytes.load(Relaxed) == 0 {
            let lookup = |name: &str| Some(self.library.lookup(name)? as _);
            // SAFETY: one of the library's functions is being called, and the others are found by their names.
            let wide = nesting::as_own_call(|| unsafe {
                gpu_offload_call::is_ilp64(self.symbol, resume as _, lookup)
            });
            self.integer_bytes
                .store(wide.map_or(1, |wide| if wide { 8 } else { 4 }), Relaxed);
        }
        let bytes = self.integer_bytes.load(Relaxed);
        (bytes > 1).then_some(bytes == 8)
    }
}
