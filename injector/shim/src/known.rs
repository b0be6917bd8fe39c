//! A routine of the table, in the library that provides it.

use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use gpu_offload_common::FlopBound;
use gpu_offload_common::policy::LEAST_OPS;
use gpu_offload_common::symbol::Symbol;

use crate::layout::Layout;
use crate::modules::Module;
use crate::nesting;

/// A function of the table, in the library that provides it.
pub struct Known {
    /// Where its arguments are.
    pub layout: Layout,
    /// Whether small calls are looked at too.
    pub count_all: bool,
    /// The library.
    pub library: Module,
    /// Its name.
    pub symbol: Symbol,
    /// The function.
    pub address: usize,
    /// The size of its integers; zero until that has been tested, one if the test failed.
    integer_bytes: AtomicU8,
}

impl Known {
    /// The function at `target`, if it is the routine that its name says.
    pub fn new(name: &CStr, target: usize, library: Module, count_all: bool) -> Option<Self> {
        let symbol = Symbol::parse(name.to_str().ok()?)?;
        if symbol.spelling.is_alias() {
            let usual = Symbol {
                spelling: symbol.spelling.canonical(),
                ..symbol
            };
            library
                .lookup(&CString::new(usual.to_string()).ok()?)
                .filter(|&it| it == target)?;
        }
        if let Some(marker) = symbol.routine.family.row().source.marker() {
            library
                .lookup(&CString::new(marker).ok()?)
                .filter(|it| library.span.contains(it))?;
        }
        Some(Self {
            layout: Layout::of(symbol),
            count_all,
            library,
            symbol,
            address: target,
            integer_bytes: AtomicU8::new(0),
        })
    }

    /// The value of [`FlopBound`] below which a call is not looked at.
    pub fn limit(&self) -> i64 {
        let factor = FlopBound::of(self.symbol.routine).factor;
        if self.count_all {
            0
        } else {
            LEAST_OPS as i64 / factor as i64
        }
    }

    /// Whether the library's integers have 64 bits, if that can be established.
    pub fn is_ilp64(&self) -> Option<bool> {
        if self.integer_bytes.load(Relaxed) == 0 {
            let bytes = self.test_width().map_or(1, |wide| if wide { 8 } else { 4 });
            self.integer_bytes.store(bytes, Relaxed);
        }
        let bytes = self.integer_bytes.load(Relaxed);
        (bytes > 1).then_some(bytes == 8)
    }

    fn test_width(&self) -> Option<bool> {
        let lookup = |name: &str| Some(self.library.lookup(&CString::new(name).ok()?)? as _);
        // SAFETY: the library is pinned, and its functions were found by their names.
        nesting::as_own_call(|| unsafe {
            gpu_offload_call::is_ilp64(self.symbol, self.address as _, lookup)
        })
    }
}
