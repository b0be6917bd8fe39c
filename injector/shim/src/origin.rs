//! Where the shim was loaded from, and into what.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use gpu_offload_common::command::Identity;
use gpu_offload_protocol::control::DORMANT_SHIM_FILE;

use crate::modules::{self, Module};

/// The shim's own file.
pub fn shim() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(find_shim)
}

/// Whether `attach` loaded it.
pub fn is_attached() -> bool {
    shim().ends_with(DORMANT_SHIM_FILE)
}

/// Whether libraries call the shim's `__gmon_start__`, and not one that the program exports.
pub fn gets_announcements() -> bool {
    // SAFETY: the name is a C string. It is defined, so no error is left for the program to find.
    let bound = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__gmon_start__".as_ptr()) };
    modules::loaded(0)
        .iter()
        .any(|it| it.is_own() && it.span.contains(&bound.addr()))
}

fn find_shim() -> PathBuf {
    let own = modules::loaded(0).into_iter().find(Module::is_own);
    let folder = env::current_dir().unwrap_or_default();
    folder.join(own.as_ref().map_or("".as_ref(), Module::path))
}

/// What the process runs.
pub fn identity() -> Identity {
    // The standard library's own list is filled only just before the shim's constructor runs.
    let mut arguments = Vec::from_iter(env::args_os());
    if arguments.is_empty() {
        let line = fs::read("/proc/thread-self/cmdline").unwrap_or_default();
        let words = line.strip_suffix(&[0]).unwrap_or_default();
        let words = words.split(|&byte| byte == 0);
        arguments.extend(words.map(|word| OsStr::from_bytes(word).into()));
    }
    Identity::of(&arguments, &env::current_dir().unwrap_or_default())
        .without_title(&env::current_exe().unwrap_or_default(), executed_path)
}

/// The path that was given to `exec`.
fn executed_path() -> Option<PathBuf> {
    // SAFETY: the value is null, or a C string that lasts as long as the process.
    let path = unsafe {
        let path = libc::getauxval(libc::AT_EXECFN) as *const c_char;
        (!path.is_null()).then(|| CStr::from_ptr(path))?
    };
    Some(OsStr::from_bytes(path.to_bytes()).into())
}
