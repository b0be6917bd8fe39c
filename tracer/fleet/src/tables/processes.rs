//! The table `processes`: the estimate for each process, as if it had been traced alone.

use gpu_offload_estimate::Appraisal;
use gpu_offload_format::Process;

use super::column::Row;
use super::column::Value::{self, Bool, Float, Int, Text, Time};
use crate::trace::stop_ns;

pub struct ProcessRow {
    pub process_id: String,
    pub host: String,
    /// With its times cut to the period.
    pub facts: Process,
    pub calls: f64,
    pub appraisal: Appraisal,
}

impl ProcessRow {
    /// `gpu-offload run` leaves a process alone unless offloading pays.
    fn if_it_pays(&self, seconds: impl Fn(&Appraisal) -> f64) -> f64 {
        if self.appraisal.pays {
            seconds(&self.appraisal)
        } else {
            0.0
        }
    }

    fn predicted_stop_ns(&self) -> i64 {
        let predicted_ns = self.appraisal.predicted_wall_s * 1e9;
        stop_ns(self.facts.start_ns, predicted_ns as u64)
    }
}

impl Row for ProcessRow {
    #[rustfmt::skip]
    fn columns() -> Vec<(&'static str, Value<Self>)> {
        vec![
            ("process_id", Text(|r| &r.process_id)),
            ("host", Text(|r| &r.host)),
            ("user", Text(|r| &r.facts.user)),
            ("job", Text(|r| &r.facts.job)),
            ("container", Text(|r| &r.facts.container)),
            ("cgroup", Text(|r| &r.facts.cgroup)),
            ("pid", Int(|r| r.facts.pid.into())),
            ("program", Text(|r| &r.facts.program)),
            ("script", Text(|r| r.facts.script.as_deref().unwrap_or_default())),
            ("command_hash", Text(|r| &r.facts.command_hash)),
            ("forked", Bool(|r| r.facts.forked)),
            ("start", Time(|r| r.facts.start_ns)),
            ("stop", Time(|r| stop_ns(r.facts.start_ns, r.facts.wall_ns))),
            ("calls", Int(|r| r.calls.round() as u64)),
            ("wall_s", Float(|r| r.appraisal.wall_s)),
            ("calls_s", Float(|r| r.appraisal.spent.calls_s)),
            ("offloadable_s", Float(|r| r.appraisal.spent.offloadable_s)),
            ("unreachable_s", Float(|r| r.appraisal.spent.unreachable_s)),
            ("unattributed_s", Float(|r| r.appraisal.spent.unattributed_s)),
            ("verdict", Text(|r| r.appraisal.verdict.key())),
            ("pays", Bool(|r| r.appraisal.pays)),
            ("predicted_wall_s", Float(|r| r.appraisal.predicted_wall_s)),
            ("predicted_stop", Time(Self::predicted_stop_ns)),
            ("startup_s", Float(|r| r.appraisal.startup_s)),
            ("saving_s", Float(|r| r.if_it_pays(|it| it.wall_s - it.predicted_wall_s))),
            ("gpu_held_s", Float(|r| r.if_it_pays(|it| it.predicted_wall_s))),
            ("gpu_busy_s", Float(|r| r.if_it_pays(|it| it.gpu_s.min(it.predicted_wall_s)))),
            ("slow_library", Text(|r| match &r.appraisal.slow_library {
                Some((path, _)) if path.is_empty() => "unknown",
                Some((path, _)) => path,
                None => "",
            })),
            ("slow_flops", Float(|r| r.appraisal.slow_library.as_ref().map_or(0.0, |it| it.1))),
        ]
    }
}
