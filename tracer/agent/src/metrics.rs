//! The agent's figures, in Prometheus's text format.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gpu_offload_common::Routine;
use gpu_offload_format::Lost;
use gpu_offload_procfs::process::{self, Status};
use gpu_offload_recorder::session::ledger::Total;
use gpu_offload_recorder::session::recording::Recording;
use prometheus::{Counter, CounterVec, Gauge, Opts, Registry, TextEncoder};

#[derive(Default)]
pub struct Figures {
    totals: BTreeMap<Routine, Total>,
    /// By cause, in earlier files and in the current one.
    lost: BTreeMap<&'static str, [u64; 2]>,
    processes: usize,
    probe_ns: u64,
    paused_ns: u64,
    pub delivered_files: u64,
    pub delivery_failures: u64,
    pub expired_files: u64,
    pub dropped_files: u64,
    pub spool_files: u64,
    pub spool_bytes: u64,
}

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Figures>>);

impl Metrics {
    pub fn lock(&self) -> MutexGuard<'_, Figures> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn causes(lost: &Lost) -> [(&'static str, u64); 10] {
    [
        ("buffer_full", lost.buffer_full),
        ("unreadable", lost.unreadable),
        ("invalid", lost.invalid),
        ("too_deep", lost.too_deep),
        ("table_full", lost.table_full),
        ("samples", lost.samples),
        ("skipped_files", lost.skipped_files),
        ("skipped_functions", lost.skipped_functions),
        ("skipped_processes", lost.skipped_processes),
        ("late_attachments", lost.late_attachments),
    ]
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

impl Figures {
    pub fn update(&mut self, recording: &Recording) {
        let tracees = &recording.tracees;
        // A total can be corrected downward, which would read as a restart.
        for (&routine, total) in &tracees.ledger.totals {
            let shown = self.totals.entry(routine).or_default();
            shown.calls = shown.calls.max(total.calls);
            shown.duration_ns = shown.duration_ns.max(total.duration_ns);
            shown.offloadable_ns = shown.offloadable_ns.max(total.offloadable_ns);
        }
        for (cause, count) in causes(&tracees.ledger.writer.summary.lost) {
            self.lost.entry(cause).or_default()[1] = count;
        }
        let members = tracees.members.values();
        self.processes = members.filter(|member| member.slot.is_some()).count();
        (self.probe_ns, self.paused_ns) = (tracees.spent_ns, recording.paused_ns);
    }

    /// Says that the trace's own counts of losses begin again.
    pub fn next_file(&mut self) {
        for counts in self.lost.values_mut() {
            *counts = [counts.iter().sum(), 0];
        }
    }

    pub fn render(&self) -> prometheus::Result<String> {
        let registry = Registry::new_custom(Some("gpu_offload".into()), None)?;
        let by_routine = |part: fn(&Total) -> f64| {
            Vec::from_iter(
                self.totals
                    .iter()
                    .map(|(it, total)| (it.to_string(), part(total))),
            )
        };
        let lost = self
            .lost
            .iter()
            .map(|(&cause, [earlier, current])| (cause.to_owned(), (earlier + current) as f64));
        #[rustfmt::skip]
        let labelled = [
            ("call_seconds_total", "Time in the calls that programs made.", "routine", by_routine(|it| it.duration_ns / 1e9)),
            ("calls_total", "Calls that programs made.", "routine", by_routine(|it| it.calls.round())),
            ("lost_events_total", "What is missing from the files.", "cause", lost.collect()),
        ];
        for (name, help, label, values) in labelled {
            let counters = CounterVec::new(Opts::new(name, help), &[label])?;
            values
                .into_iter()
                .for_each(|(word, value)| counters.with_label_values(&[word]).inc_by(value));
            registry.register(Box::new(counters))?;
        }
        let offloadable_ns: f64 = self.totals.values().map(|it| it.offloadable_ns).sum();
        let cpu_ns = process::cpu_ns(std::process::id()).unwrap_or(0);
        let resident =
            Status::of("self").map_or(0.0, |own| 1024.0 * f64::from(own.number("VmRSS")));
        #[rustfmt::skip]
        let plain = [
            ("offloadable_seconds_total", "Time in calls of 1 ms or more that a GPU could take.", offloadable_ns / 1e9),
            ("processes", "Processes with a BLAS library that are being traced.", self.processes as f64),
            ("probe_seconds_total", "Time that processes spent in probes.", seconds(self.probe_ns)),
            ("pause_seconds_total", "Time for which threads were paused.", seconds(self.paused_ns)),
            ("agent_cpu_seconds_total", "The agent's own CPU time.", seconds(cpu_ns)),
            ("agent_resident_bytes", "The agent's own memory.", resident),
            ("delivered_files_total", "Files that the store has taken.", self.delivered_files as f64),
            ("delivery_failures_total", "Attempts that the store failed.", self.delivery_failures as f64),
            ("expired_files_total", "Delivered files removed for the cap.", self.expired_files as f64),
            ("dropped_files_total", "Undelivered files removed for the cap.", self.dropped_files as f64),
            ("spool_files", "Files that wait for the store.", self.spool_files as f64),
            ("spool_bytes", "The size of those files.", self.spool_bytes as f64),
        ];
        for (name, help, value) in plain {
            if name.ends_with("_total") {
                let counter = Counter::new(name, help)?;
                counter.inc_by(value);
                registry.register(Box::new(counter))?;
            } else {
                let gauge = Gauge::new(name, help)?;
                gauge.set(value);
                registry.register(Box::new(gauge))?;
            }
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}
