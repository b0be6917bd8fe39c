//! What is set up once, as the shim is loaded, and the counts that need no more than that.

use std::cell::Cell;
use std::env;
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use gpu_offload_common::command::Identity;
use gpu_offload_common::{Reason, Routine};
use gpu_offload_protocol::{Ledger, Shared, ShimConfig, Tally, unix_ns};

use crate::modules;

/// What is read before the program can change its environment, arguments or folder.
pub struct Setup {
    /// The launcher's settings.
    pub config: ShimConfig,
    /// The launcher's shared memory.
    pub shared: Option<Shared>,
    /// The ledgers of the runs that this one is nested in.
    enclosing: Vec<&'static Ledger>,
    /// What the process runs.
    pub identity: Identity,
    /// The shim's own file.
    pub path: PathBuf,
    /// When it was loaded, since the epoch.
    pub loaded_ns: u64,
    /// The process that it was loaded into, which its forks descend from.
    pub pid: u32,
    uses_cuda: AtomicBool,
}

/// The set-up. Another library's constructor can need it before the shim's has run.
pub fn setup() -> &'static Setup {
    static SETUP: OnceLock<Setup> = OnceLock::new();
    SETUP.get_or_init(|| {
        // This is the shim's own copy of the standard library; the host's hook is another.
        std::panic::set_hook(Box::new(|_| {}));
        let config = ShimConfig::from_environment();
        let folder = env::current_dir().unwrap_or_default();
        let own = modules::loaded().into_iter().find(modules::Module::is_own);
        // The standard library's own list is filled only just before the shim's constructor runs.
        let mut arguments = Vec::from_iter(env::args_os());
        if arguments.is_empty() {
            let line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
            let words = line
                .strip_suffix(&[0])
                .unwrap_or_default()
                .split(|&byte| byte == 0);
            arguments.extend(words.map(|word| OsStr::from_bytes(word).into()));
        }
        Setup {
            shared: config.ledger.as_ref().and_then(Shared::open),
            enclosing: (config.enclosing_ledgers.iter())
                .filter_map(|address| Some(Shared::open(address)?.ledger))
                .collect(),
            config,
            loaded_ns: unix_ns(),
            pid: std::process::id(),
            uses_cuda: AtomicBool::new(false),
            identity: Identity::of(&arguments, &folder)
                .without_title(&env::current_exe().unwrap_or_default(), executed_path),
            path: folder.join(
                own.as_ref()
                    .map(modules::Module::path)
                    .unwrap_or("".as_ref()),
            ),
        }
    })
}

/// The path that was given to `exec`.
fn executed_path() -> Option<PathBuf> {
    // SAFETY: the value is null, or a C string that lasts as long as the process.
    let path = unsafe {
        let path = libc::getauxval(libc::AT_EXECFN) as *const c_char;
        (!path.is_null()).then(|| CStr::from_ptr(path))?
    };
    Some(OsStr::from_bytes(path.to_bytes()).into())
}

impl Setup {
    /// The run's counts, if there is a launcher to read them.
    pub fn ledger(&self) -> Option<&'static Ledger> {
        Some(self.shared?.ledger)
    }

    /// It, and those of the enclosing runs. What a summary or a report tells is written to each.
    pub fn ledgers(&self) -> impl Iterator<Item = &'static Ledger> {
        self.ledger()
            .into_iter()
            .chain(self.enclosing.iter().copied())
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
