//! This process's connections to the server: one for each thread that is calling it.

use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gpu_offload_call::Call;
use gpu_offload_client::{Connection, Finder, Keeper, Start, Survey, cuda_folders, site_packages};
use gpu_offload_common::Reason;
use gpu_offload_protocol::server::{Options, Refusal, settings_in_environment};
use gpu_offload_protocol::{Mode, unix_ns};

use crate::host;
use crate::member::Member;

/// How long the server's word stands that its GPU is free, and ours that there is no server.
const READY_FOR: Duration = Duration::from_secs(1);
const ABSENT_FOR: Duration = Duration::from_millis(20);

/// Held across a fork and across connecting, whose descriptors a child would keep open.
static CONNECTING_OR_FORKING: AtomicBool = AtomicBool::new(false);

/// Waits until no thread is connecting, and keeps them from it.
pub fn before_fork() {
    host::wait_until(Duration::from_secs(30), || {
        !CONNECTING_OR_FORKING.swap(true, SeqCst)
    });
}

/// Undoes [`before_fork`], in parent and child.
pub fn after_fork() {
    CONNECTING_OR_FORKING.store(false, SeqCst);
}

/// This process's use of the GPU.
pub struct Gpu {
    member: &'static Member,
    /// Locked while connecting.
    search: Mutex<Search>,
    known: Mutex<Known>,
    /// Under a limit on its device memory, a process makes one call at a time.
    turn: Mutex<()>,
    /// When a call was last made on the GPU, or the early start began, since the epoch.
    last_use_ns: AtomicU64,
    has_offloaded: AtomicBool,
}

#[derive(Default)]
struct Search {
    /// With the settings that it was made for.
    finder: Option<(Finder, Settings)>,
    found_none: Option<Instant>,
}

#[derive(Default)]
struct Known {
    /// The connections that no thread has, with the last used last.
    idle: Vec<Line>,
    /// The GPU that was last prepared: a number that all processes on it arrive at.
    id: Option<u64>,
    is_loading: bool,
    /// When the early start was asked for.
    asked: Option<Instant>,
    /// Settings under which no GPU can be started.
    failed: Option<Settings>,
}

type Settings = Vec<(OsString, OsString)>;

struct Line {
    connection: Connection,
    settings: Settings,
    prepared: Option<Instant>,
}

/// A connection whose GPU is ready for a call.
pub struct Lease<'a> {
    gpu: &'a Gpu,
    line: Option<Line>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpu {
    pub(crate) fn new(member: &'static Member) -> Self {
        Self {
            member,
            search: Mutex::default(),
            known: Mutex::default(),
            turn: Mutex::default(),
            last_use_ns: AtomicU64::new(0),
            has_offloaded: AtomicBool::new(false),
        }
    }

    /// Has the server start, and load the kernels that the verdict names, while the program goes on.
    pub fn start_early(&self) {
        host::without_signals(|| {
            if let Ok(Some(mut lease)) = self.lease(true)
                && (!self.member.setup.uses_cuda()
                    || lease.connection().vacate_if_exclusive().is_ok())
            {
                lease
                    .connection()
                    .start_early(&self.member.setup.config.kernels);
                lock(&self.known).asked = Some(Instant::now());
                self.last_use_ns.store(unix_ns(), SeqCst);
            }
        });
    }

    /// Connects, if another process has started a server.
    pub fn find_server(&self) {
        let is_due =
            |it: MutexGuard<Search>| it.found_none.is_none_or(|at| at.elapsed() > ABSENT_FOR);
        if self.search.try_lock().is_ok_and(is_due) {
            host::without_signals(|| drop(self.lease(false)));
        }
    }

    /// How far the server has come with its start.
    pub fn start(&self) -> Start {
        let known = lock(&self.known);
        match known.id.is_some() || known.failed.is_some() {
            true => Start::Ended,
            false => match (
                known.idle.last().map(|it| it.connection.start()),
                known.asked,
            ) {
                // The server tells its progress only now and then.
                (Some(Start::Begun(ago)), Some(asked)) => Start::Begun(ago.max(asked.elapsed())),
                (start, _) => start.unwrap_or(Start::NotBegun),
            },
        }
    }

    /// Whether it was loading kernels ahead when a call was last prepared.
    pub fn is_loading(&self) -> bool {
        lock(&self.known).is_loading
    }

    /// Once a GPU has been prepared, a number that all processes on it arrive at.
    pub fn id(&self) -> Option<u64> {
        lock(&self.known).id
    }

    /// Whether the process has offloaded a call, or has got ready to, in the last few seconds.
    pub fn is_in_use(&self) -> bool {
        const RECENT_NS: u64 = 10_000_000_000;
        unix_ns().abs_diff(self.last_use_ns.load(SeqCst)) < RECENT_NS
    }

    /// Gets ready for a call, starting the server if need be. With a `timeout`, it gives way to other
    /// programs that load the GPU for longer than that.
    pub fn prepare(&self, timeout: Option<Duration>) -> Result<Lease<'_>, Reason> {
        let attempt = || host::without_signals(|| self.try_prepare(timeout));
        let refusal = match attempt() {
            // It may have been leaving just as we came.
            Err(Refusal::Declined(Reason::ServerLost)) => attempt(),
            other => other,
        };
        refusal.map_err(|refusal| {
            if let Refusal::Failed(problem) = &refusal {
                (self.member.setup).report_trouble(&format!("{}; {}", problem.cause, problem.cure));
                let mut known = lock(&self.known);
                (known.idle, known.failed) = (Vec::new(), Some(settings_in_environment()));
            }
            refusal.reason()
        })
    }

    /// Closes the idle connections.
    pub(crate) fn disconnect(&self) {
        lock(&self.known).idle.clear();
    }

    /// Has any server leave a card that admits only one process, and keep off it.
    pub fn vacate(&self) {
        host::without_signals(|| {
            if let Ok(Some(mut lease)) = self.lease(false) {
                // Either way the card is free.
                let _ = lease.connection().vacate_if_exclusive();
            }
        });
    }

    fn try_prepare(&self, timeout: Option<Duration>) -> Result<Lease<'_>, Refusal> {
        let arrived = Instant::now();
        let mut lease = self.lease(true)?.ok_or(Reason::NoGpu)?;
        let line = lease.line.as_mut().ok_or(Reason::NoGpu)?;
        if line.prepared.is_none_or(|at| at.elapsed() > READY_FOR) {
            if line.prepared.is_none() && self.member.setup.uses_cuda() {
                line.connection.vacate_if_exclusive()?;
            }
            let description = line.connection.prepare(timeout)?;
            if line.prepared.replace(Instant::now()).is_none() {
                let id =
                    BuildHasherDefault::<DefaultHasher>::new().hash_one(description.pci_bus_id);
                lock(&self.known).id = Some(id | 1);
                for ledger in self.member.setup.ledgers() {
                    ledger
                        .start_up_wait_ns
                        .raise(arrived.elapsed().as_nanos() as u64);
                }
            }
        }
        lock(&self.known).is_loading = line.connection.is_loading();
        Ok(lease)
    }

    /// An idle connection that suits the program's settings as they are now, or else a new one.
    fn lease(&self, may_start: bool) -> Result<Option<Lease<'_>>, Refusal> {
        let settings = settings_in_environment();
        let mut known = lock(&self.known);
        if known.failed.as_ref() == Some(&settings) {
            return Err(Reason::NoGpu.into());
        }
        let suits = |it: &Line| it.settings == settings && it.connection.is_open();
        let idle = std::iter::from_fn(|| known.idle.pop()).find(suits);
        drop(known);
        let line = match idle {
            None => self.connect(settings, may_start)?,
            idle => idle,
        };
        Ok(line.map(|line| Lease {
            gpu: self,
            line: Some(line),
        }))
    }

    fn connect(&self, settings: Settings, may_start: bool) -> Result<Option<Line>, Refusal> {
        let (setup, search) = (self.member.setup, &mut *lock(&self.search));
        let finder = match search.finder.take().filter(|it| it.1 == settings) {
            Some((finder, _)) => finder,
            None => {
                let job = setup.config.launcher.unwrap_or(setup.pid);
                let sites = site_packages()
                    .into_iter()
                    .chain(setup.config.own_packages.clone());
                Finder::new(&setup.server, cuda_folders(sites), job).map_err(Refusal::Failed)?
            }
        };
        let (finder, _) = search.finder.insert((finder, settings.clone()));
        before_fork();
        let found = host::catch_panic(|| match may_start {
            true => finder.find_or_start().map(Some),
            false => Ok(finder.find()?),
        });
        after_fork();
        let connection = found.ok_or(Reason::GpuError)??;
        search.found_none = connection.is_none().then(Instant::now);
        Ok(connection.map(|connection| Line {
            connection,
            settings,
            prepared: None,
        }))
    }
}

impl Lease<'_> {
    /// Makes the call. Signals wait meanwhile: a handler that jumped out would leave copies running
    /// into the caller's arrays.
    pub fn offload(mut self, call: &Call, keeper: &Keeper, survey: &Survey) -> Result<(), Reason> {
        let (gpu, config) = (self.gpu, &self.gpu.member.setup.config);
        let options = Options {
            tf32: config.tf32,
            emulate_fp64: config.emulate_fp64,
            is_frozen: config.mode == Mode::Frozen,
            ..Options::default()
        };
        host::without_signals(|| {
            let _turn = (config.max_gpu_memory != 0).then(|| lock(&gpu.turn));
            let limit = (config.max_gpu_memory != 0).then_some(config.max_gpu_memory as usize);
            // Under `--verify` the program gets the CPU's results.
            let keeps_results = !config.no_keep && !config.verify;
            let plan = keeper.plan(call, survey, limit.unwrap_or(usize::MAX), keeps_results);
            let max_gpu_memory = limit.map_or(0, |_| plan.memory_left as u64);
            let made = self.connection().offload_keeping(
                call,
                Options {
                    max_gpu_memory,
                    ..options
                },
                &plan.keeping,
            );
            let spared = made.as_ref().map_or(0, |it| it.spared_bytes);
            gpu.member
                .setup
                .count_traffic(self.connection().take_traffic(), spared);
            // A panic must not send the call, whose arrays now hold results, to the CPU.
            made.map(|kept| _ = host::catch_panic(|| keeper.settle(call, plan, &kept)))
        })
        .inspect_err(|&reason| {
            if reason == Reason::ServerLost {
                // Each of the others would take as long to find that out.
                gpu.disconnect();
                keeper.forget_all();
            }
        })?;
        gpu.last_use_ns.store(unix_ns(), SeqCst);
        if !gpu.has_offloaded.swap(true, SeqCst) {
            gpu.member
                .setup
                .ledger()
                .inspect(|it| _ = it.gpu_processes.add(1));
        }
        Ok(())
    }

    fn connection(&mut self) -> &mut Connection {
        &mut self.line.as_mut().expect("a lease has a line").connection
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // After a panic the connection may be in mid-call. Dropping it puts the inputs back.
        let line = self.line.take().filter(|_| !std::thread::panicking());
        lock(&self.gpu.known).idle.extend(line);
    }
}
