//! System V shared memory. Unlike a file in the launcher's /proc folder, it is within reach from other
//! user, mount and PID namespaces.

use std::mem::MaybeUninit;
use std::{io, ptr};

/// An attached segment, which only its user can read. It goes when the last process has detached.
#[derive(Clone, Copy)]
pub struct Segment {
    /// By which other processes attach it.
    pub id: i32,
    /// Its address, at the start of a page.
    pub start: usize,
}

impl Segment {
    /// A new one, of zeros.
    pub fn create(bytes: usize) -> io::Result<Self> {
        // SAFETY: neither call is given memory. Linux lets processes attach to a removed segment.
        unsafe {
            let id = libc::shmget(libc::IPC_PRIVATE, bytes, 0o600);
            if id < 0 {
                return Err(io::Error::last_os_error());
            }
            let segment = Self::attach(id, bytes);
            libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
            segment
        }
    }

    /// Fails unless it has exactly `bytes`.
    pub fn attach(id: i32, bytes: usize) -> io::Result<Self> {
        if status(id)?.shm_segsz != bytes {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // SAFETY: a new mapping disturbs no other, and the advice changes no contents.
        unsafe {
            let start = libc::shmat(id, ptr::null(), 0);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            // Dumping core would touch, and so allocate, every page.
            libc::madvise(start, bytes, libc::MADV_DONTDUMP);
            Ok(Self {
                id,
                start: start as usize,
            })
        }
    }

    /// Moves it to the addresses of `former`, which is detached in the same step.
    ///
    /// # Safety
    /// The two have one size, and whoever uses `former` can do with other contents. Its own addresses
    /// are not used again.
    pub unsafe fn replace(self, former: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            if libc::shmat(self.id, former as *const _, libc::SHM_REMAP) == libc::MAP_FAILED {
                return self;
            }
            self.detach();
        }
        Self {
            start: former,
            ..self
        }
    }

    /// Lets go of it.
    ///
    /// # Safety
    /// Its memory is not used again.
    pub unsafe fn detach(self) {
        // SAFETY: the caller's promise.
        unsafe { libc::shmdt(self.start as *const _) };
    }

    /// How many processes have it.
    pub fn attachments(self) -> u64 {
        status(self.id).map_or(0, |it| it.shm_nattch)
    }
}

fn status(id: i32) -> io::Result<libc::shmid_ds> {
    let mut status = MaybeUninit::zeroed();
    // SAFETY: the pointer is valid, and zeroes are a valid shmid_ds.
    unsafe {
        match libc::shmctl(id, libc::IPC_STAT, status.as_mut_ptr()) {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(status.assume_init()),
        }
    }
}
