//! Takes out of a workload the time in which the job slept, and what it lost to other programs.

use std::collections::HashSet;

use gpu_offload_format::{Activity, Summary};

use super::{Cover, Workload};

/// A job that loses less than this part of its time ran on a quiet machine.
const LEAST_STARVATION: f64 = 0.1;

pub(super) fn allow_for(workload: &mut Workload) {
    workload.activity = together(workload);
    if workload.activity.ran_ns == 0 {
        return;
    }
    let calls_s = workload.covered_s(|_| true);
    // A job that never worked has nothing else to be judged by.
    let idle_s = (workload.activity.idle_ns as f64 * 1e-9).min(workload.wall_s - calls_s);
    if idle_s < workload.wall_s {
        (workload.idle_s, workload.wall_s) = (idle_s, workload.wall_s - idle_s);
    }
    let Activity {
        ran_ns,
        denied_ns,
        starved_ns,
        ..
    } = workload.activity;
    let starved_s = starved_ns as f64 * 1e-9;
    if starved_s < LEAST_STARVATION * workload.wall_s {
        return;
    }
    // Calls have the most threads, and so lose about as the job's threads do on average.
    let denied = denied_ns as f64 / (ran_ns as f64 + denied_ns as f64);
    let in_calls_s = starved_s.min(denied * calls_s);
    let outside_s = (starved_s - in_calls_s).min(denied * (workload.wall_s - calls_s));
    let gaps_s = workload.end_s - workload.start_s - calls_s;
    let kept = |lost_s: f64, of_s: f64| if of_s > 0.0 { 1.0 - lost_s / of_s } else { 1.0 };
    shorten(workload, kept(in_calls_s, calls_s), kept(outside_s, gaps_s));
    workload.starved_s = in_calls_s + outside_s;
    workload.wall_s -= workload.starved_s;
}

/// The activity of all the traces. A job is idle only while all of them are.
fn together(workload: &Workload) -> Activity {
    let summaries = || workload.traces.iter().map(|it| &it.summary);
    if let [one] = &workload.traces[..] {
        return one.summary.activity.clone();
    }
    let total = |each: fn(&Activity) -> u64| {
        summaries()
            .map(|it| each(&it.activity))
            .fold(0, u64::saturating_add)
    };
    let of_job = |total: f64| total * workload.per_trace();
    let thread_ns: f64 = summaries()
        .map(|it| f64::from(it.activity.threads) * it.wall_ns as f64)
        .sum();
    let origin_ns = summaries().map(|it| it.start_ns).min().unwrap_or(0);
    let mut stretches = Vec::from_iter(summaries().flat_map(|it| awake(it, origin_ns)));
    stretches.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut cover = Cover::default();
    for (start_s, end_s) in stretches {
        cover.add(start_s, end_s);
    }
    let watched_s = workload.wall_s + workload.paused_s;
    let cpus = cpus_together(workload);
    // What a rank has lost to the job's other ranks, it would lose on a quiet machine too.
    let left_ns = (cpus * watched_s * 1e9 - total(|it| it.ran_ns) as f64).max(0.0);
    let foreign = (left_ns / total(|it| it.denied_ns) as f64).min(1.0);
    Activity {
        ran_ns: total(|it| it.ran_ns),
        queued_ns: total(|it| it.queued_ns),
        denied_ns: (foreign * total(|it| it.denied_ns) as f64) as u64,
        starved_ns: of_job(foreign * total(|it| it.starved_ns) as f64) as u64,
        waiting_ns: of_job(total(|it| it.waiting_ns) as f64) as u64,
        copy_ns: of_job(total(|it| it.copy_ns) as f64) as u64,
        idle_ns: total(|it| it.idle_ns).min(((watched_s - cover.seconds) * 1e9) as u64),
        idle: Vec::new(),
        threads: (thread_ns * 1e-9 / watched_s).round() as u32,
        cpus,
        cpu_ids: String::new(),
    }
}

/// Ranks may each be bound to CPUs of their own. A quota is taken to be one that all of them share.
fn cpus_together(workload: &Workload) -> f64 {
    let (mut most, mut all) = (0.0_f64, HashSet::new());
    for Summary { host, activity, .. } in workload.traces.iter().map(|it| &it.summary) {
        let ids = activity.cpu_ids.split_terminator(',');
        most = most.max(activity.cpus);
        if activity.cpus >= ids.clone().count() as f64 {
            all.extend(ids.map(|id| (host, id)));
        }
    }
    most.max(all.len() as f64)
}

/// The stretches of a trace between those in which it was idle.
fn awake(summary: &Summary, origin_ns: i64) -> impl Iterator<Item = (f64, f64)> {
    let since = move |at_ns: i64, more_ns: u64| {
        (at_ns.saturating_sub(origin_ns) as f64 + more_ns as f64) * 1e-9
    };
    let idle = summary.activity.idle.iter();
    let starts = [since(summary.start_ns, 0)]
        .into_iter()
        .chain(idle.clone().map(move |it| since(it.0, it.1)));
    let ends = idle
        .map(move |it| since(it.0, 0))
        .chain([since(summary.start_ns, summary.wall_ns)]);
    starts.zip(ends).filter(|(start_s, end_s)| start_s < end_s)
}

/// Multiplies the time in calls by one factor, and the time between them by another.
fn shorten(workload: &mut Workload, in_calls: f64, outside: f64) {
    // Each stretch with calls: its start, its end, and the time in calls up to that.
    let (mut stretches, mut cover) = (Vec::<[f64; 3]>::new(), Cover::default());
    for call in &workload.calls {
        let fresh_s = cover.add(call.start_s, call.end_s());
        stretches.extend((fresh_s < call.end_s()).then_some([
            fresh_s,
            call.end_s(),
            cover.seconds,
        ]));
    }
    let origin_s = workload.start_s;
    let shift = |at_s: &mut f64| {
        let last = stretches[..stretches.partition_point(|it| it[0] <= *at_s)].last();
        let covered_s = last.map_or(0.0, |[_, end_s, covered_s]| {
            covered_s - (end_s - *at_s).max(0.0)
        });
        *at_s = origin_s + in_calls * covered_s + outside * (*at_s - origin_s - covered_s);
    };
    for call in &mut workload.calls {
        shift(&mut call.start_s);
        call.seconds *= in_calls as f32;
    }
    for thread in &mut workload.threads {
        shift(&mut thread.first_s);
        shift(&mut thread.last_s);
        thread.busy_s *= in_calls;
    }
    for process in &mut workload.processes {
        shift(&mut process.start_s);
        shift(&mut process.end_s);
        process.calls_s *= in_calls;
    }
    workload
        .totals
        .iter_mut()
        .for_each(|it| it.seconds *= in_calls);
    let sites = workload
        .traces
        .iter_mut()
        .flat_map(|it| &mut it.summary.call_sites);
    sites.for_each(|it| it.duration_ns = (it.duration_ns as f64 * in_calls) as u64);
    shift(&mut workload.end_s);
}
