//! What is set up before any call is intercepted, and the counts that need no more than that.

use std::cell::Cell;
use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use gpu_offload_common::command::Identity;
use gpu_offload_common::{Reason, Routine, rank};
use gpu_offload_protocol::{Ledger, Mode, Shared, ShimConfig, Tally, unix_ns};

use crate::host;

/// In place of the number of calls being recorded, once the rows have been unmapped.
const ENDED: u64 = 1 << 63;

static CURRENT: AtomicPtr<Setup> = AtomicPtr::new(ptr::null_mut());

/// What is read before the program can change its environment, arguments or folder.
pub struct Setup {
    /// The launcher's settings.
    pub config: ShimConfig,
    /// The launcher's shared memory.
    pub shared: Option<Shared>,
    /// The ledgers of the runs that this one is nested in. Where there is no ledger at all, this has one
    /// for `status` to read.
    others: Vec<&'static Ledger>,
    /// What the process runs.
    pub identity: Identity,
    /// Its rank in a parallel job, if it is being recorded.
    pub rank: Option<u32>,
    /// The server's file.
    pub server: PathBuf,
    /// When the shim was loaded, since the epoch.
    pub loaded_ns: u64,
    /// The CPU time that a process had used before it was attached.
    pub earlier_cpu: Duration,
    /// The process that it was loaded into, which its forks descend from.
    pub pid: u32,
    uses_cuda: AtomicBool,
    /// How many calls are being recorded, or [`ENDED`].
    pub(crate) recordings: AtomicU64,
}

/// The set-up. Panics unless one has been [installed](Setup::install).
pub fn setup() -> &'static Setup {
    // SAFETY: it is null or came from a box that is never freed.
    unsafe { CURRENT.load(SeqCst).as_ref() }.expect("it is installed before anything is redirected")
}

impl Setup {
    /// Makes the process's set-up, in place of any earlier one, with the `shared` memory that `config` names if that is within reach.
    pub fn install(
        config: ShimConfig,
        shared: Option<Shared>,
        identity: Identity,
        server: PathBuf,
    ) -> &'static Self {
        let enclosing = config.enclosing_ledgers.iter().filter_map(Shared::open);
        let mut others = Vec::from_iter(enclosing.map(|it| it.ledger));
        if shared.is_none() && others.is_empty() {
            others.extend(Ledger::anonymous());
        }
        let setup = Box::leak(Box::new(Self {
            rank: (config.mode == Mode::Record).then(rank::own).flatten(),
            earlier_cpu: if config.is_attached {
                host::cpu_time()
            } else {
                Duration::ZERO
            },
            shared,
            others,
            config,
            identity,
            server,
            loaded_ns: unix_ns(),
            pid: std::process::id(),
            uses_cuda: AtomicBool::new(false),
            recordings: AtomicU64::new(0),
        }));
        CURRENT.store(setup, SeqCst);
        setup
    }

    /// Unmaps the recorded rows unless a call may yet need them, so that a process which is measured
    /// again and again does not run out of mappings.
    ///
    /// # Safety
    /// No more calls begin under this set-up.
    pub unsafe fn end_recording(&self) {
        if let (Some(shared), Ok(_)) = (
            self.shared,
            self.recordings.compare_exchange(0, ENDED, SeqCst, SeqCst),
        ) {
            // SAFETY: only calls that are being recorded claim rows, and the exchange succeeds once.
            unsafe { shared.unmap_rows() };
        }
    }

    /// The run's counts, if there is a launcher to read them.
    pub fn ledger(&self) -> Option<&'static Ledger> {
        Some(self.shared?.ledger)
    }

    /// It, and those of the enclosing runs. What a summary or a report tells is written to each.
    pub fn ledgers(&self) -> impl Iterator<Item = &'static Ledger> {
        self.ledger().into_iter().chain(self.others.iter().copied())
    }

    /// One routine's counts in each of them.
    pub fn tallies(&self, routine: Routine) -> impl Iterator<Item = &'static Tally> {
        self.ledgers().map(move |ledger| ledger.tally(routine))
    }

    /// Counts a call that stays on the CPU.
    pub fn count_on_cpu(&self, routine: Routine, reason: Reason) {
        for tally in self.tallies(routine) {
            tally.cpu(reason).add(1);
        }
    }

    /// Counts what a call on the GPU has saved the calling thread.
    pub fn count_saving(&self, saving_s: f64) {
        thread_local!(static SAVED_S: Cell<Option<f64>> = const { Cell::new(None) });
        let total_s = SAVED_S.get().unwrap_or(0.0) + saving_s;
        let is_first = SAVED_S.replace(Some(total_s)).is_none();
        for ledger in self.ledgers() {
            ledger.gpu_threads.add(is_first.into());
            ledger.best_saving_ns.raise((total_s * 1e9) as u64);
        }
    }

    /// Notes that this process has loaded CUDA for itself.
    pub fn note_use_of_cuda(&self) {
        self.uses_cuda.store(true, SeqCst);
        self.ledgers().for_each(|ledger| ledger.uses_cuda.set(1));
    }

    /// Whether it, or another of the run, has.
    pub fn uses_cuda(&self) -> bool {
        self.uses_cuda.load(SeqCst) || self.ledgers().any(|it| it.uses_cuda.get() != 0)
    }

    /// Counts the bytes that a call has sent, received and been spared.
    pub fn count_traffic(&self, [sent, received]: [u64; 2], spared: u64) {
        for ledger in self.ledgers() {
            ledger.traffic[0].add(sent);
            ledger.traffic[1].add(received);
            ledger.spared_bytes.add(spared);
        }
    }

    /// Leaves word of why a library's routines cannot be reached.
    pub fn report_out_of_reach(&self, why: &str) {
        self.ledgers()
            .for_each(|ledger| ledger.out_of_reach.set_once(why));
    }

    /// Leaves word of why a matrix is not kept on the GPU.
    pub fn report_not_kept(&self, why: &str) {
        self.ledgers()
            .for_each(|ledger| ledger.not_kept.set_once(why));
    }

    /// Leaves word for the launcher of why the GPU cannot be used.
    pub fn report_trouble(&self, trouble: &str) {
        for ledger in self.ledgers() {
            ledger.trouble.set_once(trouble);
        }
    }
}
