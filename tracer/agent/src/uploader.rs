//! The thread that takes finished files from the spool to the store, and keeps to the cap on disk use.
//!
//! A file leaves the spool only once the store has it, and has one name for good. So whatever fails,
//! and whenever the agent is killed, the store ends up with it exactly once.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use gpu_offload_recorder::messages::{counted, say};

use crate::metrics::Metrics;
use crate::name::Name;
use crate::retries::Retries;
use crate::spool::Spool;
use crate::{folder, s3};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);
/// How long the agent's end waits for the store.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Store {
    Folder(folder::Store),
    S3(Box<s3::Store>),
}

impl Store {
    pub fn place(&self) -> String {
        match self {
            Self::Folder(store) => store.root.display().to_string(),
            Self::S3(store) => store.place(),
        }
    }

    fn put(&mut self, name: &Name, source: File) -> io::Result<()> {
        match self {
            Self::Folder(store) => store.put(name, source),
            Self::S3(store) => store.put(name, source),
        }
    }
}

pub struct Uploader {
    pub notifier: Notifier,
    /// Closes when the thread has ended.
    ended: Receiver<()>,
}

/// Tells the uploader of new files. Its thread runs for as long as there is one of these.
#[derive(Clone)]
pub struct Notifier {
    nudge: Sender<()>,
    cap: Cap,
}

impl Notifier {
    pub fn file_added(&self) {
        self.cap.trim();
        let _ = self.nudge.send(());
    }
}

/// Keeps the spool within its room. A store that hangs holds the uploader's own thread, so the
/// thread that adds files does this too.
#[derive(Clone)]
struct Cap {
    spool: Arc<Spool>,
    room: u64,
    metrics: Metrics,
}

impl Cap {
    /// Gives the size of what is left.
    fn trim(&self) -> u64 {
        let waiting = self.spool.waiting();
        let mut bytes: u64 = waiting.iter().map(|(_, size)| size).sum();
        let mut dropped = 0;
        for (name, size) in waiting.split_last().map_or(&[][..], |(_, older)| older) {
            if bytes > self.room {
                bytes -= size;
                if self.spool.remove(name).is_ok() {
                    let name = name.spooled();
                    log::warn!("dropped {name}: the spool has reached output.max_disk");
                    dropped += 1;
                }
            }
        }
        let mut figures = self.metrics.lock();
        figures.dropped_files += dropped;
        (figures.spool_files, figures.spool_bytes) = (waiting.len() as u64 - dropped, bytes);
        bytes
    }
}

impl Uploader {
    /// `room` is what finished files may take, in the spool and in a folder together.
    pub fn start(spool: Arc<Spool>, store: Store, room: u64, metrics: Metrics) -> io::Result<Self> {
        let ((nudge, nudges), (alive, ended)) = (mpsc::channel(), mpsc::channel());
        let cap = Cap {
            spool,
            room,
            metrics,
        };
        let worker = Worker {
            cap: cap.clone(),
            store,
            retries: Retries::default(),
        };
        std::thread::Builder::new()
            .name("uploader".into())
            .spawn(move || {
                worker.run(&nudges);
                drop(alive);
            })?;
        let notifier = Notifier { nudge, cap };
        Ok(Self { notifier, ended })
    }

    /// Has what waits delivered, if that can be done soon.
    pub fn finish(self) {
        let Notifier { nudge, cap } = self.notifier;
        drop(nudge);
        let _ = self.ended.recv_timeout(SHUTDOWN_TIMEOUT);
        let left = cap.spool.waiting().len() as u64;
        if left > 0 {
            let files = counted(left, "file", "files");
            let spool = cap.spool.folder.path.display();
            log::warn!("{files} left in {spool}, to be delivered after the next start");
        }
    }
}

struct Worker {
    cap: Cap,
    store: Store,
    retries: Retries,
}

impl Worker {
    fn run(mut self, nudges: &Receiver<()>) {
        let mut retry = FIRST_RETRY;
        loop {
            self.round();
            let wait;
            (wait, retry) = if self.retries.is_empty() {
                (Duration::MAX, FIRST_RETRY)
            } else {
                // Hosts that lost the store together must not all come back at one instant.
                let jitter = 0.5 + fastrand::f64();
                (retry.mul_f64(jitter), LAST_RETRY.min(2 * retry))
            };
            if nudges.recv_timeout(wait) == Err(RecvTimeoutError::Disconnected) {
                return self.round();
            }
            while nudges.try_recv().is_ok() {}
        }
    }

    fn round(&mut self) {
        let Cap { spool, metrics, .. } = &self.cap;
        let (place, was_failing) = (self.store.place(), !self.retries.is_empty());
        let mut delivered = 0;
        let attempt = |name: &Name| match deliver(spool, &mut self.store, name) {
            Ok(was_there) => {
                delivered += u64::from(was_there);
                metrics.lock().delivered_files += u64::from(was_there);
                Ok(())
            }
            Err(error) => {
                metrics.lock().delivery_failures += 1;
                Err(error.to_string())
            }
        };
        let warn = |name: &Name, why: &str| {
            let file = name.spooled();
            log::warn!("cannot deliver to {place}, so {file} stays in the spool: {why}");
        };
        let waiting = spool.waiting().into_iter().map(|(name, _)| name);
        self.retries.round(waiting.collect(), attempt, warn);
        if was_failing && delivered > 0 && self.retries.is_empty() {
            say(format_args!("delivering to {place} again"));
        }
        self.trim();
    }

    /// The store gets what room the files that wait leave.
    fn trim(&mut self) {
        let room = self.cap.room.saturating_sub(self.cap.trim());
        if let Store::Folder(store) = &mut self.store {
            let expired = store.trim(room);
            self.cap.metrics.lock().expired_files += expired;
        }
    }
}

/// Gives whether the file was still there. The cap may have taken it meanwhile.
fn deliver(spool: &Spool, store: &mut Store, name: &Name) -> io::Result<bool> {
    let is_gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    match spool.read(name) {
        Err(error) if is_gone(&error) => return Ok(false),
        file => store.put(name, file?)?,
    }
    match spool.remove(name) {
        Err(error) if !is_gone(&error) => Err(error),
        _ => Ok(true),
    }
}
