//! The verdict, and its one sentence.

use gpu_offload_common::policy::LEAST_SPEEDUP;

use crate::estimate::Estimate;
use crate::free_gain::{FreeGain, paying};
use crate::render::units::{percent, seconds, times};
use crate::verdict::{MinSpeedup, Verdict};
use crate::workload::Workload;

/// A cause is named in the verdict if it takes this much of the run.
const LARGE_SHARE: f64 = 0.2;

/// What the verdict rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Case {
    Pays(Verdict),
    Unexplained,
    Unprobed,
    Emptied,
    NoCalls,
    Unreachable,
    TooShort,
    Doubtful,
    FewLongCalls,
    OtherRoutines,
    NoGain,
}

/// `best_gain_s` is the most that one process would save if the GPU's `startup_s` were nothing.
pub(crate) fn judge(
    estimate: &Estimate,
    workload: &Workload,
    best_gain_s: f64,
    startup_s: f64,
    min_speedup: MinSpeedup,
) -> (Case, String) {
    let (wall_s, predicted_s) = (workload.wall_s, estimate.at_work(estimate.predicted_wall_s));
    let (speedup, range) = (
        estimate.speedup,
        estimate.predicted_range.plus(-estimate.idle_s),
    );
    let gpu = &estimate.gpu.name;
    let share = |part_s| percent(estimate.share(part_s));
    let is_large = |part_s| estimate.share(part_s) >= LARGE_SHARE;
    let of_work = if estimate.idle_s > 0.0 {
        " of work"
    } else {
        ""
    };
    let (wall, predicted) = (seconds(wall_s) + of_work, seconds(predicted_s));

    if estimate.gpus[0].pays {
        let rival = FreeGain::rival(workload, &estimate.baseline, predicted_s);
        let verdict = paying(workload, rival.as_ref(), predicted_s, min_speedup);
        let how = if verdict == Verdict::Marginal {
            " only marginally"
        } else {
            ""
        };
        let text = match rival {
            None => format!(
                "A GPU pays{how}: {wall} would take about {predicted} with {gpu}, {} as fast.",
                times(speedup)
            ),
            Some(free) => {
                let beyond = match free.wall_s > LEAST_SPEEDUP * predicted_s {
                    true => format!("A GPU pays{how} beyond that"),
                    false => "A GPU adds nothing to that".into(),
                };
                format!(
                    "Most of the gain is free: {} {beyond}: about {predicted} with {gpu}.",
                    free.sentence(workload)
                )
            }
        };
        return (Case::Pays(verdict), text);
    }
    let other = estimate
        .breakdown
        .iter()
        .filter(|it| it.kind == "other_blas");
    let other_s: f64 = other.map(|it| it.seconds).sum();
    let unexplained_s = estimate.spent.unexplained_s + estimate.spent.inner_s;
    if is_large(unexplained_s)
        && unexplained_s > estimate.spent.unreachable_s - estimate.spent.inner_s
    {
        let part = share(unexplained_s);
        let text = format!(
            "This trace cannot tell: {part} of the time went to BLAS or LAPACK work of unknown size."
        );
        return (Case::Unexplained, text);
    }
    if estimate.routines.is_empty()
        && workload
            .traces
            .iter()
            .any(|it| it.summary.lost.skipped_files > 0)
    {
        let text = "This trace cannot tell: it has no call, but some of the program's files could not be probed.";
        return (Case::Unprobed, text.into());
    }
    if workload.is_rewritten() && estimate.routines.is_empty() {
        let text =
            "This trace cannot tell: another tool rewrote it, and no matrix routine is left.";
        return (Case::Emptied, text.into());
    }
    let (case, why) = if is_large(other_s) && other_s > estimate.spent.calls_s {
        let part = share(other_s);
        (
            Case::OtherRoutines,
            format!("{part} of the time is in BLAS and LAPACK routines that are not offloaded"),
        )
    } else if estimate.routines.is_empty() {
        (
            Case::NoCalls,
            format!("no matrix routine of BLAS or LAPACK was called in {wall}"),
        )
    } else if is_large(estimate.spent.unreachable_s)
        || (estimate.spent.unreachable_s > estimate.spent.calls_s / 2.0
            && wall_s > LEAST_SPEEDUP * (wall_s - estimate.spent.unreachable_s))
    {
        let part = share(estimate.spent.unreachable_s);
        let why = format!("{part} of the time is in calls that a preloaded library cannot take");
        return (
            Case::Unreachable,
            format!("Offloading does not pay: {why}."),
        );
    } else if wall_s < LEAST_SPEEDUP * (wall_s - best_gain_s)
        && estimate.share(estimate.spent.long_calls_s) < 1.0 / 3.0
    {
        let part = share(estimate.spent.long_calls_s);
        (
            Case::FewLongCalls,
            format!("calls of 1 ms or more take {part} of the time"),
        )
    } else if speedup >= LEAST_SPEEDUP {
        let high = seconds(range.high_s);
        (
            Case::Doubtful,
            format!("{wall} might become {predicted} with {gpu}, but also {high}"),
        )
    } else if best_gain_s > 0.0 && best_gain_s < 2.0 * startup_s {
        let (gain, startup) = (seconds(best_gain_s), seconds(startup_s));
        let repays = match best_gain_s > startup_s {
            true => "barely repays",
            false => "does not repay",
        };
        (
            Case::TooShort,
            format!("the {gain} that {gpu} would save {repays} its start-up of about {startup}"),
        )
    } else {
        let longest = estimate.routines.iter().find(|row| row.gpu_s.is_none());
        let detail = longest.map(|row| format!(" ({}: {})", row.routine, row.why));
        let detail = detail.unwrap_or_default();
        (
            Case::NoGain,
            format!("{wall} would take about {predicted} with {gpu}{detail}"),
        )
    };
    (case, format!("A GPU does not pay: {why}."))
}
