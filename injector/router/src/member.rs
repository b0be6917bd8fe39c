//! One process's place among those of a run.

use std::os::unix::process::parent_id;
use std::sync::{Mutex, OnceLock};

use gpu_offload_protocol::{Cursor, InFlightCalls, Process, Row, unix_ns};

use crate::host;
use crate::setup::Setup;

/// A process, as the launcher and the run's other processes see it.
pub struct Member {
    /// What it has in common with its forks.
    pub setup: &'static Setup,
    /// When it was forked, if it is a fork that has not called `exec`.
    forked_ns: Option<u64>,
    entry: OnceLock<Option<&'static Process>>,
    cursor: Mutex<Cursor>,
    /// This stands in for the ledger's where there is no launcher.
    in_flight: OnceLock<Box<InFlightCalls>>,
}

impl Member {
    pub fn new(setup: &'static Setup, forked_ns: Option<u64>) -> Self {
        Self {
            setup,
            forked_ns,
            entry: OnceLock::new(),
            cursor: Mutex::default(),
            in_flight: OnceLock::new(),
        }
    }

    /// The run's large calls that are under way.
    pub fn in_flight(&self) -> &InFlightCalls {
        match self.setup.ledger() {
            Some(ledger) => &ledger.in_flight,
            None => self.in_flight.get_or_init(Box::default),
        }
    }

    /// A new row for recorded calls. It never waits, since a signal handler may be the caller.
    pub fn claim_row(&self) -> Option<Row> {
        let (mut own, mut spare) = (self.cursor.try_lock().ok(), Cursor::default());
        (self.setup.shared?).claim_row(own.as_deref_mut().unwrap_or(&mut spare))
    }

    /// Lets go of the rows that were used last.
    pub fn forget_rows(&self) {
        if let Ok(mut cursor) = self.cursor.try_lock() {
            *cursor = Cursor::default();
        }
    }

    /// Its entry in the ledger, brought up to date.
    pub fn entry(&self) -> Option<&'static Process> {
        let entry = self.entry_as_it_is()?;
        entry.end_ns.raise(unix_ns());
        // A fork's clock begins anew.
        let earlier = self.forked_ns.is_none().then_some(self.setup.earlier_cpu);
        let used = host::cpu_time().saturating_sub(earlier.unwrap_or_default());
        entry.cpu_ns.raise(used.as_nanos() as u64);
        Some(entry)
    }

    /// The same, without asking the kernel for its times.
    fn entry_as_it_is(&self) -> Option<&'static Process> {
        *self.entry.get_or_init(|| {
            let (_, entry) = self.setup.ledger()?.processes.claim()?;
            entry.pid.set(std::process::id().into());
            entry.ppid.set(parent_id().into());
            entry.forked.set(self.forked_ns.is_some().into());
            (entry.start_ns).set(self.forked_ns.unwrap_or(self.setup.loaded_ns));
            entry
                .rank
                .set(self.setup.rank.map_or(0, |it| u64::from(it) + 1));
            entry.set_identity(&self.setup.identity);
            Some(entry)
        })
    }
}
