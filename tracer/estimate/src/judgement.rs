//! The verdict, and its one sentence.

use gpu_offload_common::policy::{LEAST_SPEEDUP, verdict};

use crate::estimate::Estimate;
use crate::render::units::{percent, seconds, times};
use crate::verdict::{MinSpeedup, Verdict};

/// A cause is named in the verdict if it takes this much of the run.
const LARGE_SHARE: f64 = 0.2;

/// What the verdict rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Case {
    Pays,
    Unexplained,
    Emptied,
    NoCalls,
    Unreachable,
    TooShort,
    Doubtful,
    FewLongCalls,
    NoGain,
}

/// `best_gain_s` is the most that one process would save if the GPU's `startup_s` were nothing.
pub(crate) fn judge(
    estimate: &Estimate,
    is_rewritten: bool,
    best_gain_s: f64,
    startup_s: f64,
    min_speedup: MinSpeedup,
) -> (Case, String) {
    let Estimate {
        wall_s,
        speedup,
        predicted_range: range,
        ..
    } = *estimate;
    let gpu = &estimate.gpu.name;
    let share = |part_s| percent(estimate.share(part_s));
    let is_large = |part_s| estimate.share(part_s) >= LARGE_SHARE;
    let (wall, predicted) = (seconds(wall_s), seconds(estimate.predicted_wall_s));

    if verdict(wall_s, estimate.predicted_wall_s, range.high_s) {
        let faster = times(speedup);
        let is_marginal = Verdict::of(true, speedup, min_speedup) == Verdict::Marginal;
        let how = if is_marginal { " only marginally" } else { "" };
        let text = format!(
            "A GPU pays{how}: {wall} would take about {predicted} with {gpu}, {faster} as fast."
        );
        return (Case::Pays, text);
    }
    let unexplained_s = estimate.spent.unattributed_s + estimate.spent.inner_s;
    if is_large(unexplained_s)
        && unexplained_s > estimate.spent.unreachable_s - estimate.spent.inner_s
    {
        let part = share(unexplained_s);
        let text = format!(
            "This trace cannot tell: {part} of the time went to BLAS or LAPACK work of unknown size."
        );
        return (Case::Unexplained, text);
    }
    if is_rewritten && estimate.routines.is_empty() {
        let text =
            "This trace cannot tell: another tool rewrote it, and no matrix routine is left.";
        return (Case::Emptied, text.into());
    }
    let (case, why) = if estimate.routines.is_empty() {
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
