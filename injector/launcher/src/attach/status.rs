//! `gpu-offload status --pid`.

use std::io::{self, ErrorKind, Write};

use gpu_offload_common::Problem;
use gpu_offload_protocol::{Ledger, Mode, SHIM_FILE, Shared, ShimConfig};
use gpu_offload_ptrace::{Image, io_error};
use procfs::process::MMapPath;
use serde::Serialize;

use super::shim::{self, Shim};
use super::target::Target;
use crate::report::Report;
use crate::summary;

/// The options of `status`.
#[derive(clap::Args)]
pub struct Args {
    /// The process's id
    #[arg(long)]
    pid: i32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Status {
    pid: i32,
    routed: bool,
    /// How it came to be routed, or why it is not.
    explanation: String,
    /// What went where so far, in it and in the rest of its run.
    report: Option<Report>,
    #[serde(skip)]
    counts_all: bool,
}

/// Prints whether a process is being routed. It is not stopped for that.
pub fn run(args: &Args) -> Result<(), Problem> {
    let target = Target::find(args.pid)?;
    let status = match target.image() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => from_outside(&target),
        image => image.and_then(|it| from_memory(&target, &it)),
    };
    let status = status.map_err(|error| target.problem("look into", &error))?;
    let mut lines = vec![format!(
        "{target} is {}being routed: {}",
        if status.routed { "" } else { "not " },
        status.explanation
    )];
    if let Some(report) = &status.report {
        lines.extend(
            report
                .reason
                .clone()
                .into_iter()
                .chain(summary::routes(report, status.counts_all)),
        );
        lines.extend(summary::keeping(report));
    }
    let text = match args.json {
        true => serde_json::to_string_pretty(&status).unwrap_or_default(),
        false => Vec::from_iter(lines.iter().map(|it| Problem::printable(it))).join("\n"),
    };
    // A reader that has gone needs no more.
    let _ = writeln!(io::stdout(), "{text}");
    Ok(())
}

fn from_memory(target: &Target, image: &Image) -> io::Result<Status> {
    let found = Shim::find(image)?.and_then(|shim| Some((shim.config(&image.memory)?, shim)));
    match found {
        Some((config, shim)) => {
            let ledger = shim.ledger(&image.memory);
            Ok(Status::with_shim(
                target,
                &config,
                shim.is_on(&image.memory),
                ledger.as_deref(),
            ))
        }
        None => Status::without_shim(target),
    }
}

/// Without leave to read its memory, its owner can still read its mappings and its first environment.
fn from_outside(target: &Target) -> io::Result<Status> {
    let maps = target.folder()?.maps().map_err(io_error)?;
    let is_shim = |it: &MMapPath| matches!(it, MMapPath::Path(path) if path.to_string_lossy().contains(SHIM_FILE));
    if !maps.iter().any(|it| is_shim(&it.pathname)) {
        return Status::without_shim(target);
    }
    let environment = target.environment()?;
    let json = environment.iter().find(|it| it.0 == ShimConfig::VARIABLE);
    let config = json.and_then(|it| serde_json::from_str::<ShimConfig>(it.1.to_str()?).ok());
    let config = config
        .filter(|it| !it.is_attached)
        .ok_or(ErrorKind::PermissionDenied)?;
    let shared = config.ledger.as_ref().and_then(Shared::open);
    Ok(Status::with_shim(
        target,
        &config,
        true,
        shared.map(|it| it.ledger),
    ))
}

impl Status {
    fn with_shim(
        target: &Target,
        config: &ShimConfig,
        is_on: bool,
        ledger: Option<&Ledger>,
    ) -> Self {
        let explanation = match config.mode {
            _ if !is_on => "it has been detached, or `attach` did not finish",
            Mode::Record => "`gpu-offload measure` only records its calls",
            _ if config.is_attached => "it has been attached",
            _ if config.launcher.is_some() => "`gpu-offload run` started it",
            _ => "it was started with the shim preloaded",
        };
        Self {
            pid: target.pid,
            routed: is_on && config.mode != Mode::Record,
            explanation: explanation.into(),
            report: ledger
                .filter(|_| config.mode != Mode::Record)
                .map(shim::report),
            counts_all: config.count_all,
        }
    }

    fn without_shim(target: &Target) -> io::Result<Self> {
        let folder = target.folder()?;
        let is_preload = |name: &std::ffi::OsStr, value: &std::ffi::OsStr| {
            name == "LD_PRELOAD" && value.to_string_lossy().contains(SHIM_FILE)
        };
        let at_first = folder
            .environ()
            .map_err(io_error)?
            .iter()
            .any(|(name, value)| is_preload(name, value));
        let now = target
            .environment()?
            .iter()
            .any(|(name, value)| is_preload(name, value));
        let auxiliary = folder.auxv().unwrap_or_default();
        let has = |key| auxiliary.get(&key).map(|&it| it != 0);
        let attach = format!("`gpu-offload attach {}` routes it now", target.pid);
        let explanation = match (at_first, now) {
            _ if has(libc::AT_BASE) == Some(false) => "it is statically linked, so only a `gpu-offload run` that started it can route it, and says what it did".into(),
            (true, _) if has(libc::AT_SECURE) == Some(true) => "it is set-uid or has file capabilities, so its loader ignored LD_PRELOAD".into(),
            (true, _) => format!("its loader could not load the shim that LD_PRELOAD names; {attach}"),
            (_, true) => format!("LD_PRELOAD was set after it had started, which only its children notice; {attach}"),
            _ => format!("it was started without the shim; {attach}"),
        };
        Ok(Self {
            pid: target.pid,
            routed: false,
            explanation,
            report: None,
            counts_all: false,
        })
    }
}
