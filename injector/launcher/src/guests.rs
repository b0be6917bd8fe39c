//! The embedded shim and server, which must be files before they can be used.

use std::ffi::CString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::Read;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use gpu_offload_common::{Problem, store};
use gpu_offload_protocol::control::DORMANT_SHIM_FILE;
use gpu_offload_protocol::{SERVER_FILE, SHIM_FILE};

const FILES: [(&str, &[u8]); 2] = [
    (
        SERVER_FILE,
        include_bytes!(concat!(env!("OUT_DIR"), "/gpu-offload-server")),
    ),
    (
        SHIM_FILE,
        include_bytes!(concat!(env!("OUT_DIR"), "/libgpu_offload_shim.so")),
    ),
];

/// The path of the server.
pub fn server() -> Result<PathBuf, Problem> {
    Ok(folder()?.join(SERVER_FILE))
}

/// The path of the shim.
pub fn shim() -> Result<PathBuf, Problem> {
    Ok(folder()?.join(SHIM_FILE))
}

/// The path under which `attach` loads it.
pub fn dormant_shim() -> Result<PathBuf, Problem> {
    let link = folder()?.join(DORMANT_SHIM_FILE);
    match std::os::unix::fs::symlink(SHIM_FILE, &link) {
        Err(error) if !link.exists() => Err(Problem::new(
            format!("cannot make {}: {error}", link.display()),
            "start the process with GPU_OFFLOAD_HOME set to another folder",
        )),
        _ => Ok(link),
    }
}

/// A folder that holds both. It is named by their contents, so a running job keeps its own.
fn folder() -> Result<PathBuf, Problem> {
    let in_cache = store::cache_dir().and_then(|cache| extract(&cache));
    in_cache.or_else(|problem| {
        private_temporary()
            .and_then(|it| extract(&it).ok())
            .ok_or(problem)
    })
}

fn extract(parent: &Path) -> Result<PathBuf, Problem> {
    let folder = path::absolute(parent)
        .unwrap_or(parent.into())
        .join(concat!("lib-", env!("GUESTS_HASH")));
    let unfit = |why: &str| {
        Problem::new(
            format!("cannot preload from {}: {why}", folder.display()),
            "set GPU_OFFLOAD_HOME to another folder",
        )
    };
    if folder
        .as_os_str()
        .as_bytes()
        .iter()
        .any(|byte| b" :$".contains(byte))
    {
        return Err(unfit(
            "LD_PRELOAD cannot hold a space, a colon or a dollar sign",
        ));
    }
    for (name, contents) in FILES {
        let path = folder.join(name);
        if !holds(&path, contents) {
            store::replace(&path, contents)?;
        }
        if path.metadata().is_ok_and(|it| it.mode() & 0o100 == 0) {
            let made = fs::set_permissions(&path, Permissions::from_mode(0o755));
            made.map_err(|error| unfit(&error.to_string()))?;
        }
    }
    if forbids_execution(&folder) {
        return Err(unfit("it is mounted noexec"));
    }
    Ok(folder)
}

/// Whether the file has exactly these contents. A damaged library would stop or crash the command.
fn holds(path: &Path, contents: &[u8]) -> bool {
    // Small enough to be reused from the cache, which reading the whole file would not be.
    let mut buffer = [0; 32 << 10];
    fs::metadata(path).is_ok_and(|file| file.len() == contents.len() as u64)
        && File::open(path).is_ok_and(|mut file| {
            contents.chunks(buffer.len()).all(|expected| {
                let found = &mut buffer[..expected.len()];
                file.read_exact(found).is_ok() && found == expected
            })
        })
}

/// A folder among the temporary files that nobody else can have prepared or can change.
fn private_temporary() -> Option<PathBuf> {
    // SAFETY: geteuid has no preconditions.
    let user = unsafe { libc::geteuid() };
    let folder = std::env::temp_dir().join(format!("gpu-offload-{user}"));
    // If it is there already, the checks below decide.
    let _ = DirBuilder::new().mode(0o700).create(&folder);
    let found = fs::symlink_metadata(&folder).ok()?;
    (found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0).then_some(folder)
}

fn forbids_execution(folder: &Path) -> bool {
    let mut status = MaybeUninit::<libc::statvfs>::zeroed();
    // SAFETY: the path is a C string, and zeroes are a valid statvfs.
    CString::new(folder.as_os_str().as_bytes()).is_ok_and(|path| unsafe {
        libc::statvfs(path.as_ptr(), status.as_mut_ptr());
        status.assume_init().f_flag & libc::ST_NOEXEC != 0
    })
}
