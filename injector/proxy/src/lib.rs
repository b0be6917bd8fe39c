//! Routing the calls of a statically linked program, which has no loader to load the shim.
//!
//! Before its first instruction the program gets the shim's stubs and a small [`hook`], which hands each
//! large call to the launcher over a socket. There the router decides as it does in the shim, and makes
//! the call on a [`mirror`] of the arrays. The hook itself copies the results back, so that they arrive
//! whole or not at all, whatever becomes of the launcher.

mod hook;
mod install;
mod memory;
mod mirror;
mod program;
mod remote_call;
mod serve;

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use gpu_offload_common::command::Identity;
use gpu_offload_common::policy::LEAST_PROXIED_OPS;
use gpu_offload_protocol::{Shared, ShimConfig};
use gpu_offload_router::{Process, Setup};

use install::Trap;
pub use program::Program;

/// Stands in for the shim of one command.
pub struct Proxy {
    program: Program,
    setup: &'static Setup,
    trap: Trap,
}

impl Proxy {
    /// One with the shim's settings. The command gets the signal mask that this thread has now.
    pub fn new(
        program: Program,
        config: ShimConfig,
        shared: Shared,
        identity: Identity,
        server: PathBuf,
    ) -> io::Result<Self> {
        // A kept matrix is watched where it lies, which only its own process can do.
        let config = ShimConfig {
            no_keep: true,
            ..config
        };
        Ok(Self {
            program,
            setup: Setup::install(config, Some(shared), identity, server),
            trap: Trap::new()?,
        })
    }

    /// Has the command wait for [`Proxy::start`]. It is the last thing to be done to it.
    pub fn prepare(&self, command: &mut Command) {
        self.trap.set(command);
    }

    /// Redirects the routines of the child that has just been started, lets it run, and serves it on other
    /// threads. If that fails, it runs untouched and the ledger says why.
    pub fn start(self, pid: i32) {
        let Setup {
            config, identity, ..
        } = self.setup;
        let least = if config.count_all {
            0
        } else {
            LEAST_PROXIED_OPS as u64
        };
        let started = self.trap.spring(pid, |thread| {
            let (listener, address) = serve::listen()?;
            let first_site = install::install(thread, &self.program, &address, least)?;
            let is_early = config.warm.iter().any(|it| it == identity.program_key());
            let program = Arc::new(self.program);
            let serve = move || {
                if is_early {
                    Process::current().gpu.start_early();
                }
                serve::serve(&listener, &program, first_site);
            };
            std::thread::Builder::new().spawn(serve).map(drop)
        });
        match started {
            Ok(()) => self.setup.ledgers().for_each(|ledger| ledger.loaded.set(1)),
            Err(error) => self.setup.report_out_of_reach(&format!(
                "the program runs untouched, since it is statically linked and could not be reached with ptrace: {error}"
            )),
        }
    }

    /// Stores what has been learned, once the command has ended.
    pub fn finish() {
        Process::if_any().map(Process::save);
    }
}
