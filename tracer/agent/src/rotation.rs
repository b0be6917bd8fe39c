//! When the agent saves its file, and when it begins another.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use gpu_offload_format::Summary;
use gpu_offload_probe::clock::{self, SECOND};
use gpu_offload_recorder::session::recording::Recording;

use crate::spool::{self, Draft, Spool};
use crate::uploader::Notifier;

const DAY_NS: i64 = 86_400 * SECOND as i64;
const LARGEST_FILE: u64 = 64 << 20;
/// These bound the footer, which is kept in memory.
const MOST_ROWS: u64 = 2_000_000;
const MOST_ENDED_PROCESSES: usize = 1000;
/// Saving takes at most one part in this many of the time, but is never put off for longer than this.
const SAVING: (u64, u64) = (2000, 60 * SECOND);

/// The size at which a file is ended, under a cap on disk use.
pub fn file_bytes(max_disk: u64) -> u64 {
    LARGEST_FILE.min(max_disk / 8)
}

pub struct Rotation {
    spool: Arc<Spool>,
    uploader: Notifier,
    draft: Draft,
    /// The thread that finishes the previous file.
    finishing: Option<JoinHandle<io::Result<()>>>,
    period_ns: u64,
    most_bytes: u64,
    save_at_ns: u64,
}

impl Rotation {
    pub fn new(
        spool: Arc<Spool>,
        uploader: Notifier,
        draft: Draft,
        period_ns: u64,
        most_bytes: u64,
    ) -> Self {
        Self {
            spool,
            uploader,
            draft,
            finishing: None,
            period_ns,
            most_bytes,
            save_at_ns: 0,
        }
    }

    /// Does what is due when an epoch has ended, at `at_ns`. Gives whether a file was finished.
    pub fn advance(&mut self, recording: &mut Recording, at_ns: u64) -> io::Result<bool> {
        if self.finishing.as_ref().is_some_and(JoinHandle::is_finished) {
            self.await_previous()?;
        }
        let ledger = &recording.tracees.ledger;
        let summary = &ledger.writer.summary;
        let ended = summary
            .processes
            .len()
            .saturating_sub(ledger.accounts.len());
        // So an idle host writes one file a day, which says that it was watched.
        let has_news = ledger.rows > 0 || spool::watched(summary).any(|it| it.saw_exit);
        let is_due = at_ns > recording.start_ns
            && ((has_news && at_ns - recording.start_ns >= self.period_ns)
                || ledger.calendar.is_outdated()
                || ledger.calendar.unix_ns(at_ns) / DAY_NS != summary.start_ns / DAY_NS
                || self.spool.size(&self.draft) >= self.most_bytes
                || ledger.rows >= MOST_ROWS
                || ended >= MOST_ENDED_PROCESSES);
        if is_due {
            let (rows, (next, file)) = (ledger.rows, self.spool.begin()?);
            let summary = recording.rotate(file, at_ns)?.finish()?;
            let draft = std::mem::replace(&mut self.draft, next);
            self.finish_in_background(draft, summary, rows)?;
            self.save_at_ns = 0;
        } else if at_ns >= self.save_at_ns {
            let before_ns = clock::thread_cpu_ns();
            recording.name_users();
            recording.tracees.ledger.writer.save()?;
            let cost_ns = clock::thread_cpu_ns() - before_ns;
            self.save_at_ns = at_ns + (cost_ns * SAVING.0).min(SAVING.1);
        }
        Ok(is_due)
    }

    /// Flushing to a busy disk can take seconds, and new processes wait for the calling thread.
    fn finish_in_background(
        &mut self,
        draft: Draft,
        summary: Summary,
        rows: u64,
    ) -> io::Result<()> {
        self.await_previous()?;
        let (spool, uploader) = (Arc::clone(&self.spool), self.uploader.clone());
        let finish = move || {
            spool.finish(draft, &summary, rows)?;
            uploader.file_added();
            Ok(())
        };
        self.finishing = Some(thread::Builder::new().name("flush".into()).spawn(finish)?);
        Ok(())
    }

    fn await_previous(&mut self) -> io::Result<()> {
        let joined = self.finishing.take().map_or(Ok(Ok(())), JoinHandle::join);
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Finishes the last file.
    pub fn finish(mut self, mut recording: Recording) -> io::Result<()> {
        recording.name_users();
        let ledger = recording.tracees.ledger;
        let summary = ledger.writer.finish()?;
        self.await_previous()?;
        self.spool.finish(self.draft, &summary, ledger.rows)
    }
}
