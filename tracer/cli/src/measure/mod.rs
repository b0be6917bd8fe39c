//! `gpu-offload measure`.
//!
//! This process becomes the injector, which owns the command's streams, signals and status. Beside the
//! command it runs `gpu-offload finish-measure`, which profiles it, and then reads the calls that were recorded.

pub mod block;
mod events;

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};

use clap::Args;
use gpu_offload_common::command::Key;
use gpu_offload_common::policy::Level;
use gpu_offload_common::store::{self, Output, Published};
use gpu_offload_common::{Problem, profile};
use gpu_offload_estimate::MinSpeedup;
use gpu_offload_profiler::Profiler;
use tempfile::NamedTempFile;

use self::events::Machine;
use crate::{estimate, output, sibling};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    settings: Settings,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
struct Settings {
    /// Where the trace is written; %p, %h and %r stand for pid, host and rank
    #[arg(short, long, value_name = "FILE", default_value = "trace.parquet")]
    output: PathBuf,
    #[command(flatten)]
    question: Question,
}

/// What the verdict is to be for.
#[derive(Args)]
struct Question {
    /// Give the verdict for this built-in profile or profile's file
    #[arg(long, value_name = "NAME")]
    gpu: Vec<String>,
    /// Give it for this level, from 1 (only sure, large wins) to 10 (borderline calls too)
    #[arg(long, value_name = "N", default_value_t)]
    level: Level,
    /// The speed-up below which a gain is marginal
    #[arg(long, value_name = "TIMES", default_value_t)]
    min_speedup: MinSpeedup,
}

#[derive(Args)]
pub struct Finish {
    events: PathBuf,
    /// What was at the trace's path when the command began
    #[arg(long)]
    earlier: String,
    #[command(flatten)]
    options: Settings,
}

/// Returns only if the command could not be started.
pub fn start(
    Options {
        settings: options,
        command,
    }: &Options,
) -> Result<Infallible, Problem> {
    // Mistakes are found now, not after a long run.
    profile::all_named(&options.question.gpu)?;
    let path = store::expand(&options.output);
    let output = Output::find(&path).map_err(|error| unwritable(&path, &error))?;

    let unprepared = |error: io::Error| {
        Problem::new(
            format!("cannot prepare the recording: {error}"),
            "set TMPDIR to a writable folder",
        )
    };
    let own_path = std::env::current_exe().map_err(unprepared)?;
    let events = NamedTempFile::with_prefix("gpu-offload-events-").map_err(unprepared)?;
    // The file is removed on return, which a successful `exec` never comes to.
    let events = events.into_temp_path();

    let mut then: Vec<OsString> = vec![
        own_path.into(),
        "finish-measure".into(),
        events.as_os_str().into(),
    ];
    then.push(joined("--earlier=", output.earlier));
    then.push(joined("--output=", &path));
    then.extend(
        options
            .question
            .gpu
            .iter()
            .map(|name| joined("--gpu=", name)),
    );
    then.push(joined("--level=", options.question.level.to_string()));
    then.push(joined(
        "--min-speedup=",
        options.question.min_speedup.to_string(),
    ));

    let mut arguments = vec!["record".into(), joined("--events=", &events)];
    arguments.extend(then.iter().map(|word| joined("--reader=", word)));
    arguments.push("--".into());
    arguments.extend(command.iter().cloned());
    Err(sibling::become_injector(arguments))
}

/// Profiles the command. Then turns the recorded calls into a trace, and prints its estimate.
pub fn finish(
    Finish {
        events,
        earlier,
        options,
    }: &Finish,
) -> Result<(), Problem> {
    let path = &options.output;
    let profiler = Profiler::start().inspect(|it| it.follow(parent_id(), true));
    let machine = Machine::describe();
    let has_calls = io::stdin().read_exact(&mut [0]).is_ok();
    let recording = File::open(events);
    // The file stays readable while it is open, and one that is left behind is only litter.
    let _ = fs::remove_file(events);
    if !has_calls {
        return Ok(());
    }
    let recording = recording.map_err(|error| events::unreadable(&error))?;
    let profile = profiler.and_then(Profiler::stop).unwrap_or_default();

    let failed = |error| unwritable(path, &error);
    let mut output = Output::find(path).map_err(failed)?;
    output.earlier.clone_from(earlier);
    let draft = output.draft(None).map_err(failed)?;
    let (key, file) = (
        key().map_err(failed)?,
        draft.file().try_clone().map_err(failed)?,
    );
    let (ending, warning) = events::convert(
        BufReader::new(recording),
        (machine, profile),
        &key,
        file,
        path,
    )?;
    let Published { path, note } = draft.publish(ending).map_err(failed)?;

    let say = |line: String| output::print(&format!("\n{}\n", Problem::printable(&line)));
    // Before the estimate, which may fail.
    note.map_or(Ok(()), |note| say(output::sentence(&note)))?;
    output::print("\n")?;
    estimate::run(&estimate::Options {
        traces: vec![path.clone()],
        gpu: options.question.gpu.clone(),
        level: options.question.level,
        min_speedup: options.question.min_speedup,
        ..Default::default()
    })?;
    warning.map_or(Ok(()), say)?;
    say(format!("The trace is in {}.", path.display()))
}

/// This user's key. Where none can be stored, neither can a verdict, and the estimate says so.
fn key() -> io::Result<Key> {
    let stored = store::state_dir()
        .ok()
        .and_then(|it| Key::in_folder(&it).ok());
    stored.map_or_else(Key::random, Ok)
}

fn unwritable(path: &Path, error: &io::Error) -> Problem {
    let cure = "give -o a file in a folder that you may write to and that has room";
    Problem::new(format!("cannot write {}: {error}", path.display()), cure)
}

fn joined(option: &str, value: impl AsRef<std::ffi::OsStr>) -> OsString {
    let mut word = OsString::from(option);
    word.push(value);
    word
}
