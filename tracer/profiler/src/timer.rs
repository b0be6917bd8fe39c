//! Sampling one thread's instruction pointer, by a timer that runs while the thread does.

use std::io;

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, ReadFormat, SampleFlag, Sampler};

/// The CPU time between samples, which keeps step with no other timer.
pub const PERIOD_NS: u64 = 4_900_000;
/// Room for over a second of samples.
const BUFFER_BYTES: usize = 8192;

pub struct Timer {
    sampler: Sampler,
    /// The Unix time and the thread's CPU time at the last sample.
    last: (u64, u64),
}

impl Timer {
    pub fn start(tid: u32, now_ns: u64) -> io::Result<Self> {
        let counter = Builder::new(Software::TASK_CLOCK)
            .observe_pid(tid.cast_signed())
            .sample_period(PERIOD_NS)
            .sample(SampleFlag::IP | SampleFlag::TIME | SampleFlag::READ)
            .read_format(ReadFormat::empty())
            .clockid(Clock::REALTIME)
            .enabled(true)
            .build()?;
        Ok(Self {
            sampler: counter.sampled(BUFFER_BYTES)?,
            last: (now_ns, 0),
        })
    }

    /// Hands `each` the time and address of the new samples. Those in the kernel have no address.
    /// They take a privilege to see, and so are known only by the CPU time between the others.
    pub fn drain(&mut self, mut each: impl FnMut(u64, Option<u64>)) {
        while let Some(record) = self.sampler.next_record() {
            let Ok(Record::Sample(sample)) = record.parse_record() else {
                continue;
            };
            let (Some(time_ns), Some(cpu)) = (sample.time(), sample.values()) else {
                continue;
            };
            let cpu_ns = cpu.entries().next().map_or(0, |it| it.value());
            let (before_ns, cpu_before_ns) = std::mem::replace(&mut self.last, (time_ns, cpu_ns));
            let periods = (cpu_ns.saturating_sub(cpu_before_ns) + PERIOD_NS / 2) / PERIOD_NS;
            let step_ns = time_ns.saturating_sub(before_ns) / periods.max(1);
            (1..periods).for_each(|missed| each(before_ns + missed * step_ns, None));
            each(time_ns, sample.ip());
        }
    }
}
