//! A trace in progress: taking events out of the kernel, and saving them.

use std::io;

use aya::maps::{MapData, RingBuf};
use gpu_offload_ebpf::{Event, Followed, Frame, SHORT_NS, Scope, Tally};
use gpu_offload_probe::clock::{self, MILLISECOND, SECOND};
use gpu_offload_probe::governor::budget::Allowance;
use gpu_offload_probe::kernel::maps::receive;
use gpu_offload_probe::pause::{Catchers, Change, Pause};
use gpu_offload_procfs::process;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Interval;

use super::tracees::{LATE, Tracees};

/// How long after an epoch's end the kernel may still be adding to its sums.
const EPOCH_GRACE_NS: u64 = 200 * MILLISECOND;
/// Once this much of the allowance for pauses is spent, only large libraries get one. Python loads
/// hundreds of small ones.
const THRIFT_NS: u64 = 25 * MILLISECOND;
/// A library is large from this many pages of code, or from those of the smallest known BLAS.
const LARGE_PAGES: u64 = 64;
/// The same where imports decide what is probed. The module through which NumPy calls LAPACK has 36.
const LARGE_IMPORTER_PAGES: u64 = 32;

/// How long a thread waits to be paused, under a limit and without one.
const PAUSE_TIMEOUT_NS: [u64; 2] = [20 * MILLISECOND, 200 * MILLISECOND];

pub struct Recording {
    pub tracees: Tracees,
    events: AsyncFd<RingBuf<MapData>>,
    changes: UnboundedReceiver<Change>,
    pub start_ns: u64,
    /// How long threads have been paused.
    pub paused_ns: u64,
    /// When the last pause ended.
    resumed_ns: u64,
    catchers: Option<Catchers>,
    may_pause: bool,
    /// There is none without a limit.
    pauses: Option<Allowance>,
    ticked_ns: u64,
    /// For how long all CPUs had been busy when the summary was last brought up to date.
    host_busy_ns: u64,
    /// The epoch before which all sums have been taken.
    epoch: u64,
}

impl Recording {
    pub fn new(
        tracees: Tracees,
        events: AsyncFd<RingBuf<MapData>>,
        (catchers, changes): (Catchers, UnboundedReceiver<Change>),
        may_pause: bool,
        start_ns: u64,
    ) -> Self {
        let tuning = tracees.tuning;
        let rate = tracees
            .ledger
            .writer
            .summary
            .max_overhead
            .map(|limit| limit * tuning.pause_share);
        let pauses = rate.map(|rate| {
            Allowance::new(rate, tuning.pauses_at_once_ns as f64 / SECOND as f64 / rate)
        });

        let mut recording = Self {
            tracees,
            events,
            changes,
            start_ns,
            paused_ns: 0,
            resumed_ns: 0,
            catchers: Some(catchers),
            may_pause,
            pauses,
            ticked_ns: start_ns,
            host_busy_ns: process::busy_cpus_ns().into_values().sum(),
            epoch: 0,
        };
        recording.allow_pauses();
        recording
    }

    /// Does long work, for which no thread is to wait.
    pub fn without_pauses<T>(&mut self, work: impl FnOnce(&mut Tracees) -> T) -> T {
        self.tracees.kernel.globals.pause_timeout_ns.set(0);
        let result = work(&mut self.tracees);
        self.tracees.heartbeat.beat();
        self.allow_pauses();
        result
    }

    fn allow_pauses(&mut self) {
        let affordable = self
            .pauses
            .as_ref()
            .is_none_or(|pauses| pauses.left_ns > 0.0);
        let thrifty = self
            .pauses
            .as_ref()
            .is_some_and(|pauses| pauses.capacity_ns - pauses.left_ns > THRIFT_NS as f64);
        self.tracees.swamped = self
            .pauses
            .as_ref()
            .is_some_and(|pauses| pauses.left_ns < THRIFT_NS as f64);
        let globals = self.tracees.kernel.globals;
        let large_pages = match self.tracees.tuning.imports_first {
            true => LARGE_IMPORTER_PAGES,
            false => LARGE_PAGES,
        };
        let large_pages = large_pages.min(self.tracees.least_blas_pages);
        globals
            .pause_pages
            .set(if thrifty { large_pages } else { 1 });
        let pausing = self.may_pause && affordable;
        globals
            .pause_timeout_ns
            .set(self.pause_timeout_ns() * u64::from(pausing));
    }

    fn pause_timeout_ns(&self) -> u64 {
        PAUSE_TIMEOUT_NS[usize::from(self.pauses.is_none())]
    }

    /// Waits for the next thing that happens, and deals with it. Gives true for a tick, which is left
    /// to the caller. Nothing is lost if the wait is given up.
    pub async fn serve(&mut self, ticks: &mut Interval) -> io::Result<bool> {
        self.tracees.heartbeat.beat();
        tokio::select! {
            Some(change) = self.changes.recv() => self.change(change),
            ready = self.events.readable_mut() => {
                // Cleared first, so that no wake-up is lost while the buffer is emptied.
                ready?.clear_ready();
                self.take_events()?;
            }
            _ = ticks.tick() => return Ok(true),
        }
        Ok(false)
    }

    fn change(
        &mut self,
        Change {
            notice,
            pause,
            seen_ns,
        }: Change,
    ) {
        if notice.waiting != 0 && pause.is_none() {
            log::info!(
                "process {}: thread {} could not be paused",
                notice.pid,
                notice.waiting
            );
        }
        self.announce_pause(notice.waiting);
        self.tracees
            .change(&notice, &|| pause.as_ref().is_some_and(Pause::holds));
        self.announce_pause(0);
        if notice.waiting != 0 {
            // A thread that was not caught, or was let go, has not waited until now.
            let now = match pause {
                Some(pause) => pause.ended_ns().unwrap_or_else(clock::now),
                None => seen_ns.min(notice.time_ns + 2 * self.pause_timeout_ns()),
            };
            self.paused_ns += now.saturating_sub(notice.time_ns);
            // The ranks of a job start together and wait side by side, which delays the job once.
            let from_ns = self.resumed_ns.max(notice.time_ns);
            self.resumed_ns = self.resumed_ns.max(now);
            let delay_ns = now.saturating_sub(from_ns);
            self.tracees.ledger.writer.summary.paused_ns += delay_ns;
            if let Some(pauses) = &mut self.pauses {
                pauses.spend(delay_ns);
            }
            self.allow_pauses();
        }
    }

    /// Tells the heartbeat and the profiler which thread the tracer is holding up, or 0 for none.
    fn announce_pause(&mut self, tid: u32) {
        self.tracees.heartbeat.serve(tid);
        if let Some(profiler) = &self.tracees.ledger.profiler {
            profiler.set_paused(tid != 0);
        }
    }

    /// Gives whether the buffer is empty. It stops short, so that a flood starves nothing else.
    fn take_events(&mut self) -> io::Result<bool> {
        const AT_ONCE: usize = 4096;
        for _ in 0..AT_ONCE {
            let Some(event) = receive::<Event>(self.events.get_mut()) else {
                return Ok(true);
            };
            self.tracees.ledger.record(&event)?;
        }
        Ok(false)
    }

    /// Takes the sums of short calls out of the kernel, except those of the `open` epochs.
    fn take_tallies(&mut self, open: &[u16]) -> io::Result<()> {
        let tallies = &mut self.tracees.kernel.tallies;
        let mut events = Vec::new();
        for key in tallies
            .keys()
            .into_iter()
            .filter(|key| !open.contains(&key.epoch))
        {
            events.extend(tallies.get(key).map(|tally| Event {
                kind: Event::WHOLE,
                key,
                tally,
            }));
            tallies.remove(key);
        }
        events.sort_unstable_by_key(|event| event.tally.start_ns);
        events
            .iter()
            .try_for_each(|event| self.tracees.ledger.record(event))
    }

    /// Once an epoch the summary is brought up to date. Then this gives the time at which that epoch
    /// ended: every call that had returned by then has its row.
    pub fn tick(&mut self) -> io::Result<Option<u64>> {
        let now = clock::now();
        let elapsed_ns = now - std::mem::replace(&mut self.ticked_ns, now);
        self.pauses
            .iter_mut()
            .for_each(|pauses| pauses.earn(elapsed_ns));
        if let Some(budget) = &mut self.tracees.budget {
            budget.looking.earn(elapsed_ns);
            budget.probing.earn(elapsed_ns);
        }
        self.allow_pauses();
        self.take_events()?;
        self.tracees.tick(now);
        let shift = self.tracees.tuning.epoch_shift;
        let epoch = now.saturating_sub(EPOCH_GRACE_NS) >> shift;
        if std::mem::replace(&mut self.epoch, epoch) == epoch {
            return Ok(None);
        }
        self.take_tallies(&[0, 1, 2].map(|ahead| (epoch + ahead) as u16))?;
        self.tracees.ledger.infer_shapes(epoch << shift);
        self.tracees.review(now, epoch << shift);
        self.update_summary(now);
        Ok(Some(epoch << shift))
    }

    fn update_summary(&mut self, now: u64) {
        let Tracees {
            kernel,
            ledger,
            files,
            filter,
            ..
        } = &mut self.tracees;
        let (globals, summary) = (kernel.globals, &mut ledger.writer.summary);
        summary.wall_ns = now.saturating_sub(self.start_ns);
        if let Some(profiler) = &ledger.profiler {
            summary.activity = profiler.activity();
        }
        // The agent's unwatched processes are the rest of the machine, and no part of a job.
        if filter.is_none() {
            summary.cpu_ns += globals.unwatched_cpu_ns.take();
        } else {
            let busy_ns = process::busy_cpus_ns().into_values().sum();
            summary.host_cpu_ns +=
                u64::saturating_sub(busy_ns, std::mem::replace(&mut self.host_busy_ns, busy_ns));
        }
        let lost = &mut summary.lost;
        lost.buffer_full += globals.buffer_full.take();
        lost.unreadable += globals.unreadable.take();
        lost.too_deep += globals.too_deep.take();
        lost.table_full += globals.table_full.take();
        lost.samples += globals.lost_samples.take();
        lost.skipped_processes += globals.lost_processes.take();
        lost.skipped_files += std::mem::take(&mut files.skipped_files);
        lost.skipped_functions += std::mem::take(&mut files.skipped_functions);
    }

    /// Lets go of every process. Gives the calls that are still under way, and the time.
    pub fn detach(&mut self) -> (Vec<Event>, u64) {
        self.may_pause = false;
        self.allow_pauses();
        self.tracees.kernel.globals.scope.mode.set(Scope::NONE);
        self.catchers = None;
        while let Ok(Change { notice, .. }) = self.changes.try_recv() {
            if notice.kind == gpu_offload_ebpf::Notice::EXIT {
                self.tracees.change(&notice, LATE);
            }
        }
        let windows: Vec<_> = self
            .tracees
            .kernel
            .controls
            .iter()
            .map(|control| control.window.get())
            .collect();
        let now = clock::now();
        for pid in self.tracees.members.keys().copied().collect::<Vec<_>>() {
            self.tracees.depart(pid, now, process::cpu_ns(pid), false);
        }
        // With that the kernel program forgets them, and samples no longer touch their open calls.
        for pid in self.tracees.kernel.followed.keys() {
            let Tracees {
                kernel,
                ledger,
                filter,
                ..
            } = &mut self.tracees;
            let entry = kernel.followed.get(pid).filter(|_| filter.is_none());
            if entry.is_some_and(|entry| entry.state != Followed::WATCHED) {
                ledger.writer.summary.cpu_ns += process::cpu_ns(pid).unwrap_or(0);
            }
            kernel.followed.remove(pid);
        }
        (self.open_calls(&windows, now), now)
    }

    fn open_calls(&mut self, windows: &[u64], now: u64) -> Vec<Event> {
        let threads = &mut self.tracees.kernel.threads;
        let mut events = Vec::new();
        for key in threads.keys() {
            let Some(thread) = threads.get(key) else {
                continue;
            };
            threads.remove(key);
            let Some(account) = self.tracees.ledger.accounts.get(&(thread.slot as u16)) else {
                continue;
            };
            for frame in thread
                .frames
                .iter()
                .take(thread.open as usize)
                .filter(|frame| frame.state == Frame::READ)
            {
                let watched = frame.key.hot == 0
                    || windows.get(thread.slot as usize) == Some(&frame.window.into());
                let running = watched
                    && thread.failing == 0
                    && process::has_frame(account.pid, thread.tid, frame.sp, frame.key.caller);
                let total_ns =
                    (if running { now } else { thread.alive_ns }).saturating_sub(frame.start_ns);
                if frame.key.hot == 0 || total_ns >= SHORT_NS {
                    let tally = Tally {
                        start_ns: frame.start_ns,
                        count: 1,
                        total_ns,
                        ..Tally::default()
                    };
                    events.push(Event {
                        kind: Event::NO_EXIT,
                        key: frame.key,
                        tally,
                    });
                }
            }
        }
        events
    }

    /// Takes all that is left in the kernel, once no probe can add to it.
    pub fn take_rest(&mut self, open_calls: &[Event], end_ns: u64) -> io::Result<()> {
        while !self.take_events()? {}
        self.take_tallies(&[])?;
        open_calls
            .iter()
            .try_for_each(|event| self.tracees.ledger.record(event))?;
        self.tracees.tick(end_ns);
        self.tracees.ledger.infer_shapes(u64::MAX);
        self.tracees.update_unattributed();
        self.update_summary(end_ns);
        Ok(())
    }
}
