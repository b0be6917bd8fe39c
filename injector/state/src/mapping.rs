//! Making the shared memory, and finding it from another process.
//!
//! It is an anonymous file that the launcher holds open and others reach through /proc. So it
//! takes none of the command's descriptors, and leaves nothing behind when the launcher is killed.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::path::PathBuf;
use std::{io, process, ptr, slice};

use serde::{Deserialize, Serialize};

use crate::{Calls, Ledger};

/// Where the shared memory is found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Address {
    link: PathBuf,
    /// What the link points to. After the launcher's end, its id may be another process's.
    target: PathBuf,
}

/// The shared memory, which stays mapped for the life of the process.
#[derive(Clone, Copy)]
pub struct Shared {
    /// The counts.
    pub ledger: &'static Ledger,
    rows: &'static [Calls],
}

impl Shared {
    /// New memory with room for `rows` recorded calls. Pages take space only once they are used.
    pub fn create(rows: usize) -> io::Result<(Self, Address)> {
        let name = CString::new(format!("gpu-offload-{}", crate::unix_ns()))?;
        // SAFETY: the name is a C string, and a descriptor that is returned is new.
        let file = match unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) } {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: as above.
            descriptor => unsafe { File::from_raw_fd(descriptor) },
        };
        // Past `ulimit -f` this must fail, not kill the process.
        // SAFETY: no handler is installed, and the former action is put back.
        unsafe {
            let former = libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            let sized = file.set_len((size_of::<Ledger>() + rows * size_of::<Calls>()) as u64);
            libc::signal(libc::SIGXFSZ, former);
            sized?;
        }
        let shared = Self::map(&file)?;
        let process = fs::read_link("/proc/self").unwrap_or(process::id().to_string().into());
        let link = format!("/proc/{}/fd/{}", process.display(), file.into_raw_fd());
        let target = fs::read_link(&link)?;
        Ok((
            shared,
            Address {
                link: link.into(),
                target,
            },
        ))
    }

    /// The memory at an address, if its launcher is still there and within reach.
    pub fn open(address: &Address) -> Option<Self> {
        if fs::read_link(&address.link).ok()? != address.target {
            return None;
        }
        let file = File::options().read(true).write(true).open(&address.link);
        Self::map(&file.ok()?).ok()
    }

    /// A new row, if there is room.
    pub fn claim_row(self) -> Option<&'static Calls> {
        self.rows.get(self.ledger.rows.add(1) as usize)
    }

    /// The rows so far.
    pub fn rows(self) -> &'static [Calls] {
        &self.rows[..self.rows.len().min(self.ledger.rows.get() as usize)]
    }

    fn map(file: &File) -> io::Result<Self> {
        let length = file.metadata()?.len() as usize;
        let spare = length.checked_sub(size_of::<Ledger>());
        let rows = spare.ok_or(io::ErrorKind::InvalidData)? / size_of::<Calls>();
        let (access, descriptor) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the mapping is new, page-aligned, long enough and never unmapped. It is seen only
        // as atomic integers, for which any contents and concurrent writes are valid.
        unsafe {
            let start = libc::mmap(
                ptr::null_mut(),
                length,
                access,
                libc::MAP_SHARED,
                descriptor,
                0,
            );
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            // Dumping core would touch, and so allocate, every page.
            libc::madvise(start, length, libc::MADV_DONTDUMP);
            let ledger = start.cast::<Ledger>();
            Ok(Self {
                ledger: &*ledger,
                rows: slice::from_raw_parts(ledger.add(1).cast(), rows),
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use gpu_offload_common::{Routine, Shape};

    use super::*;

    #[test]
    fn a_second_mapping_sees_the_rows_of_the_first() {
        let (first, address) = Shared::create(1).unwrap();
        let shape = Shape::new(Routine::from_name("sgemm").unwrap(), b"NT", 1, 2, 1 << 35);
        let row = first.claim_row().unwrap();
        assert_eq!(row.shape(), None);
        row.set_shape(&shape);
        assert!(first.claim_row().is_none());

        let rows = Shared::open(&address).unwrap().rows();
        assert_eq!(
            rows.iter().map(Calls::shape).collect::<Vec<_>>(),
            [Some(shape)]
        );
    }

    #[test]
    fn a_descriptor_that_now_means_another_file_is_left_alone() {
        let (_, first) = Shared::create(0).unwrap();
        let (_, second) = Shared::create(0).unwrap();
        assert!(
            Shared::open(&Address {
                link: second.link,
                ..first
            })
            .is_none()
        );
    }
}
