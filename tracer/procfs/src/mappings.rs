//! The code that a process has mapped.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The most executable mappings of a process that are looked at.
const MAX_MAPPINGS: usize = 8192;

/// Tells the files of one process apart: a device's two numbers and an inode.
pub type FileId = [u64; 3];

/// An executable mapping of a file.
#[derive(Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub file: FileId,
    pub path: PathBuf,
}

pub fn read(pid: impl Display) -> io::Result<Vec<Mapping>> {
    let mut lines = BufReader::with_capacity(64 << 10, File::open(format!("/proc/{pid}/maps"))?);
    let (mut mappings, mut line) = (Vec::new(), Vec::new());
    while mappings.len() < MAX_MAPPINGS && lines.read_until(b'\n', &mut line)? > 0 {
        mappings.extend(Mapping::parse(line.strip_suffix(b"\n").unwrap_or(&line)));
        line.clear();
    }
    Ok(mappings)
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let (range, access) = (fields.next()?, fields.next()?);
        if access.get(2) != Some(&b'x') {
            return None;
        }
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (offset, (major, minor), inode) =
            (text()?, text()?.split_once(':')?, text()?.parse().ok()?);
        let path = fields.next()?.trim_ascii_start();
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        (inode != 0 && path.starts_with(b"/")).then_some(Self {
            range: hex(start)?..hex(end)?,
            offset: hex(offset)?,
            file: [hex(major)?, hex(minor)?, inode],
            path: OsStr::from_bytes(path).into(),
        })
    }

    pub fn pages(&self) -> u64 {
        (self.range.end - self.range.start) >> 12
    }

    /// Where in the file an address of this mapping is.
    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address - self.range.start)
    }

    /// Names the very file that is mapped, and cannot be read from.
    pub fn handle(&self, pid: u32) -> io::Result<File> {
        let Range { start, end } = self.range;
        handle(Path::new(&format!(
            "/proc/{pid}/map_files/{start:x}-{end:x}"
        )))
    }

    /// Finds the very file that is mapped, even if it is deleted or in another mount namespace.
    /// Gives `None` if it is no regular file. Nothing is opened for reading yet.
    pub fn locate(&self, pid: u32) -> io::Result<Option<Located>> {
        let located = match self.handle(pid).and_then(Located::of) {
            // That folder takes a capability of its own.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let inside = self.path.strip_prefix("/").unwrap_or(&self.path);
                let located = handle(&Path::new(&format!("/proc/{pid}/root")).join(inside))
                    .and_then(Located::of);
                located
                    .ok()
                    .filter(|located| located.metadata.ino() == self.file[2])
                    .ok_or(error)?
            }
            other => other?,
        };
        Ok(located.metadata.is_file().then_some(located))
    }
}

/// A file that has been found. Opening a device could have effects, so this comes first.
pub struct Located {
    handle: File,
    pub metadata: Metadata,
}

fn handle(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(path)
}

impl Located {
    fn of(handle: File) -> io::Result<Self> {
        Ok(Self {
            metadata: handle.metadata()?,
            handle,
        })
    }

    pub fn open(&self) -> io::Result<File> {
        // Not blocking, so that a lease on the file is no way to hold the recorder up.
        let path = format!("/proc/self/fd/{}", self.handle.as_raw_fd());
        OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_code_from_files_is_kept() {
        assert_eq!(Mapping::parse(b"10-20 r--p 0 fe:01 7   /a"), None);
        assert_eq!(Mapping::parse(b"10-20 r-xp 0 00:00 0   [vdso]"), None);
        assert_eq!(Mapping::parse(b"10-20 rwxp 0 00:00 0 "), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn any_path_comes_back(name: Vec<u8>, deleted: bool) {
            let path = [b"/", &name[..]].concat();
            let suffix = if deleted { " (deleted)" } else { "" };
            let line = [b"1000-2f00 r-xp 0001a000 fe:01 42     ", &path[..], suffix.as_bytes()].concat();
            let expected = Mapping { range: 0x1000..0x2f00, offset: 0x1a000, file: [0xfe, 1, 42], path: OsStr::from_bytes(&path).into() };
            prop_assert_eq!(Mapping::parse(&line), Some(expected));
        }

        #[test]
        fn any_line_gives_an_absolute_path_or_nothing(line in "[0-9a-f -]{0,9} r.xp [0-9a-f: /]{0,30}") {
            prop_assert!(Mapping::parse(line.as_bytes()).is_none_or(|mapping| mapping.path.is_absolute()));
        }
    }
}
