//! `calibrate`: times each routine on the CPU and on the GPU, over sizes, and stores a profile.

mod bench;
mod card;
mod cpu;
pub mod microbenchmark;
mod plan;
mod quiet;
mod startup;
mod timing;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gpu_offload_common::machine;
use gpu_offload_common::profile::{self, Machine, Profile};
use gpu_offload_common::{Problem, store};
use gpu_offload_protocol::server::Description;
use indicatif::{ProgressBar, ProgressStyle};

use bench::Bench;
use card::CardWatch;
use cpu::CpuLibrary;
use plan::{Plan, Side};
use quiet::{Watch, cores};
use startup::Started;

/// Measure this machine's CPU library and GPU, and store the profile that estimates and runs use.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Take under a minute rather than under five, by stopping at smaller sizes
    #[arg(long, conflicts_with = "seconds")]
    quick: bool,
    /// Take about this long
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// Measure this BLAS or LAPACK library (repeatable) [default: that of python3's NumPy, else the system's]
    #[arg(long, value_name = "FILE")]
    blas: Vec<PathBuf>,
    /// Measure the libraries that this running process uses
    #[arg(long, conflicts_with = "blas")]
    pid: Option<u32>,
    /// Write the profile here, for `estimate --gpu FILE`, and leave this machine's as it is
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What to call the profile
    #[arg(long, default_value = Profile::UNNAMED)]
    name: String,
}

/// Calibrates with the server in the file `server`, which takes CUDA from `cuda_folders` if it is there.
pub fn run(args: &Args, server: &Path, cuda_folders: &[PathBuf]) -> Result<(), Problem> {
    let began = Instant::now();
    let budget = Duration::from_secs(
        args.seconds
            .unwrap_or(if args.quick { 50 } else { 240 })
            .into(),
    );
    let path = args
        .output
        .clone()
        .map_or_else(profile::calibration_path, Ok)?;
    if path.is_dir() {
        let cure = format!(
            "name a file, such as {}",
            path.join("profile.json").display()
        );
        return Err(Problem::new(
            format!("{} is a folder", path.display()),
            cure,
        ));
    }
    let unwritable = |error| {
        let cause = format!("cannot write {}: {error}", path.display());
        Problem::new(cause, "name a file in a writable folder")
    };
    let folder = fs::create_dir_all(path.parent().unwrap_or(&path));
    let sink = folder
        .and_then(|()| store::Sink::open(&path))
        .map_err(unwritable)?;
    let draft = PathBuf::from(format!("{}.partial", path.display()));
    let files = cpu::choose_files(&args.blas, args.pid)?;

    let Started {
        mut connection,
        description,
        seconds,
    } = startup::start(server, cuda_folders)?;
    let library = CpuLibrary::open(&files)?;
    // Its threads spin after it is loaded too.
    quiet::await_own_threads();
    let mut profile = Profile {
        format_version: Profile::VERSION,
        name: args.name.clone(),
        created: store::now(),
        machine: machine(&description, &library, &files),
        startup_s: seconds,
        link_bytes_per_s: bench::link_speed(&mut connection)?,
        ..Profile::default()
    };
    eprintln!(
        "calibrating {} against {} on {} cores",
        profile.machine.gpu, profile.machine.blas, profile.machine.threads
    );

    let earlier = profile::read(&draft)
        .ok()
        .flatten()
        .filter(|earlier| earlier.machine == profile.machine);
    if earlier.is_some() {
        eprintln!(
            "going on from the interrupted calibration in {}",
            draft.display()
        );
    }
    let mut plan = Plan::new(
        |routine| library.provider(routine).is_some(),
        earlier.map_or(Vec::new(), |p| p.curves),
    );
    let mut bench = Bench {
        gpu: &mut connection,
        library: &library,
    };
    let mut watch = Watch::new(budget / 4);
    let bar = progress_bar(budget);
    let mut card = CardWatch::new(description.pci_bus_id.as_str(), budget, bar.clone());
    card.settle();
    let mut side = Side::Gpu;
    let mut saved: Option<Instant> = None;
    let left_s = || budget.saturating_sub(began.elapsed()).as_secs_f64();
    while let Some(task) = plan.next(left_s()).or_else(|| {
        plan.forget(&card.settle());
        plan.next(left_s())
    }) {
        bar.set_position(began.elapsed().as_secs());
        bar.set_message(task.to_string());
        if (side, task.side) == (Side::Cpu, Side::Gpu) {
            quiet::await_own_threads();
        }
        side = task.side;
        plan.record(
            &task,
            watch.undisturbed(|| bench.time(&task), timing::Timing::better),
        );
        if !bench.gpu.is_open() {
            return Err(Problem::new(
                format!("the server failed at {task}"),
                "run calibrate again, which goes on from there",
            ));
        }
        plan.forget(&card.after(task));
        if card.is_clear() && saved.is_none_or(|at| at.elapsed() > Duration::from_secs(2)) {
            profile.curves = plan.curves();
            profile::write(&profile, &draft)?;
            saved = Some(Instant::now());
        }
    }
    bar.finish_and_clear();

    // Every oblong call is priced by this figure, so it must not rest on one moment.
    quiet::await_own_threads();
    let again = bench::link_speed(&mut connection).unwrap_or(0.0);
    profile.link_bytes_per_s = profile.link_bytes_per_s.max(again);
    profile.resident_bytes_per_s = bench::resident_speed(&mut connection);
    profile.curves = plan.curves();
    let written = sink.write(
        profile::to_json(&profile)?.as_bytes(),
        store::Ending::Succeeded,
    );
    if let Some(note) = written.map_err(unwritable)? {
        eprintln!("note: {note}");
    }
    // A draft that stays behind is only resumed once more.
    let _ = fs::remove_file(&draft);
    if watch.gave_up() {
        eprintln!(
            "note: other programs kept the CPU busy, so some timings are too long; repeat this on a quiet machine"
        );
    }
    if card.gave_up() {
        eprintln!(
            "note: the GPU stayed busy or throttled, so some timings are too long; repeat this when it is idle, or choose another with CUDA_VISIBLE_DEVICES"
        );
    }
    let lacking = plan.lacking();
    if !lacking.is_empty() {
        eprintln!(
            "note: no timings for {}, so they will stay on the CPU",
            lacking.join(", ")
        );
    }
    eprintln!(
        "wrote {} in {:.0} s",
        path.display(),
        began.elapsed().as_secs_f64()
    );
    match args.output {
        Some(_) => eprintln!("next: gpu-offload estimate TRACE --gpu {}", path.display()),
        None => eprintln!("next: gpu-offload status"),
    }
    Ok(())
}

fn machine(description: &Description, library: &CpuLibrary, files: &[PathBuf]) -> Machine {
    let cublas = Path::new(description.library.as_str());
    let files = files.iter().map(PathBuf::as_path).chain([cublas]);
    Machine {
        gpu: description.gpu.as_str().into(),
        gpu_memory_bytes: description.memory_bytes,
        cuda: description.cuda.as_str().into(),
        cpu: machine::installed_cpu().unwrap_or_else(|| "unknown".into()),
        threads: cores() as u32,
        blas_threads: machine::threads_of(library.name()),
        blas: library.name().into(),
        libraries: files.filter_map(machine::library_file).collect(),
    }
}

fn progress_bar(budget: Duration) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} s  {msg}");
    ProgressBar::new(budget.as_secs())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
