//! `gemmt` and batches, for a program whose library lacks them.
//!
//! Few libraries have these, so programs look for them first, and are sure to find the shim's. Such
//! a call is made of the library's own `gemm`.

use std::io::Write;

use gpu_offload_call::Provider;
use gpu_offload_common::symbol::Symbol;
use gpu_offload_common::table::Source;
use gpu_offload_common::{Family, Routine};

use crate::known::Known;
use crate::layout::{Arguments, Layout};
use crate::nesting;

/// An extension, and the `gemm` that stands in for it.
pub struct Substitute {
    layout: Layout,
    gemm: Known,
}

impl Substitute {
    /// The function that can stand in for `symbol`, if that is an extension.
    pub fn base(symbol: Symbol) -> Option<Symbol> {
        let gemm = Routine {
            family: Family::Gemm,
            ..symbol.routine
        };
        (symbol.routine.family.row().source == Source::Extension)
            .then(|| Symbol::new(gemm, symbol.spelling.canonical()))
    }

    pub fn new(symbol: Symbol, gemm: Known) -> Self {
        Self {
            layout: Layout::of(symbol),
            gemm,
        }
    }

    /// Makes a call. An invalid one is reported and skipped, as by a library's `xerbla`.
    ///
    /// # Safety
    /// `arguments` are those of a call of the extension that is under way.
    pub unsafe fn run(&self, arguments: &Arguments) {
        // SAFETY: the caller's promise, and the library is pinned.
        let (groups, gemm) = unsafe {
            let wide = self.gemm.is_ilp64().unwrap_or(false);
            (
                self.layout.decode_groups(arguments, wide),
                Provider::new(self.gemm.address as _),
            )
        };
        let Ok(groups) = groups else {
            let (mut stderr, name) = (std::io::stderr(), self.layout.routine);
            let _ = writeln!(stderr, "gpu-offload: {name} was given an invalid argument");
            return;
        };
        for group in groups {
            nesting::as_own_call(|| group.for_each_product(|product| gemm.call(product)));
        }
    }
}
