//! `execve` in a process that has been attached. The programs that it starts get the shim through their
//! environment, as they do under `run`, although a shell never looks at its own again.

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use gpu_offload_protocol::ShimConfig;

/// These bound what is taken of the stack, of which `posix_spawn` gives little.
const MOST_VARIABLES: usize = 1024;
const MOST_PRELOAD_BYTES: usize = 4096;
const PRELOAD: &[u8] = b"LD_PRELOAD=";

/// `LD_PRELOAD` and the settings, as entries of an environment.
static ADDED: AtomicPtr<[CString; 2]> = AtomicPtr::new(ptr::null_mut());

/// Sets what later programs get.
pub fn pass_on(shim: &Path, config: &ShimConfig) {
    let json = serde_json::to_vec(config).unwrap_or_default();
    let entries = [
        [PRELOAD, shim.as_os_str().as_bytes()].concat(),
        [ShimConfig::VARIABLE.as_bytes(), b"=", &json].concat(),
    ];
    let entries = entries.map(|it| CString::new(it).unwrap_or_default());
    ADDED.store(Box::into_raw(Box::new(entries)), SeqCst);
}

/// Makes the call with those added. If that cannot be done or fails, the program's own call follows.
///
/// It neither allocates nor locks, since it may be in the child of `vfork`.
///
/// # Safety
/// The words are the arguments of a call of `execve` that is under way.
#[inline(never)]
pub unsafe fn execute([path, arguments, environment, ..]: [usize; 6]) -> Option<()> {
    // SAFETY: it is null or came from a box that is never freed.
    let [shim, config] = unsafe { ADDED.load(SeqCst).as_ref() }?;
    let (mut list, mut preload) = (
        [ptr::null(); MOST_VARIABLES + 1],
        [0; MOST_PRELOAD_BYTES + 1],
    );
    let (mut room, mut others) = (list[..MOST_VARIABLES].iter_mut(), &[][..]);
    // SAFETY: an environment is null, or a list of C strings that ends with null.
    for entry in unsafe { entries(environment as *const *const c_char) } {
        let bytes = entry.to_bytes();
        if bytes.starts_with(&config.as_bytes()[..=ShimConfig::VARIABLE.len()]) {
            // A launcher is starting its command.
            return None;
        }
        match bytes.strip_prefix(PRELOAD) {
            Some(value) => others = value,
            None => *room.next()? = entry.as_ptr(),
        }
    }
    let mut bytes = preload[..MOST_PRELOAD_BYTES].iter_mut();
    for &byte in [shim.as_bytes(), b":", others].into_iter().flatten() {
        *bytes.next()? = byte;
    }
    (*room.next()?, *room.next()?) = (preload.as_ptr().cast(), config.as_ptr());
    // SAFETY: the caller's promise. The list and its new entries end with the zeros that were left.
    unsafe { libc::syscall(libc::SYS_execve, path, arguments, list.as_ptr()) };
    None
}

/// # Safety
/// `list` is null, or has C strings up to a null, which all outlive the result.
unsafe fn entries<'a>(list: *const *const c_char) -> impl Iterator<Item = &'a CStr> {
    // SAFETY: the caller's promise.
    (0..).map_while(move |index| unsafe {
        let entry = (!list.is_null()).then(|| *list.add(index))?;
        (!entry.is_null()).then(|| CStr::from_ptr(entry))
    })
}
