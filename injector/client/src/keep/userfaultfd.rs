//! The kernel's interface for noticing writes: userfaultfd's asynchronous write protection, read
//! through `PAGEMAP_SCAN` (Linux 6.7). A write to a protected page only lifts its protection, so
//! there is no handler and no signal, and system calls write as they always do.

use std::ffi::c_ulong;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub const PAGE: usize = 4096;

/// A request that reads and writes a `T`.
const fn request<T>(kind: u8, number: u8) -> c_ulong {
    3 << 30 | (size_of::<T>() as c_ulong) << 16 | (kind as c_ulong) << 8 | number as c_ulong
}

/// # Safety
/// The request takes a `T`, and any address in that is valid for it.
unsafe fn ioctl<T>(
    file: &impl AsRawFd,
    (kind, number): (u8, u8),
    argument: &mut T,
) -> io::Result<usize> {
    // SAFETY: the caller's promise.
    let result = unsafe {
        libc::ioctl(
            file.as_raw_fd(),
            request::<T>(kind, number),
            std::ptr::from_mut(argument),
        )
    };
    result.try_into().map_err(|_| io::Error::last_os_error())
}

/// A new userfaultfd. It needs no privilege. An older kernel answers `EINVAL` or `ENOSYS`.
pub fn open() -> io::Result<OwnedFd> {
    const USER_MODE_ONLY: i32 = 1;
    const WP_UNPOPULATED: u64 = 1 << 13;
    const WP_ASYNC: u64 = 1 << 15;
    // SAFETY: the system call takes only flags, and gives a new descriptor. `UFFDIO_API` takes three words.
    unsafe {
        let descriptor =
            match libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | USER_MODE_ONLY) {
                ..0 => return Err(io::Error::last_os_error()),
                number => OwnedFd::from_raw_fd(number as i32),
            };
        ioctl(
            &descriptor,
            (0xaa, 0x3f),
            &mut [0xaa, WP_UNPOPULATED | WP_ASYNC, 0],
        )?;
        Ok(descriptor)
    }
}

/// Lets pages be protected. It changes nothing if they are this descriptor's already, and fails if
/// they are another's.
pub fn register(descriptor: BorrowedFd, pages: &Range<usize>) -> io::Result<()> {
    const MODE_WP: usize = 2;
    // SAFETY: `UFFDIO_REGISTER` takes four words, and touches no contents.
    unsafe {
        ioctl(
            &descriptor,
            (0xaa, 0),
            &mut [pages.start, pages.len(), MODE_WP, 0],
        )
    }
    .map(drop)
}

/// Lifts the protection of registered pages, which then count as written.
pub fn unprotect(descriptor: BorrowedFd, pages: &Range<usize>) -> io::Result<()> {
    // SAFETY: `UFFDIO_WRITEPROTECT` takes three words, and touches no contents.
    unsafe { ioctl(&descriptor, (0xaa, 6), &mut [pages.start, pages.len(), 0]) }.map(drop)
}

/// Maps pages that have never been touched, as reading them would.
pub fn populate(pages: &Range<usize>) {
    // SAFETY: this changes no contents. Pages for which it fails only stay absent.
    unsafe { libc::madvise(pages.start as *mut _, pages.len(), libc::MADV_POPULATE_READ) };
}

/// What has become of a registered page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageState {
    /// It is still protected.
    Unchanged,
    /// It is not.
    Written,
    /// It has been dropped, or was never there. The kernel does not always call that written.
    Absent,
}

/// The registered pages in a range, as runs in rising order. Holes and other mappings are left out.
/// To `protect` them too is one step for each page, so no write falls in between.
pub fn scan(pages: &Range<usize>, protect: bool) -> io::Result<Vec<(Range<usize>, PageState)>> {
    const REGISTERED: usize = 1;
    const WRITTEN: usize = 2;
    const PRESENT_OR_SWAPPED: usize = 8 | 16;
    /// `struct pm_scan_arg`.
    #[derive(Default)]
    #[repr(C)]
    struct Scan {
        size: usize,
        flags: usize,
        start: usize,
        end: usize,
        walk_end: usize,
        vec: usize,
        vec_len: usize,
        max_pages: usize,
        category_inverted: usize,
        category_mask: usize,
        category_anyof_mask: usize,
        return_mask: usize,
    }
    // It is not kept open, since the program may close or reuse any descriptor.
    let pagemap = File::open("/proc/thread-self/pagemap")?;
    let (mut runs, mut start, mut found) = (Vec::new(), pages.start, [[0_usize; 3]; 128]);
    while start < pages.end {
        let mut scan = Scan {
            size: size_of::<Scan>(),
            flags: protect.into(),
            start,
            end: pages.end,
            vec: found.as_mut_ptr().expose_provenance(),
            vec_len: found.len(),
            category_mask: REGISTERED,
            return_mask: WRITTEN | PRESENT_OR_SWAPPED,
            ..Scan::default()
        };
        // SAFETY: that is `PAGEMAP_SCAN`'s argument, and it writes at most `vec_len` runs.
        let count = unsafe { ioctl(&pagemap, (b'f', 16), &mut scan) }?;
        runs.extend(found[..count].iter().map(|&[start, end, categories]| {
            let state = match categories {
                _ if categories & PRESENT_OR_SWAPPED == 0 => PageState::Absent,
                _ if categories & WRITTEN != 0 => PageState::Written,
                _ => PageState::Unchanged,
            };
            (start..end, state)
        }));
        start = scan.walk_end.max(start + PAGE);
    }
    Ok(runs)
}
