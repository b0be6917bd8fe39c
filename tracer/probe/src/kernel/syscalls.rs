//! What aya 0.14 cannot do: the `uprobe_multi` link, which needs the program loaded for it, and
//! links that are plain descriptors, which any thread can close. The structures are prefixes of
//! `union bpf_attr` and `struct perf_event_attr`, whose remaining fields the kernel takes as zero.

use std::collections::HashSet;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use aya::Ebpf;
use aya_obj::Object;
use aya_obj::generated::PERF_FLAG_FD_CLOEXEC;
use aya_obj::generated::bpf_attach_type::{BPF_PERF_EVENT, BPF_TRACE_UPROBE_MULTI};
use aya_obj::generated::bpf_cmd::{
    self, BPF_BTF_LOAD, BPF_LINK_CREATE, BPF_MAP_UPDATE_ELEM, BPF_PROG_LOAD,
};
use aya_obj::generated::bpf_prog_type::BPF_PROG_TYPE_KPROBE;
use gpu_offload_ebpf::Followed;

use super::maps::descriptor;

/// `attr` is 64-bit words; a pair of 32-bit fields shares one.
fn pair(low: impl TryInto<u32>, high: impl TryInto<u32>) -> u64 {
    u64::from(low.try_into().unwrap_or(u32::MAX))
        | u64::from(high.try_into().unwrap_or(u32::MAX)) << 32
}

fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

/// # Safety
///
/// The addresses in `attr` must be valid for what `command` does with them.
unsafe fn bpf(command: bpf_cmd, attr: &mut [u64]) -> libc::c_long {
    // SAFETY: `attr` is as long as is claimed, and the caller vouches for what it points to.
    unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command as u32,
            attr.as_mut_ptr(),
            size_of_val(attr),
        )
    }
}

/// # Safety
///
/// `result` must be that of a system call that has just made a descriptor, or failed.
unsafe fn adopt(result: libc::c_long) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: nothing else knows the new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(result as RawFd) })
}

/// Loads the uprobe program `name` of `bytes` a second time, on the maps that `ebpf` has made.
pub fn load_for_multi_link(bytes: &[u8], ebpf: &Ebpf, name: &str) -> io::Result<OwnedFd> {
    let missing = || io::Error::other("the embedded program is incomplete");
    let mut object = Object::parse(bytes).map_err(io::Error::other)?;
    let features = aya::features().btf().ok_or(io::ErrorKind::Unsupported)?;
    let btf = object
        .fixup_and_sanitize_btf(features)
        .map_err(io::Error::other)?
        .ok_or_else(missing)?
        .to_bytes();
    // SAFETY: the kernel reads `btf`, for its length.
    let btf = unsafe {
        adopt(bpf(
            BPF_BTF_LOAD,
            &mut [address(btf.as_ptr()), 0, pair(btf.len(), 0)],
        ))
    }?;

    let sections: HashSet<_> = object
        .functions
        .keys()
        .map(|&(section, _)| section)
        .collect();
    let maps = std::mem::take(&mut object.maps);
    let maps = maps.iter().filter_map(|(name, map)| {
        Some((name.as_str(), descriptor(ebpf.map(name)?)?.as_raw_fd(), map))
    });
    object
        .relocate_maps(maps, &sections)
        .map_err(io::Error::other)?;
    object.relocate_calls(&sections).map_err(io::Error::other)?;
    let program = object.programs.get(name).ok_or_else(missing)?;
    let function = object
        .functions
        .get(&program.function_key())
        .ok_or_else(missing)?;
    let functions = function.func_info.func_info_bytes();
    let mut attr = [
        pair(BPF_PROG_TYPE_KPROBE as u32, function.instructions.len()),
        address(function.instructions.as_ptr()),
        address(program.license.as_ptr()),
        0,
        0,
        0,
        u64::from_le_bytes(*b"gpu_offl"),
        u64::from_le_bytes(*b"oad\0\0\0\0\0"),
        pair(0, BPF_TRACE_UPROBE_MULTI as u32),
        pair(btf.as_raw_fd(), function.func_info_rec_size),
        address(functions.as_ptr()),
        pair(function.func_info.len(), 0),
    ];
    // SAFETY: the kernel reads the instructions, the licence and `functions`, for their lengths.
    unsafe { adopt(bpf(BPF_PROG_LOAD, &mut attr)) }
}

/// Probes `path` in process `pid` at each `(offset, cookie)`.
pub fn multi_link(
    program: BorrowedFd,
    path: &CStr,
    pid: u32,
    probes: &[(u64, u64)],
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = probes.iter().copied().unzip();
    let mut attr = [
        pair(program.as_raw_fd(), 0),
        pair(BPF_TRACE_UPROBE_MULTI as u32, 0),
        address(path.as_ptr()),
        address(offsets.as_ptr()),
        0,
        address(cookies.as_ptr()),
        pair(probes.len(), 0),
        pair(pid, 0),
    ];
    // SAFETY: the kernel reads the path and both arrays, for their lengths.
    unsafe { adopt(bpf(BPF_LINK_CREATE, &mut attr)) }
}

/// The same for one probe, through the perf event source numbered `source`.
pub fn perf_link(
    program: BorrowedFd,
    source: u32,
    path: &CStr,
    pid: u32,
    (offset, cookie): (u64, u64),
) -> io::Result<OwnedFd> {
    let mut event = [0; 9];
    event[0] = pair(source, size_of_val(&event));
    (event[7], event[8]) = (address(path.as_ptr()), offset);
    // SAFETY: the kernel reads the path.
    unsafe { link_event(program, &event, pid, cookie) }.map(|[_, link]| link)
}

/// A hardware breakpoint at an instruction of one thread, which is off at first. Gives its event and its link.
pub fn breakpoint_link(
    program: BorrowedFd,
    tid: u32,
    (address, cookie): (u64, u64),
) -> io::Result<[OwnedFd; 2]> {
    const BREAKPOINT: u32 = 5;
    const EXECUTE: u32 = 4;
    /// `disabled`, `exclude_kernel`, `exclude_hv` and `remove_on_exec`.
    const FLAGS: u64 = 1 | 1 << 5 | 1 << 6 | 1 << 36;
    let mut event = [0, 0, 1, 0, 0, FLAGS, pair(0, EXECUTE), address, 8];
    event[0] = pair(BREAKPOINT, size_of_val(&event));
    // SAFETY: the kernel reads nothing that it points to.
    unsafe { link_event(program, &event, tid, cookie) }
}

/// Switches an event on for so many more hits.
pub fn allow_hits(event: BorrowedFd, hits: u64) {
    const REFRESH: libc::c_ulong = 0x2402;
    // SAFETY: the argument is a plain number. It fails only if the thread has ended.
    unsafe { libc::ioctl(event.as_raw_fd(), REFRESH, hits) };
}

/// # Safety
///
/// The addresses in `event` must be valid for what its type does with them.
unsafe fn link_event(
    program: BorrowedFd,
    event: &[u64; 9],
    pid: u32,
    cookie: u64,
) -> io::Result<[OwnedFd; 2]> {
    let flags = libc::c_ulong::from(PERF_FLAG_FD_CLOEXEC);
    // SAFETY: the kernel reads `event`, for the length that it gives, and the caller vouches for the rest.
    let event = unsafe {
        adopt(libc::syscall(
            libc::SYS_perf_event_open,
            event.as_ptr(),
            pid,
            -1,
            -1,
            flags,
        ))
    }?;
    let mut attr = [
        pair(program.as_raw_fd(), event.as_fd().as_raw_fd()),
        pair(BPF_PERF_EVENT as u32, 0),
        cookie,
    ];
    // SAFETY: `attr` holds no address. The link keeps the event alive.
    Ok([event, unsafe { adopt(bpf(BPF_LINK_CREATE, &mut attr)) }?])
}

/// Enters the calling process in the map of followed processes. Allocates nothing, so it can be
/// called between `fork` and `exec`.
pub fn follow_self(followed: RawFd) -> io::Result<()> {
    let (pid, process) = (std::process::id(), Followed::NEW);
    let mut attr = [
        pair(followed, 0),
        address(&raw const pid),
        address(&raw const process),
        0,
    ];
    // SAFETY: the kernel reads a key and a value of that map's types.
    match unsafe { bpf(BPF_MAP_UPDATE_ELEM, &mut attr) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
