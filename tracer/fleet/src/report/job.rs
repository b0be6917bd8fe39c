//! A job, from its parts on each of its hosts. It ends with the slowest.

use std::collections::BTreeMap;

use super::demand::Hold;
use super::sums::{Program, Sums};

/// A host on which a job keeps fewer cores busy only waits for the others.
const WAITING_CORES: f64 = 0.25;
const SLOWEST_HOST: &str = "its slowest host gains nothing";

/// A row of the table `jobs`. Times are microseconds where they are whole numbers.
#[derive(Clone, Default)]
pub struct Part {
    /// The number of the report's row that it counts for.
    pub row: usize,
    /// Stand for its Slurm job and user if it has a job, and for its host.
    pub job: Option<u64>,
    pub host: u64,
    pub start: i64,
    pub stop: i64,
    pub processes: u64,
    pub wall_s: f64,
    /// The time that is not idle, nor lost to other programs.
    pub working_s: f64,
    pub idle_s: f64,
    pub calls_s: f64,
    pub cores: f64,
    pub free_saving_s: f64,
    pub gain: Option<Box<Gain>>,
}

/// What a part has for which offloading pays.
#[derive(Clone)]
pub struct Gain {
    pub program: Program,
    /// As predicted, at the least and at the most.
    pub savings_s: [f64; 3],
    pub is_marginal: bool,
    pub gpus: u64,
    pub gpu_busy_s: f64,
    pub gpu_memory_bytes: f64,
}

/// A job that gains, as a claim on GPUs.
#[derive(Clone, Copy)]
pub struct Claim {
    pub hold: Hold,
    pub gpus: u64,
    pub saving_s: f64,
    pub core_saving_s: f64,
    pub held_s: f64,
    pub busy_s: f64,
}

/// Splits parts into jobs. Those of one Slurm job belong together while they overlap, since ids come again.
pub fn jobs(parts: &mut [Part]) -> impl Iterator<Item = &[Part]> {
    parts.sort_by(|a, b| {
        (a.job, a.start, a.stop, a.host)
            .cmp(&(b.job, b.start, b.stop, b.host))
            .then(a.calls_s.total_cmp(&b.calls_s))
    });
    let mut until = i64::MIN;
    parts.chunk_by(move |last, next| {
        until = until.max(last.stop);
        let belongs = next.job.is_some() && next.job == last.job && next.start < until;
        until = if belongs { until } else { i64::MIN };
        belongs
    })
}

/// Some of a job's figures.
pub struct Job<'a> {
    parts: &'a [Part],
    wall_s: f64,
    working_s: f64,
    savings_s: [f64; 3],
    pub claim: Option<Claim>,
}

impl<'a> Job<'a> {
    pub fn new(parts: &'a [Part]) -> Self {
        let (start, stop) = (
            parts[0].start,
            parts.iter().map(|it| it.stop).max().unwrap_or(0),
        );
        let (wall_s, working_s, idle_s) = match parts {
            [one] => (one.wall_s, one.working_s, one.idle_s),
            _ => {
                let (wall_s, idle_s) = (
                    (stop - start) as f64 * 1e-6,
                    parts
                        .iter()
                        .map(|it| it.idle_s)
                        .fold(f64::INFINITY, f64::min),
                );
                (wall_s, wall_s - idle_s, idle_s)
            }
        };
        let mut hosts = BTreeMap::<u64, Host>::new();
        parts
            .iter()
            .for_each(|it| hosts.entry(it.host).or_default().add(it));
        let working = || {
            hosts
                .values()
                .filter(|it| it.gpus > 0 || it.cores >= WAITING_CORES)
        };
        let last = working().map(|it| it.stop).max().unwrap_or(stop);
        let saving_s = |case: usize| {
            working()
                .map(|it| (last - it.stop) as f64 * 1e-6 + it.savings_s[case])
                .reduce(f64::min)
        };
        let savings_s = [0, 1, 2].map(|case| saving_s(case).unwrap_or(0.0));
        let gpus = hosts.values().map(|it| it.gpus).sum();
        let claim = (gpus > 0 && savings_s[0] > 0.0).then(|| {
            let predicted_s = working_s + idle_s - savings_s[0];
            let busy_s: f64 = parts
                .iter()
                .flat_map(|it| &it.gain)
                .map(|it| it.gpu_busy_s)
                .sum();
            Claim {
                hold: (start, start + (predicted_s * 1e6).round() as i64),
                gpus,
                saving_s: savings_s[0],
                core_saving_s: savings_s[0] * hosts.values().map(|it| it.cores).sum::<f64>(),
                held_s: gpus as f64 * predicted_s,
                busy_s: busy_s.min(gpus as f64 * predicted_s),
            }
        });
        Self {
            parts,
            wall_s,
            working_s,
            savings_s,
            claim,
        }
    }

    /// Adds the share of those of its parts that are `chosen`. Each has an equal share of the whole job's times.
    pub fn add_to(&self, sums: &mut Sums, chosen: impl Fn(&Part) -> bool) {
        let own = || self.parts.iter().filter(|it| chosen(it));
        let each = 1.0 / self.parts.len() as f64;
        let (share, processes) = (
            each * own().count() as f64,
            own().map(|it| it.processes).sum::<u64>(),
        );
        (sums.jobs, sums.processes) = (sums.jobs + 1, sums.processes + processes);
        sums.wall_s += share * self.wall_s;
        sums.working_s += share * self.working_s;
        sums.free_saving_s += each * own().map(|it| it.free_saving_s).sum::<f64>();
        let Some(claim) = self.claim else {
            for part in own().filter(|it| it.gain.is_some()) {
                *sums.reasons.entry(SLOWEST_HOST.into()).or_default() += part.calls_s;
            }
            return;
        };
        let is_marginal = self
            .parts
            .iter()
            .flat_map(|it| &it.gain)
            .any(|it| it.is_marginal);
        (sums.paying_jobs, sums.paying_processes) =
            (sums.paying_jobs + 1, sums.paying_processes + processes);
        sums.marginal_jobs += u64::from(is_marginal);
        sums.marginal_processes += processes * u64::from(is_marginal);
        sums.savings_s
            .iter_mut()
            .zip(self.savings_s)
            .for_each(|(sum, it)| *sum += share * it);
        sums.core_saving_s += share * claim.core_saving_s;
        sums.gpu_held_s += share * claim.held_s;
        sums.gpu_busy_s += share * claim.busy_s;
        sums.holds.extend(std::iter::repeat_n(
            claim.hold,
            (share * claim.gpus as f64).round().max(1.0) as usize,
        ));
        for gain in own().flat_map(|it| &it.gain) {
            sums.gpu_memory_bytes = sums.gpu_memory_bytes.max(gain.gpu_memory_bytes);
            *sums.programs.entry(gain.program.clone()).or_default() += gain.savings_s[0];
        }
    }
}

/// The parts of a job on one host, which follow each other.
#[derive(Default)]
struct Host {
    stop: i64,
    cores: f64,
    gpus: u64,
    savings_s: [f64; 3],
}

impl Host {
    fn add(&mut self, part: &Part) {
        (self.stop, self.cores) = (self.stop.max(part.stop), self.cores.max(part.cores));
        if let Some(gain) = &part.gain {
            self.gpus = self.gpus.max(gain.gpus);
            self.savings_s = [0, 1, 2].map(|case| self.savings_s[case] + gain.savings_s[case]);
        }
    }
}
