//! `gpu-offload measure-block`, by which the Python package measures its own interpreter.
//!
//! Standard input is a socket. A byte is sent on it once the parent process is being measured, and a byte
//! that comes back ends that. The trace goes to standard output, which is a file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::parent_id;
use std::process::{ExitCode, Stdio};

use clap::Args;
use gpu_offload_common::command::Key;
use gpu_offload_common::{Problem, profile};
use gpu_offload_profiler::Profiler;

use super::Question;
use super::events::{self, Machine};
use crate::sibling::{self, INJECTOR};

#[derive(Args)]
pub struct Options {
    /// The address that `gpu-offload-inject record-running` gave
    recording: String,
    /// Only checked, so that a mistake is found before the block has run.
    #[command(flatten)]
    question: Question,
}

/// Fails in silence where the injector has said why.
pub fn run(options: &Options) -> Result<ExitCode, Problem> {
    profile::all_named(&options.question.gpu)?;
    let failed = |error: io::Error| events::unreadable(&error);
    let (mut caller, trace) = (
        File::from(io::stdin().as_fd().try_clone_to_owned().map_err(failed)?),
        File::from(io::stdout().as_fd().try_clone_to_owned().map_err(failed)?),
    );
    let (machine, key) = (Machine::describe(), Key::random().map_err(failed)?);
    let (pid, (recording, recorder_output)) = (parent_id(), io::pipe().map_err(failed)?);
    let mut recorder = sibling::command(INJECTOR)
        .args(["record-period", &pid.to_string(), &options.recording])
        .stdin(Stdio::piped())
        .stdout(recorder_output)
        .spawn()
        .map_err(|error| sibling::cannot_start(INJECTOR, &error))?;

    let mut recording = BufReader::new(recording);
    let mut profile = None;
    if recording.read_exact(&mut [0]).is_ok() {
        let profiler = Profiler::start().inspect(|it| it.follow(pid, false));
        let ended = (caller.write_all(b"\n")).and_then(|()| caller.read_exact(&mut [0]));
        drop(recorder.stdin.take());
        profile = (ended.ok()).map(|()| profiler.and_then(Profiler::stop).unwrap_or_default());
    }
    let has_events = recording.fill_buf().is_ok_and(|it| !it.is_empty());
    let converted = profile.filter(|_| has_events).map(|profile| {
        let path = "the trace's temporary file".as_ref();
        events::convert(&mut recording, (machine, profile), &key, trace, path)
    });
    // The recorder is not to find its output closed, which it would report.
    let _ = io::copy(&mut recording, &mut io::sink());
    let _ = recorder.wait();
    let Some((_, warning)) = converted.transpose()? else {
        return Ok(ExitCode::FAILURE);
    };
    warning.inspect(|warning| _ = writeln!(io::stderr(), "{}", Problem::printable(warning)));
    Ok(ExitCode::SUCCESS)
}
