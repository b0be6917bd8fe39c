//! The local folder in which files are written, and wait until the store has them.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use gpu_offload_common::Problem;
use gpu_offload_format::{Process, Reader, Summary};
use gpu_offload_probe::clock::SECOND;
use gpu_offload_recorder::output::Folder;
use gpu_offload_recorder::target::command::Caller;

use crate::name::Name;

pub const FOLDER_MODE: u32 = 0o750;
const DRAFT: &str = ".partial";
const CURE: &str = "free some space, or set output.spool to another folder";

pub struct Spool {
    pub folder: Folder,
    file_mode: u32,
    /// Keeps other agents out, until this one ends in any way.
    _lock: File,
}

/// A file that is being written. It is a valid trace at every instant.
pub struct Draft(String);

impl Spool {
    /// With `private`, files are for their owner alone, and not for its group too.
    pub fn open(path: &Path, private: bool) -> Result<Self, Problem> {
        let with_cure = |problem: Problem| {
            Problem::new(
                problem.cause,
                "set output.path and output.spool, or -o, to other folders",
            )
        };
        let folder = Folder::open(path, Caller::find(), Some(FOLDER_MODE)).map_err(with_cure)?;
        let failed = |error| unwritable(path, &error);
        let lock = File::open(folder.entry(".")).map_err(failed)?;
        let status = lock.metadata().map_err(failed)?;
        // Whatever is put there would be delivered.
        if status.uid() != nix::unistd::geteuid().as_raw() || status.mode() & 0o022 != 0 {
            return Err(Problem::new(
                format!("others can write to the spool {}", path.display()),
                "set output.spool to a folder that belongs to the agent's user, with mode 750",
            ));
        }
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Problem::new(
                format!("another agent is using {}", path.display()),
                "stop it first: two would count every call twice",
            ));
        }
        let spool = Self {
            folder,
            file_mode: if private { 0o600 } else { 0o640 },
            _lock: lock,
        };
        spool.recover().map_err(failed)?;
        Ok(spool)
    }

    /// Finishes what a killed agent was writing, and drops what a power failure has damaged.
    fn recover(&self) -> io::Result<()> {
        for file in self.folder.names()? {
            let is_draft = file.starts_with('.') && file.ends_with(DRAFT);
            if !is_draft && Name::of_spooled(&file).is_none() {
                continue;
            }
            let path = self.folder.entry(&file);
            // A file that cannot be read just now is not known to be damaged.
            let Ok((length, is_whole)) = ends(&path).inspect_err(|error| {
                log::warn!("kept in the spool: cannot read {file}: {error}");
            }) else {
                continue;
            };
            match Reader::open(&path) {
                Ok(trace) if is_draft => self.finish(Draft(file), trace.summary(), trace.rows())?,
                Ok(_) => {}
                // A later release may have written it.
                Err(problem) if is_whole => log::warn!("kept in the spool: {}", problem.cause),
                Err(_) => {
                    if length > 0 {
                        log::warn!("dropped {file} from the spool, since it is damaged");
                    }
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }

    pub fn begin(&self) -> io::Result<(Draft, File)> {
        let name = format!(".{:016x}{DRAFT}", fastrand::u64(..));
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(self.file_mode);
        let file = options.open(self.folder.entry(&name))?;
        Ok((Draft(name), file))
    }

    pub fn size(&self, draft: &Draft) -> u64 {
        fs::metadata(self.folder.entry(&draft.0)).map_or(0, |status| status.len())
    }

    /// Has the file wait for the store, once it is on disk. With no rows it still says for how long
    /// the host and its processes were watched, so only that of a mere start and stop is dropped.
    pub fn finish(&self, draft: Draft, summary: &Summary, rows: u64) -> io::Result<()> {
        let path = self.folder.entry(&draft.0);
        if rows == 0 && summary.wall_ns < 60 * SECOND && watched(summary).next().is_none() {
            return fs::remove_file(path);
        }
        let name = Name::new(&summary.host, summary.start_ns);
        File::open(&path)?.sync_all()?;
        fs::rename(path, self.folder.entry(&name.spooled()))
    }

    /// The files that wait and their sizes, oldest first.
    pub fn waiting(&self) -> Vec<(Name, u64)> {
        let sized = |file: &String| {
            let size = fs::metadata(self.folder.entry(file)).ok()?.len();
            Some((Name::of_spooled(file)?, size))
        };
        let files = self.folder.names().unwrap_or_default();
        files.iter().filter_map(sized).collect()
    }

    /// Opens a waiting file, once its name would outlast a power failure. It would otherwise get
    /// a second name, and count twice.
    pub fn read(&self, name: &Name) -> io::Result<File> {
        let file = File::open(self.folder.entry(&name.spooled()))?;
        self.folder.sync()?;
        Ok(file)
    }

    pub fn remove(&self, name: &Name) -> io::Result<()> {
        fs::remove_file(self.folder.entry(&name.spooled()))
    }
}

/// A file also lists processes that had just ended when it began, in case rows of theirs come late.
pub fn watched(summary: &Summary) -> impl Iterator<Item = &Process> {
    let listed = summary.processes.iter();
    listed.filter(|it| it.start_ns.saturating_add_unsigned(it.wall_ns) > summary.start_ns)
}

/// A file's length, and whether it ends as a Parquet file does.
fn ends(path: &Path) -> io::Result<(u64, bool)> {
    let (file, mut last) = (File::open(path)?, [0; 4]);
    let length = file.metadata()?.len();
    file.read_at(&mut last, length.saturating_sub(4))?;
    Ok((length, length > 4 && last == *b"PAR1"))
}

pub fn unwritable(spool: &Path, error: &io::Error) -> Problem {
    Problem::new(
        format!("cannot write in {}: {error}", spool.display()),
        CURE,
    )
}
