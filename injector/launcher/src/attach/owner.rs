//! Doing something as a process's owner would, where that process is.
//!
//! The gate and the shim's files depend on the user, the environment, the folder and the mounts. Root
//! must not write where a user's variables point, so a child takes all of those on first.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::{env, ptr};

use gpu_offload_ptrace::io_error;
use rustix::process::{Gid, Uid, chroot, fchdir, geteuid};
use rustix::thread::{self as own, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::target::Target;

/// Runs `work` in such a child. This process has one thread.
pub fn as_owner<T: Serialize + DeserializeOwned>(
    target: &Target,
    work: impl FnOnce() -> T,
) -> io::Result<T> {
    let (environment, (reader, mut writer)) = (target.environment()?, io::pipe()?);
    // SAFETY: there is no other thread, whose locks the child could inherit.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let result = become_owner(target, environment)
            .map(|()| work())
            .map_err(|it| it.to_string());
        let _ = writer.write_all(&serde_json::to_vec(&result).unwrap_or_default());
        // SAFETY: it ends the child without the parent's exit handlers.
        unsafe { libc::_exit(0) };
    } else if child < 0 {
        return Err(io::Error::last_os_error());
    }
    drop(writer);
    let result: serde_json::Result<Result<T, String>> =
        serde_json::from_reader(io::BufReader::new(reader));
    // SAFETY: waitpid accepts a null status.
    unsafe { libc::waitpid(child, ptr::null_mut(), 0) };
    result?.map_err(|why| {
        io::Error::other(format!(
            "its user and its mounts could not be taken on: {why}"
        ))
    })
}

fn become_owner(target: &Target, environment: Vec<(OsString, OsString)>) -> io::Result<()> {
    let folder = target.folder()?;
    let (status, path) = (folder.status().map_err(io_error)?, |name: &str| {
        format!("/proc/{}/{name}", folder.pid)
    });
    let identity = |path: &str| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
    let differs = |name: &str| identity(&path(name)) != identity(&format!("/proc/self/{name}"));
    let (has_own_mounts, has_own_users) =
        (differs("ns/mnt") || differs("root"), differs("ns/user"));
    let [root, working, users] = ["root", "cwd", "ns/user"].map(|name| File::open(path(name)));

    if geteuid().is_root() && status.euid != 0 {
        let (user, group) = (Uid::from_raw(status.euid), Gid::from_raw(status.egid));
        own::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
        own::set_thread_groups(&Vec::from_iter(
            status.groups.iter().map(|&it| Gid::from_raw(it as _)),
        ))?;
        own::set_thread_res_gid(group, group, group)?;
        own::set_thread_res_uid(user, user, user)?;
    }
    if has_own_users {
        own::move_into_link_name_space(users?.as_fd(), None)?;
    }
    if has_own_mounts {
        fchdir(root?)?;
        chroot(".")?;
    }
    // Only the command's hash depends on it.
    let _ = working.map(fchdir);
    let none = CapabilitySet::empty();
    own::set_capabilities(
        None,
        CapabilitySets {
            effective: none,
            permitted: none,
            inheritable: none,
        },
    )?;

    // SAFETY: there is no other thread.
    unsafe {
        libc::clearenv();
        // Looking a home up could load a library of the container's.
        env::set_var("HOME", "/nonexistent");
        environment
            .iter()
            .for_each(|(name, value)| env::set_var(name, value));
    }
    Ok(())
}
