//! What the dynamic loader has loaded, and the symbols that each object can reach.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::slice;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use crate::host;

const DT_STRTAB: usize = 5;
const DT_STRSZ: usize = 10;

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
pub struct Module {
    path: CString,
    /// The addresses that it occupies.
    pub span: Range<usize>,
    /// Where its dynamic string table lies.
    strings: Range<usize>,
}

/// Every loaded object, in the order of loading.
pub fn loaded() -> Vec<Module> {
    let mut list = Vec::new();
    // SAFETY: the walk is under way.
    walk(&mut |info| list.extend(unsafe { Module::read(info) }));
    list
}

/// Whether the name of any loaded file begins with `prefix`. This is much quicker than [`loaded`].
pub fn is_loaded(prefix: &str) -> bool {
    let mut found = false;
    walk(&mut |info| {
        // SAFETY: the loader's name for an object is a C string.
        found |= is_named(unsafe { CStr::from_ptr(info.dlpi_name) }, prefix);
    });
    found
}

fn is_named(path: &CStr, prefix: &str) -> bool {
    let name = path.to_bytes().rsplit(|&byte| byte == b'/').next();
    name.is_some_and(|name| name.starts_with(prefix.as_bytes()))
}

fn walk(mut visit: &mut dyn FnMut(&libc::dl_phdr_info)) {
    unsafe extern "C" fn each(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and the closure that it was given below.
        unsafe { (*visit.cast::<&mut dyn FnMut(&libc::dl_phdr_info)>())(&*info) };
        0
    }
    let mut counted = false;
    host::wait_until(FORK_TIMEOUT, || {
        WALKERS.fetch_add(1, SeqCst);
        let forker = FORKER.load(SeqCst);
        counted = forker == 0 || forker == host::thread_id();
        WALKERS.fetch_sub(u32::from(!counted), SeqCst);
        counted
    });
    // SAFETY: the callback uses `visit` only during the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
    WALKERS.fetch_sub(u32::from(counted), SeqCst);
}

/// The position of the module that holds an address.
pub fn holding(modules: &[Module], address: usize) -> Option<usize> {
    modules
        .iter()
        .position(|module| module.span.contains(&address))
}

/// An address inside the shim.
pub fn own_address() -> usize {
    loaded as *const () as usize
}

/// The definition of `name` that the global scope would offer if the shim were not there.
pub fn next_global(name: &CStr) -> Option<usize> {
    symbol(libc::RTLD_NEXT, name)
}

/// Loads a library, keeps it, and looks `name` up in it.
pub fn from_library(library: &CStr, name: &CStr) -> Option<usize> {
    symbol(open(library, 0)?, name)
}

impl Module {
    /// # Safety
    /// `info` comes from `dl_iterate_phdr`, which is still running.
    unsafe fn read(info: &libc::dl_phdr_info) -> Option<Self> {
        let base = info.dlpi_addr as usize;
        // SAFETY: the loader's description of a mapped object is valid.
        let (path, headers) = unsafe {
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (CStr::from_ptr(info.dlpi_name).to_owned(), headers)
        };
        let segments = |kind| {
            let matching = headers.iter().filter(move |header| header.p_type == kind);
            matching.map(|header| {
                let start = base.wrapping_add(header.p_vaddr as usize);
                start..start + header.p_memsz as usize
            })
        };
        let span = segments(libc::PT_LOAD).next()?.start..segments(libc::PT_LOAD).next_back()?.end;
        let strings = segments(libc::PT_DYNAMIC).next().and_then(|dynamic| {
            // SAFETY: the dynamic segment is a mapped array of (tag, value) pairs.
            let entries: &[[usize; 2]] =
                unsafe { slice::from_raw_parts(dynamic.start as _, dynamic.len() / 16) };
            let value = |tag| Some(entries.iter().find(|entry| entry[0] == tag)?[1]);
            // glibc relocates the entry unless the segment is read-only.
            let table = value(DT_STRTAB)?;
            let table = if span.contains(&table) {
                table
            } else {
                base.wrapping_add(table)
            };
            span.contains(&table)
                .then_some(table..table + value(DT_STRSZ)?)
        });
        Some(Self {
            path,
            span,
            strings: strings.unwrap_or_default(),
        })
    }

    /// Its path; empty for the program.
    pub fn path(&self) -> &Path {
        OsStr::from_bytes(self.path.to_bytes()).as_ref()
    }

    /// Whether the file's name begins with one of `prefixes`.
    pub fn is_named(&self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| is_named(&self.path, prefix))
    }

    /// Whether the module may import or define `name`. One that does neither can have called it
    /// only through a pointer, or through another module's tail jump.
    pub fn mentions(&self, name: &CStr) -> bool {
        let name = name.to_bytes_with_nul();
        self.while_open(|_| {
            let (table, length) = (self.strings.start as *const c_void, self.strings.len());
            // SAFETY: the module is held open, so its string table is mapped.
            let found = unsafe { libc::memmem(table, length, name.as_ptr().cast(), name.len()) };
            (!found.is_null()).then_some(())
        })
        .is_some()
    }

    /// The definition of `name` in this module or in those that it needs.
    pub fn lookup(&self, name: &CStr) -> Option<usize> {
        self.while_open(|handle| symbol(handle, name))
    }

    /// Keeps the module loaded for good.
    pub fn pin(&self) {
        open(&self.path, libc::RTLD_NOLOAD);
    }

    fn while_open<T>(&self, work: impl FnOnce(*mut c_void) -> Option<T>) -> Option<T> {
        let handle = open(&self.path, libc::RTLD_NOLOAD)?;
        let result = work(handle);
        // SAFETY: the handle was opened above and is not used again.
        unsafe { close(handle) };
        result
    }
}

/// The C library's `dlclose`, which the shim's own export hides.
///
/// # Safety
/// As for `dlclose`.
pub unsafe fn close(handle: *mut c_void) -> c_int {
    type Close = unsafe extern "C" fn(*mut c_void) -> c_int;
    // SAFETY: that is the signature of `dlclose`.
    next_global(c"dlclose").map_or(-1, |real| unsafe {
        std::mem::transmute::<usize, Close>(real)(handle)
    })
}

fn open(path: &CStr, flags: c_int) -> Option<*mut c_void> {
    // SAFETY: the path is a C string.
    checked(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags) })
}

fn symbol(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is open, or a pseudo-handle, and the name is a C string.
    checked(unsafe { libc::dlsym(handle, name.as_ptr()) }).map(|address| address as usize)
}

/// Clears the error of a failed look-up, which the host would take for one of its own.
fn checked(result: *mut c_void) -> Option<*mut c_void> {
    if result.is_null() {
        // SAFETY: dlerror has no preconditions.
        unsafe { libc::dlerror() };
    }
    (!result.is_null()).then_some(result)
}
