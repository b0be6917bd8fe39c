//! `--all`: tracing every process that uses BLAS, into files that go to a store.

mod config;
mod discovery;
mod folder;
mod http;
mod metrics;
mod name;
mod retries;
mod rotation;
mod s3;
mod spool;
mod uploader;
mod watchdog;

use std::io;
use std::sync::Arc;

use gpu_offload_common::Problem;
use gpu_offload_recorder::messages::{self, counted, say};
use gpu_offload_recorder::options::Options;
use gpu_offload_recorder::session::recording::Recording;
use gpu_offload_recorder::session::{self, lacking_resources};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use self::config::{Config, Destination};
use self::discovery::Discovery;
use self::metrics::Metrics;
use self::rotation::Rotation;
use self::spool::Spool;
use self::uploader::{Store, Uploader};

/// Runs until it is told to stop.
pub fn run(mut options: Options) -> Result<(), Problem> {
    messages::log_to_stderr(options.verbose);
    let config = Config::load(&mut options)?;
    gpu_offload_probe::kernel::check_privileges()?;
    session::block_on(serve(&options, config))
}

async fn serve(options: &Options, config: Config) -> Result<(), Problem> {
    let mut stops = session::catch_signals(options)?;
    // It would otherwise end the agent, as when logs are rotated.
    drop(signal(SignalKind::hangup()).map_err(lacking_resources)?);
    let spool = Arc::new(Spool::open(&config.spool, options.command_lines)?);
    let metrics = Metrics::default();
    let address = config.metrics.map(|address| {
        http::serve(address, metrics.clone()).map_err(|error| {
            Problem::new(
                format!("cannot serve metrics on {address}: {error}"),
                "set metrics.listen to another address, or to \"off\"",
            )
        })
    });
    let address = address.transpose()?;
    let store = match config.destination {
        Destination::Folder(root) => Store::Folder(folder::Store::new(root, &config.host)),
        Destination::S3(store) => Store::S3(store),
    };
    let (place, file_bytes) = (store.place(), rotation::file_bytes(config.max_disk));
    // The file that is being written takes up to twice its size while it is saved.
    let room = config.max_disk - 2 * file_bytes;
    let uploader = Uploader::start(Arc::clone(&spool), store, room, metrics.clone())
        .map_err(lacking_resources)?;
    session::take_resources();

    let unwritable = |error| spool::unwritable(&config.spool, &error);
    let outcome = async {
        let (draft, file) = spool.begin().map_err(unwritable)?;
        let mut recording = session::prepare(options, &config.host, file, &config.spool)?;
        let period_ns = config.rotate.as_nanos() as u64;
        watchdog::start(Arc::clone(&recording.tracees.heartbeat)).map_err(lacking_resources)?;
        let mut agent = Agent {
            discovery: recording
                .without_pauses(|tracees| Discovery::start(tracees, config.filter))?,
            recording,
            rotation: Rotation::new(
                Arc::clone(&spool),
                uploader.notifier.clone(),
                draft,
                period_ns,
                file_bytes,
            ),
            metrics,
        };
        agent.metrics.lock().update(&agent.recording);
        let running = agent.recording.tracees.ledger.accounts.len() as u64;
        say(format_args!(
            "tracing all processes ({} BLAS now) into {place}{}",
            counted(running, "has", "have"),
            address.map_or_else(String::new, |at| format!(
                ", metrics at http://{at}/metrics"
            ))
        ));
        let followed = agent.follow(options, &mut stops).await;
        agent.finish(followed).map_err(unwritable)
    };
    let outcome = outcome.await;
    // After an error too, since that may free the disk.
    uploader.finish();
    outcome
}

struct Agent {
    recording: Recording,
    discovery: Discovery,
    rotation: Rotation,
    metrics: Metrics,
}

impl Agent {
    /// Runs until it is told to stop. An error is one of writing.
    async fn follow(
        &mut self,
        options: &Options,
        [interrupt, terminate]: &mut [Signal; 2],
    ) -> io::Result<()> {
        let mut ticks = interval(options.tuning.tick);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let deadline = Instant::now() + options.duration.unwrap_or_default();
        loop {
            tokio::select! {
                _ = interrupt.recv() => return Ok(()),
                _ = terminate.recv() => return Ok(()),
                () = sleep_until(deadline), if options.duration.is_some() => return Ok(()),
                served = self.recording.serve(&mut ticks) => if served? { self.tick()? },
            }
        }
    }

    fn tick(&mut self) -> io::Result<()> {
        let Some(epoch_end_ns) = self.recording.tick()? else {
            return Ok(());
        };
        self.discovery.review(&mut self.recording.tracees);
        self.metrics.lock().update(&self.recording);
        if self.rotation.advance(&mut self.recording, epoch_end_ns)? {
            self.metrics.lock().next_file();
        }
        Ok(())
    }

    /// After an error the file keeps what was saved, and the next start finishes it.
    fn finish(mut self, followed: io::Result<()>) -> io::Result<()> {
        let (open_calls, end_ns) = self.recording.detach();
        self.recording.tracees.kernel.linker.finish();
        followed?;
        self.recording.take_rest(&open_calls, end_ns)?;
        self.rotation.finish(self.recording)
    }
}
