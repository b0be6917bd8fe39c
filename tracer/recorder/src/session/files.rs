//! The files that processes have mapped, each read once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::Arc;

use crate::elf::names::Kind;
use crate::elf::{Ends, Image};
use crate::target::mappings::Mapping;
use crate::target::process::is_alive;

/// Beyond this many, files that no process uses any more are forgotten.
const MOST_FILES: usize = 512;

pub struct Mapped {
    /// Its device and inode.
    pub inode: (u64, u64),
    pub path: String,
    pub kind: Kind,
    pub image: Arc<Image>,
    /// Open if there is something to probe, since probes are set by way of it.
    pub file: Option<Arc<File>>,
    /// The functions that other files jump to, as far as they have been looked up here.
    pub ends: RefCell<HashMap<Vec<u8>, Option<Ends>>>,
}

impl Mapped {
    fn new(inode: (u64, u64), path: String, image: Image, file: Option<Arc<File>>) -> Rc<Self> {
        Rc::new(Self {
            inode,
            kind: Kind::of(&path),
            path,
            image: Arc::new(image),
            file,
            ends: RefCell::default(),
        })
    }

    pub fn has_blas(&self) -> bool {
        self.kind == Kind::Blas || !self.image.functions.is_empty()
    }
}

/// An inode in one state of its contents.
type Version = ((u64, u64), u64, i64, i64);

#[derive(Default)]
pub struct Files {
    known: HashMap<Version, Rc<Mapped>>,
    pub skipped_files: u64,
    pub skipped_functions: u64,
}

impl Files {
    /// Gives `None` if the mapping has changed meanwhile. A file that cannot be read is an empty one.
    pub fn get(&mut self, pid: u32, mapping: &Mapping) -> Option<Rc<Mapped>> {
        let path = mapping.path.to_string_lossy().into_owned();
        let located = match mapping.locate(pid) {
            Ok(Some(located)) => located,
            Ok(None) => return Some(Mapped::new((0, 0), path, Image::default(), None)),
            Err(error) if error.kind() == io::ErrorKind::NotFound || !is_alive(pid) => return None,
            Err(error) => {
                self.skip(&path, &error);
                return Some(Mapped::new((0, 0), path, Image::default(), None));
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
        if let Some(mapped) = self.known.get(&version) {
            return Some(Rc::clone(mapped));
        }
        let (image, file) = match located
            .open()
            .and_then(|file| Ok((Image::read(&file, &path)?, file)))
        {
            Ok((image, file)) => {
                let probed = Kind::of(&path) == Kind::Blas
                    || !image.functions.is_empty()
                    || !image.hooks.is_empty();
                (image, probed.then(|| Arc::new(file)))
            }
            Err(error) => {
                self.skip(&path, &error);
                (Image::default(), None)
            }
        };
        self.skipped_functions += image.refused;
        if self.known.len() >= MOST_FILES && self.known.len().is_multiple_of(MOST_FILES) {
            self.known.retain(|_, mapped| Rc::strong_count(mapped) > 1);
        }
        let mapped = Mapped::new(inode, path, image, file);
        self.known.insert(version, Rc::clone(&mapped));
        Some(mapped)
    }

    pub fn skip(&mut self, path: &str, why: &dyn std::fmt::Display) {
        log::info!("skipped {path}: {why}");
        self.skipped_files += 1;
    }
}
