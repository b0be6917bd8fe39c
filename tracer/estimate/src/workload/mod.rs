//! The calls of one or more traces, on one timeline and in little memory.

mod builder;
mod idleness;
mod kinds;
mod selection;
mod threads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use gpu_offload_common::Shape;
use gpu_offload_common::policy::LEAST_OPS;
use gpu_offload_format::{Activity, Cpu, Cut, Library, Reach, Source, Summary};

pub use builder::Builder;
pub use selection::Selection;

/// Calls that take at least this long are large enough for a GPU to matter.
pub(crate) const LONG_S: f64 = 1e-3;

/// How many rows are looked up by kind at a time. With many kinds their tables do not stay in the
/// cache, and only a loop that does nothing else can wait for several entries at once.
pub(crate) const BLOCK: usize = 128;

/// What programs asked of their BLAS and LAPACK, and when. Times are seconds from any origin.
#[derive(Debug, Default)]
pub struct Workload {
    /// The outermost calls, by start. Those of one thread do not overlap.
    pub(crate) calls: Vec<Call>,
    pub(crate) kinds: Vec<Kind>,
    /// By kind.
    pub(crate) totals: Vec<Total>,
    pub(crate) threads: Vec<Thread>,
    pub(crate) processes: Vec<Process>,
    pub(crate) traces: Vec<Trace>,
    pub(crate) libraries: Vec<Library>,
    pub(crate) cpu: Cpu,
    /// Of all the traces together.
    pub(crate) activity: Activity,
    /// Rows that were left out, since an earlier trace had them.
    pub(crate) repeated_rows: u64,
    pub(crate) start_s: f64,
    pub(crate) end_s: f64,
    /// The time in which the job worked, on a quiet machine. Gaps between traces are no part of it.
    pub(crate) wall_s: f64,
    /// What has been taken off that for the tracer's pauses.
    pub(crate) paused_s: f64,
    /// The same for the time in which the job slept, and for what it lost to other programs.
    pub(crate) idle_s: f64,
    pub(crate) starved_s: f64,
    overlap: OnceLock<f64>,
}

/// A trace's row, weighted. With a `count` of zero it only marks that its thread is running.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub start_s: f64,
    pub seconds: f32,
    pub count: f32,
    pub kind: u32,
    pub thread: u32,
}

impl Call {
    pub fn end_s(&self) -> f64 {
        self.start_s + f64::from(self.seconds)
    }

    pub fn is_long(&self) -> bool {
        f64::from(self.seconds) >= LONG_S * f64::from(self.count)
    }
}

/// What calls have in common that are routed alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kind {
    pub shape: Shape,
    /// Of its operands.
    pub repeats: [u8; 2],
    pub reach: Reach,
    pub cut: Cut,
    /// A place among the workload's libraries, or beyond them if that is unknown.
    pub library: u16,
}

impl Kind {
    /// Whether the shim would see such a call, and enough is known of it to route it.
    pub fn is_routable(&self) -> bool {
        self.reach.is_reached() && self.cut != Cut::Start
    }

    /// Whether it would also learn from its time.
    pub fn is_timed(&self) -> bool {
        self.is_routable() && self.cut == Cut::None && self.shape.ops() >= LEAST_OPS
    }
}

/// All the calls of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Total {
    pub calls: f64,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Thread {
    pub process: usize,
    /// Whether it computes between its calls, rather than waiting for other threads.
    pub works: bool,
    /// The start of its first call and the end of its last.
    pub first_s: f64,
    pub last_s: f64,
    /// The time of its calls.
    pub busy_s: f64,
    /// How many of the trace's rows are its own.
    pub rows: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Process {
    pub facts: gpu_offload_format::Process,
    pub start_s: f64,
    pub end_s: f64,
    pub parent: Option<usize>,
    /// The place of its host among the workload's, and that of its GPU.
    pub host: usize,
    pub gpu: usize,
    /// How many of its threads made calls.
    pub callers: u32,
    /// The time of their calls, added up.
    pub calls_s: f64,
}

impl Process {
    /// [`Identity::program_key`](gpu_offload_common::command::Identity::program_key).
    pub fn key(&self) -> &str {
        self.facts.script.as_deref().unwrap_or(&self.facts.program)
    }

    pub fn is_python(&self) -> bool {
        self.facts.program.starts_with("python")
    }

    pub fn cpu_s(&self) -> f64 {
        self.facts.cpu_ns as f64 * 1e-9
    }

    /// Takes in another piece of the same process, earlier or later.
    fn join(&mut self, piece: &Self) {
        /// Each gives a total's value before it and its own share. So does the result.
        fn both(a: (u64, u64), b: (u64, u64)) -> (u64, u64) {
            let [after_a, after_b] = [a, b].map(|(before, share)| before.saturating_add(share));
            let before = a.0.min(b.0);
            (before, after_a.max(after_b) - before)
        }
        let (own, other) = (&mut self.facts, &piece.facts);
        (own.earlier_cpu_ns, own.cpu_ns) = both(
            (own.earlier_cpu_ns, own.cpu_ns),
            (other.earlier_cpu_ns, other.cpu_ns),
        );
        (own.earlier_unattributed_ns, own.unattributed_ns) = both(
            (own.earlier_unattributed_ns, own.unattributed_ns),
            (other.earlier_unattributed_ns, other.unattributed_ns),
        );
        own.threads = own.threads.max(other.threads);
        own.saw_start |= other.saw_start;
        own.saw_exit |= other.saw_exit;
        self.start_s = self.start_s.min(piece.start_s);
        self.end_s = self.end_s.max(piece.end_s);
    }
}

/// What one trace says of its own limits.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trace {
    /// Without its processes, which the workload holds.
    pub summary: Summary,
    /// The hashes of the commands that it was asked to watch.
    pub commands: Vec<String>,
    /// Rows of routines that this release does not know.
    pub unknown_rows: u64,
    /// Whether another tool rewrote it.
    pub rewritten: bool,
    /// Whether some rows lack their options.
    pub lacks_flags: bool,
    /// Whether some rows stand for calls that were not seen.
    pub sampled: bool,
    /// The variance of the time in calls that sampling causes.
    pub variance_s2: f64,
}

impl Workload {
    /// The time that was traced.
    pub(crate) fn traced_s(&self) -> f64 {
        self.wall_s + self.idle_s + self.starved_s
    }

    /// Gives each rank a GPU of its own, where each host had one. Where a trace does not say, a rank is a process
    /// that makes calls and is no child of another such.
    pub fn with_gpu_per_rank(mut self) -> Self {
        let has_ranks = self.processes.iter().any(|it| it.facts.rank.is_some());
        let owner = |mut place: usize| {
            for _ in 0..self.processes.len() {
                match self.processes[place]
                    .parent
                    .filter(|&it| self.processes[it].callers > 0)
                {
                    Some(parent) => place = parent,
                    None => break,
                }
            }
            self.processes[place].facts.pid
        };
        let ranks = self.processes.iter().enumerate().map(|(place, it)| {
            (
                it.host,
                if has_ranks {
                    it.facts.rank
                } else {
                    Some(owner(place))
                },
            )
        });
        let (ranks, mut gpus) = (Vec::from_iter(ranks), BTreeMap::new());
        for (process, rank) in self.processes.iter_mut().zip(ranks) {
            let next = gpus.len();
            process.gpu = *gpus.entry(rank).or_insert(next);
        }
        self
    }

    /// How many GPUs its calls would have.
    pub fn gpus(&self) -> usize {
        let callers = self.processes.iter().filter(|it| it.callers > 0);
        BTreeSet::from_iter(callers.map(|it| it.gpu)).len().max(1)
    }

    /// What turns a wall time that is added up over the traces into one of the job, whose ranks may each have a trace.
    pub(crate) fn per_trace(&self) -> f64 {
        let total_s: f64 = self
            .traces
            .iter()
            .map(|it| it.summary.wall_ns as f64 * 1e-9)
            .sum();
        ((self.traced_s() + self.paused_s) / total_s).min(1.0)
    }

    /// The hashes of the commands that were traced.
    pub fn commands(&self) -> BTreeSet<&str> {
        let hashes = self.traces.iter().flat_map(|trace| &trace.commands);
        hashes
            .map(String::as_str)
            .filter(|hash| !hash.is_empty())
            .collect()
    }

    /// Whether the work may have been yet to come: the recorder or the command did not finish well,
    /// calls found no room, or a running process made no call while it was watched.
    pub fn may_have_missed_the_work(&self) -> bool {
        let cut_off = self.processes.iter().any(|process| !process.facts.saw_exit);
        self.traces.iter().any(|Trace { summary, .. }| {
            let missed = match summary.source {
                Source::Attach => self.calls.is_empty(),
                Source::Command => cut_off,
                _ => false,
            };
            missed
                || summary.lost.buffer_full > 0
                || summary.command_unfinished
                || !summary.complete
        })
    }

    /// The process that a lone trace was attached to, if that was still running at its end.
    pub(crate) fn running_pid(&self) -> Option<u32> {
        let mut roots = self.processes.iter().filter(|it| it.parent.is_none());
        let (root, is_alone) = (roots.next()?, roots.next().is_none());
        let is_attached = matches!(&self.traces[..], [it] if it.summary.source == Source::Attach);
        (is_alone && is_attached && !root.facts.saw_exit).then_some(root.facts.pid)
    }

    /// Whether another tool has rewritten a trace, and so may have dropped calls.
    pub fn is_rewritten(&self) -> bool {
        self.traces.iter().any(|trace| trace.rewritten)
    }

    /// How many of the calls that the shim would time were under way at once, while any was.
    pub(crate) fn overlap(&self) -> f64 {
        *self.overlap.get_or_init(|| {
            let kinds = self.kinds.iter().zip(&self.totals);
            let timed = kinds.filter(|(kind, _)| kind.is_timed());
            let total_s: f64 = timed.map(|(_, total)| total.seconds).sum();
            match self.threads.len() {
                ..=1 => 1.0,
                _ => (total_s / self.covered_s(Kind::is_timed)).max(1.0),
            }
        })
    }

    /// The time during which at least one of the `chosen` calls was under way.
    pub(crate) fn covered_s(&self, chosen: impl Fn(&Kind) -> bool) -> f64 {
        let chosen = Vec::from_iter(self.kinds.iter().map(chosen));
        if !chosen.contains(&true) {
            return 0.0;
        }
        let mut cover = Cover::default();
        for call in &self.calls {
            if chosen[call.kind as usize] {
                cover.add(call.start_s, call.end_s());
            }
        }
        cover.seconds.min(self.wall_s)
    }
}

/// The union of stretches of time that come in the order of their starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cover {
    until_s: f64,
    pub seconds: f64,
}

impl Default for Cover {
    fn default() -> Self {
        Self {
            until_s: f64::NEG_INFINITY,
            seconds: 0.0,
        }
    }
}

impl Cover {
    /// Adds a stretch, and gives where its part that was not yet covered starts.
    pub fn add(&mut self, start_s: f64, end_s: f64) -> f64 {
        let fresh_s = start_s.max(self.until_s).min(end_s);
        self.seconds += end_s - fresh_s;
        self.until_s = self.until_s.max(end_s);
        fresh_s
    }
}
