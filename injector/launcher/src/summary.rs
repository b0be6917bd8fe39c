//! What a run did, in plain words.

use gpu_offload_common::Reason;
use gpu_offload_protocol::Ledger;
use indicatif::HumanBytes;

use crate::report::{Line, Report};

/// Where the calls went, and why. `all_counted` says whether small calls are among them.
pub fn routes(report: &Report, all_counted: bool) -> Vec<String> {
    let (gpu, cpu) = (report.calls_gpu, report.calls_cpu);
    let besides = if all_counted {
        ""
    } else {
        ", besides any that were too small to count"
    };
    let headline = match gpu + cpu {
        0 if all_counted => "the command made no call that can be offloaded".into(),
        0 => "the command made no call large enough to offload".into(),
        _ => format!(
            "{} ran on the GPU and {cpu} on the CPU{besides}",
            calls(gpu)
        ),
    };
    let lines = report
        .routines
        .iter()
        .filter(|(_, line)| line.calls_gpu + line.calls_cpu > 0);
    let lines = lines.map(|(routine, line)| {
        let on_gpu = (line.calls_gpu > 0)
            .then(|| format!("{} on the GPU in {}", line.calls_gpu, time(line.gpu_s)));
        let on_cpu = line
            .reasons
            .iter()
            .map(|(reason, count)| format!("{count} on the CPU ({})", reason.words()));
        format!(
            "  {routine:<7} {}",
            on_gpu
                .into_iter()
                .chain(on_cpu)
                .collect::<Vec<_>>()
                .join("; ")
        )
    });
    [headline].into_iter().chain(lines).collect()
}

/// The time saved beside the time predicted. `walls_s` are the traced and the predicted wall time.
pub fn savings(report: &Report, ledger: &Ledger, walls_s: Option<(f64, f64)>) -> Vec<String> {
    let total = |part: fn(&Line) -> f64| report.routines.values().map(part).sum::<f64>();
    let cpu_s = total(|line| line.predicted_cpu_s);
    let (gpu_s, predicted_s) = (total(|line| line.gpu_s), total(|line| line.predicted_gpu_s));
    let in_calls = (cpu_s > 0.0).then(|| match ledger.gpu_threads.get() {
        ..=1 => format!(
            "against the predicted CPU time, those on the GPU saved {} (predicted: {}), less {} of waiting for it to start",
            time(cpu_s - gpu_s),
            time(cpu_s - predicted_s),
            time(report.start_up_s),
        ),
        // Their calls may overlap, so the difference of these sums is no time saved.
        threads => format!(
            "added up over {threads} threads or processes, those on the GPU took {} with their queueing (predicted: {} without), against a predicted {} on the CPU; none of them saved more than {}",
            time(gpu_s),
            time(predicted_s),
            time(cpu_s),
            time(ledger.best_saving_ns.get() as f64 / 1e9)
        ),
    });
    let declined_s = ledger.declined_s.get();
    let declined = (declined_s >= 1e-3).then(|| {
        format!(
            "calls that the GPU turned down lost {} there",
            time(declined_s)
        )
    });
    let whole = walls_s
        .zip(report.wall_s)
        .map(|((traced_s, predicted_s), wall_s)| {
            format!(
                "the run took {} (predicted: {}; traced: {})",
                time(wall_s),
                time(predicted_s),
                time(traced_s)
            )
        });
    [whole, in_calls, declined].into_iter().flatten().collect()
}

/// What keeping matrices on the GPU has spared, and what stood in its way.
pub fn keeping(report: &Report) -> impl Iterator<Item = String> {
    let [spared, sent] = [report.bytes_spared, report.bytes_to_gpu].map(HumanBytes);
    let gain = (spared.0 > 0).then(|| {
        format!("matrices that stayed on the GPU spared {spared} of copying; {sent} was sent")
    });
    let why = report.not_kept.iter();
    gain.into_iter()
        .chain(why.map(|why| format!("a matrix that came again was not kept on the GPU: {why}")))
}

/// A warning if calls stayed on the CPU for a reason that another run may not meet.
pub fn fallbacks(report: &Report) -> Option<String> {
    use Reason::{
        ExclusiveMode, GpuBusy, GpuError, HostMemory, NoGpu, OutOfMemory, Queued, ServerLost,
        ThreadLimit,
    };
    let passing = [
        ExclusiveMode,
        GpuBusy,
        GpuError,
        HostMemory,
        NoGpu,
        OutOfMemory,
        Queued,
        ServerLost,
        ThreadLimit,
    ];
    let reasons = report.routines.values().flat_map(|line| &line.reasons);
    let count = reasons
        .filter(|(reason, _)| passing.contains(reason))
        .map(|(_, count)| count)
        .sum();
    (count > 0).then(|| {
        format!(
            "{} fell back to the CPU, so another --frozen run may give other bits",
            calls(count)
        )
    })
}

/// What `--verify` found.
pub fn verification(report: &Report) -> Vec<String> {
    let lines = report.routines.iter().filter_map(|(routine, line)| {
        let found = line.verified.as_ref()?;
        let verdict = match found.disagreements {
            0 => "all agree".into(),
            count => format!("{count} DISAGREE"),
        };
        let difference = found.largest_difference;
        Some(format!(
            "verified {routine}: {}, largest difference {difference:.1e}, {verdict}",
            calls(found.calls)
        ))
    });
    let mut lines: Vec<_> = lines.collect();
    if lines.is_empty() {
        lines.push(
            "nothing was verified, since nothing was offloaded; --force offloads all that it can"
                .into(),
        );
    }
    lines
}

/// A number of calls.
pub fn calls(count: u64) -> String {
    format!("{count} call{}", if count == 1 { "" } else { "s" })
}

fn time(seconds: f64) -> String {
    if seconds.abs() < 0.1 {
        format!("{:.1} ms", seconds * 1e3)
    } else {
        format!("{seconds:.2} s")
    }
}
