//! Gives the policy what it asks for: the profile, the corrections and the conditions of the moment.

use std::collections::HashMap;
use std::env;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use gpu_offload_client::Start;
use gpu_offload_common::card::Card;
use gpu_offload_common::policy::{
    self, Candidate, Conditions, Corrections, Decision, Event, Readiness, Reuse, Route, Sample,
};
use gpu_offload_common::profile::{self, Model};
use gpu_offload_common::{Reason, Shape, corrections, machine, store};
use gpu_offload_protocol::Mode;

use crate::contention::{self, Stopwatch};
use crate::gpu::Gpu;
use crate::host;
use crate::member::Member;
use crate::setup::Setup;

/// Learning is stored after each of these, doubling from the first to the last: a pool's workers
/// end with no exit handler, as does a process that is killed.
const SAVE_AFTER: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];

/// Loads the profile at the first large call.
pub struct Routing {
    member: &'static Member,
    state: OnceLock<Mutex<Option<Box<State>>>>,
}

struct State {
    model: Model,
    policy: policy::State,
    profile_id: String,
    /// By the path of the CPU library. There are none under `--frozen`.
    caches: HashMap<&'static Path, CorrectionCache>,
    saved: Instant,
    save_after: Duration,
}

/// Corrections and the file that keeps them.
struct CorrectionCache {
    corrections: Corrections,
    file: Option<PathBuf>,
    changed: bool,
}

/// A call, and the decision that was acted on.
pub struct Routed {
    pub call: Candidate,
    pub decision: Decision,
    library: &'static Path,
}

impl Routing {
    pub fn new(member: &'static Member) -> Self {
        Self {
            member,
            state: OnceLock::new(),
        }
    }

    /// Decides where a call to `library` runs, and starts timing it there.
    ///
    /// A call is sent to the GPU only after `prepare` has succeeded. That may take long, so the
    /// policy is then asked again, and is told of any failure.
    pub fn route(
        &self,
        (shape, reuse): (&Shape, [Reuse; 2]),
        library: &'static Path,
        gpu: &Gpu,
        prepare: impl FnOnce(&Candidate) -> Result<(), Reason>,
    ) -> Result<(Routed, Stopwatch), Reason> {
        self.state
            .get_or_init(|| Mutex::new(State::load(self.member).map(Box::new)));
        let (in_flight, mut prepare, mut failure) = (self.member.in_flight(), Some(prepare), None);
        let mut has_looked = false;
        loop {
            let mut guard = self.lock().ok_or(Reason::NotCalibrated)?;
            let state = guard.as_mut().ok_or(Reason::NotCalibrated)?;
            let call = state.candidate(self.member.setup, (shape, reuse), library)?;
            let contention = gpu
                .id()
                .map(|id| contention::now(in_flight, Some(id), call.gpu_s));
            let decision = state.decide(&call, gpu, failure, contention.unwrap_or_default());
            if decision.route == Route::Cpu(Reason::Queued)
                && in_flight.remove_ended(host::is_alive)
            {
                continue;
            }
            // Another process may have paid for the start already.
            if decision.route == Route::Cpu(Reason::StartUp)
                && !has_looked
                && gpu.start() == Start::NotBegun
            {
                drop(guard);
                has_looked = true;
                gpu.find_server();
                continue;
            }
            if let Some(prepare) = prepare.take_if(|_| decision.route == Route::Gpu) {
                drop(guard);
                failure = prepare(&call).err();
                continue;
            }
            policy::observe(&mut state.policy, &call, &decision, Event::Routed);
            let stopwatch = match decision.route {
                Route::Gpu => Stopwatch::start(in_flight, gpu.id(), call.gpu_s),
                Route::Cpu(_) => Stopwatch::start(in_flight, None, call.cpu_s),
            };
            return Ok((
                Routed {
                    call,
                    decision,
                    library,
                },
                stopwatch,
            ));
        }
    }

    /// Learns from a call's time, and counts what a GPU that was ready saves on it.
    pub fn observe(
        &self,
        Routed {
            call,
            decision,
            library,
        }: &Routed,
        sample: &Sample,
    ) {
        let (mut guard, setup) = (self.lock(), self.member.setup);
        let Some(Some(state)) = guard.as_deref_mut() else {
            return;
        };
        let Some(cache) = state.caches.get_mut(library) else {
            return;
        };
        policy::observe(&mut state.policy, call, decision, Event::Finished(sample));
        cache
            .corrections
            .learn(call, decision, sample, store::now());
        cache.changed = true;
        let saving_s = (cache.corrections).saving_s(setup.config.level(), call, decision, sample);
        if saving_s > 0.0
            && let (Some(entry), Some(ledger)) = (self.member.entry(), setup.ledger())
        {
            entry.saving_s.add(saving_s);
            ledger.tally(call.class.routine).worth_warming[usize::from(call.class.vectors)].set(1);
        }
        if state.saved.elapsed() > state.save_after {
            state.save_after = SAVE_AFTER[1].min(2 * state.save_after);
            state.save();
        }
    }

    /// Learns that the GPU turned a call down after `seconds`, and counts that loss.
    pub fn observe_decline(&self, Routed { call, decision, .. }: &Routed, seconds: f64) {
        if let Some(Some(state)) = self.lock().as_deref_mut() {
            policy::observe(&mut state.policy, call, decision, Event::Declined(seconds));
        }
        if let (Some(entry), Some(ledger)) = (self.member.entry(), self.member.setup.ledger()) {
            entry.saving_s.add(-seconds);
            ledger.declined_s.add(seconds);
        }
    }

    /// Stores what has been learned. It never waits: a signal handler may have called `exit`.
    pub fn save(&self) {
        if let Some(Ok(mut state)) = self.state.get().map(Mutex::try_lock) {
            state.as_deref_mut().map(State::save);
        }
    }

    /// Stores what has been learned, and frees it.
    pub fn release(&self) {
        if let Some(mut state) = self.lock().and_then(|mut it| it.take()) {
            state.save();
        }
    }

    fn lock(&self) -> Option<MutexGuard<'_, Option<Box<State>>>> {
        let state = self.state.get()?;
        Some(state.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl State {
    fn load(member: &'static Member) -> Option<Self> {
        let (profile, _) = profile::for_this_machine(&Card::installed())
            .map_err(|problem| member.setup.report_trouble(&problem.cause))
            .ok()?;
        let (model, config) = (Model::new(&profile), &member.setup.config);
        let mode = match config.mode {
            Mode::Frozen => policy::Mode::Frozen,
            _ => policy::Mode::Learning,
        };
        let is_threaded = machine::threads_of(&profile.machine.blas) != Some(1);
        Some(Self {
            policy: policy::State::new(&model, config.level(), mode, is_threaded),
            model,
            profile_id: profile.id(),
            caches: HashMap::new(),
            saved: Instant::now(),
            save_after: SAVE_AFTER[0],
        })
    }

    fn candidate(
        &mut self,
        setup: &Setup,
        (shape, reuse): (&Shape, [Reuse; 2]),
        library: &'static Path,
    ) -> Result<Candidate, Reason> {
        let call = Candidate::new(&self.model, shape)?.reusing(&self.model, shape, reuse);
        if setup.config.mode == Mode::Frozen {
            return Ok(call);
        }
        let open = || CorrectionCache::open(setup, &self.model, &self.profile_id, library);
        Ok(self
            .caches
            .entry(library)
            .or_insert_with(open)
            .corrections
            .apply(call))
    }

    fn decide(
        &self,
        call: &Candidate,
        gpu: &Gpu,
        failure: Option<Reason>,
        contention: policy::Contention,
    ) -> Decision {
        let now = Conditions {
            obstacle: failure,
            readiness: match gpu.start() {
                Start::NotBegun => Readiness::Cold,
                Start::Begun(ago) => {
                    Readiness::Starting(self.model.startup_s() - ago.as_secs_f64())
                }
                Start::Ended => Readiness::Ready,
            },
            is_loading: gpu.is_loading(),
            contention,
        };
        policy::decide(&self.policy, call, &now)
    }

    fn save(&mut self) {
        self.saved = Instant::now();
        for cache in self.caches.values_mut() {
            if let (true, Some(file)) = (std::mem::take(&mut cache.changed), &cache.file) {
                // A guest has nobody to tell, and the next run can learn it again.
                let _ = corrections::write(&cache.corrections, file);
            }
        }
    }
}

impl CorrectionCache {
    fn open(setup: &Setup, model: &Model, profile_id: &str, library: &Path) -> Self {
        let (config, now, mut hasher) = (&setup.config, store::now(), DefaultHasher::new());
        // Machines can share a home folder.
        let host = std::fs::read("/proc/sys/kernel/hostname").ok();
        let cores = std::thread::available_parallelism().ok();
        let threads = machine::THREAD_COUNTS.map(env::var_os);
        let options = (config.max_gpu_memory, config.tf32, config.emulate_fp64);
        (profile_id, host, library, cores, threads, options).hash(&mut hasher);
        let name = format!("learned/{:016x}.json", hasher.finish());
        let file = store::state_dir().ok().map(|folder| folder.join(name));
        let stored = file
            .as_ref()
            .and_then(|file| corrections::read(file, now).ok());
        let command = config.command.as_ref().unwrap_or(&setup.identity.hash);
        let mut corrections = stored.unwrap_or_default().for_command(command);
        for time in &config.cpu_times {
            corrections.adopt(model, time, now);
        }
        Self {
            corrections,
            file,
            changed: false,
        }
    }
}
