//! Puts each thread's calls in a row, and judges what the thread does between them.
//!
//! A trace does not show whether a thread outside BLAS computes or waits for another, and the
//! prediction turns on it: waiting shrinks when the other gets faster, and computing does not.

use std::collections::HashSet;

use gpu_offload_common::policy::SPIN_S;

use super::{Call, Process, Thread, Workload};
use crate::parallel;

/// Overlaps below this are rounding: a trace keeps starts to the microsecond.
const SLACK_S: f64 = 1e-5;

pub(super) fn arrange(workload: &mut Workload) {
    sort(&mut workload.calls);
    lay_end_to_end(workload);
    sort(&mut workload.calls);
    if workload.calls.is_empty() {
        return;
    }
    add_idle_processes(workload);
    judge(workload);
    mark_lifetimes(workload);
    sort(&mut workload.calls);
}

/// By start. The stable sort is the faster on rows that are almost in order, as a trace's are.
fn sort(calls: &mut [Call]) {
    let falls = calls
        .windows(2)
        .filter(|two| two[0].start_s > two[1].start_s);
    let falls = falls.count();
    if falls > (calls.len() / 4).max(100_000) {
        sort_jumbled(calls);
    } else if falls > 0 {
        calls.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
    }
}

/// On two threads and in place. A call that takes no time must stay ahead of its thread's next,
/// which starts at the same instant.
fn sort_jumbled(calls: &mut [Call]) {
    let order = |a: &Call, b: &Call| {
        let by_length = || a.seconds.total_cmp(&b.seconds);
        a.start_s.total_cmp(&b.start_s).then_with(by_length)
    };
    let (first, _, second) = calls.select_nth_unstable_by(calls.len() / 2, order);
    parallel::join(
        || first.sort_unstable_by(order),
        || second.sort_unstable_by(order),
    );
}

/// A row of many calls, or a weighted one, is not one stretch of time. Each becomes one here, by
/// pushing back the rows of its thread that it would overlap.
fn lay_end_to_end(workload: &mut Workload) {
    let Workload {
        calls,
        threads,
        start_s,
        ..
    } = workload;
    for thread in threads.iter_mut() {
        (thread.first_s, thread.last_s) = (f64::INFINITY, *start_s);
    }
    for call in calls {
        let thread = &mut threads[call.thread as usize];
        call.start_s = call.start_s.max(thread.last_s);
        thread.first_s = thread.first_s.min(call.start_s);
        thread.last_s = call.end_s();
        thread.busy_s += f64::from(call.seconds);
        thread.rows += 1;
    }
}

/// A process that makes no call can still be what the job waits for, so it gets a thread too.
fn add_idle_processes(workload: &mut Workload) {
    for (index, process) in workload.processes.iter().enumerate() {
        if process.callers == 0 {
            let (first_s, last_s) = (process.start_s, process.start_s);
            workload.threads.push(Thread {
                process: index,
                first_s,
                last_s,
                ..Thread::default()
            });
        }
    }
}

/// CPU time decides where it can. Otherwise a thread computes if it runs side by side with others
/// and does a fair part of the calls, as a pool's workers do and their coordinator does not.
fn judge(workload: &mut Workload) {
    let overlapping = overlapping(workload);
    let busiest_s = workload
        .threads
        .iter()
        .map(|thread| thread.busy_s)
        .fold(0.0, f64::max);
    let alone = workload.threads.len() == 1;
    let parents = HashSet::<_>::from_iter(workload.processes.iter().filter_map(|it| it.parent));
    for (thread, overlaps) in workload.threads.iter_mut().zip(overlapping) {
        let guess = overlaps && thread.busy_s >= busiest_s / 4.0;
        let process = &workload.processes[thread.process];
        let is_parent = parents.contains(&thread.process);
        thread.works = alone || by_cpu_time(thread, process, is_parent).unwrap_or(guess);
    }
}

fn by_cpu_time(thread: &Thread, process: &Process, is_parent: bool) -> Option<bool> {
    let cpu_s = process.cpu_s();
    if cpu_s == 0.0 {
        return None;
    }
    let (first_s, last_s) = lifetime(thread, process);
    let gaps_s = last_s - first_s - thread.busy_s;
    // Its calls used at most every CPU, and at least a share of one.
    let mut at_least_s = cpu_s - thread.busy_s * process.facts.cpus.max(1.0);
    // A library's threads spin as they start and after each call. On many cores that can add up to all
    // the time for which a parent waits for its pool.
    if is_parent {
        let others = process.facts.threads.saturating_sub(1);
        at_least_s -= f64::from(others) * f64::from(1 + thread.rows) * SPIN_S;
    }
    let knows_cpus = process.facts.cpus > 0.0 || thread.busy_s == 0.0;
    if process.callers <= 1 && knows_cpus && at_least_s >= 0.9 * gaps_s {
        Some(true)
    } else if cpu_s < 0.25 * gaps_s {
        Some(false)
    } else {
        None
    }
}

/// A process's only calling thread is taken to live as long as the process.
fn lifetime(thread: &Thread, process: &Process) -> (f64, f64) {
    if process.callers <= 1 {
        (
            thread.first_s.min(process.start_s),
            thread.last_s.max(process.end_s),
        )
    } else {
        (thread.first_s, thread.last_s)
    }
}

/// For each thread, whether one of its calls overlaps another thread's.
fn overlapping(workload: &Workload) -> Vec<bool> {
    let mut overlaps = vec![false; workload.threads.len()];
    let mut latest = None::<&Call>;
    for call in &workload.calls {
        if let Some(other) = latest.filter(|other| other.end_s() > call.start_s + SLACK_S) {
            overlaps[other.thread as usize] = true;
            overlaps[call.thread as usize] = true;
        }
        if latest.is_none_or(|other| call.end_s() > other.end_s()) {
            latest = Some(call);
        }
    }
    overlaps
}

/// What a thread computes before its first call and after its last is not saved by other threads.
fn mark_lifetimes(workload: &mut Workload) {
    for (index, thread) in (0..)
        .zip(&mut workload.threads)
        .filter(|(_, thread)| thread.works)
    {
        let (first_s, last_s) = lifetime(thread, &workload.processes[thread.process]);
        let mark = |start_s| Call {
            start_s,
            seconds: 0.0,
            count: 0.0,
            kind: 0,
            thread: index,
        };
        workload
            .calls
            .extend((first_s < thread.first_s).then(|| mark(first_s)));
        workload
            .calls
            .extend((last_s > thread.last_s).then(|| mark(last_s)));
        (thread.first_s, thread.last_s) = (first_s, last_s);
    }
}

#[cfg(test)]
mod tests {
    use super::{Call, sort};

    #[test]
    fn very_many_rows_in_no_order_come_out_by_start_with_empty_calls_first() {
        const ROWS: u32 = 400_000;
        let call = |row: u32| Call {
            start_s: f64::from(row / 2),
            seconds: (row % 2) as f32,
            count: 1.0,
            kind: row,
            thread: 0,
        };
        // A stride that shares no factor with the number of rows visits each once.
        let rows = (0..u64::from(ROWS)).map(|step| (step * 247_213 % u64::from(ROWS)) as u32);
        let mut calls = Vec::from_iter(rows.map(call));
        sort(&mut calls);
        assert!(calls.iter().map(|call| call.kind).eq(0..ROWS));
    }
}
