//! `gpu-offload status`.

use std::path::PathBuf;

use clap::Args;
use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::{self, Machine, Source};
use gpu_offload_common::{Problem, store};
use gpu_offload_estimate::{BreakEven, Gpu, break_even_table, render};
use serde::Serialize;

use crate::{machine, output, sibling};

#[derive(Args)]
pub struct Options {
    /// A built-in profile or a profile's file, instead of this machine's
    #[arg(long, value_name = "NAME")]
    gpu: Option<String>,
    /// Show from which size this level offloads. At 10, that is wherever the GPU is faster
    #[arg(long, value_name = "N", default_value = "10")]
    level: Level,
    /// Say instead whether this process is being routed, and what went where so far
    #[arg(long, value_name = "PID", conflicts_with_all = ["gpu", "level"])]
    pid: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Status {
    format_version: u32,
    /// The GPU in this machine, which need not be the profile's.
    installed_gpu: Option<String>,
    state_dir: Option<PathBuf>,
    profile: Gpu,
    machine: Machine,
    stale: Option<String>,
    startup_s: f64,
    level: u8,
    break_even: Vec<BreakEven>,
}

pub fn run(options: &Options) -> Result<(), Problem> {
    if options.pid.is_some() {
        return Err(sibling::become_injector(std::env::args_os().skip(1)));
    }
    let (profile, source) = options
        .gpu
        .as_deref()
        .map_or_else(machine::profile, profile::named)?;
    let stale = machine::staleness(&profile, &source);
    let status = Status {
        format_version: 1,
        installed_gpu: machine::card().name(),
        state_dir: store::state_dir()
            .ok()
            .filter(|path| path.to_str().is_some()),
        profile: Gpu::new(&profile, &source).stale_if(stale.is_some()),
        stale,
        startup_s: profile.starting_s(),
        level: options.level.get(),
        break_even: break_even_table(&profile, options.level),
        machine: profile.machine,
    };
    if options.json {
        return output::print_json(&status);
    }
    let uncalibrated =
        options.gpu.is_none() && matches!(source, Source::BuiltIn | Source::Microbenchmark);
    output::print(&text(&status, uncalibrated))
}

fn text(status: &Status, uncalibrated: bool) -> String {
    let Machine {
        gpu,
        cuda,
        cpu,
        threads,
        blas,
        blas_threads,
        ..
    } = &status.machine;
    let own = blas_threads.filter(|count| count != threads);
    let own = own.map_or(String::new(), |count| format!(", using {count}"));
    let mut facts = vec![
        (
            "GPU here",
            status
                .installed_gpu
                .clone()
                .unwrap_or_else(|| "none".to_owned()),
        ),
        (
            "Profile",
            format!("{} ({})", status.profile.name, status.profile.origin()),
        ),
        (
            "  GPU",
            format!("{gpu}; {cuda}; starts in {:.2} s", status.startup_s),
        ),
        ("  CPU", format!("{cpu}; {threads} threads; {blas}{own}")),
    ];
    facts.extend(
        status
            .state_dir
            .as_ref()
            .map(|path| ("State", path.display().to_string())),
    );
    let why = uncalibrated.then(|| "this machine is not calibrated".to_owned());
    let why = why.or_else(|| status.stale.clone());
    facts.extend(why.map(|why| {
        (
            "Warning",
            format!("{why}; with a GPU, run `gpu-offload calibrate`"),
        )
    }));

    let facts = facts
        .iter()
        .map(|(name, value)| format!("{name:<10}{}\n", Problem::printable(value)));
    let wins = match status.level {
        10 => "the GPU wins".to_owned(),
        level => format!("level {level} offloads"),
    };
    format!(
        "{}\nThe order of square matrices from which {wins}, copies included and start-up aside:\n\n{}",
        facts.collect::<String>(),
        render::break_even_text(&status.break_even)
    )
}
