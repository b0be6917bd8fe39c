//! Starting the server from somebody else's program, which must not notice.
//!
//! There is no `fork`, whose handlers and copied pages MPI libraries object to. A helper shares our
//! memory, starts the server and ends, so that the server is nobody's child here. The helper never
//! calls `exec` and has no exit signal, so the program's `wait` does not see it. A program that
//! adopts orphans, as PID 1 does, would get the server after all; there the helper stays its parent.

use std::ffi::{CString, OsString, c_char, c_int, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{env, io, ptr, thread};

use gpu_offload_call::host_state::without_signals;
use gpu_offload_protocol::SHIM_FILE;
use gpu_offload_protocol::server::Launch;

const STACK_WORDS: usize = 4096;
const UNDER_WAY: c_int = -1;

/// Keeps the helpers that stayed, until they have ended.
#[derive(Default)]
pub struct Spawner(Vec<(libc::pid_t, Box<Plan>)>);

/// All that the helper and the new process use.
struct Plan {
    arguments: Strings,
    environment: Strings,
    stays: bool,
    program: libc::pid_t,
    /// [`UNDER_WAY`], and then zero or the error of `exec`.
    outcome: AtomicI32,
    stacks: [Vec<u128>; 2],
}

/// C strings, and a list of them as `exec` takes it.
struct Strings {
    _strings: Vec<CString>,
    list: Vec<*const c_char>,
}

// SAFETY: the pointers are to its own strings, which never change.
unsafe impl Send for Strings {}

impl Strings {
    fn new(texts: impl IntoIterator<Item = Vec<u8>>) -> Self {
        let strings = Vec::from_iter(texts.into_iter().filter_map(|it| CString::new(it).ok()));
        let list = strings
            .iter()
            .map(|it| it.as_ptr())
            .chain([ptr::null()])
            .collect();
        Self {
            _strings: strings,
            list,
        }
    }
}

impl Spawner {
    /// Starts the server, in a session of its own and with none of our descriptors.
    pub fn spawn(&mut self, program: &Path, launch: &Launch) -> io::Result<()> {
        self.0.retain(|&(helper, _)| !reap(helper, libc::WNOHANG));
        let is_reaper = std::process::id() == 1
            || rustix::process::child_subreaper().is_ok_and(|it| it.is_some());
        let plan = Box::new(Plan {
            arguments: Strings::new([
                program.as_os_str().as_bytes().into(),
                serde_json::to_vec(launch)?,
            ]),
            environment: Strings::new(env::vars_os().map(without_shim)),
            stays: is_reaper,
            program: std::process::id().cast_signed(),
            outcome: AtomicI32::new(UNDER_WAY),
            stacks: [(); 2].map(|()| Vec::with_capacity(STACK_WORDS)),
        });
        // SAFETY: the plan, with the stack, is kept until the helper has ended. It runs none of the
        // program's handlers, and sets our `errno` only while we wait for it here.
        let helper = without_signals(|| unsafe { plan.start(0, help, 0) })?;
        let mut has_ended = !plan.stays && reap(helper, 0);
        while !has_ended && plan.outcome.load(SeqCst) == UNDER_WAY {
            thread::sleep(Duration::from_micros(100));
            has_ended = reap(helper, libc::WNOHANG);
        }
        let outcome = plan.outcome.load(SeqCst);
        if !has_ended {
            self.0.push((helper, plan));
        }
        match outcome {
            0 => Ok(()),
            UNDER_WAY => Err(io::ErrorKind::Interrupted.into()),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }
}

impl Drop for Spawner {
    fn drop(&mut self) {
        // They are still running on their stacks.
        self.0.drain(..).for_each(std::mem::forget);
    }
}

impl Plan {
    /// Runs `entry` in a new process that shares our memory, on one of the stacks.
    ///
    /// # Safety
    /// The plan outlives that, and no other process is on that stack.
    unsafe fn start(
        &self,
        stack: usize,
        entry: extern "C" fn(*mut c_void) -> c_int,
        flags: c_int,
    ) -> io::Result<libc::pid_t> {
        let top = self.stacks[stack]
            .as_ptr()
            .wrapping_add(STACK_WORDS)
            .cast_mut();
        // SAFETY: the caller's promise.
        match unsafe {
            libc::clone(
                entry,
                top.cast(),
                libc::CLONE_VM | flags,
                ptr::from_ref(self).cast_mut().cast(),
            )
        } {
            -1 => Err(io::Error::last_os_error()),
            pid => Ok(pid),
        }
    }
}

/// The helper. It neither allocates nor locks.
extern "C" fn help(plan: *mut c_void) -> c_int {
    // SAFETY: the plan is kept for us. The descriptors and signal actions are copies of our own.
    unsafe {
        let plan = &*plan.cast::<Plan>();
        let (stays, program) = (plan.stays, plan.program);
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) != 0 {
            for descriptor in 0..libc::sysconf(libc::_SC_OPEN_MAX) {
                libc::syscall(libc::SYS_close, descriptor);
            }
        }
        libc::setsid();
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let started = plan.start(1, execute, libc::CLONE_VFORK | libc::SIGCHLD);
        let error = started.as_ref().err().and_then(io::Error::raw_os_error);
        let _ = (plan.outcome).compare_exchange(UNDER_WAY, error.unwrap_or(0), SeqCst, SeqCst);
        if let (true, Ok(server)) = (stays, started) {
            // It keeps the program's memory, and so its channels, and must not outlast that.
            let pause = libc::timespec {
                tv_sec: 0,
                tv_nsec: 200_000_000,
            };
            while libc::syscall(libc::SYS_wait4, server, 0, libc::WNOHANG, 0) == 0
                && libc::getppid() == program
            {
                libc::syscall(libc::SYS_nanosleep, &pause, 0);
            }
        }
    }
    0
}

extern "C" fn execute(plan: *mut c_void) -> c_int {
    // SAFETY: the plan is kept for us, and its lists end with null.
    unsafe {
        let Plan {
            arguments,
            environment,
            outcome,
            ..
        } = &*plan.cast::<Plan>();
        libc::syscall(
            libc::SYS_execve,
            arguments.list[0],
            arguments.list.as_ptr(),
            environment.list.as_ptr(),
        );
        outcome.store(*libc::__errno_location(), SeqCst);
    }
    1
}

/// Whether a helper has ended.
fn reap(helper: libc::pid_t, flags: c_int) -> bool {
    loop {
        // SAFETY: waitpid accepts a null status.
        match unsafe { libc::waitpid(helper, ptr::null_mut(), libc::__WCLONE | flags) } {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            found => return found != 0,
        }
    }
}

/// A variable as the server gets it. Other preloaded libraries stay, since one may ration the GPU.
fn without_shim((name, value): (OsString, OsString)) -> Vec<u8> {
    let mut value = value.into_vec();
    if name == "LD_PRELOAD" {
        let entries = value.split(|byte| b" :".contains(byte));
        value =
            Vec::from_iter(entries.filter(|it| !it.ends_with(SHIM_FILE.as_bytes()))).join(&b':');
    }
    [name.into_vec(), value].join(&b'=')
}
