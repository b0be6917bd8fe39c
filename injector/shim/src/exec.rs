//! `execve` in a process that has been attached. The programs that it starts get the shim through their
//! environment, as they do under `run`, although a shell never looks at its own again.

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use gpu_offload_protocol::ShimConfig;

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
/// It neither allocates nor locks, since it may be in the child of `vfork`. So it works on the stack, of
/// which it takes little unless the environment is large.
///
/// # Safety
/// The words are the arguments of a call of `execve` that is under way.
pub unsafe fn execute(words: [usize; 6]) {
    // SAFETY: the caller's promise.
    unsafe { execute_with::<128, 512>(words).or_else(|| execute_with::<1024, 4096>(words)) };
}

/// Gives `None` if there is too little room for the variables, or for `LD_PRELOAD`.
///
/// # Safety
/// As for [`execute`].
#[inline(never)]
unsafe fn execute_with<const VARIABLES: usize, const BYTES: usize>(
    [path, arguments, environment, ..]: [usize; 6],
) -> Option<()> {
    const OF_ATTACH: &[u8] = br#""is_attached":true"#;
    // SAFETY: it is null or came from a box that is never freed.
    let [shim, config] = unsafe { ADDED.load(SeqCst).as_ref() }?;
    let (mut list, mut preload) = ([ptr::null(); VARIABLES], [0; BYTES]);
    let (mut room, mut others) = (list[..VARIABLES - 1].iter_mut(), &[][..]);
    // SAFETY: an environment is null, or a list of C strings that ends with null.
    for entry in unsafe { entries(environment as *const *const c_char) } {
        let bytes = entry.to_bytes();
        if let Some(list) = bytes.strip_prefix(PRELOAD) {
            others = list;
        } else if !bytes.starts_with(&config.as_bytes()[..=ShimConfig::VARIABLE.len()]) {
            *room.next()? = entry.as_ptr();
        } else if !bytes.windows(OF_ATTACH.len()).any(|it| it == OF_ATTACH) {
            // A launcher is starting its command. An earlier attachment's settings are replaced.
            return Some(());
        }
    }
    let others = others
        .split(|&it| it == b':')
        .filter(|&it| it != &shim.as_bytes()[PRELOAD.len()..]);
    let mut bytes = preload[..BYTES - 1].iter_mut();
    for &byte in [shim.as_bytes()]
        .into_iter()
        .chain(others.flat_map(|it| [b":", it]))
        .flatten()
    {
        *bytes.next()? = byte;
    }
    (*room.next()?, *room.next()?) = (preload.as_ptr().cast(), config.as_ptr());
    // SAFETY: the caller's promise. The list and its new entries end with the zeros that were left.
    unsafe { libc::syscall(libc::SYS_execve, path, arguments, list.as_ptr()) };
    Some(())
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
