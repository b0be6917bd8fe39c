//! The owner of all probes on routines, and the thread that keeps their cost within the limit.

pub mod budget;
mod pace;
mod place;
mod probes;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use gpu_offload_ebpf::{Control, Site};
use nix::poll::{PollFd, PollFlags, ppoll};

use self::budget::Ewma;
use self::pace::{Context, Pace, WORK_PER_ARMING};
use self::place::Place;
use self::probes::Probes;
pub use self::probes::{ForeignExits, Wanted};
use crate::clock::{self, MICROSECOND, MILLISECOND};
use crate::elf::Image;
use crate::kernel::Kernel;
use crate::kernel::links::Linker;
use crate::kernel::maps::{Table, Word, receive};
use crate::priority::{Haste, preempt_others};
use crate::tuning::Tuning;

/// The time between windows, over all processes, is at least this.
const SHORTEST_PERIOD_NS: u64 = 2 * MILLISECOND;

struct State {
    /// By slot. There is no pace without a limit.
    processes: HashMap<u16, (Probes, Option<Pace>)>,
    context: Context,
}

pub struct Governor {
    state: Arc<Mutex<State>>,
    linker: Arc<Linker>,
    controls: &'static [Control<Word>],
    limit: Option<f64>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The state, locked by another thread than the governor's.
struct Visit<'a> {
    state: MutexGuard<'a, State>,
    /// Dropped after the lock.
    _haste: Haste,
}

impl Governor {
    fn visit(&self) -> Visit<'_> {
        let _haste = Haste::begin();
        let state = lock(&self.state);
        Visit { state, _haste }
    }

    pub fn start(
        kernel: &Kernel,
        limit: Option<f64>,
        tuning: Tuning,
        alarms: RingBuf<MapData>,
        resting: Table<u32, u8>,
    ) -> io::Result<Self> {
        let call_ns = kernel.globals.cost_ns.iter().map(Word::get).sum();
        let context = Context {
            resting,
            random: fastrand::Rng::new(),
            call_ns,
            shortest_period_ns: SHORTEST_PERIOD_NS,
            arming_ns: Ewma(100.0 * MICROSECOND as f64),
            review_ns: tuning.tick_ns(),
        };
        let state = Arc::new(Mutex::new(State {
            processes: HashMap::new(),
            context,
        }));
        if limit.is_some() {
            let state = Arc::downgrade(&state);
            let place = Place::new(Arc::clone(&kernel.linker));
            std::thread::Builder::new()
                .name("governor".into())
                .spawn(move || govern(&state, alarms, place, tuning))?;
        }
        Ok(Self {
            state,
            linker: Arc::clone(&kernel.linker),
            controls: kernel.controls,
            limit,
        })
    }

    /// Probes another file of the process in `slot`. Gives how many functions the kernel refused.
    pub fn attach(
        &self,
        slot: u16,
        pid: u32,
        file: Arc<File>,
        image: Arc<Image>,
        wanted: Wanted,
    ) -> io::Result<u64> {
        let state = &mut *self.visit().state;
        let (probes, _) = state.processes.entry(slot).or_insert_with(|| {
            let control = &self.controls[usize::from(slot)];
            control.hits.set(0);
            control
                .limit_ns
                .iter()
                .for_each(|limit| limit.set(u64::MAX));
            let probes = Probes::new(Arc::clone(&self.linker), control, pid, slot);
            let pace = self
                .limit
                .map(|limit| Pace::new(limit, &probes, clock::now()));
            (probes, pace)
        });
        probes.add(file, image, wanted)
    }

    /// Probes more routines of the file numbered `number`. If any more are wanted, gives how many
    /// the kernel refused.
    pub fn widen(&self, slot: u16, number: usize, wanted: Wanted) -> Option<u64> {
        let state = &mut *self.visit().state;
        let (probes, _) = state.processes.get_mut(&slot)?;
        probes.widen(number, wanted)
    }

    /// Takes the probes off the file numbered `number`, or puts them back.
    pub fn set_loaded(&self, slot: u16, number: usize, loaded: bool) {
        let State { processes, context } = &mut *self.visit().state;
        if let Some((probes, pace)) = processes.get_mut(&slot) {
            probes.set_loaded(number, loaded);
            if let Some(pace) = pace.as_mut().filter(|pace| pace.has_windows()) {
                pace.rest(probes, context);
            }
        }
    }

    /// Says where the functions of the file numbered `number` return from in other files.
    pub fn set_foreign_exits(&self, slot: u16, number: usize, foreign: Vec<ForeignExits>) {
        if let Some((probes, _)) = self.visit().state.processes.get_mut(&slot) {
            probes.set_foreign_exits(number, foreign);
        }
    }

    /// Removes a process's probes. They cease to count before this returns.
    pub fn detach(&self, slot: u16) {
        let state = &mut *self.visit().state;
        if let Some((probes, _)) = state.processes.remove(&slot) {
            probes.remove(&mut state.context.resting);
        }
    }

    /// Says whether a process keeps all its CPUs busy.
    pub fn set_crowded(&self, slot: u16, crowded: bool) {
        self.with_pace(slot, |pace| pace.crowded = crowded);
    }

    /// How much of `period_ns` the limit lets probes take from a thread.
    pub fn allowance_ns(&self, period_ns: u64) -> u64 {
        (self.limit.unwrap_or(1.0) * period_ns as f64) as u64
    }

    /// Whether some functions of a process have become hot.
    pub fn is_sampling(&self, slot: u16) -> bool {
        let mut sampling = false;
        self.with_pace(slot, |pace| sampling = pace.has_windows());
        sampling
    }

    /// For each hot function of a process, its file's number and where it begins and returns in that.
    pub fn hot_sites(&self, slot: u16) -> Vec<(usize, Vec<(u64, Site)>)> {
        self.visit()
            .state
            .processes
            .get(&slot)
            .map_or_else(Vec::new, |it| it.0.hot_sites())
    }

    /// Asks for one whole hot call of at least this volume.
    pub fn sample_entries(&self, slot: u16, volume: u64) {
        self.with_pace(slot, |pace| pace.wanted_volume = Some(volume));
    }

    fn with_pace(&self, slot: u16, change: impl FnOnce(&mut Pace)) {
        if let Some((_, Some(pace))) = self.visit().state.processes.get_mut(&slot) {
            change(pace);
        }
    }
}

fn govern(
    state: &Weak<Mutex<State>>,
    mut alarms: RingBuf<MapData>,
    mut place: Place,
    tuning: Tuning,
) {
    preempt_others();
    while let Some(state) = state.upgrade() {
        let alarmed: HashSet<u32> = std::iter::from_fn(|| receive(&mut alarms)).collect();
        let mut due_ns = clock::now() + tuning.tick_ns();
        {
            let State { processes, context } = &mut *lock(&state);
            let (mut sampled, mut busy_cpu) = (0, None);
            for (probes, pace) in processes.values() {
                if let Some(pace) = pace.as_ref().filter(|pace| pace.has_windows()) {
                    sampled += 1;
                    busy_cpu = (sampled == 1 && !pace.crowded).then(|| probes.control.cpu.get());
                }
            }
            // Not while a window is being ended, when the process waits for this thread.
            if alarmed.is_empty() {
                place.avoid(busy_cpu);
            }
            let affordable_ns = WORK_PER_ARMING as f64 * context.arming_ns.0 / tuning.window_work;
            context.shortest_period_ns =
                SHORTEST_PERIOD_NS.max(affordable_ns as u64) * sampled.max(1);
            for (&slot, (probes, pace)) in processes {
                let Some(pace) = pace else { continue };
                let now = clock::now();
                if now >= pace.due_ns || alarmed.contains(&slot.into()) {
                    pace.step(probes, context, now);
                }
                due_ns = due_ns.min(pace.due_ns);
            }
        }
        let timeout = Duration::from_nanos(due_ns.saturating_sub(clock::now()));
        // SAFETY: the ring buffer keeps its descriptor open for longer than the wait.
        let fd = unsafe { BorrowedFd::borrow_raw(alarms.as_raw_fd()) };
        let _ = ppoll(
            &mut [PollFd::new(fd, PollFlags::POLLIN)],
            Some(timeout.into()),
            None,
        );
    }
}
