//! Where state lives, and how its files are read and written.

mod name;
mod output;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{env, fs, io, thread};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

pub use self::name::expand;
pub use self::output::{Draft, Ending, Output, Published, Sink};
use crate::Problem;

const FOLDER_NAME: &str = "gpu-offload";
const STATE_BELOW_HOME: &str = ".local/state";
/// The holder of a lock may have been stopped, and must not hold up another job for good.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// The folder of the profile, verdicts and learned corrections.
pub fn state_dir() -> Result<PathBuf, Problem> {
    variable("GPU_OFFLOAD_HOME").map_or_else(|| xdg("XDG_STATE_HOME", STATE_BELOW_HOME), Ok)
}

/// That folder for a user with this `home`, if no variable names another.
pub fn default_state_dir(home: &Path) -> PathBuf {
    home.join(STATE_BELOW_HOME).join(FOLDER_NAME)
}

/// Whether all state is to be kept, and sought, in one folder that the user has named.
pub fn is_confined() -> bool {
    variable("GPU_OFFLOAD_HOME").is_some()
}

/// The folder of files that can be made again.
pub fn cache_dir() -> Result<PathBuf, Problem> {
    variable("GPU_OFFLOAD_HOME").map_or_else(
        || xdg("XDG_CACHE_HOME", ".cache"),
        |home| Ok(home.join("cache")),
    )
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

fn xdg(name: &str, below_home: &str) -> Result<PathBuf, Problem> {
    let base = variable(name).filter(|path| path.is_absolute());
    let base = base
        .or_else(|| Some(env::home_dir()?.join(below_home)))
        .ok_or_else(|| {
            Problem::new(
                "there is no home folder to keep state in",
                "set GPU_OFFLOAD_HOME to a writable folder",
            )
        })?;
    Ok(base.join(FOLDER_NAME))
}

/// Seconds since 1970.
pub fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs())
}

/// Runs `work`, which reads and replaces the file at `path`, while no other process does so in that
/// folder. Where the folder cannot be locked, or not in time, it runs all the same.
pub fn exclusively<T>(path: &Path, work: impl FnOnce() -> T) -> T {
    let open = |folder| fs::create_dir_all(folder).and_then(|()| fs::File::open(folder));
    let Some(Ok(folder)) = path.parent().map(open) else {
        return work();
    };
    let began = Instant::now();
    while matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock))
        && began.elapsed() < LOCK_TIMEOUT
    {
        thread::sleep(Duration::from_millis(1));
    }
    let result = work();
    // Closing would not be enough if another thread has forked meanwhile.
    let _ = folder.unlock();
    result
}

/// Replaces the file at `path`, making its folder. Readers see the old contents or the new, whole,
/// also after a power failure.
pub fn replace(path: &Path, contents: &[u8]) -> Result<(), Problem> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let nanos = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.subsec_nanos());
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
    let mut draft = path.as_os_str().to_owned();
    draft.push(format!(".{}-{nanos}-{serial}.tmp", std::process::id()));
    let write = || -> io::Result<()> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        let mut file = fs::File::create_new(&draft)?;
        file.write_all(contents)?;
        file.sync_data()?;
        fs::rename(&draft, path)
    };
    write().map_err(|error| {
        // The draft may never have been made.
        let _ = fs::remove_file(&draft);
        Problem::new(
            format!("cannot write {}: {error}", path.display()),
            "make that folder writable, free some space, or choose another (GPU_OFFLOAD_HOME moves all state)",
        )
    })
}

/// Makes a file of mode 600 at `path`, and its folder. Readers see all of it or none. Gives `false`,
/// and changes nothing, if the name is taken.
pub fn create_private(path: &Path, contents: &[u8]) -> io::Result<bool> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(contents)?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Ok(_) => Ok(true),
        Err(refusal) if refusal.error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(refusal) => Err(refusal.error),
    }
}

/// A versioned JSON format.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// What a file of it is called in messages.
    pub noun: &'static str,
    /// The newest `format_version` that this release reads.
    pub version: u32,
    /// What to do about a damaged file.
    pub cure: &'static str,
}

impl Format {
    /// Reads a file, or gives `None` if there is none.
    pub fn read<T: DeserializeOwned>(self, path: &Path) -> Result<Option<T>, Problem> {
        match fs::read(path) {
            Ok(bytes) => self.parse(&bytes, &path.display().to_string()).map(Some),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            Err(error) => Err(Problem::new(
                format!("cannot read the {} {}: {error}", self.noun, path.display()),
                "check that it is a file that you may read",
            )),
        }
    }

    /// Parses a file's contents. `source` names it in messages.
    pub fn parse<T: DeserializeOwned>(self, bytes: &[u8], source: &str) -> Result<T, Problem> {
        #[derive(Deserialize)]
        struct Header {
            format_version: u32,
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let damaged = |error: serde_json::Error| self.damaged(source, &error.to_string());
        let Header { format_version } = serde_json::from_slice(bytes).map_err(damaged)?;
        if format_version > self.version {
            return Err(Problem::new(
                format!(
                    "the {} {source} has format version {format_version}; this release reads up to {}",
                    self.noun, self.version
                ),
                "upgrade gpu-offload",
            ));
        }
        serde_json::from_slice(bytes).map_err(damaged)
    }

    /// The error for a file whose contents make no sense.
    pub fn damaged(self, source: &str, detail: &str) -> Problem {
        Problem::new(
            format!("{source} is not a whole {}: {detail}", self.noun),
            self.cure,
        )
    }
}
