//! Finds the function that a call would have reached without the shim.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::modules::{self, Module};

/// SciPy's wrappers jump to the library, so the return address lies in whoever called them.
const TAIL_JUMPERS: [&str; 2] = ["cython_blas.", "cython_lapack."];

/// For a program that has no BLAS, but was led by the shim's exports to think that it has.
const SYSTEM_LIBRARIES: [&CStr; 2] = [c"libblas.so.3", c"liblapack.so.3"];

/// How many modules the program started with. All of them are in the global scope.
static START_UP_MODULES: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Notes which modules the program started with.
pub fn note_start_up(modules: &[Module]) {
    START_UP_MODULES.store(modules.len(), Relaxed);
}

/// The definition of `name` that belongs to `modules[caller]`. Never the shim's own.
pub fn provider(modules: &[Module], caller: Option<usize>, name: &CStr) -> Option<usize> {
    let shim = modules::holding(modules, modules::own_address());
    let foreign = |address: &usize| modules::holding(modules, *address) != shim;
    let local = |module: &Module| module.lookup(name).filter(foreign);

    let importer = caller
        .filter(|&caller| modules[caller].mentions(name))
        .or_else(|| {
            let jumps = |module: &Module| module.is_named(&TAIL_JUMPERS) && module.mentions(name);
            modules.iter().position(jumps).or(caller)
        });
    let global = modules::next_global(name);
    // The loader searches the global scope first, but only as it was when it bound the importer.
    let came_first = |address: &usize| {
        let position = modules::holding(modules, *address);
        position < importer || position < Some(START_UP_MODULES.load(Relaxed))
    };
    (global.filter(came_first))
        .or_else(|| local(&modules[importer?]))
        .or(global)
        .or_else(|| {
            // A library that does not name its BLAS gets it from the one that loaded it, which
            // was loaded shortly before.
            let (before, after) = modules.split_at(importer.unwrap_or(0));
            before.iter().rev().chain(after).find_map(local)
        })
        .or_else(|| {
            let offer = |library: &&CStr| modules::from_library(library, name).filter(foreign);
            SYSTEM_LIBRARIES.iter().find_map(offer)
        })
}
