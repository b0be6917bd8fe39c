//! The thread that watches a job, at a pace that bounds its cost.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use gpu_offload_format::Activity;
use gpu_offload_procfs::process;
use nix::time::ClockId;

use crate::activity::{Accumulator, Slice};
use crate::job::Job;
use crate::profile::{Profile, SeenCall};

/// The time between looks at the job. It starts short, so that a new command is soon sampled.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const LOOKS: Duration = Duration::from_millis(100);
/// The time between readings of Python's stacks.
const STACKS: Duration = Duration::from_millis(13);
/// Looks take at most one part in this many of a core, and stacks two.
const THRIFT: u32 = 200;
/// A file system that hangs must not cost the trace.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Watches processes and their descendants, on a thread of its own.
pub struct Profiler {
    shared: Arc<Mutex<Shared>>,
    /// Dropping it stops the thread.
    running: Sender<()>,
    result: Receiver<Profile>,
}

#[derive(Default)]
struct Shared {
    /// Processes to follow, and whether each is new.
    pids: Vec<(u32, bool)>,
    calls: Vec<SeenCall>,
    is_paused: bool,
    activity: Activity,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Profiler {
    /// Gives nothing if there can be no other thread, or `/proc` is another namespace's.
    pub fn start() -> Option<Self> {
        process::is_proc_ours().then_some(())?;
        let shared = Arc::<Mutex<Shared>>::default();
        let ((running, stopped), (done, result)) = (mpsc::channel(), mpsc::channel());
        let theirs = Arc::clone(&shared);
        let thread = thread::Builder::new().name("profiler".into());
        thread
            .spawn(move || done.send(watch(&theirs, &stopped)).is_ok())
            .ok()?;
        Some(Self {
            shared,
            running,
            result,
        })
    }

    /// Adds a process. Unless it `is_new`, what it has done so far does not count.
    pub fn follow(&self, pid: u32, is_new: bool) {
        lock(&self.shared).pids.push((pid, is_new));
    }

    /// The same as [`Profile::add_call`].
    pub fn add_call(&self, call: SeenCall) {
        lock(&self.shared).calls.push(call);
    }

    /// Says whether the tracer is holding the job up, which must not be taken for idleness.
    pub fn set_paused(&self, is_paused: bool) {
        lock(&self.shared).is_paused = is_paused;
    }

    /// The activity so far.
    pub fn activity(&self) -> Activity {
        lock(&self.shared).activity.clone()
    }

    /// Takes a last look.
    pub fn stop(self) -> Option<Profile> {
        drop(self.running);
        self.result.recv_timeout(STOP_TIMEOUT).ok()
    }
}

fn unix_ns() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_nanos() as u64
}

/// Does `work`, and gives the CPU time that it took.
fn cost_of(work: impl FnOnce()) -> Duration {
    let used = || {
        ClockId::CLOCK_THREAD_CPUTIME_ID
            .now()
            .map_or(Duration::ZERO, Duration::from)
    };
    let before = used();
    work();
    used().saturating_sub(before)
}

fn watch(shared: &Mutex<Shared>, stopped: &Receiver<()>) -> Profile {
    let (mut job, mut accumulator, mut profile) =
        (Job::default(), Accumulator::default(), Profile::default());
    let started = Instant::now();
    let (mut looked, mut read) = (started, started);
    let (mut next_look, mut next_read) = (started, started + STACKS);
    // Reading the mappings of a new process is dear, and is paid off over the next looks.
    let mut mean_cost = Duration::ZERO;
    loop {
        let wait = next_look
            .min(next_read)
            .saturating_duration_since(Instant::now());
        let is_over = stopped.recv_timeout(wait) != Err(RecvTimeoutError::Timeout);
        let now = Instant::now();
        if now >= next_look || is_over {
            let length_ns = (now - std::mem::replace(&mut looked, now)).as_nanos() as u64;
            let mut slice = Slice {
                start_ns: (unix_ns() - length_ns).cast_signed(),
                length_ns,
                is_busy_unseen: lock(shared).is_paused,
                ..Slice::default()
            };
            let pids = std::mem::take(&mut lock(shared).pids);
            let calls = std::mem::take(&mut lock(shared).calls);
            let cost = cost_of(|| {
                pids.into_iter()
                    .for_each(|(pid, is_new)| job.follow(pid, is_new));
                job.look(&mut slice, &mut profile);
            });
            calls.iter().for_each(|call| profile.add_call(call));
            accumulator.add(&slice);
            lock(shared).activity = accumulator.activity();
            mean_cost = (15 * mean_cost + cost) / 16;
            next_look = now
                + ((now - started) / 2)
                    .clamp(FIRST_LOOK, LOOKS)
                    .max(THRIFT * mean_cost);
        } else {
            let weight_ns = (now - std::mem::replace(&mut read, now)).as_nanos() as u64;
            let mut has_searched = false;
            let cost =
                cost_of(|| has_searched = job.read_stacks(unix_ns(), weight_ns, &mut profile));
            next_read = now
                + if has_searched {
                    STACKS
                } else {
                    STACKS.max(THRIFT / 2 * cost)
                };
        }
        if is_over {
            profile.activity = accumulator.activity();
            return profile;
        }
    }
}
