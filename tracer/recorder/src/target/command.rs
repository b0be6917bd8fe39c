//! Starting a command as the user who called sudo.

use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use gpu_offload_common::Problem;
use nix::unistd::{Gid, Uid, User, getgrouplist, setgid, setgroups, setuid};

/// The user who called sudo.
#[derive(Clone, Copy)]
pub struct Caller {
    pub uid: Uid,
    pub gid: Gid,
}

impl Caller {
    pub fn find() -> Option<Self> {
        let number = |name| std::env::var(name).ok()?.parse().ok();
        let uid = Uid::from_raw(number("SUDO_UID").filter(|_| Uid::current().is_root())?);
        let primary_group = || User::from_uid(uid).ok().flatten().map(|user| user.gid);
        Some(Self {
            uid,
            gid: number("SUDO_GID")
                .map(Gid::from_raw)
                .or_else(primary_group)?,
        })
    }
}

/// Starts `words`. The child first calls `follow_self`, which makes only system calls.
pub fn start(
    words: &[OsString],
    caller: Option<Caller>,
    follow_self: impl Fn() -> io::Result<()> + Send + Sync + 'static,
) -> Result<Child, Problem> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    let mut groups: Vec<_> = caller.iter().map(|caller| caller.gid).collect();
    if let Some((caller, user)) =
        caller.and_then(|caller| Some((caller, User::from_uid(caller.uid).ok()??)))
    {
        command
            .env("HOME", &user.dir)
            .env("USER", &user.name)
            .env("LOGNAME", &user.name);
        groups = CString::new(user.name)
            .ok()
            .and_then(|name| getgrouplist(&name, caller.gid).ok())
            .unwrap_or(groups);
    }
    let prepare = move || {
        follow_self()?;
        if let Some(caller) = caller {
            setgroups(&groups)?;
            setgid(caller.gid)?;
            setuid(caller.uid)?;
        }
        Ok(())
    };
    // SAFETY: `prepare` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
    command.spawn().map_err(|error| {
        let name = words[0].display();
        match error.kind() {
            io::ErrorKind::NotFound => Problem::new(
                format!("command not found: {name}"),
                "give its whole path, or keep your PATH through sudo: sudo env PATH=\"$PATH\" gpu-offload-trace ...",
            ),
            _ => Problem::new(format!("cannot run {name}: {error}"), "check that it is a program that you may execute"),
        }
    })
}
