//! The table `calls`: the rows of the traces.

use std::sync::LazyLock;

use gpu_offload_common::Routine;
use gpu_offload_format::{Call, Process, Summary};

use super::column::Row;
use super::column::Value::{self, Bool, Float, Int, Text, Time};

/// By [`Routine::index`].
static ROUTINES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let name = |index| Routine::from_index(index).map(|routine| routine.to_string());
    let names = (0..Routine::INDEXES).map(name);
    names.map(Option::unwrap_or_default).collect()
});

pub struct CallRow<'a> {
    pub call: &'a Call,
    pub file: &'a str,
    pub summary: &'a Summary,
    /// Of the summary's processes.
    pub process_ids: &'a [String],
}

impl CallRow<'_> {
    fn process(&self) -> &Process {
        &self.summary.processes[self.call.process as usize]
    }
}

impl Row for CallRow<'_> {
    #[rustfmt::skip]
    fn columns() -> Vec<(&'static str, Value<Self>)> {
        vec![
            ("start", Time(|r| r.call.start_ns)),
            ("duration_ns", Int(|r| r.call.duration_ns)),
            ("count", Int(|r| r.call.count)),
            ("pid", Int(|r| r.process().pid.into())),
            ("tid", Int(|r| r.call.tid.into())),
            ("routine", Text(|r| &ROUTINES[r.call.shape.routine.index()])),
            ("m", Int(|r| r.call.shape.m)),
            ("n", Int(|r| r.call.shape.n)),
            ("k", Int(|r| r.call.shape.k)),
            ("batch", Int(|r| r.call.shape.batch)),
            ("a_repeats", Int(|r| r.call.repeats[0].into())),
            ("b_repeats", Int(|r| r.call.repeats[1].into())),
            ("depth", Int(|r| r.call.depth.into())),
            ("flags", Text(|r| str::from_utf8(r.call.shape.letters()).unwrap_or_default())),
            ("library", Text(|r| &r.summary.libraries[r.call.library as usize].path)),
            ("preloadable", Bool(|r| r.call.reach.is_reached())),
            ("reach", Text(|r| r.call.reach.key())),
            ("cut", Text(|r| r.call.cut.key())),
            ("weight", Float(|r| r.call.weight)),
            ("error_ns", Int(|r| r.call.error_ns)),
            ("program", Text(|r| &r.process().program)),
            ("script", Text(|r| r.process().script.as_deref().unwrap_or_default())),
            ("command_hash", Text(|r| &r.process().command_hash)),
            ("ppid", Int(|r| r.process().ppid.into())),
            ("forked", Bool(|r| r.process().forked)),
            ("cpus", Float(|r| r.process().cpus)),
            ("process_start", Time(|r| r.process().start_ns)),
            ("host", Text(|r| &r.summary.host)),
            ("user", Text(|r| &r.process().user)),
            ("cgroup", Text(|r| &r.process().cgroup)),
            ("container", Text(|r| &r.process().container)),
            ("job", Text(|r| &r.process().job)),
            ("process_id", Text(|r| &r.process_ids[r.call.process as usize])),
            ("file", Text(|r| r.file)),
        ]
    }
}
