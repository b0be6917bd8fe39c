//! What the dynamic loader has loaded.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::slice;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use gpu_offload_router::host;

/// How long a walk of the loader's list and a fork wait for each other.
const FORK_TIMEOUT: Duration = Duration::from_secs(1);

/// How many threads are walking the list. A child would inherit its lock from them, held for ever.
static WALKERS: AtomicU32 = AtomicU32::new(0);
/// The thread that is forking, or zero.
static FORKER: AtomicU32 = AtomicU32::new(0);

/// Holds walks of the loader's list off until [`after_fork`].
pub fn before_fork() {
    FORKER.store(host::thread_id(), SeqCst);
    host::wait_until(FORK_TIMEOUT, || WALKERS.load(SeqCst) == 0);
}

/// Undoes [`before_fork`].
pub fn after_fork(in_child: bool) {
    if in_child {
        WALKERS.store(0, SeqCst);
    }
    FORKER.store(0, SeqCst);
}

/// The program or one of its libraries.
#[derive(Clone)]
pub struct Module {
    path: CString,
    /// What is added to the addresses in its file.
    pub bias: usize,
    /// The addresses that it occupies.
    pub span: Range<usize>,
    /// Its program headers, by which its file is known.
    pub headers: Vec<u8>,
}

/// The loaded objects, in the order of loading, but for the first `skipped`.
pub fn loaded(mut skipped: usize) -> Vec<Module> {
    let mut list = Vec::new();
    walk(&mut |info| {
        match skipped.checked_sub(1) {
            Some(left) => skipped = left,
            // SAFETY: the walk is under way.
            None => list.extend(unsafe { Module::read(info) }),
        }
        true
    });
    list
}

/// How many objects have been loaded so far, and how many unloaded.
pub fn changes() -> [u64; 2] {
    let mut counts = [0; 2];
    walk(&mut |info| {
        counts = [info.dlpi_adds, info.dlpi_subs];
        false
    });
    counts
}

/// Runs `work` with the loader's list locked, so that no module is added or unmapped meanwhile.
pub fn while_none_is_unloaded<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    let (mut work, mut result) = (Some(work), None);
    walk(&mut |_| {
        result = work.take().and_then(host::catch_panic).flatten();
        false
    });
    result
}

/// Goes on for as long as `visit` says so.
fn walk(mut visit: &mut dyn FnMut(&libc::dl_phdr_info) -> bool) {
    unsafe extern "C" fn each(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and the closure that it was given below.
        c_int::from(!unsafe {
            (*visit.cast::<&mut dyn FnMut(&libc::dl_phdr_info) -> bool>())(&*info)
        })
    }
    thread_local!(static IS_WALKING: Cell<bool> = const { Cell::new(false) });
    let (was_walking, mut counted) = (IS_WALKING.replace(true), false);
    host::wait_until(FORK_TIMEOUT, || {
        WALKERS.fetch_add(1, SeqCst);
        let forker = FORKER.load(SeqCst);
        counted = was_walking || forker == 0 || forker == host::thread_id();
        WALKERS.fetch_sub(u32::from(!counted), SeqCst);
        counted
    });
    // SAFETY: the callback uses `visit` only during the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
    WALKERS.fetch_sub(u32::from(counted), SeqCst);
    IS_WALKING.set(was_walking);
}

impl Module {
    /// # Safety
    /// `info` comes from `dl_iterate_phdr`, which is still running.
    unsafe fn read(info: &libc::dl_phdr_info) -> Option<Self> {
        let bias = info.dlpi_addr as usize;
        // SAFETY: the loader's description of a mapped object is valid, and headers have no padding.
        let (path, headers, bytes) = unsafe {
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let bytes = slice::from_raw_parts(info.dlpi_phdr.cast(), size_of_val(headers));
            (CStr::from_ptr(info.dlpi_name).to_owned(), headers, bytes)
        };
        let mut segments = headers.iter().filter(|it| it.p_type == libc::PT_LOAD);
        let (first, last) = (segments.clone().next()?, segments.next_back()?);
        let place = |address: u64| bias.wrapping_add(address as usize);
        Some(Self {
            path,
            bias,
            span: place(first.p_vaddr)..place(last.p_vaddr + last.p_memsz),
            headers: bytes.to_vec(),
        })
    }

    /// Its path; empty for the program.
    pub fn path(&self) -> &Path {
        OsStr::from_bytes(self.path.to_bytes()).as_ref()
    }

    /// Whether the file's name begins with `prefix`.
    pub fn is_named(&self, prefix: &str) -> bool {
        self.path()
            .file_name()
            .is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
    }

    /// Whether it is NVIDIA's driver.
    pub fn is_cuda(&self) -> bool {
        self.is_named("libcuda.so")
    }

    /// Whether it is the shim.
    pub fn is_own(&self) -> bool {
        self.span.contains(&(loaded as *const () as usize))
    }

    /// Whether it is the same file at the same place.
    pub fn is(&self, other: &Self) -> bool {
        (&self.span, &self.path) == (&other.span, &other.path)
    }
}
