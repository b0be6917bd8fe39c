//! Keeping other programs' work out of the timings.

use std::time::{Duration, Instant};
use std::{fs, mem, thread};

/// The kernel counts in hundredths of a second, so shorter spans say nothing.
const SPAN: Duration = Duration::from_millis(250);

/// Watches how much of this process's cores others use.
pub struct Watch {
    since: Reading,
    /// How much longer it will wait and repeat.
    timeout: Duration,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    /// Busy time of the cores that this process may run on, less its own.
    others_s: f64,
}

impl Watch {
    pub fn new(timeout: Duration) -> Self {
        Self {
            since: Reading::now(),
            timeout,
        }
    }

    /// Whether some timings had to be taken on a busy machine.
    pub fn gave_up(&self) -> bool {
        self.timeout.is_zero()
    }

    /// Measures, and if others were busy meanwhile, waits for quiet and measures again.
    pub fn undisturbed<T>(
        &mut self,
        mut measure: impl FnMut() -> T,
        better: impl Fn(T, T) -> T,
    ) -> T {
        let result = measure();
        if self.gave_up() || !self.was_busy() {
            return result;
        }
        let began = Instant::now();
        while began.elapsed() < self.timeout {
            thread::sleep(SPAN);
            if !self.was_busy() {
                break;
            }
        }
        let result = better(result, measure());
        self.timeout = self.timeout.saturating_sub(began.elapsed());
        result
    }

    /// A threaded BLAS waits for its slowest thread, so one busy core is a disturbance.
    fn was_busy(&mut self) -> bool {
        if self.since.at.elapsed() < SPAN {
            return false;
        }
        let (before, after) = (self.since, Reading::now());
        self.since = after;
        after.others_s - before.others_s
            > (0.6 + 0.03 * cores() as f64) * (after.at - before.at).as_secs_f64()
    }
}

/// Waits, for at most half a second, until this process's other threads rest. A BLAS keeps its
/// threads spinning for a while after a call, and they would slow the copy threads down.
pub fn await_own_threads() {
    const NAP: Duration = Duration::from_millis(10);
    for _ in 0..50 {
        let before = own_seconds();
        thread::sleep(NAP);
        if own_seconds() - before < NAP.as_secs_f64() / 2.0 {
            break;
        }
    }
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn own_seconds() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: it fills the structure that it is given.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

impl Reading {
    fn now() -> Self {
        // SAFETY: zeros are a valid set, and the call fills at most its size.
        let (allowed, ticks_per_s) = unsafe {
            let mut allowed: libc::cpu_set_t = mem::zeroed();
            libc::sched_getaffinity(0, size_of_val(&allowed), &raw mut allowed);
            (allowed, libc::sysconf(libc::_SC_CLK_TCK) as f64)
        };
        let is_ours = |cpu: usize| {
            // SAFETY: the index is within the set.
            cpu < libc::CPU_SETSIZE as usize && unsafe { libc::CPU_ISSET(cpu, &allowed) }
        };
        let ticks = busy_ticks(
            &fs::read_to_string("/proc/stat").unwrap_or_default(),
            is_ours,
        );
        Self {
            at: Instant::now(),
            others_s: ticks as f64 / ticks_per_s - own_seconds(),
        }
    }
}

/// User, nice and system time of the chosen cores.
fn busy_ticks(stat: &str, chosen: impl Fn(usize) -> bool) -> u64 {
    let cores = stat.lines().filter_map(|line| {
        let (number, fields) = line.strip_prefix("cpu")?.split_once(' ')?;
        chosen(number.parse().ok()?).then_some(fields)
    });
    cores
        .flat_map(|fields| fields.split_whitespace().take(3))
        .filter_map(|field| field.parse::<u64>().ok())
        .sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_chosen_cores_count() {
        let stat =
            "cpu  111 0 222 9000\ncpu0 1 2 3 4000\ncpu1 10 20 30 5000\ncpu2 100 0 0 7\nintr 5\n";
        assert_eq!(super::busy_ticks(stat, |cpu| cpu < 2), 66);
    }
}
