//! `gpu-offload estimate`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Args;
use gpu_offload_common::Problem;
use gpu_offload_common::command::Key;
use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::{self, Profile};
use gpu_offload_common::store::{Ending, Sink};
use gpu_offload_common::verdict::Verdict;
use gpu_offload_estimate::{
    Estimate, Gpu, MinSpeedup, Period, Selection, Workload, parse_instant, render,
};

use crate::{machine, output};

static READING: AtomicBool = AtomicBool::new(false);

#[derive(Args, Default)]
pub struct Options {
    /// Traces, or folders of them. Several are put on one timeline
    #[arg(value_name = "TRACE_OR_DIR", required = true)]
    pub traces: Vec<PathBuf>,
    /// A built-in profile or a profile's file. Repeat it, or use commas, to compare GPUs; `all`
    /// stands for every built-in one [default: this machine's calibration, else a built-in one]
    #[arg(long, value_name = "NAME")]
    pub gpu: Vec<String>,
    /// From 1 (only sure, large wins) to 10 (borderline calls too)
    #[arg(long, value_name = "N", default_value_t)]
    pub level: Level,
    /// The speed-up below which a gain is marginal
    #[arg(long, value_name = "TIMES", default_value_t)]
    pub min_speedup: MinSpeedup,
    /// Give each rank of a parallel job a GPU of its own, where those of a host would share one
    #[arg(long)]
    pub gpu_per_rank: bool,
    /// Only the processes of this Slurm job
    #[arg(long, value_name = "ID")]
    pub job: Option<String>,
    /// Only calls that began at or after this UTC date (2026-03-01), time or age (7d)
    #[arg(long, value_name = "WHEN", value_parser = parse_instant)]
    pub since: Option<i64>,
    /// Only calls that began before it
    #[arg(long, value_name = "WHEN", value_parser = parse_instant)]
    pub until: Option<i64>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Also write a self-contained page with charts
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Do not store the verdict for `gpu-offload run`
    #[arg(long)]
    pub no_store: bool,
}

/// Whether a trace is being decoded.
pub fn is_reading() -> bool {
    READING.load(Ordering::Relaxed)
}

pub fn run(options: &Options) -> Result<(), Problem> {
    crate::memory::stay_within_cgroup();
    let mut profiles = profile::all_named(&options.gpu)?.into_iter();
    let page = options.html.as_deref().map(open_page).transpose()?;
    let selection = Selection {
        job: options.job.as_ref().map(|it| it.trim().into()),
        period: Period::new(options.since, options.until)?,
    };
    READING.store(true, Ordering::Relaxed);
    let workload = Workload::read(&options.traces, &selection);
    READING.store(false, Ordering::Relaxed);
    let workload = if options.gpu_per_rank {
        workload?.with_gpu_per_rank()
    } else {
        workload?
    };

    let named = profiles
        .next()
        .map(|(profile, source)| (profile, source, None));
    let (profile, source, unknown_gpu) = named.map_or_else(machine::measured_profile, Ok)?;
    let stale = machine::staleness(&profile, &source);
    let gpu = Gpu::new(&profile, &source).stale_if(stale.is_some());
    let mut estimate = Estimate::new(&workload, &profile, gpu, options.level, options.min_speedup);
    for (other, source) in profiles {
        estimate.compare(&workload, &other, Gpu::new(&other, &source));
    }
    if let Some(why) = stale {
        estimate
            .notes
            .push(format!("Run `gpu-offload calibrate`, for {why}."));
    }
    estimate.notes.extend(unknown_gpu.clone());
    // A slower card's no says nothing of this one.
    let is_storable = !options.gpu_per_rank
        && selection.is_everything()
        && (estimate.pays || unknown_gpu.is_none());
    if !options.no_store
        && is_storable
        && (options.gpu.is_empty() || describes_this_machine(&profile))
    {
        let note = store(&estimate, &workload, &profile);
        estimate.notes.extend(note);
    }

    if let Some((page, path)) = page.zip(options.html.as_deref()) {
        let html = render::html(&estimate, &workload, &profile);
        let written = page.write(html.as_bytes(), Ending::Succeeded);
        let note = written.map_err(|error| unwritable(path, &error))?;
        estimate.notes.extend(note.map(|it| output::sentence(&it)));
    }
    if options.json {
        output::print_json(&estimate)
    } else {
        output::print(&render::text(&estimate))
    }
}

/// A question about another GPU must not replace the verdict for this one.
fn describes_this_machine(profile: &Profile) -> bool {
    machine::profile().is_ok_and(|(own, _)| own == *profile)
}

/// Stores the verdict for the traced command, or gives a note on why it was not.
fn store(estimate: &Estimate, workload: &Workload, profile: &Profile) -> Option<String> {
    let commands = workload.commands();
    let hash = commands.first().filter(|_| estimate.conclusive)?;
    if commands.len() > 1 {
        return Some(format!(
            "No verdict is stored, since this one is for {} commands together.",
            commands.len()
        ));
    }
    if !estimate.pays && workload.may_have_missed_the_work() {
        return Some("No verdict is stored, since the rest of a run may gain.".into());
    }
    if !estimate.pays && workload.is_rewritten() {
        return Some("No verdict is stored, since calls that were filtered out may gain.".into());
    }
    if !Key::can_check(&Key::known(), hash) {
        return Some(
            "No verdict is stored, since the trace's command cannot be recognised without the key \
             that it was recorded with. Give the trace to `gpu-offload run --trace`."
                .into(),
        );
    }
    let mut verdict = Verdict::new(
        estimate.pays,
        estimate.reason.clone(),
        estimate.warm.clone(),
        profile,
    );
    (verdict.level, verdict.kernels) = (Some(estimate.level), estimate.kernels.clone());
    verdict.cpu_times = estimate.cpu_times.clone();
    verdict.walls_s = estimate.pays.then_some((
        estimate.working_s(),
        estimate.at_work(estimate.predicted_wall_s),
    ));
    let problem = verdict.store(hash, |_| false).err()?;
    Some(format!(
        "The verdict is not stored: {}; {}.",
        problem.cause, problem.cure
    ))
}

fn open_page(path: &Path) -> Result<Sink, Problem> {
    let shown = path.display();
    let mut magic = [0; 4];
    let is_trace = path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok()
        && magic == *b"PAR1";
    if is_trace {
        let cause = format!("--html would write a page over the trace {shown}");
        return Err(Problem::new(
            cause,
            "give --html a name of its own, such as estimate.html",
        ));
    }
    Sink::open(path).map_err(|error| unwritable(path, &error))
}

fn unwritable(page: &Path, error: &io::Error) -> Problem {
    Problem::new(
        format!("cannot write {}: {error}", page.display()),
        "give --html a file in a folder that you may write to",
    )
}
