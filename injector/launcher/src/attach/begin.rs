//! `gpu-offload-inject attach`.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gpu_offload_common::Problem;
use gpu_offload_common::policy::Level;
use gpu_offload_protocol::control::{Answer, Request, State};
use gpu_offload_protocol::{Address, Mode, ShimConfig};
use gpu_offload_ptrace::{Borrowed, Image, Stopped};

use super::owner::as_owner;
use super::shim::{self, Shim};
use super::target::Target;
use crate::gate::{self, Estimate, Gate};
use crate::hashes::Hashes;
use crate::launch::Job;
use crate::{check, guests, say};

/// The options of `attach`.
#[derive(clap::Args)]
pub struct Args {
    /// The process's id
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// Decide by this trace of the process whether offloading pays
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// From 1 (only sure, large wins) to 10 (borderline calls too)
    #[arg(long, value_name = "1..10", default_value_t)]
    level: Level,
    /// Offload every call that can be, however small, whether it pays or not
    #[arg(long)]
    force: bool,
    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,
    /// The process asks for itself, through the Python package
    #[arg(long, hide = true)]
    from_within: bool,
}

/// What became of one process.
pub enum Outcome {
    AlreadyRouted(Box<ShimConfig>),
    Routed { ledger: Address, has_blas: bool },
}

/// Returns once calls are being routed.
pub fn run(args: &Args) -> Result<(), Problem> {
    let target = Target::find(args.pid)?;
    attach_all(args, &target).map_err(|problem| match target.has_executed() {
        true => Problem::new(
            format!("cannot attach to {target}: it has just started another program"),
            "try again",
        ),
        false => problem,
    })
}

fn attach_all(args: &Args, target: &Target) -> Result<(), Problem> {
    let failed = |error| target.problem("attach to", &error);
    let tell = |line: String| _ = (!args.quiet).then(|| say(&line));
    let estimate = Estimate::of(args.trace.as_deref().filter(|_| !args.force), args.level)?;
    // Reading its memory takes the same permission as all that follows.
    target.image().map_err(failed)?;
    let words = target.command_line().map_err(failed)?;
    let decide = || {
        args.config(
            &words,
            target.folder().ok().and_then(|it| it.exe().ok()),
            estimate,
            tell,
        )
    };
    let mut config = as_owner(target, decide).map_err(failed)??.map_err(|why| {
        if args.from_within {
            return Problem::new(why, "");
        }
        let cure = match why.starts_with(gate::NO_GPU) {
            true => "start the job with a GPU of its own",
            false => "to offload all that can be regardless, add --force",
        };
        Problem::new(format!("{target} is left alone: {why}"), cure)
    })?;

    config.own_packages = check::own_packages();

    let mut has_any_blas = match attach(target, &config)? {
        Outcome::AlreadyRouted(earlier) if earlier.mode == Mode::Record => {
            return Err(match args.from_within {
                true => Problem::new("it is being measured from outside", ""),
                false => failed(io::Error::other("`gpu-offload measure` is recording it")),
            });
        }
        // This tells the Python package not to detach it afterwards.
        Outcome::AlreadyRouted(_) if args.from_within => {
            return writeln!(io::stdout(), "inherited").map_err(failed);
        }
        Outcome::AlreadyRouted(earlier) => {
            tell(format!(
                "{target} is being routed already, with the settings that it was given then"
            ));
            if !earlier.is_attached {
                return Ok(());
            }
            // An earlier `attach` may not have got to all its descendants.
            config = *earlier;
            true
        }
        Outcome::Routed { ledger, has_blas } => {
            config.ledger = Some(ledger);
            has_blas
        }
    };
    let (descendants, descendant_has_blas) = attach_descendants(target, &config);
    has_any_blas |= descendant_has_blas;

    let ledger = target
        .image()
        .ok()
        .and_then(|it| Shim::find(&it).ok()??.ledger(&it.memory));
    let out_of_reach = ledger.and_then(|it| shim::report(&it).reason);
    if let Some(why) = out_of_reach.as_ref().filter(|_| !has_any_blas) {
        super::end::detach_all(target)?;
        return Err(failed(io::Error::other(why.clone())));
    }
    out_of_reach.into_iter().for_each(tell);
    let besides = match descendants {
        0 => String::new(),
        count => format!(" and {count} of its descendants"),
    };
    let so_far = if has_any_blas {
        ""
    } else {
        ", once it has loaded a BLAS"
    };
    tell(format!(
        "routing the calls of {target}{besides}{so_far}; `gpu-offload detach {}` ends that",
        target.pid
    ));
    Ok(())
}

impl Args {
    /// The shim's settings, or why the gate is closed.
    fn config(
        &self,
        words: &[OsString],
        program: Option<PathBuf>,
        estimate: Option<Estimate>,
        warn: impl Fn(String),
    ) -> Result<Result<ShimConfig, String>, Problem> {
        let job = Job {
            words,
            program: program.unwrap_or_default(),
            obstacle: None,
        };
        let hashes = Hashes::of(&job);
        let gate = match self.force {
            true => {
                if let Err(problem) = check::find_gpu() {
                    if self.from_within {
                        return Ok(Err(format!("{}: {}", gate::NO_GPU, problem.cause)));
                    }
                    warn(format!(
                        "its calls will stay on the CPU, since it has {}: {}",
                        gate::NO_GPU,
                        problem.cause
                    ));
                }
                Gate::Open(Box::default())
            }
            // A stored verdict is for a whole command, and not for one block of Python.
            false => gate::decide(&job, &hashes, estimate, self.level, self.from_within, warn)?,
        };
        let mut outlook = match gate {
            Gate::Closed(why) => return Ok(Err(why)),
            Gate::Open(outlook) => outlook,
        };
        // Python code that asks for offloading expects large calls, so the GPU is started early.
        if self.from_within {
            outlook.warm.push(job.identity().program_key().into());
        }
        Ok(Ok(ShimConfig {
            mode: if self.force { Mode::Force } else { Mode::Learn },
            level: self.level.get(),
            count_all: self.force,
            warm: outlook.warm,
            kernels: outlook.kernels,
            cpu_times: outlook.cpu_times,
            command: Some(hashes.plain),
            // The server leaves after `detach`, unless a notebook may need it for its next cell.
            launcher: Some(if self.from_within {
                self.pid.cast_unsigned()
            } else {
                0
            }),
            is_attached: true,
            ..ShimConfig::default()
        }))
    }
}

/// Attaches its descendants. Gives how many it has reached, and whether any has a BLAS.
pub fn attach_descendants(target: &Target, config: &ShimConfig) -> (usize, bool) {
    let (mut count, mut has_blas) = (0, false);
    target.for_each_descendant(&mut |child| match attach(child, config) {
        Ok(Outcome::AlreadyRouted(its))
            if its.ledger != config.ledger && [its.mode, config.mode].contains(&Mode::Record) =>
        {
            say(&format!(
                "{child} is left out, since it is being measured or offloaded already"
            ));
        }
        Ok(outcome) => {
            count += 1;
            has_blas |= matches!(outcome, Outcome::Routed { has_blas: true, .. });
        }
        Err(_) if child.folder().is_err() || child.has_executed() => {}
        Err(problem) => say(&problem.cause),
    });
    (count, has_blas)
}

/// Gives one process the shim with these settings, unless it is being routed already.
pub fn attach(target: &Target, config: &ShimConfig) -> Result<Outcome, Problem> {
    let failed = |error| target.problem("attach to", &error);
    target.check_harmless().map_err(failed)?;
    let path = as_owner(target, guests::dormant_shim).map_err(failed)??;
    let (request, mut inspector) = (
        Request::Prepare(Box::new(config.clone())),
        shim::inspector(),
    );
    let prepare = |stopped: Stopped| {
        let found = Shim::find(&stopped.image)?;
        if let Some(shim) = found.as_ref().filter(|it| it.is_on(&stopped.image.memory)) {
            let config = shim.config(&stopped.image.memory).unwrap_or_default();
            return Ok(Outcome::AlreadyRouted(Box::new(config)));
        }
        let dlopen = find_dlopen(&stopped.image)?;
        let mut thread = Borrowed::choose(stopped, &mut inspector)?;
        let shim = found.map_or_else(|| load(&mut thread, dlopen, &path), Ok)?;
        match shim.ask(&mut thread, &request)? {
            Answer::Prepared { ledger, has_blas } => Ok(Outcome::Routed { ledger, has_blas }),
            _ => Err(ErrorKind::InvalidData.into()),
        }
    };
    let outcome = target.stop(prepare).map_err(failed)?;
    let switch_on = |stopped: Stopped| match Shim::find(&stopped.image)? {
        Some(shim) if shim.status.state() != State::Off => {
            shim.patch(&stopped, true)?;
            shim.set_state(&stopped.image.memory, State::On)
        }
        _ => Err(io::Error::other(
            "it has started another program, or been detached, meanwhile",
        )),
    };
    if let Outcome::Routed { .. } = outcome {
        target.stop(switch_on).map_err(failed)?;
    }
    Ok(outcome)
}

fn find_dlopen(image: &Image) -> io::Result<u64> {
    /// Of `struct r_debug`. It is zero unless libraries are being added or removed.
    const R_STATE: u64 = 24;
    let unsupported = || {
        io::Error::new(
            ErrorKind::Unsupported,
            "it is statically linked, or does not use glibc on x86-64",
        )
    };
    let symbol = |files: &[&str], name| image.module_named(files)?.symbol(name);
    let debug = symbol(&["ld-linux-x86-64.so", "ld-2."], "_r_debug").ok_or_else(unsupported)?;
    if image.memory.array(debug + R_STATE)? != [0; 4] {
        return Err(io::Error::new(
            ErrorKind::WouldBlock,
            "it was always loading a library",
        ));
    }
    // Before glibc 2.34 it is in a library that the program may lack.
    let libc = ["libc.so.6", "libc-2."];
    let found = symbol(&libc, "dlopen").or_else(|| symbol(&libc, "__libc_dlopen_mode"));
    found.ok_or_else(|| io::Error::new(ErrorKind::WouldBlock, "it has not loaded libc"))
}

fn load(thread: &mut Borrowed, dlopen: u64, path: &Path) -> io::Result<Shim> {
    // In the global scope, the libraries that are loaded later announce themselves to it.
    let flags = libc::RTLD_NOW | libc::RTLD_GLOBAL;
    let name = thread.push(&[path.as_os_str().as_bytes(), &[0]].concat())?;
    thread.call(dlopen, [name, flags as u64, 0], None)?;
    thread.release_others();
    Shim::find(&Image::of(thread.tid())?)?.ok_or_else(|| {
        let needs = "glibc 2.28 or later, a free descriptor, and room under `ulimit -v`";
        io::Error::other(format!(
            "it could not load {}, which needs {needs}",
            path.display()
        ))
    })
}
