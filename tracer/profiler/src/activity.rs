//! Whether a job ran, waited or was kept from running, slice by slice of its time.

use std::collections::{BTreeMap, BTreeSet};

use gpu_offload_format::Activity;

/// A job that wants a CPU for less than this part of a slice is asleep, and so is such a thread.
pub const ASLEEP: f64 = 0.05;
/// A shorter sleep is a part of the work.
const LEAST_IDLE_NS: u64 = 500_000_000;
const MOST_IDLE_STRETCHES: usize = 1000;
/// A thread computes if it wants a CPU for this part of a slice.
pub const COMPUTING: f64 = 0.4;
/// A number of threads counts if it is reached for this part of the time in which any computes.
const OFTEN: f64 = 0.1;

/// What the job did between two looks.
#[derive(Default)]
pub struct Slice {
    pub start_ns: i64,
    pub length_ns: u64,
    /// The time that its threads ran, and the time that they waited for a CPU.
    pub ran_ns: u64,
    pub queued_ns: u64,
    pub computing_threads: u32,
    /// Whether it waited for a disk or the tracer, or had children too short-lived to be seen.
    pub is_busy_unseen: bool,
    /// The CPUs that its threads were allowed, and the quota of its cgroup.
    pub cpus: BTreeSet<usize>,
    pub quota: Option<f64>,
    /// The time for which those CPUs were busy with anything.
    pub cpus_busy_ns: u64,
}

#[derive(Default)]
pub struct Accumulator {
    activity: Activity,
    /// The sleep that is going on.
    sleep: Option<(i64, u64)>,
    /// The kernel's figures come in lumps, so a slice's share can be negative.
    denied_ns: f64,
    starved_ns: f64,
    /// For how long each number of threads computed.
    thread_counts: BTreeMap<u32, u64>,
}

impl Accumulator {
    pub fn add(&mut self, slice: &Slice) {
        let (length, ran) = (slice.length_ns as f64, slice.ran_ns as f64);
        let wanted = ran + slice.queued_ns as f64;
        if wanted < ASLEEP * length && !slice.is_busy_unseen {
            self.sleep.get_or_insert((slice.start_ns, 0)).1 += slice.length_ns;
            return;
        }
        count_sleep(&mut self.activity, self.sleep.take());
        let cpus = (slice.cpus.len() as f64).min(slice.quota.unwrap_or(f64::INFINITY));
        let activity = &mut self.activity;
        if cpus > activity.cpus {
            activity.cpus = cpus;
            activity.cpu_ids = Vec::from_iter(slice.cpus.iter().map(usize::to_string)).join(",");
        }
        activity.ran_ns += slice.ran_ns;
        activity.queued_ns += slice.queued_ns;
        activity.waiting_ns += (length - wanted).max(0.0) as u64;
        if slice.computing_threads > 0 {
            *self
                .thread_counts
                .entry(slice.computing_threads)
                .or_default() += slice.length_ns;
        }
        // Threads that hold each other up would do so on a quiet machine too.
        let due = wanted.min(cpus * length);
        if due > 0.0 {
            let denied = (due - ran).min(slice.cpus_busy_ns as f64 - ran).max(-due);
            self.denied_ns += denied;
            self.starved_ns += denied / due * wanted.min(length);
        }
    }

    /// The activity so far.
    pub fn activity(&self) -> Activity {
        let mut activity = self.activity.clone();
        count_sleep(&mut activity, self.sleep);
        (activity.denied_ns, activity.starved_ns) = (self.denied_ns as u64, self.starved_ns as u64);
        let mut left_ns = OFTEN * self.thread_counts.values().sum::<u64>() as f64;
        let often = self.thread_counts.iter().rfind(|&(_, &time_ns)| {
            left_ns -= time_ns as f64;
            left_ns <= 0.0
        });
        activity.threads = often.map_or(0, |(&threads, _)| threads);
        activity
    }
}

fn count_sleep(activity: &mut Activity, sleep: Option<(i64, u64)>) {
    match sleep {
        Some((_, length_ns @ ..LEAST_IDLE_NS)) => activity.waiting_ns += length_ns,
        Some(stretch) => {
            activity.idle_ns += stretch.1;
            activity
                .idle
                .extend((activity.idle.len() < MOST_IDLE_STRETCHES).then_some(stretch));
        }
        None => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// A second on two CPUs, in slices. The figures are in CPUs.
    fn second(accumulator: &mut Accumulator, ran: f64, queued: f64, busy: f64, quota: Option<f64>) {
        let length_ns = SECOND / 10;
        let [ran_ns, queued_ns, cpus_busy_ns] =
            [ran, queued, busy].map(|it| (it * length_ns as f64) as u64);
        let (cpus, computing_threads) = ([0, 1].into(), (ran + queued) as u32);
        let slice = Slice {
            length_ns,
            ran_ns,
            queued_ns,
            cpus_busy_ns,
            cpus,
            quota,
            computing_threads,
            ..Slice::default()
        };
        (0..10).for_each(|_| accumulator.add(&slice));
    }

    #[test]
    fn only_time_that_others_took_is_starvation() {
        for (ran, queued, busy, quota, starved_s) in [
            (1.0, 1.0, 2.0, None, 0.5),
            (0.25, 0.25, 2.0, None, 0.25),
            (2.0, 6.0, 2.0, None, 0.0),
            (1.5, 3.0, 1.5, None, 0.0),
            (0.5, 0.5, 2.0, Some(0.5), 0.0),
        ] {
            let mut accumulator = Accumulator::default();
            second(&mut accumulator, ran, queued, busy, quota);
            assert_eq!(
                accumulator.activity().starved_ns as f64,
                starved_s * 1e9,
                "{ran} {queued}"
            );
        }
    }

    #[test]
    fn a_long_sleep_is_idle_and_a_short_one_is_waiting() {
        let mut accumulator = Accumulator::default();
        second(&mut accumulator, 0.5, 0.0, 0.5, None);
        second(&mut accumulator, 0.0, 0.0, 0.0, None);
        second(&mut accumulator, 2.0, 0.0, 2.0, None);
        accumulator.add(&Slice {
            length_ns: SECOND / 4,
            ..Slice::default()
        });
        let Activity {
            idle_ns,
            waiting_ns,
            threads,
            ..
        } = accumulator.activity();
        assert_eq!((idle_ns, waiting_ns, threads), (SECOND, 3 * SECOND / 4, 2));
    }
}
