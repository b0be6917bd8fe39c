//! Which function each caller's use of each name is bound to.
//!
//! One name can have two providers in a process, so a binding belongs to a calling module. Each
//! name has a list of them that only grows, and is read without a lock.

use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::{iter, ptr};

use gpu_offload_common::symbol::Symbol;

use crate::copy::{self, CopyRoutine};
use crate::known::Known;
use crate::modules::Module;
use crate::substitute::Substitute;
use crate::{exports, modules, resolve};

/// Code that is in no module, such as a compiler's output at run time, is bound a page at a time.
const PAGE: usize = 4096;

/// cuSOLVER does some of its work in the CPU's LAPACK, from threads of its own too.
const CUDA_LIBRARIES: [&str; 1] = ["libcusolver"];

/// The first binding of each export.
pub static HEADS: [AtomicPtr<Binding>; exports::COUNT] =
    [const { AtomicPtr::new(ptr::null_mut()) }; exports::COUNT];
static ANY_BOUND: AtomicBool = AtomicBool::new(false);

/// The meaning of one name to one calling module.
pub struct Binding {
    /// Where the calling module begins.
    pub start: usize,
    /// Its length; zero once it has been unloaded.
    pub length: AtomicUsize,
    /// The same name's binding for another module.
    pub next: AtomicPtr<Binding>,
    /// The function that the call would have reached without the shim.
    pub target: usize,
    /// A call jumps straight there if the product of its [`FlopBound`] is below this. If this is
    /// negative, every call does, and its arguments are not read.
    pub limit: i64,
    /// What that function is.
    pub callee: Callee,
}

/// What the shim does with a function's calls.
pub enum Callee {
    /// Forwards them unread.
    Unknown,
    /// Routes them.
    Routine(Known),
    /// Splits the long ones.
    Copy(CopyRoutine),
    /// Makes them of others.
    Missing(Substitute),
}

/// The binding of the export `index` for a call that returns to `caller`.
#[inline(always)]
pub fn find(index: usize, caller: usize) -> Option<&'static Binding> {
    let covers = |it: &&Binding| caller.wrapping_sub(it.start) < it.length.load(Relaxed);
    list(index).find(covers)
}

/// Forgets the bindings of modules that have gone, since others may take their addresses.
pub fn forget_unloaded() {
    if ANY_BOUND.load(Relaxed) {
        // Read first, so that a binding made meanwhile is not judged by an old list of modules.
        let bindings: Vec<_> = (0..exports::COUNT).flat_map(list).collect();
        let modules = modules::loaded();
        for binding in bindings {
            if modules::holding(&modules, binding.start).is_none() {
                binding.length.store(0, Relaxed);
            }
        }
    }
}

#[inline(always)]
fn list(index: usize) -> impl Iterator<Item = &'static Binding> {
    // SAFETY: a link is null or a binding that was complete when it was published, and is never freed.
    let follow = |link: &AtomicPtr<Binding>| unsafe { link.load(Acquire).as_ref() };
    iter::successors(HEADS.get(index).and_then(follow), move |it| {
        follow(&it.next)
    })
}

/// Adds a binding to those of the export `index`.
pub fn publish(index: usize, binding: Binding) -> &'static Binding {
    ANY_BOUND.store(true, Relaxed);
    // A module that is loaded and unloaded in a loop must not make the list grow.
    let same = |old: &&Binding| {
        (old.start, old.target, old.limit) == (binding.start, binding.target, binding.limit)
    };
    if let Some(old) = list(index).find(same) {
        old.length.store(binding.length.into_inner(), Relaxed);
        return old;
    }
    let binding: &'static Binding = Box::leak(Box::new(binding));
    let link = |head| {
        binding.next.store(head, Relaxed);
        Some(ptr::from_ref(binding).cast_mut())
    };
    // The closure never declines.
    let _ = HEADS[index].fetch_update(Release, Acquire, link);
    binding
}

/// What `name` means to `caller`, if anything provides it.
pub fn resolve(name: &CStr, caller: usize, count_all: bool) -> Option<Binding> {
    let modules = modules::loaded();
    let position = modules::holding(&modules, caller);
    let symbol = name.to_str().ok().and_then(Symbol::parse);
    // Few libraries have a synonym, so programs look for it first, and are sure to find the shim's.
    let own = symbol.map(|it| Symbol::new(it.routine, it.spelling));
    let base = symbol.and_then(Substitute::base);
    let others = [own.filter(|&own| Some(own) != symbol), base]
        .into_iter()
        .flatten();
    let mut names = iter::once(name.to_owned())
        .chain(others.filter_map(|it| CString::new(it.to_string()).ok()));
    let (target, found) =
        names.find_map(|name| Some((resolve::provider(&modules, position, &name)?, name)))?;
    let page = caller & !(PAGE - 1);
    let span = position.map_or(page..page + PAGE, |at| modules[at].span.clone());
    let from_cuda = position.is_some_and(|at| modules[at].is_named(&CUDA_LIBRARIES));

    // The search may have loaded the provider.
    let library = modules::loaded()
        .into_iter()
        .find(|module| module.span.contains(&target));
    library.iter().for_each(Module::pin);
    let copy = position
        .zip(library.as_ref())
        .and_then(|(at, library)| CopyRoutine::new(name, &modules[at], library));
    let known = library.and_then(|library| Known::new(&found, target, library, count_all));
    let (limit, callee) = match (known, copy) {
        (Some(gemm), _) if Some(gemm.symbol) == base => {
            (0, Callee::Missing(Substitute::new(symbol?, gemm)))
        }
        (Some(known), _) if !from_cuda => (known.limit(), Callee::Routine(known)),
        (_, Some(copy)) => (copy::LEAST_ENTRIES as i64, Callee::Copy(copy)),
        _ => (-1, Callee::Unknown),
    };
    Some(Binding {
        start: span.start,
        length: span.len().into(),
        next: AtomicPtr::default(),
        target,
        limit,
        callee,
    })
}
