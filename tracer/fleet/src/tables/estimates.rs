//! The tables `processes` and `jobs`: the estimate for each process alone, and for each job on each of its hosts.

use std::sync::Arc;

use gpu_offload_estimate::{Appraisal, Appraiser, Workload};
use gpu_offload_format::Process;

use super::column::Row;
use super::column::Value::{self, Bool, Float, Int, Text, Time};
use crate::trace::stop_ns;

/// The kinds of GPU that are asked about.
pub struct Appraisers {
    /// Each with its name.
    pub kinds: Vec<(Arc<str>, Appraiser)>,
    pub gpu_per_rank: bool,
}

/// A process, or the part of a job that is on one host.
pub struct Subject {
    pub host: String,
    /// These two are of the process that spends most time in BLAS.
    pub process_id: String,
    pub facts: Process,
    /// Its first and last instant in the period.
    pub span: [i64; 2],
    pub processes: u64,
    /// The number of its calls: the estimate, lower bound and upper bound.
    pub calls: [f64; 3],
    pub is_sampled: bool,
}

pub struct EstimateRow {
    of: Arc<Subject>,
    /// The place and name of the kind of GPU.
    gpu: (u64, Arc<str>),
    appraisal: Appraisal,
}

impl Appraisers {
    pub fn rows(&self, subject: &Arc<Subject>, workload: Workload) -> Vec<EstimateRow> {
        let workload = if self.gpu_per_rank {
            workload.with_gpu_per_rank()
        } else {
            workload
        };
        let row = |(place, (name, appraiser)): (_, &(Arc<str>, Appraiser))| EstimateRow {
            of: Arc::clone(subject),
            gpu: (place, Arc::clone(name)),
            appraisal: appraiser.appraise(&workload),
        };
        (0..).zip(&self.kinds).map(row).collect()
    }
}

impl EstimateRow {
    /// `gpu-offload run` leaves a job alone unless offloading pays.
    fn if_it_pays(&self, figure: impl Fn(&Appraisal) -> f64) -> f64 {
        if self.appraisal.pays {
            figure(&self.appraisal)
        } else {
            0.0
        }
    }

    fn saving_s(&self, predicted_s: fn(&Appraisal) -> f64) -> f64 {
        self.if_it_pays(|it| it.wall_s - it.starved_s - predicted_s(it))
    }

    /// The cores that it keeps busy on average.
    fn cores(&self) -> f64 {
        let Appraisal {
            cpu_s,
            wall_s,
            idle_s,
            starved_s,
            baseline,
            ..
        } = &self.appraisal;
        Some(cpu_s / (wall_s - idle_s - starved_s))
            .filter(|it| it.is_normal())
            .unwrap_or(baseline.threads.into())
    }
}

impl Row for EstimateRow {
    #[rustfmt::skip]
    fn columns() -> Vec<(&'static str, Value<Self>)> {
        vec![
            ("process_id", Text(|r| &r.of.process_id)),
            ("host", Text(|r| &r.of.host)),
            ("user", Text(|r| &r.of.facts.user)),
            ("job", Text(|r| &r.of.facts.job)),
            ("container", Text(|r| &r.of.facts.container)),
            ("cgroup", Text(|r| &r.of.facts.cgroup)),
            ("pid", Int(|r| r.of.facts.pid.into())),
            ("program", Text(|r| &r.of.facts.program)),
            ("script", Text(|r| {
                let Process { main_script, script, .. } = &r.of.facts;
                main_script.as_ref().or(script.as_ref()).map_or("", String::as_str)
            })),
            ("command_hash", Text(|r| &r.of.facts.command_hash)),
            ("forked", Bool(|r| r.of.facts.forked)),
            ("start", Time(|r| r.of.span[0])),
            ("stop", Time(|r| r.of.span[1])),
            ("calls", Int(|r| r.of.calls[0].round() as u64)),
            ("wall_s", Float(|r| r.appraisal.wall_s)),
            ("calls_s", Float(|r| r.appraisal.spent.calls_s)),
            ("offloadable_s", Float(|r| r.appraisal.spent.offloadable_s)),
            ("unreachable_s", Float(|r| r.appraisal.spent.unreachable_s)),
            ("unattributed_s", Float(|r| r.appraisal.spent.unattributed_s)),
            ("verdict", Text(|r| r.appraisal.verdict.key())),
            ("pays", Bool(|r| r.appraisal.pays)),
            ("predicted_wall_s", Float(|r| r.appraisal.predicted_wall_s)),
            ("predicted_stop", Time(|r| stop_ns(r.of.span[0], (r.appraisal.predicted_wall_s * 1e9) as u64))),
            ("startup_s", Float(|r| r.appraisal.startup_s)),
            ("saving_s", Float(|r| r.saving_s(|it| it.predicted_wall_s))),
            ("gpu_held_s", Float(|r| r.if_it_pays(|it| it.gpus as f64 * it.predicted_wall_s))),
            ("gpu_busy_s", Float(|r| r.if_it_pays(|it| it.gpu_s.min(it.gpus as f64 * it.predicted_wall_s)))),
            ("slow_library", Text(|r| match r.appraisal.baseline.slow_library() {
                Some(it) if it.path.is_empty() => "unknown",
                Some(it) => &it.path,
                None => "",
            })),
            ("slow_flops", Float(|r| r.appraisal.baseline.slow_library().and_then(|it| it.core_flops).unwrap_or(0.0))),
            ("gpu", Text(|r| &r.gpu.1)),
            ("gpu_number", Int(|r| r.gpu.0)),
            ("gpus", Int(|r| r.appraisal.gpus as u64)),
            ("gpu_memory_bytes", Float(|r| r.if_it_pays(|it| it.gpu_memory_bytes))),
            ("process_count", Int(|r| r.of.processes)),
            ("calls_min", Int(|r| r.of.calls[1].round() as u64)),
            ("calls_max", Int(|r| r.of.calls[2].round() as u64)),
            ("sampled", Bool(|r| r.of.is_sampled)),
            ("cores", Float(Self::cores)),
            ("idle_s", Float(|r| r.appraisal.idle_s)),
            ("starved_s", Float(|r| r.appraisal.starved_s)),
            ("least_saving_s", Float(|r| r.saving_s(|it| it.predicted_range.high_s))),
            ("most_saving_s", Float(|r| r.saving_s(|it| it.predicted_range.low_s))),
            ("free_saving_s", Float(|r| {
                (r.appraisal.wall_s - r.appraisal.starved_s - r.appraisal.baseline.best_cpu_wall_s).max(0.0)
            })),
            ("reason", Text(|r| r.appraisal.why_not)),
        ]
    }
}
