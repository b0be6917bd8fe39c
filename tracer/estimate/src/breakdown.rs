//! The traced time, in parts that add up to it.

use gpu_offload_common::Reason;
use gpu_offload_format::{Work, WorkKind};
use serde::Serialize;

use crate::replay::Fate;
use crate::routines::obstacle;
use crate::spent::Spent;
use crate::workload::{Call, Cover, Kind, Workload};

/// One of them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Part {
    /// What it is, in words.
    pub name: String,
    /// `gpu`, `cpu`, `other_blas`, `own`, `kernel` or `waiting`.
    pub kind: &'static str,
    /// Its time. Threads that run at once share theirs.
    pub seconds: f64,
}

/// Adds up a replay's rows, which come by their starts.
pub(crate) struct Parts<'a> {
    kinds: &'a [Kind],
    cover: Cover,
    moved_s: f64,
    /// By [`Reason`].
    kept_s: [f64; Reason::ALL.len()],
    /// By kind, for calls that are never routed.
    unrouted_s: Vec<f64>,
}

impl<'a> Parts<'a> {
    pub fn new(kinds: &'a [Kind]) -> Self {
        Self {
            kinds,
            cover: Cover::default(),
            moved_s: 0.0,
            kept_s: [0.0; Reason::ALL.len()],
            unrouted_s: vec![0.0; kinds.len()],
        }
    }

    pub fn add(&mut self, call: &Call, fate: Fate) {
        *match fate {
            Fate::Gpu { .. } => &mut self.moved_s,
            Fate::Cpu(reason) => &mut self.kept_s[reason as usize],
            Fate::Unrouted => &mut self.unrouted_s[call.kind as usize],
        } += call.end_s() - self.cover.add(call.start_s, call.end_s());
    }

    /// The parts, longest first.
    pub fn finish(&self, workload: &Workload, spent: &Spent) -> Vec<Part> {
        let mut parts = Vec::<Part>::new();
        let mut add =
            |kind, name: String, seconds: f64| match parts.iter_mut().find(|it| it.name == name) {
                Some(part) => part.seconds += seconds,
                None => parts.extend((seconds > 0.0).then_some(Part {
                    name,
                    kind,
                    seconds,
                })),
            };
        let (wall_s, calls_s) = (workload.wall_s, self.cover.seconds.min(workload.wall_s));
        let mut outside = outside_calls(workload, spent, wall_s - calls_s);
        let known_s: f64 = outside.iter().map(|it| it.seconds).sum();
        // While one thread is in a call, others can be doing something else.
        let busy_s: f64 = workload.threads.iter().map(|it| it.busy_s).sum();
        let least_calls_s = calls_s.min(busy_s / workload.threads.len().max(1) as f64);
        let is_sampled = workload.traces.iter().any(|it| !it.summary.work.is_empty());
        let calls_s = if is_sampled {
            (wall_s - known_s).clamp(least_calls_s, calls_s)
        } else {
            calls_s
        };
        // Weighted rows can add up to more than the trace lasted, and so can samples.
        let scale = calls_s / self.cover.seconds;
        outside
            .iter_mut()
            .for_each(|it| it.seconds *= ((wall_s - calls_s) / known_s).min(1.0));
        add(
            "gpu",
            "calls that would move to the GPU".into(),
            scale * self.moved_s,
        );
        let kept = Reason::ALL
            .iter()
            .map(|it| (it.words(), self.kept_s[*it as usize]));
        let unrouted = self
            .kinds
            .iter()
            .map(|it| obstacle(it, None).1)
            .zip(self.unrouted_s.iter().copied());
        for (why, seconds) in kept.chain(unrouted).filter(|it| it.1 > 0.0) {
            add("cpu", format!("calls that stay: {why}"), scale * seconds);
        }

        let rest = if is_sampled {
            "all else, which no sample shows"
        } else {
            "all else, such as the program's own work"
        };
        add("own", rest.into(), wall_s - calls_s - known_s);
        outside
            .into_iter()
            .for_each(|it| add(it.kind, it.name, it.seconds));
        add(
            "waiting",
            "idle, and left out of the speed-up".into(),
            workload.idle_s,
        );
        add(
            "waiting",
            "waiting for CPUs that other programs had, and left out".into(),
            workload.starved_s,
        );
        parts.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        parts
    }
}

/// What is known of the `outside_s` in which no call was under way.
fn outside_calls(workload: &Workload, spent: &Spent, outside_s: f64) -> Vec<Part> {
    let part = |kind, name: &str, seconds| Part {
        kind,
        name: name.into(),
        seconds,
    };
    let work = workload.traces.iter().flat_map(|it| &it.summary.work);
    let scale = 1e-9 * workload.per_trace();
    let mut parts = Vec::from_iter(work.map(
        |Work {
             kind,
             name,
             wall_ns,
         }| {
            let (kind, name) = match kind {
                WorkKind::Sampled => (
                    "cpu",
                    "frequent calls that the tracer has undercounted".into(),
                ),
                WorkKind::Blas | WorkKind::Vector => {
                    ("other_blas", format!("other BLAS and LAPACK: {name}"))
                }
                WorkKind::Fft => ("own", format!("FFT in {name}")),
                WorkKind::Mpi => ("own", format!("MPI in {name}")),
                WorkKind::Own if name.starts_with("libgpu_offload_") => {
                    ("own", "the cost of measuring so many calls".into())
                }
                WorkKind::Own => ("own", format!("own work in {name}")),
                WorkKind::Kernel => ("kernel", "page faults and the kernel".into()),
            };
            part(kind, &name, scale * *wall_ns as f64)
        },
    ));
    let other_s = if parts.is_empty() {
        spent.sampled_s.min(outside_s)
    } else {
        0.0
    };
    parts.push(part(
        "other_blas",
        "other BLAS and LAPACK routines",
        other_s,
    ));
    let cpu_s: f64 = workload.processes.iter().map(|it| it.cpu_s()).sum();
    if workload.activity.ran_ns > 0 {
        let waiting_s = workload.activity.waiting_ns as f64 * 1e-9 - workload.paused_s;
        parts.push(part("waiting", "waiting", waiting_s.max(0.0)));
    } else if cpu_s > 0.0 {
        // Only the time in which no process can have had a core is surely waiting.
        let waiting_s = (workload.wall_s - cpu_s).clamp(0.0, outside_s - other_s);
        parts.push(part("waiting", "waiting, at the least", waiting_s));
    }
    parts
}
