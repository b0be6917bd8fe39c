//! Handing a channel over, between processes of one user.
//!
//! Addresses are abstract, so they leave no file behind and are never too long or on another host.
//! Anybody can bind or reach one, though, so each side asks the kernel who the other is.

use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

/// Takes an address, until the listener is dropped.
pub fn listen(address: &str) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(address)?)?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// Whether there is something to read or accept within `timeout`.
pub fn is_readable(socket: &impl AsFd, timeout: Duration) -> bool {
    let mut awaited = [PollFd::new(socket, PollFlags::IN)];
    let poll = || rustix::event::poll(&mut awaited, Timespec::try_from(timeout).ok().as_ref());
    rustix::io::retry_on_intr(poll) == Ok(1)
}

/// The id of the process at the other end, or zero if that is in another PID namespace. It is an
/// error unless it is known to be this user's.
pub fn peer(stream: &UnixStream) -> io::Result<u32> {
    /// What a user namespace shows for every user whom it does not map.
    const NOBODY: u32 = 65534;
    let (mut peer, mut length) = (
        libc::ucred {
            pid: 0,
            uid: 0,
            gid: 0,
        },
        size_of::<libc::ucred>() as u32,
    );
    let socket = std::os::fd::AsRawFd::as_raw_fd(stream);
    // SAFETY: it writes at most `length` bytes.
    let status = unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut length,
        )
    };
    let maps_everybody = || {
        fs::read_to_string("/proc/self/uid_map")
            .is_ok_and(|map| map.contains(&u32::MAX.to_string()))
    };
    let is_own =
        peer.uid == rustix::process::geteuid().as_raw() && (peer.uid != NOBODY || maps_everybody());
    match status == 0 && is_own {
        true => Ok(peer.pid.cast_unsigned()),
        false => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

/// Sends a channel's file.
pub fn hand_over(stream: &UnixStream, file: &File) -> io::Result<()> {
    let (files, mut space) = (
        [file.as_fd()],
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
    );
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(
        stream,
        &[IoSlice::new(&[0])],
        &mut control,
        SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
    )?;
    Ok(())
}

/// A channel's file from the server at `address`, and that server's [`peer`] id.
///
/// The error is `ConnectionRefused` if there is none, `ConnectionReset` if it is leaving, and
/// `UnexpectedEof` if it will not serve this process.
pub fn fetch(address: &str, timeout: Duration) -> io::Result<(File, u32)> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let stream = UnixStream::from(net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        flags,
        None,
    )?);
    net::connect(
        &stream,
        &SocketAddrUnix::new_abstract_name(address.as_bytes())?,
    )?;
    let pid = peer(&stream)?;
    if !is_readable(&stream, timeout) {
        return Err(io::ErrorKind::TimedOut.into());
    }
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(
        &stream,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok((file.ok_or(io::ErrorKind::UnexpectedEof)?.into(), pid))
}
