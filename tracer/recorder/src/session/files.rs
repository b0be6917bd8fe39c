//! The files that processes have mapped, each read once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use gpu_offload_probe::elf::names::Kind;
use gpu_offload_probe::elf::{Ends, Image};
use gpu_offload_probe::fuse;
use gpu_offload_procfs::mappings::{FileId, Mapping};
use gpu_offload_procfs::process::is_alive;

/// Beyond this many, files that no process uses any more are forgotten.
const MOST_FILES: usize = 2048;

/// The functions that other files jump to, as far as they have been looked up in one.
type KnownEnds = Rc<RefCell<HashMap<Vec<u8>, Option<Ends>>>>;

#[derive(Clone)]
pub struct Mapped {
    /// Its device and inode.
    pub inode: (u64, u64),
    pub path: String,
    pub kind: Kind,
    pub image: Arc<Image>,
    /// Open if there is something to probe, since probes are set by way of it.
    pub file: Option<Arc<File>>,
    pub ends: KnownEnds,
    /// It stands for a file that could not be read, which a later try may.
    pub unread: bool,
}

impl Mapped {
    fn empty(path: String, unread: bool) -> Rc<Self> {
        Rc::new(Self {
            unread,
            inode: (0, 0),
            kind: Kind::of(&path),
            path,
            image: Arc::default(),
            file: None,
            ends: Rc::default(),
        })
    }

    pub fn has_blas(&self) -> bool {
        self.kind == Kind::Blas || !self.image.functions.is_empty()
    }
}

/// An inode in one state of its contents.
type Version = ((u64, u64), u64, i64, i64);

/// What has been read of a file. It is open only while a process has it, so as not to keep a deleted
/// file or a container's file system alive.
struct Known {
    image: Arc<Image>,
    ends: KnownEnds,
    in_use: Weak<Mapped>,
}

#[derive(Default)]
pub struct Files {
    known: HashMap<Version, Known>,
    /// The files on users' own FUSE mounts, unless those are left alone. The numbers of such a file
    /// mean the same only while it is in use.
    foreign: Option<HashMap<FileId, Weak<Mapped>>>,
    pub skipped_files: u64,
    pub skipped_functions: u64,
}

impl Files {
    pub fn new(probes_fuse: bool) -> Self {
        Self {
            foreign: probes_fuse.then(HashMap::new),
            ..Self::default()
        }
    }

    fn get_foreign(&mut self, pid: u32, mapping: &Mapping, path: &str) -> Option<Rc<Mapped>> {
        let known = self.foreign.as_mut()?;
        known.retain(|_, it| it.strong_count() > 0);
        if let Some(mapped) = known.get(&mapping.file).and_then(Weak::upgrade) {
            return Some(mapped);
        }
        let handle = mapping.handle(pid).ok().filter(fuse::is_foreign)?;
        let image = fuse::copy(&handle, pid)
            .and_then(|copy| Image::read(&copy, path))
            .ok()?;
        let [major, minor, inode] = mapping.file;
        let mapped = Rc::new(Mapped {
            inode: (libc::makedev(major as u32, minor as u32), inode),
            path: path.into(),
            kind: Kind::of(path),
            file: (!image.functions.is_empty() || !image.hooks.is_empty())
                .then(|| Arc::new(handle)),
            image: Arc::new(image),
            ends: Rc::default(),
            unread: false,
        });
        known.insert(mapping.file, Rc::downgrade(&mapped));
        Some(mapped)
    }

    /// Gives `None` if the mapping has changed meanwhile. A file that cannot be read is an empty one.
    pub fn get(&mut self, pid: u32, mapping: &Mapping) -> Option<Rc<Mapped>> {
        let path = mapping.path.to_string_lossy().into_owned();
        let located = match mapping.locate(pid) {
            Ok(Some(located)) => located,
            Ok(None) => return Some(Mapped::empty(path, false)),
            Err(error) if error.kind() == io::ErrorKind::NotFound || !is_alive(pid) => return None,
            Err(_) if let Some(mapped) = self.get_foreign(pid, mapping, &path) => {
                return Some(mapped);
            }
            Err(error) => {
                self.skip(&path, &error);
                return Some(Mapped::empty(path, true));
            }
        };
        let metadata = &located.metadata;
        let inode = (metadata.dev(), metadata.ino());
        let version = (
            inode,
            metadata.len(),
            metadata.mtime(),
            metadata.mtime_nsec(),
        );
        if !self.known.contains_key(&version) {
            let image = located.open().and_then(|file| Image::read(&file, &path));
            // Any error but a malformed file may have passed by the time of the next process.
            if let Err(error) = &image
                && error.kind() != io::ErrorKind::InvalidData
            {
                self.skip(&path, error);
                return Some(Mapped::empty(path, true));
            }
            self.remember(version, image, &path);
        }
        let known = self.known.get_mut(&version)?;
        if let Some(mapped) = known.in_use.upgrade() {
            return Some(mapped);
        }
        let (kind, image) = (Kind::of(&path), &known.image);
        let probed = kind == Kind::Blas || !image.functions.is_empty() || !image.hooks.is_empty();
        let mapped = Rc::new(Mapped {
            inode,
            path,
            kind,
            image: Arc::clone(image),
            file: probed.then(|| located.open().ok()).flatten().map(Arc::new),
            ends: Rc::clone(&known.ends),
            unread: false,
        });
        known.in_use = Rc::downgrade(&mapped);
        Some(mapped)
    }

    /// The same for a file that was unread, and has been counted as skipped.
    pub fn get_again(&mut self, pid: u32, mapping: &Mapping) -> Option<Rc<Mapped>> {
        let skipped_files = self.skipped_files;
        let mapped = self.get(pid, mapping);
        self.skipped_files = skipped_files;
        mapped
    }

    fn remember(&mut self, version: Version, image: io::Result<Image>, path: &str) {
        let image = image.unwrap_or_else(|error| {
            self.skip(path, &error);
            Image::default()
        });
        self.skipped_functions += image.refused;
        if self.known.len() >= MOST_FILES && self.known.len().is_multiple_of(MOST_FILES) {
            self.known
                .retain(|_, known| known.in_use.strong_count() > 0);
        }
        let known = Known {
            image: Arc::new(image),
            ends: Rc::default(),
            in_use: Weak::new(),
        };
        self.known.insert(version, known);
    }

    pub fn skip(&mut self, path: &str, why: &dyn std::fmt::Display) {
        log::info!("skipped {path}: {why}");
        self.skipped_files += 1;
    }
}
