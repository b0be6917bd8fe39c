//! A loaded CUDA library and its functions.

use std::ffi::{CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use gpu_offload_common::Reason;

use crate::fault::{Fault, Result};

/// A library that stays loaded.
#[derive(Clone, Copy, Debug)]
pub struct Library {
    handle: *mut c_void,
    /// The status with which it reports a failed allocation.
    out_of_memory: u32,
}

// SAFETY: a handle from `dlopen` may be used by any thread.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

/// A function's address, once known. A process loads one copy of each library, so it never changes.
pub struct Slot(AtomicPtr<c_void>);

impl Slot {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }
}

impl Library {
    pub fn open(path: &Path, out_of_memory: u32) -> Option<Self> {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the path is a C string.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        (!handle.is_null()).then_some(Self {
            handle,
            out_of_memory,
        })
    }

    /// The file that it was loaded from.
    pub fn path(self) -> Option<PathBuf> {
        /// The start of glibc's `struct link_map`.
        #[repr(C)]
        struct LinkMap(usize, *const std::ffi::c_char);
        let mut map: *const LinkMap = std::ptr::null();
        // SAFETY: the handle is open, and on success `map` points to its entry, whose name is a C string.
        unsafe {
            libc::dlinfo(self.handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
            Some(
                std::ffi::OsStr::from_bytes(std::ffi::CStr::from_ptr(map.as_ref()?.1).to_bytes())
                    .into(),
            )
        }
    }

    fn look_up(self, name: &str) -> *mut c_void {
        // SAFETY: the handle is open and the name is a C string.
        CString::new(name).map_or(null_mut(), |symbol| unsafe {
            libc::dlsym(self.handle, symbol.as_ptr())
        })
    }

    pub fn function(self, name: &'static str, slot: &Slot) -> Result<*mut c_void> {
        let mut address = slot.0.load(Relaxed);
        if address.is_null() {
            address = self.look_up(name);
            slot.0.store(address, Relaxed);
        }
        if address.is_null() {
            Err(Fault::Missing(name))
        } else {
            Ok(address)
        }
    }

    pub fn check(self, name: &'static str, status: u32) -> Result<()> {
        match status {
            0 => Ok(()),
            _ if status == self.out_of_memory => Err(Reason::OutOfMemory.into()),
            _ => Err(Fault::Status(name, status)),
        }
    }
}

/// The type of one of cudarc's functions.
pub trait Signature {
    /// The C function that it stands for. The status is a plain integer, since a newer library may
    /// give one that cudarc's enumeration lacks.
    type C;

    /// # Safety
    /// `address` is such a function.
    unsafe fn at(self, address: *mut c_void) -> Self::C;
}

macro_rules! signatures {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<Status, $first, $($rest),*> Signature for unsafe fn($first, $($rest),*) -> Status {
            type C = unsafe extern "C" fn($first, $($rest),*) -> u32;

            unsafe fn at(self, address: *mut c_void) -> Self::C {
                // SAFETY: the caller's promise.
                unsafe { std::mem::transmute::<*mut c_void, Self::C>(address) }
            }
        }
        signatures!($($rest)*);
    };
}
signatures!(A1 A2 A3 A4 A5 A6 A7 A8 A9 A10 A11 A12 A13 A14 A15 A16 A17 A18 A19 A20 A21 A22);
