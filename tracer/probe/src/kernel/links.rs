//! Setting and removing uprobes.
//!
//! Probes live as long as a descriptor, so they go when the recorder does, however it ends. Closing
//! one removes its breakpoints at once and then blocks for a grace period of tens of milliseconds,
//! so a pool of threads does the closing.

use std::collections::VecDeque;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gpu_offload_ebpf::Site;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::{Pid, gettid};

use super::syscalls::{multi_link, perf_link};
use crate::fuse::{self, AsOwner};
use crate::priority::{Haste, hurry, promote};

/// No perf link is made while this many wait to be closed, which takes the kernel minutes.
const MOST_WAITING: usize = 8192;

/// How the kernel takes probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// All of a file's in one link.
    Multi,
    /// Each in a link of its own, through the perf event source with this number.
    Perf(u32),
}

/// Some probes of one file in one process. Give it to [`Linker::close`] rather than dropping it.
#[derive(Default)]
pub struct Link(Vec<(Site, OwnedFd)>);

impl Link {
    pub(super) fn of(site: Site, link: OwnedFd) -> Self {
        Self(vec![(site, link)])
    }

    /// Takes out the probes for which `wanted` holds. Each must have a descriptor of its own.
    pub fn split_off(&mut self, wanted: impl Fn(Site) -> bool) -> Self {
        Self(self.0.extract_if(.., |(site, _)| wanted(*site)).collect())
    }

    pub fn join(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

#[derive(Default)]
struct Pool {
    queue: VecDeque<OwnedFd>,
    threads: usize,
    /// Those of them that have started.
    ids: Vec<Pid>,
    busy: usize,
    /// How many threads are making perf links, each of which would wait for one being closed.
    linking: usize,
}

pub struct Linker {
    pub method: Method,
    program: OwnedFd,
    pool: Mutex<Pool>,
    work: Condvar,
    done: Condvar,
}

impl Linker {
    pub fn new(method: Method, program: OwnedFd) -> Arc<Self> {
        Arc::new(Self {
            method,
            program,
            pool: Mutex::default(),
            work: Condvar::new(),
            done: Condvar::new(),
        })
    }

    /// Probes `file` at each offset. Breakpoints go into the process `pid` and no other.
    pub fn link(
        self: &Arc<Self>,
        file: &File,
        pid: u32,
        probes: &[(u64, Site)],
    ) -> io::Result<Link> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let cookies: Vec<_> = probes
            .iter()
            .map(|&(offset, site)| (offset, site.cookie()))
            .collect();
        let _owner = fuse::is_foreign(file)
            .then(|| AsOwner::of(pid))
            .transpose()?;
        let (mut link, _haste) = (Link::default(), Haste::begin());
        match (self.method, probes.first()) {
            (_, None) => {}
            (Method::Multi, Some(&(_, site))) => {
                link.0.push((
                    site,
                    multi_link(self.program.as_fd(), &path, pid, &cookies)?,
                ));
            }
            (Method::Perf(_), _) if self.lock().queue.len() > MOST_WAITING => {
                return Err(io::Error::other("too many probes wait to be removed"));
            }
            (Method::Perf(source), _) => {
                self.lock().linking += 1;
                let linked = probes
                    .iter()
                    .zip(cookies)
                    .try_for_each(|(&(_, site), probe)| {
                        perf_link(self.program.as_fd(), source, &path, pid, probe)
                            .map(|fd| link.0.push((site, fd)))
                    });
                self.lock().linking -= 1;
                self.work.notify_one();
                if let Err(error) = linked {
                    self.close(link);
                    return Err(error);
                }
            }
        }
        Ok(link)
    }

    /// Removes probes, in the background.
    pub fn close(self: &Arc<Self>, link: Link) {
        self.enqueue(link, VecDeque::push_back);
    }

    /// The same, ahead of others that are waiting.
    pub fn close_first(self: &Arc<Self>, link: Link) {
        self.enqueue(link, VecDeque::push_front);
    }

    /// Has the closing done on these CPUs.
    pub fn run_on(&self, cpus: &CpuSet) {
        for &id in &self.lock().ids {
            let _ = sched_setaffinity(id, cpus);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn enqueue(self: &Arc<Self>, link: Link, push: fn(&mut VecDeque<OwnedFd>, OwnedFd)) {
        // The kernel closes perf links one at a time.
        let most_threads = if self.method == Method::Multi { 64 } else { 1 };
        let _haste = Haste::begin();
        for (_, fd) in link.0 {
            let mut pool = self.lock();
            push(&mut pool.queue, fd);
            if pool.queue.len() + pool.busy > pool.threads && pool.threads < most_threads {
                let linker = Arc::clone(self);
                let thread = std::thread::Builder::new()
                    .name("closer".into())
                    .stack_size(64 << 10);
                if let Ok(thread) = thread.spawn(move || linker.serve()) {
                    promote(&thread);
                    pool.threads += 1;
                }
            }
            drop(pool);
            self.work.notify_one();
        }
    }

    fn serve(&self) {
        hurry();
        let mut pool = self.lock();
        pool.ids.push(gettid());
        loop {
            if pool.linking == 0
                && let Some(fd) = pool.queue.pop_front()
            {
                pool.busy += 1;
                drop(pool);
                drop(fd);
                pool = self.lock();
                pool.busy -= 1;
                self.done.notify_all();
            } else {
                pool = self.work.wait(pool).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    /// Waits a moment for the links that are being closed. Those that are left, as they are with
    /// perf links, go to a child process, which removes them in the same order. Gives their number.
    pub fn finish(&self) -> usize {
        let timeout = Duration::from_millis(if self.method == Method::Multi {
            5000
        } else {
            100
        });
        let waiting = |pool: &mut Pool| pool.busy + pool.queue.len() > 0;
        let (mut pool, _) = self
            .done
            .wait_timeout_while(self.lock(), timeout, waiting)
            .unwrap_or_else(PoisonError::into_inner);
        let left = std::mem::take(&mut pool.queue);
        let count = left.len();
        if count > 0 {
            bequeath(left);
        }
        count
    }
}

/// Makes a child the last holder of `fds`. If there can be no child, they are closed here.
fn bequeath(fds: VecDeque<OwnedFd>) {
    let Ok((reader, writer)) = io::pipe() else {
        return;
    };
    let mut kept: Vec<_> = fds
        .iter()
        .map(AsRawFd::as_raw_fd)
        .chain([reader.as_raw_fd()])
        .collect();
    kept.sort_unstable();
    // SAFETY: the child makes nothing but system calls, on descriptors that are its own copies.
    unsafe {
        if libc::fork() == 0 {
            // Whoever reads the recorder's output must not wait for the child.
            let mut from = 0;
            for &fd in kept.iter().chain(&[i32::MAX]) {
                if from < fd {
                    libc::syscall(libc::SYS_close_range, from, fd - 1, 0);
                }
                from = fd.saturating_add(1);
            }
            libc::read(reader.as_raw_fd(), [0_u8].as_mut_ptr().cast(), 1);
            for fd in &fds {
                libc::close(fd.as_raw_fd());
            }
            libc::_exit(0);
        }
    }
    drop(fds);
    drop(writer);
}
