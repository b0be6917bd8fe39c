//! Runs the command as if the launcher were not there: same streams, signals and exit status.

mod signals;
mod witness;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};
use std::time::{Duration, Instant};

use gpu_offload_common::Problem;
use libc::{c_int, pid_t};

use signals::{Inherited, Set};
use witness::Witness;

/// How a command ended.
pub struct Ended {
    /// Its process id.
    pub pid: u32,
    /// Its exit code or fatal signal.
    pub status: ExitStatus,
    /// From start to end.
    pub wall: Duration,
    /// Its CPU time, with that of the children that it waited for.
    pub cpu: Duration,
}

/// Becomes the command. Returns only if that fails.
pub fn replace(command: &mut Command) -> io::Error {
    let inherited = Inherited::take_over();
    // SAFETY: `restore` is async-signal-safe.
    unsafe {
        command.pre_exec(move || {
            inherited.restore();
            Ok(())
        })
    }
    .exec()
}

/// Runs the command to its end, passing signals on. All signals stay blocked afterwards, so that
/// a late one cannot cut the report short.
pub fn supervise(command: &mut Command) -> io::Result<Ended> {
    let inherited = Inherited::take_over();
    // SAFETY: `restore` and prctl are async-signal-safe.
    unsafe {
        command.pre_exec(move || {
            // SIGKILL cannot be passed on by hand.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            inherited.restore();
            Ok(())
        })
    };
    let start = Instant::now();
    let pid = command.spawn()?.id() as pid_t;
    let mut witness = Witness::start();
    release_inherited_files(libc::STDERR_FILENO);

    let mut asked_to_stop = false;
    loop {
        let Some(signal) = Set::all().take(None).map(|info| info.si_signo) else {
            continue;
        };
        if signal != libc::SIGCHLD {
            asked_to_stop |= signal == libc::SIGTSTP;
            let to_group = witness.as_mut().is_some_and(|witness| witness.saw(signal));
            if !(to_group && shares_group(pid)) {
                signals::send(pid, signal);
            }
        } else if let Some((status, cpu)) = poll(pid)? {
            match status.stopped_signal() {
                // Whoever stopped the command alone will continue it alone.
                Some(libc::SIGSTOP) if !asked_to_stop => {}
                // The shell watches the launcher, and must see the job stop.
                Some(stop) => {
                    asked_to_stop = false;
                    signals::suffer(stop);
                }
                None => {
                    let (pid, wall) = (pid as u32, start.elapsed());
                    return Ok(Ended {
                        pid,
                        status,
                        wall,
                        cpu,
                    });
                }
            }
        }
    }
}

/// Ends this process as the command ended. A problem of the launcher's own is reported, and turns
/// success into failure.
pub fn conclude(status: ExitStatus, own: Result<(), Problem>) -> ! {
    if let Err(problem) = own {
        problem.report();
        if status.success() {
            process::exit(1);
        }
    }
    let signal = status.signal().unwrap_or(0);
    if signal != 0 {
        // The launcher's core dump would overwrite the command's.
        // SAFETY: this prctl takes no pointers.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
        signals::suffer(signal);
    }
    process::exit(status.code().unwrap_or(128 + signal))
}

fn shares_group(pid: pid_t) -> bool {
    // SAFETY: neither call has preconditions.
    unsafe { libc::getpgid(pid) == libc::getpgrp() }
}

/// The child's status and CPU time, if it has ended or stopped.
fn poll(pid: pid_t) -> io::Result<Option<(ExitStatus, Duration)>> {
    let mut status: c_int = 0;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    let options = libc::WNOHANG | libc::WUNTRACED;
    // SAFETY: both pointers are valid, and zeroes are a valid rusage.
    let (found, usage) = unsafe {
        let found = libc::wait4(pid, &mut status, options, usage.as_mut_ptr());
        (found, usage.assume_init())
    };
    if found < 0 {
        return Err(io::Error::last_os_error());
    }
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let cpu = time(usage.ru_utime) + time(usage.ru_stime);
    Ok((found == pid).then(|| (ExitStatus::from_raw(status), cpu)))
}

/// Points every inherited descriptor but `keep` at /dev/null, so that the far end of a pipe sees
/// it close when the command closes it. The launcher's own descriptors are all close-on-exec.
fn release_inherited_files(keep: RawFd) {
    let (Ok(null), Ok(open)) = (
        std::fs::File::open("/dev/null"),
        std::fs::read_dir("/proc/self/fd"),
    ) else {
        return;
    };
    let numbers = open.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in numbers.filter(|&descriptor: &RawFd| descriptor != keep) {
        // SAFETY: no Rust object owns an inherited descriptor, and the number stays in use.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::dup2(null.as_raw_fd(), descriptor);
            }
        }
    }
}
