//! Files of results, at a path that the user has named.
//!
//! A run writes a draft, which takes the name once it is on disk. It replaces only the file that
//! was there when the run began, and only if the run has succeeded. Otherwise both files are kept,
//! one of them under a numbered name.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::rank;

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;
/// A draft's name begins with this much of the file's, so that it stays within `NAME_MAX`.
const MOST_PREFIX_BYTES: usize = 200;

/// How the run that made a file has ended, which decides what becomes of an earlier file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The new file replaces it.
    Succeeded,
    /// The new file takes the name, and the earlier one gets a numbered name.
    Failed,
    /// The run has nothing to show, so the earlier file keeps the name.
    FailedEmpty,
}

impl Ending {
    /// The ending of a run.
    pub fn of(succeeded: bool, has_results: bool) -> Self {
        match (succeeded, has_results) {
            (true, _) => Self::Succeeded,
            (false, true) => Self::Failed,
            (false, false) => Self::FailedEmpty,
        }
    }
}

/// Where a file has ended up.
#[derive(Debug)]
pub struct Published {
    /// Its path, for messages.
    pub path: PathBuf,
    /// If two files were kept, which is where and why.
    pub note: Option<String>,
}

/// The place of a regular file, and what was there when the run began.
#[derive(Clone, Debug)]
pub struct Output {
    /// As the user gave it.
    given: PathBuf,
    /// With no symbolic link for its last name.
    path: PathBuf,
    /// Stands for the file that may be replaced, as it then was. Empty if there was none.
    pub earlier: String,
}

impl Output {
    /// The place that `given` leads to. Fails if no regular file can be made there.
    pub fn find(given: &Path) -> io::Result<Self> {
        let output = Self::resolve(given)?;
        output.draft(None).map(|_| output)
    }

    fn resolve(given: &Path) -> io::Result<Self> {
        let is_folder = given.as_os_str().as_bytes().ends_with(b"/");
        match given.metadata() {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            found if is_folder || found.as_ref().is_ok_and(|it| !it.is_file()) => {
                return Err(io::Error::other("it is not a regular file"));
            }
            _ => {}
        }
        let mut path = std::path::absolute(given)?;
        for _ in 0..MOST_LINKS {
            let Ok(target) = path.read_link() else { break };
            path.pop();
            path.push(target);
        }
        Ok(Self::at(given, path))
    }

    /// The place `path`, which the caller has found that `given` leads to.
    pub fn at(given: &Path, path: PathBuf) -> Self {
        // A rank can start after another has ended.
        let is_this_jobs = rank::age_of_job().is_some_and(|job| {
            let written = path.symlink_metadata().and_then(|it| it.modified());
            written.is_ok_and(|it| it.elapsed().unwrap_or_default() < job)
        });
        Self {
            given: given.to_owned(),
            earlier: if is_this_jobs {
                String::new()
            } else {
                stamp(&path)
            },
            path,
        }
    }

    /// A new, empty file beside it. Without a `mode` it has the earlier file's.
    pub fn draft(&self, mode: Option<u32>) -> io::Result<Draft> {
        let earlier_mode = || Some(self.path.symlink_metadata().ok()?.mode() & 0o666);
        let inherited = mode.is_none().then(earlier_mode).flatten();
        let mode = mode.or(inherited).unwrap_or(0o666);
        let name = self.path.file_name().unwrap_or_default().as_bytes();
        let mut prefix = OsStr::from_bytes(&name[..name.len().min(MOST_PREFIX_BYTES)]).to_owned();
        prefix.push(".");
        let mut options = File::options();
        options.write(true).create_new(true).mode(mode);
        let (file, temporary) = tempfile::Builder::new()
            .prefix(&prefix)
            .suffix(".partial")
            .make_in(self.folder(), |path| options.open(path))?
            .into_parts();
        if let Some(mode) = inherited {
            // This undoes the umask. Some file systems have no modes, and refuse it.
            let _ = file.set_permissions(fs::Permissions::from_mode(mode));
        }
        // Tells other runs that it is still being written, should it take the name early.
        let _ = file.try_lock();
        Ok(Draft {
            output: self.clone(),
            file,
            temporary: Some(temporary),
        })
    }

    /// A file can be writable in a folder that is not, or be mounted on its own in a container.
    fn can_be_replaced(&self) -> bool {
        let Ok(Draft {
            temporary: Some(name),
            ..
        }) = self.draft(None)
        else {
            return false;
        };
        // No link leads from one mount to another. Dropping `name` removes one that was made.
        let linked = fs::remove_file(&name).and_then(|()| fs::hard_link(&self.path, &name));
        !linked.is_err_and(|error| error.kind() == ErrorKind::CrossesDevices)
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// What messages call the file `path` of the same folder.
    fn shown(&self, path: &Path) -> PathBuf {
        let name = path.file_name().unwrap_or_default();
        match self.folder().canonicalize() {
            _ if path == self.path => self.given.clone(),
            Ok(folder) if self.given.is_symlink() => folder.join(name),
            _ => self.given.with_file_name(name),
        }
    }

    /// Keeps other runs off the earlier file until the result is dropped, and gives it open for
    /// writing if it may be written. Fails if another run has written there, or is writing.
    fn claim(&self) -> Result<Option<File>, Taken> {
        let mut options = File::options();
        options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        // NFS locks a file only if it is open for writing.
        let writable = options.clone().write(true).open(&self.path);
        let file = writable.or_else(|_| options.read(true).open(&self.path));
        // Where there are no locks, the stamp alone decides.
        let locked = file.as_ref().map(File::try_lock);
        let is_busy = matches!(locked, Ok(Err(fs::TryLockError::WouldBlock)));
        if is_busy || stamp(&self.path) != self.earlier {
            return Err(Taken);
        }
        Ok(file.ok())
    }

    /// Has `make` try `NAME.1.EXTENSION` and so on, and gives the first that did not exist.
    fn numbered(&self, mut make: impl FnMut(&Path) -> io::Result<()>) -> io::Result<PathBuf> {
        let mut number = 0;
        loop {
            number += 1;
            let mut extension = OsString::from(number.to_string());
            if let Some(own) = self.path.extension() {
                extension.extend([OsStr::new("."), own]);
            }
            let path = self.path.with_extension(extension);
            match make(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return made.map(|()| path),
            }
        }
    }
}

struct Taken;

/// Differs for each file that has been at `path`, and after each write to it.
fn stamp(path: &Path) -> String {
    path.symlink_metadata().map_or_else(
        |_| String::new(),
        |it| {
            format!(
                "{}:{}:{}.{}",
                it.ino(),
                it.len(),
                it.mtime(),
                it.mtime_nsec()
            )
        },
    )
}

/// A file that is being written. Dropped while it has a temporary name, it is removed.
pub struct Draft {
    output: Output,
    file: File,
    temporary: Option<TempPath>,
}

impl Draft {
    /// The open file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Takes the name at once if no file has it, for a draft that is worth having at any instant.
    pub fn take_free_name(&mut self) {
        // If that fails, it is tried again at the end.
        let _ = self.rename_new(&self.output.path.clone());
    }

    /// Leaves it under the name that it has, and gives that.
    pub fn keep(mut self) -> PathBuf {
        let Some(temporary) = &mut self.temporary else {
            return self.output.given;
        };
        temporary.disable_cleanup(true);
        self.output.shown(temporary)
    }

    /// Puts it on disk, and then gives it a name. After an error it is kept, and that says where.
    pub fn publish(mut self, ending: Ending) -> io::Result<Published> {
        match self.file.sync_all().and_then(|()| self.take_name(ending)) {
            Ok(published) => {
                // Not every folder can be opened, or synced; the contents are safe either way.
                let _ = File::open(self.output.folder()).and_then(|it| it.sync_all());
                Ok(published)
            }
            Err(error) => Err(io::Error::new(
                error.kind(),
                format!("{error}; what was written is in {}", self.keep().display()),
            )),
        }
    }

    fn take_name(&mut self, ending: Ending) -> io::Result<Published> {
        let output = self.output.clone();
        let given = output.given.display();
        let named = |note| Published {
            path: output.given.clone(),
            note,
        };
        match self.rename_new(&output.path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            renamed => return renamed.map(|()| named(None)),
        }
        let why = match output.claim() {
            Err(Taken) => format!("another run has written {given} meanwhile"),
            Ok(_lock) if ending == Ending::Succeeded => {
                return self.rename_over(&output.path).map(|()| named(None));
            }
            Ok(_lock) => {
                let link = || output.numbered(|to| fs::hard_link(&output.path, to)).ok();
                if let Some(aside) = (ending == Ending::Failed).then(link).flatten() {
                    self.rename_over(&output.path)?;
                    return Ok(named(Some(format!(
                        "the run failed, so the earlier {given} is kept as {}",
                        output.shown(&aside).display()
                    ))));
                }
                format!("the run failed, so {given} is left as it was")
            }
        };
        let path = output.shown(&output.numbered(|to| self.rename_new(to))?);
        let note = Some(format!("{why}; the new file is {}", path.display()));
        Ok(Published { path, note })
    }

    fn rename_new(&mut self, to: &Path) -> io::Result<()> {
        self.rename(|from| from.persist_noclobber(to))
    }

    fn rename_over(&mut self, to: &Path) -> io::Result<()> {
        self.rename(|from| from.persist(to))
    }

    fn rename(
        &mut self,
        how: impl FnOnce(TempPath) -> Result<(), tempfile::PathPersistError>,
    ) -> io::Result<()> {
        self.temporary
            .take()
            .map_or(Ok(()), how)
            .map_err(|failure| {
                self.temporary = Some(failure.path);
                failure.error
            })
    }
}

/// Where a result goes that is written in one piece.
pub enum Sink {
    /// A pipe, a device or an inherited descriptor, which is appended to.
    Stream(File),
    /// A regular file.
    File(Output),
}

impl Sink {
    /// Opens `path` ahead of the work, so that a bad one costs nothing. No file is changed yet.
    pub fn open(path: &Path) -> io::Result<Self> {
        let names_descriptor = path.starts_with("/dev/fd")
            || path.starts_with("/proc")
            || path.parent() == Some(Path::new("/dev"));
        match File::options().append(true).open(path) {
            Ok(file) if names_descriptor || !file.metadata()?.is_file() => Ok(Self::Stream(file)),
            Ok(_) => Output::resolve(path).map(Self::File),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            Err(_) => Output::find(path).map(Self::File),
        }
    }

    /// Writes the result, and gives [`Published::note`].
    pub fn write(self, contents: &[u8], ending: Ending) -> io::Result<Option<String>> {
        let output = match self {
            Self::Stream(mut file) => return file.write_all(contents).map(|()| None),
            Self::File(output) => output,
        };
        if let Ok(Some(mut file)) = output.claim() {
            // An empty file holds nothing to lose, and its maker may be keeping it open to read this.
            let is_empty = file.metadata()?.len() == 0;
            if is_empty || (ending == Ending::Succeeded && !output.can_be_replaced()) {
                file.write_all(contents)?;
                file.set_len(contents.len() as u64)?;
                return file.sync_all().map(|()| None);
            }
        }
        let draft = output.draft(None)?;
        draft.file().write_all(contents)?;
        Ok(draft.publish(ending)?.note)
    }
}
