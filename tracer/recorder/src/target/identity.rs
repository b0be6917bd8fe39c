//! What a trace says of a process's command.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::thread;

use gpu_offload_common::command::Key;
use gpu_offload_common::store;
use gpu_offload_format::Process;
use gpu_offload_procfs::process;
use nix::unistd::{Uid, User, setfsgid, setfsuid};

use super::command::Caller;

/// How much of a command a trace gives away.
pub enum Disclosure {
    /// Its words, and so its plain hash too.
    CommandLine,
    /// The names of its program and script, and a hash that only the key's `owner` can check.
    Names { key: Key, owner: Uid },
}

impl Disclosure {
    /// Takes the key of the user who called sudo, or else of the recorder's own.
    pub fn new(command_lines: bool) -> io::Result<Self> {
        if command_lines {
            return Ok(Self::CommandLine);
        }
        let caller = Caller::find();
        let stored = match caller {
            // The ids for file access are a thread's own, and end with it.
            Some(caller) => thread::Builder::new()
                .spawn(move || callers_key(caller))?
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            None => (store::state_dir())
                .map_err(|problem| io::Error::other(problem.cause))
                .and_then(|folder| Key::in_folder(&folder)),
        };
        let key = stored.or_else(|error| {
            log::info!("no key can be stored, so commands will not be recognised later: {error}");
            Key::random()
        })?;
        let owner = caller.map_or_else(Uid::current, |caller| caller.uid);
        Ok(Self::Names { key, owner })
    }

    /// Fills in the command of a process whose `pid` and `uid` are set.
    pub fn describe(&self, described: &mut Process) {
        let pid = described.pid;
        let Some((identity, words)) = process::command(pid) else {
            return;
        };
        let executable = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        let mut identity = identity.without_title(&executable, || executed_path(pid));
        match self {
            Self::CommandLine => {
                let line = words.iter().map(|word| word.to_string_lossy().into_owned());
                described.command_line = Some(line.collect());
            }
            Self::Names { key, owner } if owner.as_raw() == described.uid => {
                identity.hash = key.keyed(&identity.hash);
            }
            Self::Names { key, .. } => {
                identity.hash = key.for_user(described.uid).keyed(&identity.hash);
            }
        }
        described.set_identity(identity);
    }
}

/// Reads or makes the key as the caller, who must own it and whose links root must not follow.
fn callers_key(caller: Caller) -> io::Result<Key> {
    let folder = if store::is_confined() {
        store::state_dir().ok()
    } else {
        User::from_uid(caller.uid)?.map(|user| store::default_state_dir(&user.dir))
    };
    setfsgid(caller.gid);
    setfsuid(caller.uid);
    // The call reports no failure, only the id that was in force.
    if setfsuid(caller.uid) != caller.uid {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Key::in_folder(&folder.ok_or(io::ErrorKind::NotFound)?)
}

/// The path that was given to `exec`. The kernel keeps it beyond the arguments and the environment,
/// which are all that a title overwrites.
fn executed_path(pid: u32) -> Option<PathBuf> {
    let address = process::auxiliary_value(pid, libc::AT_EXECFN)?;
    let mut bytes = [0; libc::PATH_MAX as usize];
    let memory = File::open(format!("/proc/{pid}/mem")).ok()?;
    let length = memory.read_at(&mut bytes, address).ok()?;
    let path = CStr::from_bytes_until_nul(&bytes[..length]).ok()?;
    Some(OsStr::from_bytes(path.to_bytes()).into())
}
