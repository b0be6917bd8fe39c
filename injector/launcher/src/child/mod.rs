//! Runs the command as if the launcher were not there: same streams, signals and exit status.

mod background;
mod inherited;
mod reader;
mod signals;
mod witness;

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};
use std::time::{Duration, Instant};

use gpu_offload_common::Problem;
use gpu_offload_protocol::{Ledger, unix_ns};
use gpu_offload_proxy::Proxy;
use libc::{c_int, pid_t};

use background::Orphans;
pub use background::{Background, Wait, outlasts_grace_period};
pub use reader::Reader;
use signals::{Inherited, Set};
use witness::Witness;

/// How a command ended.
pub struct Ended {
    /// Its process id.
    pub pid: u32,
    /// Its exit code or fatal signal, or the signal that ended the wait for its background jobs.
    pub status: ExitStatus,
    /// When it was started, since the epoch.
    pub start_ns: u64,
    /// From then to its end.
    wall: Duration,
    /// From then to the end of the wait.
    waited: Duration,
    /// Its CPU time, with that of the children that it waited for.
    pub cpu: Duration,
    /// What became of the processes that it left.
    pub background: Background,
}

impl Ended {
    /// From its start to its end, or to that of the last background job that made calls.
    pub fn wall(&self, ledger: &Ledger) -> Duration {
        let ends = ledger.processes.entries().iter().map(|it| it.end_ns.get());
        let last_ns = ends.max().unwrap_or(0).saturating_sub(self.start_ns);
        Duration::from_nanos(last_ns).clamp(self.wall, self.waited)
    }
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
/// It does not `wait` for the background jobs of a command that was asked to end.
pub fn supervise(command: &mut Command, wait: Wait, proxy: Option<Proxy>) -> io::Result<Ended> {
    let mut orphans = (wait != Wait::No).then(Orphans::adopt);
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
    proxy.as_ref().inspect(|it| it.prepare(command));
    let (start_ns, start) = (unix_ns(), Instant::now());
    let pid = command.spawn()?.id() as pid_t;
    let mut witness = Witness::start();
    inherited::hide_arguments(1 + command.get_args().len());
    inherited::release_files(&[libc::STDERR_FILENO]);
    if let Some(orphans) = &mut orphans {
        orphans
            .others
            .extend([pid].into_iter().chain(witness.as_ref().map(|it| it.pid)));
    }
    if let Some(proxy) = proxy {
        proxy.start(pid);
    }

    let (mut asked_to_stop, mut asked_to_end) = (false, false);
    loop {
        let Some(signal) = Set::all().take(None).map(|info| info.si_signo) else {
            continue;
        };
        if signal != libc::SIGCHLD {
            asked_to_stop |= signal == libc::SIGTSTP;
            asked_to_end |= signals::asks_to_end(signal);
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
                    let wall = start.elapsed();
                    let background = (orphans.as_ref())
                        .filter(|_| !asked_to_end && status.signal().is_none())
                        .map_or(Background::None, |orphans| orphans.wait(wait));
                    Proxy::finish();
                    return Ok(Ended {
                        pid: pid as u32,
                        status: match background {
                            Background::Interrupted(signal) => ExitStatus::from_raw(signal),
                            _ => status,
                        },
                        start_ns,
                        wall,
                        waited: start.elapsed(),
                        cpu,
                        background,
                    });
                }
            }
        } else if let Some(orphans) = &orphans {
            orphans.reap();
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
