//! A store that is a folder, which many hosts may share.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use gpu_offload_recorder::output::Folder;
use gpu_offload_recorder::target::command::Caller;

use crate::name::{self, Name};
use crate::spool::FOLDER_MODE;

pub struct Store {
    pub root: PathBuf,
    /// This host's folder in each date's.
    own: String,
    /// At least what this host's files take, once they have been looked at.
    bytes: Option<u64>,
}

fn open(path: &Path, mode: Option<u32>) -> io::Result<Folder> {
    Folder::open(path, Caller::find(), mode).map_err(|problem| io::Error::other(problem.cause))
}

impl Store {
    pub fn new(root: PathBuf, host: &str) -> Self {
        Self {
            root,
            own: format!("host={}", gpu_offload_format::host_folder(host)),
            bytes: None,
        }
    }

    pub fn put(&mut self, name: &Name, mut source: File) -> io::Result<()> {
        let (inside, file) = name.stored();
        let folder = open(&self.root.join(&inside), Some(FOLDER_MODE))?;
        let temporary = folder.entry(&format!(".{file}.partial"));
        // An earlier attempt may have left it.
        let _ = fs::remove_file(&temporary);
        let mut options = OpenOptions::new();
        let mode = source.metadata()?.mode() & 0o777;
        let mut copy = options
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&temporary)?;
        let copied = io::copy(&mut source, &mut copy).and_then(|bytes| {
            copy.sync_all()?;
            fs::rename(&temporary, folder.entry(&file))?;
            Ok(bytes)
        });
        let bytes = copied.inspect_err(|_| drop(fs::remove_file(&temporary)))?;
        self.bytes = self.bytes.map(|before| before + bytes);
        folder.sync()?;
        // The host's and the date's folders may be new, and the spool's copy is about to go.
        for above in Path::new(&inside).ancestors().skip(1) {
            match open(&self.root.join(above), None)?.sync() {
                // A shared folder may be one that hosts can add to but not read.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                synced => synced?,
            }
        }
        Ok(())
    }

    /// If this host's files take more than `room`, removes the oldest, but never the newest. Gives
    /// how many it removed. It makes a tenth more room, so that a large store is seldom listed.
    pub fn trim(&mut self, room: u64) -> u64 {
        if self.bytes.is_some_and(|bytes| bytes <= room) {
            return 0;
        }
        let Ok(files) = self.own_files() else {
            return 0;
        };
        let (mut bytes, mut removed) = (files.iter().map(|(.., size)| size).sum(), 0);
        let goal = if bytes > room { room - room / 10 } else { room };
        for (date, file, size) in files.split_last().map_or(&[][..], |(_, older)| older) {
            if bytes > goal && self.remove(date, file).is_ok() {
                (bytes, removed) = (bytes - size, removed + 1);
            }
        }
        self.bytes = Some(bytes);
        removed
    }

    /// The date's folder, the name and the size of each, oldest first.
    fn own_files(&self) -> io::Result<Vec<(String, String, u64)>> {
        let mut files = Vec::new();
        let dates = open(&self.root, None)?.names()?;
        for date in dates.iter().filter(|name| name.starts_with("date=")) {
            let Ok(folder) = open(&self.root.join(date).join(&self.own), None) else {
                continue;
            };
            for file in folder
                .names()?
                .into_iter()
                .filter(|file| name::is_stored(file))
            {
                let size = fs::symlink_metadata(folder.entry(&file)).map_or(0, |it| it.len());
                files.push((date.clone(), file, size));
            }
        }
        Ok(files)
    }

    fn remove(&self, date: &str, file: &str) -> io::Result<()> {
        let day = self.root.join(date);
        fs::remove_file(open(&day.join(&self.own), None)?.entry(file))?;
        // Each goes only if it is empty.
        let _ = fs::remove_dir(open(&day, None)?.entry(&self.own));
        let _ = fs::remove_dir(open(&self.root, None)?.entry(date));
        Ok(())
    }
}
