//! `gpu-offload-inject detach`.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use gpu_offload_common::Problem;
use gpu_offload_common::store::{self, Sink};
use gpu_offload_protocol::Ledger;
use gpu_offload_protocol::control::{Request, State};
use gpu_offload_ptrace::{Borrowed, Image, Stopped, io_error};

use super::shim::{self, Shim};
use super::target::Target;
use crate::launch::unwritable;
use crate::{say, summary};

const POLL: Duration = Duration::from_millis(2);

/// The options of `detach`.
#[derive(clap::Args)]
pub struct Args {
    /// The process's id
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// Write where the calls went since `attach` as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,
    /// The process asks for itself, through the Python package, and may have been detached already
    #[arg(long, hide = true)]
    from_within: bool,
}

/// Returns once calls are no longer routed.
pub fn run(args: &Args) -> Result<(), Problem> {
    let target = Target::find(args.pid)?;
    let open = |path| Sink::open(&store::expand(path)).map_err(|error| unwritable(path, &error));
    let sink = args.report.as_deref().map(open).transpose()?;
    let image = target
        .image()
        .map_err(|error| target.problem("detach from", &error))?;
    let shim = Shim::find(&image).map_err(|error| target.problem("detach from", &error))?;
    let config = shim.and_then(|it| it.config(&image.memory));
    let config = match config {
        Some(config) if config.is_attached => config,
        Some(_) => {
            let cause = format!("{target} was started with the shim, and was not attached");
            return Err(Problem::new(
                cause,
                "start it again without `gpu-offload run` or LD_PRELOAD",
            ));
        }
        None if args.from_within => return Ok(()),
        None => {
            let cure = "give the id that was given to `gpu-offload attach`";
            return Err(Problem::new(format!("{target} is not attached"), cure));
        }
    };
    let ledger = detach_all(&target)?;
    let report = shim::report(&ledger);
    if !args.quiet {
        if !args.from_within {
            say(&format!("{target} is back on the CPU"));
        }
        let routes = summary::routes(&report, config.count_all).into_iter();
        let lines = report
            .reason
            .clone()
            .into_iter()
            .chain(routes)
            .chain(summary::savings(&report, &ledger, None));
        lines
            .chain(summary::keeping(&report))
            .for_each(|line| say(&line));
    }
    if let Some((sink, path)) = sink.zip(args.report.as_ref()) {
        report
            .write(sink, true)
            .map_err(|error| unwritable(path, &error))?
            .inspect(|note| say(note));
    }
    Ok(())
}

/// Detaches a process and its descendants, and gives its counts.
pub fn detach_all(target: &Target) -> Result<Box<Ledger>, Problem> {
    let failed = |error| target.problem("detach from", &error);
    let ledger = || {
        let (image, shim) = attached(target)?.ok_or(io::ErrorKind::NotFound)?;
        shim.ledger(&image.memory)
            .ok_or(io::Error::from(io::ErrorKind::NotFound))
    };
    // These stand if it ends meanwhile.
    let earlier = ledger().map_err(failed)?;
    let detach = |it: &Target| match switch_off(it)
        .and_then(|was_on| if was_on { clean_up(it) } else { Ok(()) })
    {
        Err(error) if it.folder().is_ok() => Err(it.problem("detach from", &error)),
        _ => Ok(()),
    };
    // A Python process that has attached itself names itself as the launcher, and is left to detach itself.
    let launcher = |it: &Target| {
        let (image, shim) = attached(it).ok()??;
        shim.config(&image.memory)?.launcher.filter(|&pid| pid != 0)
    };
    let (own, outcome) = (launcher(target), detach(target));
    target.for_each_descendant(&mut |child| {
        if launcher(child).is_none_or(|it| Some(it) == own) {
            _ = detach(child).map_err(|problem| say(&problem.cause));
        }
    });
    outcome.map(|()| ledger().unwrap_or(earlier))
}

/// The shim that `attach` has given a process.
fn attached(target: &Target) -> io::Result<Option<(Image, Shim)>> {
    let image = target.image()?;
    let shim =
        Shim::find(&image)?.filter(|it| it.config(&image.memory).is_some_and(|it| it.is_attached));
    Ok(shim.map(|shim| (image, shim)))
}

/// Sends later calls to the CPU, and waits for those on the GPU. Says whether there was a shim to tell.
fn switch_off(target: &Target) -> io::Result<bool> {
    let Some((image, shim)) = attached(target)? else {
        return Ok(false);
    };
    let own_id = target
        .folder()?
        .status()
        .map_err(io_error)?
        .nstgid
        .and_then(|it| it.last().copied());
    if shim
        .ledger(&image.memory)
        .is_some_and(|it| it.creator.get() == own_id.unwrap_or(target.pid) as u64)
    {
        shim.close_ledger(&image.memory)?;
    }
    shim.set_state(&image.memory, State::Off)?;
    while attached(target)?.is_some_and(|(_, it)| it.status.busy_threads.load(Relaxed) != 0) {
        thread::sleep(POLL);
    }
    Ok(true)
}

/// Takes the jumps out, and has the shim let go of the server. The shim itself stays, since a thread may
/// be in a stub.
fn clean_up(target: &Target) -> io::Result<()> {
    let mut inspector = shim::inspector();
    let undo = |stopped: Stopped| match Shim::find(&stopped.image)? {
        Some(shim) if shim.status.state() == State::Off => {
            shim.patch(&stopped, false)?;
            shim.ask(
                &mut Borrowed::choose(stopped, &mut inspector)?,
                &Request::Release,
            )
            .map(drop)
        }
        _ => Ok(()),
    };
    match target.stop(undo) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            say(&format!(
                "{target} may hold on to the GPU until its next large call, since {error}"
            ));
            Ok(())
        }
        other => other,
    }
}
