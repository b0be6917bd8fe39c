//! Whether the page tables would show every write to some memory.
//!
//! They do not show what is written through another mapping of the same pages, or by a device into
//! pages that it pinned before they were protected. Pinning them later counts as a write.
//!
//! The kernel tells of no single page whether it is pinned. RDMA and vDPA count theirs in `VmPin`;
//! NVIDIA's driver and most others do not, nor does io_uring always. But all that pin for long do it for
//! a device, an anonymous inode, or an XDP or RDS socket. So the process must have none of those open or mapped.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use gpu_offload_common::cgroup::field;

use super::userfaultfd;

/// Why a matrix cannot be watched, and so is copied for every call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The kernel lacks the means.
    OldKernel,
    /// A filter is installed. It might kill for the system call, which therefore is not tried.
    Seccomp,
    /// The kernel has said no.
    Refused(io::ErrorKind),
    /// The memory is shared, or a file's.
    NotPrivate,
    /// The process has pinned pages.
    Pinned,
    /// It has this open, and so may have.
    Device(String),
    /// It has a userfaultfd of its own, which ours would get in the way of.
    OwnUserfaultfd,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OldKernel => write!(
                f,
                "noticing writes needs Linux 6.7 or later, with userfaultfd"
            ),
            Self::Seccomp => write!(
                f,
                "a seccomp filter, such as a container's, may forbid the userfaultfd that notices writes"
            ),
            Self::Refused(error) => write!(
                f,
                "userfaultfd or /proc, which notice writes, cannot be used: {error}"
            ),
            Self::NotPrivate => write!(
                f,
                "a matrix is in shared memory or a mapped file, where other processes could write unseen"
            ),
            Self::Pinned => write!(
                f,
                "the process has pinned memory, as for RDMA, which a device could write unseen"
            ),
            Self::Device(name) => write!(
                f,
                "the process has {name} open, which could write its memory unseen"
            ),
            Self::OwnUserfaultfd => write!(f, "the program uses userfaultfd itself"),
        }
    }
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EINVAL | libc::ENOSYS | libc::ENOTTY) => Self::OldKernel,
            Some(libc::EBUSY) => Self::OwnUserfaultfd,
            _ => Self::Refused(error.kind()),
        }
    }
}

/// Whether this kernel lets the calling thread watch memory.
pub fn check_kernel() -> Result<(), Obstacle> {
    if field(&status()?, "Seccomp:").is_some_and(|mode| mode != 0) {
        return Err(Obstacle::Seccomp);
    }
    userfaultfd::open()?;
    userfaultfd::scan(&(0..userfaultfd::PAGE), false)?;
    Ok(())
}

/// Whether the process is free of pinned pages, and of any userfaultfd but `ours`.
pub fn check_process(ours: Option<RawFd>) -> Result<(), Obstacle> {
    if field(&status()?, "VmPin:") != Some(0) {
        return Err(Obstacle::Pinned);
    }
    let ours = ours.map(|it| it.to_string());
    for entry in fs::read_dir("/proc/thread-self/fd")? {
        let entry = entry?;
        if entry.file_name().to_str() != ours.as_deref() {
            check_descriptor(&entry.path())?;
        }
    }
    for mapping in mappings()? {
        let Mapping { name, .. } = mapping?;
        let is_memory = ["/dev/zero", "/dev/shm/", "/dev/hugepages/"]
            .iter()
            .any(|it| name.starts_with(it));
        if name.starts_with("anon_inode:") || (name.starts_with("/dev/") && !is_memory) {
            return Err(Obstacle::Device(name));
        }
    }
    Ok(())
}

/// One that another thread has closed meanwhile is no obstacle.
fn check_descriptor(link: &Path) -> Result<(), Obstacle> {
    const PLAIN_INODES: [&str; 6] = [
        "[eventfd]",
        "[eventpoll]",
        "[timerfd]",
        "[signalfd]",
        "[pidfd]",
        "inotify",
    ];
    let Ok(target) = fs::read_link(link) else {
        return Ok(());
    };
    let name = String::from_utf8_lossy(target.as_os_str().as_bytes());
    let may_pin = match name.split_once(':') {
        Some(("anon_inode", "[userfaultfd]")) => return Err(Obstacle::OwnUserfaultfd),
        Some(("anon_inode", kind)) => !PLAIN_INODES.contains(&kind),
        Some(("socket", _)) => {
            let mut protocol = [0; 32];
            rustix::fs::getxattr(link, "system.sockprotoname", &mut protocol[..]).is_ok()
                && [b"XDP", b"RDS"].iter().any(|it| protocol.starts_with(*it))
        }
        // Those of /dev/null and the like, and of terminals, are harmless.
        _ => fs::metadata(link).is_ok_and(|it| {
            it.file_type().is_char_device()
                && !matches!(libc::major(it.rdev()), 1 | 4 | 5 | 136..=143)
        }),
    };
    if may_pin {
        Err(Obstacle::Device(name.into()))
    } else {
        Ok(())
    }
}

/// The private, anonymous mappings that hold nearly all of some pages, one right after the other. A
/// static array can begin in the last page of its program's file.
pub fn private_mappings(pages: &Range<usize>) -> Result<Vec<Range<usize>>, Obstacle> {
    let mut found: Vec<Range<usize>> = Vec::new();
    for mapping in mappings()? {
        let Mapping {
            addresses,
            is_private,
            ..
        } = mapping?;
        if addresses.start >= pages.end {
            break;
        }
        let follows = found.last().is_none_or(|last| last.end == addresses.start);
        if addresses.end > pages.start && is_private && follows {
            found.push(addresses);
        }
    }
    let held: usize = found
        .iter()
        .map(|it| it.end.min(pages.end) - it.start.max(pages.start))
        .sum();
    if held >= pages.len() / 16 * 15 {
        Ok(found)
    } else {
        Err(Obstacle::NotPrivate)
    }
}

/// A line of `maps`.
struct Mapping {
    addresses: Range<usize>,
    /// Whether it is private and anonymous.
    is_private: bool,
    name: String,
}

/// They are read as they are needed, and large arrays come before the libraries.
fn mappings() -> io::Result<impl Iterator<Item = io::Result<Mapping>>> {
    let parse = |line: &str| {
        let [addresses, access, _, _, inode, name] =
            Vec::from_iter(line.splitn(6, ' ')).try_into().ok()?;
        let (start, end) = addresses.split_once('-')?;
        let address = |text| usize::from_str_radix(text, 16).ok();
        Some(Mapping {
            addresses: address(start)?..address(end)?,
            is_private: access.ends_with('p') && inode == "0",
            name: name.trim_start().into(),
        })
    };
    let lines = BufReader::new(File::open("/proc/thread-self/maps")?).split(b'\n');
    Ok(lines.map(move |line| {
        parse(&String::from_utf8_lossy(&line?)).ok_or(io::ErrorKind::InvalidData.into())
    }))
}

/// A thread's name need not be UTF-8.
fn status() -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read("/proc/thread-self/status")?).into())
}
