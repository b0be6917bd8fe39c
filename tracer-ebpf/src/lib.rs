//! What the kernel program and the recorder exchange.
//!
//! Every structure is `repr(C)`, has no padding and is valid with any bits. Times are nanoseconds
//! of the kernel's monotonic clock. Process and thread ids are those of the recorder's PID
//! namespace. Structures generic over a word `W` live in memory that both sides map: the kernel
//! sees `u64`, the recorder `AtomicU64`.

#![no_std]

/// The processes with a BLAS library that can be traced at once. Each has a slot.
pub const MAX_SLOTS: u32 = 2048;
/// The slot of a process that has none.
pub const NO_SLOT: u64 = u64::MAX;
/// The probed files of one process.
pub const MAX_FILES: usize = 32;
/// The size of the table of [`Layout`]s.
pub const MAX_LAYOUTS: u32 = 2048;
/// The open calls of one thread, forwarders included.
pub const MAX_FRAMES: usize = 8;
/// A hot call that is cut off before it has lasted this long makes no row.
pub const SHORT_NS: u64 = 100_000;
/// The cgroups that a scope can include, and those that it can exclude.
pub const MAX_CGROUPS: u32 = 16;
/// The users that a scope can name.
pub const MAX_USERS: u32 = 4096;
/// The programs that can be known to use no BLAS.
pub const MAX_PLAIN: u32 = 4096;
/// The start of a window, which stands for the time that the hot probes rested.
pub const GLIMPSE_NS: u64 = 1000;

/// A smaller matrix is never kept on a GPU, so nobody asks whether it repeats.
pub const LEAST_KEPT_BYTES: u64 = 1 << 20;
/// Repeats are counted up to this.
pub const MOST_REPEATS: u32 = 15;
/// A matrix that has not been read for this long would no longer be on the GPU.
pub const KEPT_NS: u64 = 5_000_000_000;

/// What a probe is for. It travels in the probe's cookie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Site {
    /// The process.
    pub slot: u16,
    /// The file's number in the process times [`MAX_LAYOUTS`], plus the layout's number.
    pub function: u16,
    /// The probe counts only while this is the file's generation, or if it is hot, the window.
    pub generation: u16,
    /// One of the constants below.
    pub role: u8,
    /// 1 if the probe rests between windows.
    pub hot: u8,
}

impl Site {
    /// A function's first instruction.
    pub const ENTRY: u8 = 0;
    /// One of its `ret` instructions.
    pub const EXIT: u8 = 1;
    /// A `ret` of code that it jumps to, and that others may call.
    pub const SHARED_EXIT: u8 = 2;
    /// The hook that the dynamic loader calls for debuggers.
    pub const LOADER: u8 = 3;
    /// The entry of an error handler, which may leave by an exception or `longjmp`.
    pub const HANDLER: u8 = 4;
    /// One of that handler's `ret` instructions.
    pub const HANDLER_EXIT: u8 = 5;

    /// The site as a cookie.
    pub const fn cookie(self) -> u64 {
        self.slot as u64
            | (self.function as u64) << 16
            | (self.generation as u64) << 32
            | (self.role as u64) << 48
            | (self.hot as u64) << 56
    }

    /// What names its function in the map of those that have become hot.
    pub const fn resting_key(self) -> u32 {
        self.cookie() as u32
    }

    /// The inverse of [`Site::cookie`].
    pub const fn from_cookie(cookie: u64) -> Self {
        Self {
            slot: cookie as u16,
            function: (cookie >> 16) as u16,
            generation: (cookie >> 32) as u16,
            role: (cookie >> 48) as u8,
            hot: (cookie >> 56) as u8 & 1,
        }
    }
}

/// The file's number in a [`Site::function`].
pub const fn file_of(function: u16) -> usize {
    function as usize / MAX_LAYOUTS as usize
}

/// The layout's number in a [`Site::function`].
pub const fn layout_of(function: u16) -> u32 {
    function as u32 % MAX_LAYOUTS
}

/// Where a function has the arguments that matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Layout {
    /// The same for all forms of a routine.
    pub routine: u16,
    /// A bit for each place, which is set if the argument there is passed by address.
    pub by_address: u16,
    /// The places among the integer arguments of four flags, four sizes, three workspace lengths,
    /// a count of groups and two matrices that are only read; or [`Layout::ABSENT`].
    pub places: [u8; Self::ARGS],
    /// 1 if integers have 64 bits.
    pub wide: u16,
    /// For each of those matrices, the sizes whose product is its entries or fewer. They count from `m`
    /// to `k`, and [`Layout::LESSER`].
    pub extents: [[u8; 2]; 2],
    /// The size of an entry.
    pub entry_bytes: u16,
}

impl Layout {
    /// The number of places.
    pub const ARGS: usize = 14;
    /// The first place of a size.
    pub const SIZES: usize = 4;
    /// The first place of a workspace length.
    pub const WORK: usize = 8;
    /// The place of a batch's count of groups.
    pub const GROUPS: usize = 11;
    /// The first place of a matrix.
    pub const OPERANDS: usize = 12;
    /// The extent that is the lesser of `m` and `n`.
    pub const LESSER: u8 = 3;
    /// What a call with several groups has as its last flag.
    pub const SEVERAL_GROUPS: u8 = 1;
    /// The place of an argument that the function does not have.
    pub const ABSENT: u8 = u8::MAX;
}

/// What calls must have in common to be added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Key {
    /// The return address.
    pub caller: u64,
    /// `m`, `n`, `k` and the products in a batch, sign-extended.
    pub sizes: [u64; 4],
    /// For each matrix that is only read, how many calls before have found it the same.
    pub repeats: [u32; 2],
    /// The calling thread.
    pub tid: u32,
    /// Letters, or CBLAS enumerations.
    pub flags: [u8; 4],
    /// [`Site::slot`].
    pub slot: u16,
    /// [`Site::function`].
    pub function: u16,
    /// See [`Globals::epoch_shift`]. The kernel leaves the sums of past epochs alone.
    pub epoch: u16,
    /// How many traced calls this one is inside.
    pub depth: u8,
    /// [`Site::hot`].
    pub hot: u8,
}

/// A rough measure of a call's work that needs no knowledge of its routine.
pub fn volume(sizes: [u64; 4]) -> u64 {
    let side = |size: u64| size.clamp(1, 1 << 20);
    (side(sizes[0]) * side(sizes[1]) * side(sizes[2])).min(1 << 43) * side(sizes[3])
}

/// Sums over calls.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Tally {
    /// When the first began.
    pub start_ns: u64,
    /// How many there were.
    pub count: u64,
    /// Their time, less the probes' own.
    pub total_ns: u64,
    /// The time of unseen calls that they stand for.
    pub extra_ns: u64,
    /// The variance of `extra_ns`, in square microseconds.
    pub variance: u64,
}

/// A message in the ring buffer of calls.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Event {
    /// One of the constants below.
    pub kind: u64,
    /// The call.
    pub key: Key,
    /// Its times.
    pub tally: Tally,
}

impl Event {
    /// A call from entry to exit.
    pub const WHOLE: u64 = 0;
    /// A call whose exit was not seen, up to when it was last known to be running.
    pub const NO_EXIT: u64 = 1;
    /// An exit at `start_ns + total_ns` whose entry was not seen. Only a hot one has a length.
    pub const NO_ENTRY: u64 = 2;
    /// A CPU sample at the address `caller`, with `depth` 1 if the thread is in a traced call.
    pub const SAMPLE: u64 = 3;
}

/// An open call.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Frame {
    /// The call.
    pub key: Key,
    /// The stack pointer at entry, which it has again at each exit.
    pub sp: u64,
    /// When it began.
    pub start_ns: u64,
    /// The same on the thread's own clock, which stands still during probes.
    pub own_start_ns: u64,
    /// The window that it began in, if it is hot.
    pub window: u32,
    /// One of the constants below.
    pub state: u32,
    /// The arguments that [`Layout::places`] names.
    pub args: [u64; Layout::ARGS],
}

impl Frame {
    /// Its key is complete.
    pub const READ: u32 = 0;
    /// Its arguments were not in memory at entry, and are read again at exit.
    pub const UNREAD: u32 = 1;
    /// A workspace query, or the second half of a forwarded call. It makes no row.
    pub const SILENT: u32 = 2;
}

/// A thread that has hit a probe.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Thread {
    /// Its id.
    pub tid: u32,
    /// [`Site::slot`].
    pub slot: u32,
    /// How many of `frames` are open.
    pub open: u64,
    /// When it last hit a probe.
    pub hit_ns: u64,
    /// What that hit will have cost by the next.
    pub owed_ns: u64,
    /// Its own clock, at that hit.
    pub own_ns: u64,
    /// When its open calls were last known to be running.
    pub alive_ns: u64,
    /// The latest window that it has seen.
    pub window: u64,
    /// When that opened, on its own clock.
    pub own_opened_ns: u64,
    /// The stack pointer at its last hit, if that was an exit in the same window.
    pub exit_sp: u64,
    /// 1 if its open calls have entered an error handler that has not returned.
    pub failing: u64,
    /// Outermost first.
    pub frames: [Frame; MAX_FRAMES],
}

/// How the recorder steers the probes of one process. Pairs are indexed by [`Site::hot`].
#[repr(C)]
pub struct Control<W> {
    /// The window in which hot probes count, or 0 while they rest.
    pub window: W,
    /// When it opened.
    pub opened_ns: W,
    /// How many nanoseconds each one of its glimpse stands for.
    pub gain: W,
    /// Hot calls of a smaller [`volume`] are passed over. The first that is not sets this to 0
    /// and raises the alarm.
    pub min_volume: W,
    /// What the probes have cost.
    pub spent_ns: [W; 2],
    /// The cost at which the kernel raises the alarm, and lifts the limit.
    pub limit_ns: [W; 2],
    /// For each file, the generation of probes that counts, or 0.
    pub generations: [W; MAX_FILES],
    /// How often probes that are not hot were hit.
    pub hits: W,
    /// The CPU on which a hot probe was last hit.
    pub cpu: W,
    /// The functions of the latest hits of probes that are not hot, in a ring.
    pub recent: [W; 64],
}

/// Byte offsets in the running kernel's structures.
#[repr(C)]
#[allow(missing_docs, reason = "each is named for its structure and member")]
pub struct Offsets<W> {
    pub task_thread_pid: W,
    pub task_group_leader: W,
    pub task_signal: W,
    pub task_mm: W,
    pub task_runtime: W,
    pub pid_level: W,
    pub pid_numbers: W,
    pub signal_live: W,
    pub signal_runtime: W,
    pub mm_exec_vm: W,
    pub mm_step_area: W,
    pub mm_exe_file: W,
    pub file_inode: W,
    pub inode_number: W,
    pub inode_size: W,
}

/// Which processes are followed for where they are, and not for whom they descend from.
#[repr(C)]
pub struct Scope<W> {
    /// One of the constants below.
    pub mode: W,
    /// How many cgroups are included, from place 0 of their map. With none, all are.
    pub included_cgroups: W,
    /// How many are excluded, from place [`MAX_CGROUPS`].
    pub excluded_cgroups: W,
    /// 1 if a user that the map of users lacks is inside. The map says 1 or 0 of the others.
    pub other_users: W,
}

impl Scope<()> {
    /// There is no scope.
    pub const NONE: u64 = 0;
    /// What calls `exec` inside is followed, with its descendants wherever they go.
    pub const JOINING: u64 = 1;
    /// Whatever runs inside is followed, and nothing else.
    pub const STRICT: u64 = 2;
}

/// Settings and counters.
#[repr(C)]
pub struct Globals<W> {
    /// Where things are in the kernel.
    pub offsets: Offsets<W>,
    /// How deep the recorder's PID namespace is nested.
    pub home_level: W,
    /// That namespace's address.
    pub home_namespace: W,
    /// The cost of probes from an entry to the next hit, and from an exit to the next hit.
    pub cost_ns: [W; 2],
    /// The cost of one hit of a hardware breakpoint, or 0 until one is needed.
    pub breakpoint_ns: W,
    /// The recorder is woken when this much waits in the ring buffer of calls.
    pub wake_bytes: W,
    /// How long a thread waits for the recorder to begin pausing it, or 0.
    pub pause_timeout_ns: W,
    /// The growth of a process's code, in pages, from which loading a library is paused for.
    pub pause_pages: W,
    /// 1 while forks end so soon that they are [`Followed::YOUNG`].
    pub forks_are_brief: W,
    /// 1 if new processes are [`Followed::UNWATCHED`], and no loader is probed.
    pub samples_first: W,
    /// Which processes are followed.
    pub scope: Scope<W>,
    /// Calls shorter than this are added up in the kernel.
    pub summed_below_ns: W,
    /// The kernel's clock, shifted right by this, numbers the periods in which they are.
    pub epoch_shift: W,
    /// The CPU time that processes have used while [`Followed::UNWATCHED`].
    pub unwatched_cpu_ns: W,
    /// Calls that found the ring buffer full.
    pub buffer_full: W,
    /// Calls whose arguments could not be read.
    pub unreadable: W,
    /// Calls beyond [`MAX_FRAMES`].
    pub too_deep: W,
    /// Calls of threads that found the table full.
    pub table_full: W,
    /// CPU samples that found the ring buffer full.
    pub lost_samples: W,
    /// Processes that found the table full.
    pub lost_processes: W,
}

/// A process that is followed, with or without a BLAS library.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Followed {
    /// Its slot, or [`NO_SLOT`].
    pub slot: u64,
    /// The size of its code when the loader last reported, or beyond which it is looked at again.
    pub code_pages: u64,
    /// One of the constants below.
    pub state: u64,
    /// For how many more CPU samples it stays [`YOUNG`](Self::YOUNG).
    pub samples_left: u64,
}

impl Followed {
    /// The recorder hears of every change to it.
    pub const WATCHED: u64 = 0;
    /// It is not expected to use BLAS. The recorder hears of it only if its code grows.
    pub const UNWATCHED: u64 = 1;
    /// The recorder has turned it down, until it calls `exec`.
    pub const IGNORED: u64 = 2;
    /// It is not worth a look yet, and is unwatched once it has no samples left.
    pub const YOUNG: u64 = 3;

    /// A process that the recorder has not looked at yet.
    pub const NEW: Self = Self::new(Self::WATCHED, 0);

    /// A process with no slot.
    pub const fn new(state: u64, code_pages: u64) -> Self {
        Self {
            slot: NO_SLOT,
            code_pages,
            state,
            samples_left: 0,
        }
    }

    /// A process that the recorder hears of after so many CPU samples. It then becomes unwatched with
    /// `code_pages` at 0, so its next sample finds that its code has grown.
    pub const fn after_samples(samples_left: u64) -> Self {
        let state = if samples_left > 0 {
            Self::YOUNG
        } else {
            Self::UNWATCHED
        };
        Self {
            samples_left,
            ..Self::new(state, 0)
        }
    }
}

/// A message in the ring buffer of changes to processes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Notice {
    /// One of the constants below.
    pub kind: u32,
    /// The process.
    pub pid: u32,
    /// For a fork, its parent.
    pub parent: u32,
    /// The thread that is waiting to be paused, or 0. It is a key of the map of waits.
    pub waiting: u32,
    /// When it happened.
    pub time_ns: u64,
    /// For an exit, the process's CPU time.
    pub cpu_ns: u64,
    /// Stands for its executable, as a key of the map of programs that use no BLAS.
    pub program: u64,
    /// The size of its code.
    pub code_pages: u64,
}

impl Notice {
    /// A new process with memory of its own.
    pub const FORK: u32 = 0;
    /// A process that is not watched has been seen running, with more code than was expected.
    pub const GROWN: u32 = 1;
    /// A new program.
    pub const EXEC: u32 = 2;
    /// The dynamic loader has mapped or unmapped code.
    pub const LOAD: u32 = 3;
    /// The last thread has ended, or the process has left a strict scope.
    pub const EXIT: u32 = 4;
}

/// The value in the map of waits once the recorder has begun to pause the thread.
pub const WAIT_CLAIMED: u32 = 1;
