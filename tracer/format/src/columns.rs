//! The columns: their names and types, and where each takes its values from.

use crate::{Call, Library, Process, Summary, VERSION};

/// A call with the parts of the summary that its row repeats.
pub(crate) struct Row<'a> {
    pub call: &'a Call,
    pub routine: &'a str,
    pub process: &'a Process,
    pub process_id: &'a str,
    pub library: &'a Library,
    pub summary: &'a Summary,
}

/// A column's type, and its value in a row.
#[derive(Clone, Copy)]
pub(crate) enum Value {
    /// Nanoseconds of Unix time, stored as microseconds because Spark reads nothing finer.
    Time(fn(&Row) -> i64),
    Int(fn(&Row) -> u64),
    Float(fn(&Row) -> f64),
    Bool(fn(&Row) -> bool),
    Text(for<'a> fn(&Row<'a>) -> &'a str),
}

macro_rules! columns {
    ($($id:ident $name:literal $kind:ident $get:expr;)+) => {
        /// A column of a trace.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Column {
            $($id,)+
        }

        impl Column {
            pub const ALL: &[Self] = &[$(Self::$id,)+];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$id => $name,)+
                }
            }

            pub const fn value(self) -> Value {
                match self {
                    $(Self::$id => Value::$kind($get),)+
                }
            }
        }
    };
}

columns! {
    Start "start" Time |r| r.call.start_ns;
    Duration "duration_ns" Int |r| r.call.duration_ns;
    Count "count" Int |r| r.call.count;
    Pid "pid" Int |r| r.process.pid.into();
    Tid "tid" Int |r| r.call.tid.into();
    Routine "routine" Text |r| r.routine;
    M "m" Int |r| r.call.shape.m;
    N "n" Int |r| r.call.shape.n;
    K "k" Int |r| r.call.shape.k;
    Depth "depth" Int |r| r.call.depth.into();
    Flags "flags" Text |r| str::from_utf8(r.call.shape.letters()).unwrap_or_default();
    Library "library" Text |r| &r.library.path;
    Preloadable "preloadable" Bool |r| r.call.reach.is_reached();
    Reach "reach" Text |r| r.call.reach.key();
    Cut "cut" Text |r| r.call.cut.key();
    Weight "weight" Float |r| r.call.weight;
    Error "error_ns" Int |r| r.call.error_ns;
    Program "program" Text |r| &r.process.program;
    Script "script" Text |r| r.process.script.as_deref().unwrap_or_default();
    CommandHash "command_hash" Text |r| &r.process.command_hash;
    Ppid "ppid" Int |r| r.process.ppid.into();
    Forked "forked" Bool |r| r.process.forked;
    Cpus "cpus" Float |r| r.process.cpus;
    ProcessStart "process_start" Time |r| r.process.start_ns;
    ProcessWall "process_wall_ns" Int |r| r.process.wall_ns;
    ProcessCpu "process_cpu_ns" Int |r| r.process.cpu_ns.saturating_add(r.process.earlier_cpu_ns);
    Unattributed "process_unattributed_ns" Int |r| {
        r.process.unattributed_ns.saturating_add(r.process.earlier_unattributed_ns)
    };
    TraceStart "trace_start" Time |r| r.summary.start_ns;
    TraceWall "trace_wall_ns" Int |r| r.summary.wall_ns;
    LostCalls "trace_lost_calls" Int |r| r.summary.lost.calls();
    Version "format_version" Int |_| VERSION.into();
    Host "host" Text |r| &r.summary.host;
    User "user" Text |r| &r.process.user;
    Cgroup "cgroup" Text |r| &r.process.cgroup;
    Container "container" Text |r| &r.process.container;
    Job "job" Text |r| &r.process.job;
    ProcessId "process_id" Text |r| r.process_id;
    CallsMin "calls_min" Float |r| r.call.count_range(r.summary.resolution_ns)[0];
    CallsMax "calls_max" Float |r| r.call.count_range(r.summary.resolution_ns)[1];
    Batch "batch" Int |r| r.call.shape.batch;
    SawStart "saw_start" Bool |r| r.process.saw_start;
    SawExit "saw_exit" Bool |r| r.process.saw_exit;
    Threads "threads" Int |r| r.process.threads.into();
    TraceSource "trace_source" Text |r| r.summary.source.key();
    TracePaused "trace_paused_ns" Int |r| r.summary.paused_ns;
    RepeatsA "a_repeats" Int |r| r.call.repeats[0].into();
    RepeatsB "b_repeats" Int |r| r.call.repeats[1].into();
    Group "process_group" Text |r| &r.process.group;
    Rank "rank" Int |r| r.process.rank.unwrap_or(0).into();
    IsRank "is_rank" Bool |r| r.process.rank.is_some();
    MainScript "main_script" Text |r| r.process.main_script.as_deref().unwrap_or_default();
    CpuModel "cpu_model" Text |r| &r.summary.cpu.model;
    VectorBits "cpu_vector_bits" Int |r| r.summary.cpu.vector_bits.into();
    CoreFlops "cpu_core_flops" Float |r| r.summary.cpu.core_flops;
    ThreadsPerCore "cpu_threads_per_core" Int |r| r.summary.cpu.threads_per_core.into();
    TraceCpus "trace_cpus" Float |r| r.summary.activity.cpus;
    TraceCpuIds "trace_cpu_ids" Text |r| &r.summary.activity.cpu_ids;
    TraceThreads "trace_threads" Int |r| r.summary.activity.threads.into();
    TraceRan "trace_ran_ns" Int |r| r.summary.activity.ran_ns;
    TraceQueued "trace_queued_ns" Int |r| r.summary.activity.queued_ns;
    TraceDenied "trace_denied_ns" Int |r| r.summary.activity.denied_ns;
    TraceStarved "trace_starved_ns" Int |r| r.summary.activity.starved_ns;
    TraceIdle "trace_idle_ns" Int |r| r.summary.activity.idle_ns;
    TraceCopy "trace_copy_ns" Int |r| r.summary.activity.copy_ns;
}

impl Column {
    /// The columns without which a file is no trace.
    pub const REQUIRED: &[Self] = Self::ALL.split_at(Self::Depth as usize + 1).0;
}
