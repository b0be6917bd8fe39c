//! Libraries on a FUSE mount of a user's own, as enroot and Apptainer make them. The kernel lets only
//! that user's processes use such a mount, and not root.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use gpu_offload_procfs::process::Status;
use nix::sched::{CloneFlags, setns};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Gid, Uid, alarm, setfsgid, setfsuid};

/// The mount's server is the user's, and may never answer, or send without end.
const TIMEOUT_S: u32 = 20;
const MOST_BYTES: u64 = 2 << 30;

/// Whether the recorder is shut out from a file that it has a handle on.
pub fn is_foreign(handle: &File) -> bool {
    handle
        .metadata()
        .is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied)
}

fn owner(pid: u32) -> io::Result<(u32, u32)> {
    let status = Status::of(pid).ok_or(io::ErrorKind::NotFound)?;
    Ok((status.number("Uid"), status.number("Gid")))
}

/// A copy in memory, made by a child that has become the user of `pid` and joined its user namespace.
pub fn copy(handle: &File, pid: u32) -> io::Result<File> {
    let copy = File::from(memfd_create("library", MFdFlags::MFD_CLOEXEC)?);
    let (namespace, mut to) = (
        File::open(format!("/proc/{pid}/ns/user"))?,
        copy.try_clone()?,
    );
    let (path, (uid, gid)) = (format!("/proc/self/fd/{}", handle.as_raw_fd()), owner(pid)?);
    let mut work = move || {
        alarm::set(TIMEOUT_S);
        // It fails if that is our own.
        let _ = setns(&namespace, CloneFlags::CLONE_NEWUSER);
        if !std::fs::metadata(&path)?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        io::copy(&mut io::Read::take(File::open(&path)?, MOST_BYTES), &mut to)
    };
    let mut command = Command::new("/");
    // SAFETY: the child makes only system calls, on buffers of its stack, and ends before any `exec`.
    unsafe {
        command
            .uid(uid)
            .gid(gid)
            .pre_exec(move || work().map(|_| libc::_exit(0)))
    };
    match command.status()?.success() {
        true => Ok(copy),
        false => Err(io::ErrorKind::TimedOut.into()),
    }
}

/// Has this thread read files as the user of a process, until it is dropped. The kernel reads the code that
/// it is to probe, and the mount refuses a user that its namespace does not know.
pub struct AsOwner(Uid, Gid);

impl AsOwner {
    pub fn of(pid: u32) -> io::Result<Self> {
        let (uid, gid) = owner(pid)?;
        let earlier_gid = setfsgid(gid.into());
        Ok(Self(setfsuid(uid.into()), earlier_gid))
    }
}

impl Drop for AsOwner {
    fn drop(&mut self) {
        setfsuid(self.0);
        setfsgid(self.1);
    }
}
