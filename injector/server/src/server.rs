//! What all of the server's threads share.

use std::fs::{self, DirEntry};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use gpu_offload_engine::lock;
use gpu_offload_protocol::server::{Control, Launch};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::gpus::Gpus;

pub struct Server {
    pub launch: Launch,
    pub gpus: Gpus,
    /// Whether kernels are being loaded ahead.
    pub is_loading: AtomicBool,
    /// Set when it should end at once, whatever its clients are doing.
    pub must_end: AtomicBool,
    /// The cores that it and its clients may run on, and how many of those their quota allows.
    allowed: Mutex<CpuSet>,
    cores: AtomicUsize,
}

impl Server {
    pub fn new(launch: Launch) -> Self {
        Self {
            gpus: Gpus::new(launch.cuda_folders.clone()),
            launch,
            is_loading: AtomicBool::new(false),
            must_end: AtomicBool::new(false),
            allowed: Mutex::new(sched_getaffinity(None).unwrap_or_default()),
            cores: AtomicUsize::new(own_cores()),
        }
    }

    /// Tells a client how far the start has come.
    pub fn tell_progress(&self, control: &Control) {
        control
            .is_loading
            .store(self.is_loading.load(SeqCst).into(), SeqCst);
        self.gpus.tell_start(control);
    }

    pub fn cores(&self) -> usize {
        self.cores.load(SeqCst)
    }

    /// Lets all its threads run on a client's cores too. The rank that started it may have had only one.
    pub fn adopt_cores_of(&self, client: Pid) {
        let (mut allowed, theirs) = (
            lock(&self.allowed),
            sched_getaffinity(Some(client)).unwrap_or_default(),
        );
        let before = allowed.count();
        (0..CpuSet::MAX_CPU)
            .filter(|&core| theirs.is_set(core))
            .for_each(|core| allowed.set(core));
        if allowed.count() > before {
            let threads = fs::read_dir("/proc/self/task")
                .into_iter()
                .flatten()
                .flatten();
            for thread in threads.filter_map(own_id) {
                // It may have ended, or its control group may not have those cores.
                let _ = sched_setaffinity(Some(thread), &allowed);
            }
            self.cores.store(own_cores(), SeqCst);
        }
    }
}

/// A thread's id in our PID namespace. /proc may be that of an outer one.
fn own_id(thread: DirEntry) -> Option<Pid> {
    let status = fs::read_to_string(thread.path().join("status")).ok()?;
    let ids = status
        .lines()
        .find_map(|line| line.strip_prefix("NSpid:"))?;
    Pid::from_raw(ids.split_whitespace().next_back()?.parse().ok()?)
}

fn own_cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}
