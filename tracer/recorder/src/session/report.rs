//! What the tracer says of one trace.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitStatus;

use gpu_offload_common::store::{Ending, Published};
use gpu_offload_common::{Problem, Routine};
use gpu_offload_format::{Lost, Summary};

use super::ledger::{Ledger, Total};
use crate::messages::{counted, say};
use crate::options::Options;

/// The routines that the summary lists.
const LISTED: usize = 8;

fn seconds(nanoseconds: f64) -> String {
    format!("{:.2} s", nanoseconds.max(0.0) / 1e9)
}

fn target(options: &Options, summary: &Summary) -> String {
    match (
        &options.cgroup,
        options.command.first(),
        summary.processes.first(),
    ) {
        (Some(path), ..) => format!("cgroup {}", path.display()),
        (_, Some(program), _) => program.display().to_string(),
        (.., Some(process)) if options.pids.len() == 1 => format!(
            "process {} ({})",
            process.pid,
            process.identity().program_key()
        ),
        _ => format!(
            "process {}",
            options
                .pids
                .iter()
                .map(u32::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        ),
    }
}

fn no_blas(options: &Options, summary: &Summary, status: Option<ExitStatus>) -> Problem {
    let cure = match summary.lost.skipped_files {
        _ if status.is_some_and(|it| !it.success()) => {
            "the command may have failed before it loaded one; trace a run that succeeds"
        }
        0 => "trace the process that does the arithmetic; a static program must not be stripped",
        _ => "some of its files could not be read or probed: --verbose says why",
    };
    Problem::new(
        format!("no BLAS or LAPACK library in {}", target(options, summary)),
        cure,
    )
}

/// Says that the probes are live.
pub fn announce(options: &Options, summary: &Summary) {
    let libraries = match summary.libraries.len() as u64 {
        0 if options.pids.is_empty() => String::new(),
        0 => {
            let Problem { cause, cure } = no_blas(options, summary, None);
            say(format_args!(
                "warning: {cause} so far, and waiting for one to be loaded"
            ));
            say(format_args!("    fix: {cure}"));
            String::new()
        }
        count => format!(", {}", counted(count, "BLAS library", "BLAS libraries")),
    };
    let until = options.duration.map_or_else(
        || "until it ends or Ctrl-C".into(),
        |duration| format!("for {duration:?}"),
    );
    say(format_args!(
        "tracing {}{libraries}, {until}",
        target(options, summary)
    ));
}

fn sum(totals: &BTreeMap<Routine, Total>) -> Total {
    let add = |sum: Total, total: &Total| Total {
        calls: sum.calls + total.calls,
        duration_ns: sum.duration_ns + total.duration_ns,
        offloadable_ns: sum.offloadable_ns + total.offloadable_ns,
        sampled: sum.sampled || total.sampled,
    };
    totals.values().fold(Total::default(), add)
}

/// One line that is rewritten in place, and erased when dropped.
pub struct StatusLine {
    shown: bool,
}

impl StatusLine {
    /// It shows only on a terminal that nothing else writes to.
    pub fn new(options: &Options) -> Self {
        Self {
            shown: io::stderr().is_terminal() && options.command.is_empty() && !options.verbose,
        }
    }

    pub fn show(&mut self, elapsed_ns: u64, ledger: &Ledger) {
        let Total {
            calls,
            duration_ns,
            sampled,
            ..
        } = sum(&ledger.totals);
        let (elapsed_s, lost) = (
            elapsed_ns / gpu_offload_probe::clock::SECOND,
            ledger.writer.summary.lost.calls(),
        );
        let sampled = if sampled { " (sampled)" } else { "" };
        self.write(format_args!(
            "{elapsed_s} s: {:.0} calls{sampled}, {} in BLAS, {lost} lost",
            calls.max(0.0),
            seconds(duration_ns)
        ));
    }

    fn write(&self, text: impl Display) {
        if self.shown {
            let _ = io::stderr().write_all(format!("\r{text}\x1b[K").as_bytes());
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.write("");
    }
}

pub struct Outcome {
    pub summary: Summary,
    pub totals: BTreeMap<Routine, Total>,

    /// Probes that are still being removed.
    pub probes_left: usize,
    /// If there was a command, how it ended, if it has.
    pub command: Option<Option<ExitStatus>>,
}

impl Outcome {
    /// A trace has failed if its command has or was `interrupted`, or if it has found
    /// neither BLAS nor its command's end.
    pub fn ending(&self, interrupted: bool) -> Ending {
        let has_calls = !self.totals.is_empty();
        let succeeded = match self.command {
            Some(Some(status)) => status.success(),
            Some(None) if interrupted => false,
            _ => !self.summary.libraries.is_empty(),
        };
        Ending::of(succeeded, has_calls)
    }
}

fn losses(lost: &Lost) -> impl Iterator<Item = (u64, &'static str)> {
    let all = [
        (
            lost.buffer_full,
            "calls lost to a full buffer (raise --buffer-size)",
        ),
        (lost.unreadable, "calls skipped for unreadable arguments"),
        (lost.invalid, "calls skipped for an invalid shape"),
        (lost.too_deep, "calls skipped for being nested too deep"),
        (lost.table_full, "calls lost for having too many threads"),
        (lost.samples, "CPU samples lost to a full buffer"),
        (lost.skipped_files, "files skipped (--verbose names them)"),
        (lost.skipped_functions, "functions that cannot be probed"),
        (lost.skipped_processes, "processes not followed"),
        (
            lost.late_attachments,
            "libraries probed late, so that their first calls may be missing",
        ),
    ];
    all.into_iter().filter(|&(count, _)| count > 0)
}

/// A path as a shell would need it.
fn quoted(path: &std::path::Path) -> String {
    let text = path.to_string_lossy();
    if text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-+:,=@".contains(c))
    {
        text.into_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

pub fn sum_up(outcome: &Outcome) {
    let Outcome {
        summary, totals, ..
    } = outcome;
    match outcome.command {
        Some(None) => say("the command is still running, no longer traced"),
        Some(Some(status)) if !status.success() => {
            say(format_args!("the command ended with {status}"))
        }
        _ => {}
    }
    let Total {
        calls,
        duration_ns,
        sampled,
        ..
    } = sum(totals);
    let about = if sampled { "about " } else { "" };
    let calls = counted(calls.round() as u64, "call", "calls");
    say(format_args!(
        "traced {}: {about}{calls} took {}",
        seconds(summary.wall_ns as f64),
        seconds(duration_ns)
    ));
    let mut routines: Vec<_> = totals
        .iter()
        .filter(|(_, total)| total.calls >= 0.5)
        .collect();
    routines.sort_by(|a, b| b.1.duration_ns.total_cmp(&a.1.duration_ns));
    for (routine, total) in routines.into_iter().take(LISTED) {
        let calls = counted(total.calls.round() as u64, "call", "calls");
        say(format_args!(
            "  {:<7} {:>10} in {calls}",
            routine.to_string(),
            seconds(total.duration_ns)
        ));
    }
    let unattributed_ns: u64 = summary
        .processes
        .iter()
        .map(|process| process.unattributed_ns)
        .sum();
    if unattributed_ns > summary.wall_ns / 50
        && unattributed_ns > 50 * gpu_offload_probe::clock::MILLISECOND
    {
        let time = seconds(unattributed_ns as f64);
        say(format_args!(
            "another {time} went to BLAS code outside these calls: other routines, or one call that outlasted the trace"
        ));
    }
    if sampled {
        say(
            "the busiest routines were sampled, so counts of tiny calls are rough; --max-overhead off records every call",
        );
    }
    losses(&summary.lost).for_each(|(count, what)| say(format_args!("{what}: {count}")));
    if outcome.probes_left > 0 {
        say(format_args!(
            "{} probes are being removed in the background, which is slow with perf links",
            outcome.probes_left
        ));
    }
}

/// Having been pointed at a process without BLAS is an error, and for other targets a warning.
pub fn check_for_blas(options: &Options, outcome: &Outcome) -> Result<(), Problem> {
    if outcome.summary.libraries.is_empty() {
        let problem = no_blas(options, &outcome.summary, outcome.command.flatten());
        if !options.pids.is_empty() {
            return Err(problem);
        }
        say(format_args!("warning: {}", problem.cause));
        say(format_args!("    fix: {}", problem.cure));
    }
    Ok(())
}

/// Says where the trace is.
pub fn point_to(Published { path, note }: &Published) {
    note.iter().for_each(say);
    say(format_args!("next: gpu-offload estimate {}", quoted(path)));
}
