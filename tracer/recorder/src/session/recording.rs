//! A trace in progress: taking events out of the kernel, and saving them.

use std::io;
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use gpu_offload_ebpf::{EPOCH_SHIFT, Event, Frame, SHORT_NS, Tally};
use gpu_offload_format::Lost;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::UnboundedReceiver;

use super::roster::{LATE, Roster};
use crate::clock::{self, MILLISECOND, SECOND};
use crate::governor::budget::Allowance;
use crate::kernel::maps::receive;
use crate::pause::{Catchers, Change, Pause};
use crate::target::process;

pub const TICK: Duration = Duration::from_millis(100);
/// How long after an epoch's end the kernel may still be adding to its sums.
const EPOCH_GRACE_NS: u64 = 200 * MILLISECOND;
/// Under a limit, processes are paused for this share of it, and for this long at first.
const PAUSE_SHARE: f64 = 0.1;
const PAUSE_AT_ONCE_NS: u64 = 500 * MILLISECOND;
/// Once this much of that is spent, a library with less than this many pages of code is probed
/// without a pause. Python loads hundreds of those, and hardly any BLAS is so small.
const THRIFT: (u64, u64) = (25 * MILLISECOND, 64);

/// How long a thread waits to be paused, under a limit and without one.
const PATIENCE_NS: [u64; 2] = [20 * MILLISECOND, 200 * MILLISECOND];

pub struct Recording {
    pub roster: Roster,
    pub events: AsyncFd<RingBuf<MapData>>,
    pub changes: UnboundedReceiver<Change>,
    pub start_ns: u64,
    catchers: Option<Catchers>,
    may_pause: bool,
    /// There is none without a limit.
    pauses: Option<Allowance>,
    ticked_ns: u64,
    /// The epoch before which all sums have been taken.
    epoch: u64,
}

impl Recording {
    pub fn new(
        roster: Roster,
        events: AsyncFd<RingBuf<MapData>>,
        (catchers, changes): (Catchers, UnboundedReceiver<Change>),
        may_pause: bool,
        start_ns: u64,
    ) -> Self {
        let rate = roster
            .ledger
            .writer
            .summary
            .max_overhead
            .map(|limit| limit * PAUSE_SHARE);
        let pauses =
            rate.map(|rate| Allowance::new(rate, PAUSE_AT_ONCE_NS as f64 / SECOND as f64 / rate));

        let mut recording = Self {
            roster,
            events,
            changes,
            start_ns,
            catchers: Some(catchers),
            may_pause,
            pauses,
            ticked_ns: start_ns,
            epoch: 0,
        };
        recording.allow_pauses();
        recording
    }

    fn allow_pauses(&mut self) {
        let affordable = self
            .pauses
            .as_ref()
            .is_none_or(|pauses| pauses.left_ns > 0.0);
        let thrifty = self
            .pauses
            .as_ref()
            .is_some_and(|pauses| pauses.capacity_ns - pauses.left_ns > THRIFT.0 as f64);
        self.roster.swamped = self
            .pauses
            .as_ref()
            .is_some_and(|pauses| pauses.left_ns < THRIFT.0 as f64);
        let globals = self.roster.kernel.globals;
        globals.pause_pages.set(if thrifty { THRIFT.1 } else { 1 });
        let patience_ns = PATIENCE_NS[usize::from(self.pauses.is_none())];
        globals.patience_ns.set(if self.may_pause && affordable {
            patience_ns
        } else {
            0
        });
    }

    pub fn change(&mut self, (notice, pause): Change) {
        if notice.waiting != 0 && pause.is_none() {
            log::info!(
                "process {}: thread {} could not be paused",
                notice.pid,
                notice.waiting
            );
        }
        self.roster
            .change(&notice, &|| pause.as_ref().is_some_and(Pause::holds));
        if notice.waiting != 0
            && let Some(pauses) = &mut self.pauses
        {
            pauses.spend(clock::now().saturating_sub(notice.time_ns));
            self.allow_pauses();
        }
    }

    /// Gives whether the buffer is empty. It stops short, so that a flood starves nothing else.
    pub fn take_events(&mut self) -> io::Result<bool> {
        const AT_ONCE: usize = 4096;
        for _ in 0..AT_ONCE {
            let Some(event) = receive::<Event>(self.events.get_mut()) else {
                return Ok(true);
            };
            self.roster.ledger.record(&event)?;
        }
        Ok(false)
    }

    /// Takes the sums of short calls out of the kernel, except those of the `open` epochs.
    fn take_tallies(&mut self, open: &[u16]) -> io::Result<()> {
        let tallies = &mut self.roster.kernel.tallies;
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
            .try_for_each(|event| self.roster.ledger.record(event))
    }

    pub fn tick(&mut self) -> io::Result<()> {
        let now = clock::now();
        let elapsed_ns = now - std::mem::replace(&mut self.ticked_ns, now);
        self.pauses
            .iter_mut()
            .for_each(|pauses| pauses.earn(elapsed_ns));
        self.allow_pauses();
        self.take_events()?;
        self.roster.tick(now);
        let epoch = now.saturating_sub(EPOCH_GRACE_NS) >> EPOCH_SHIFT;
        if std::mem::replace(&mut self.epoch, epoch) == epoch {
            return Ok(());
        }
        self.take_tallies(&[0, 1, 2].map(|ahead| (epoch + ahead) as u16))?;
        self.roster.ledger.infer_shapes(epoch << EPOCH_SHIFT);
        self.roster.review(now);
        self.update_summary(now);
        self.roster.ledger.writer.save()
    }

    fn update_summary(&mut self, now: u64) {
        let Roster {
            kernel,
            ledger,
            files,
            ..
        } = &mut self.roster;
        let (globals, summary) = (kernel.globals, &mut ledger.writer.summary);
        summary.wall_ns = now.saturating_sub(self.start_ns);
        summary.lost = Lost {
            buffer_full: globals.buffer_full.get(),
            unreadable: globals.unreadable.get(),
            too_deep: globals.too_deep.get(),
            table_full: globals.table_full.get(),
            samples: globals.lost_samples.get(),
            skipped_processes: globals.lost_processes.get(),
            skipped_files: files.skipped_files,
            skipped_functions: files.skipped_functions,
            ..summary.lost
        };
    }

    /// Lets go of every process. Gives the calls that are still under way, and the time.
    pub fn detach(&mut self) -> (Vec<Event>, u64) {
        self.may_pause = false;
        self.allow_pauses();
        self.roster.kernel.globals.follow_cgroup.set(0);
        self.catchers = None;
        while let Ok((notice, _)) = self.changes.try_recv() {
            if notice.kind == gpu_offload_ebpf::Notice::EXIT {
                self.roster.change(&notice, LATE);
            }
        }
        let windows: Vec<_> = self
            .roster
            .kernel
            .controls
            .iter()
            .map(|control| control.window.get())
            .collect();
        let now = clock::now();
        for pid in self.roster.members.keys().copied().collect::<Vec<_>>() {
            self.roster
                .depart(pid, now, clock::process_cpu_ns(pid), false);
        }
        // With that the kernel program forgets them, and samples no longer touch their open calls.
        for pid in self.roster.kernel.followed.keys() {
            self.roster.kernel.followed.remove(pid);
        }
        (self.open_calls(&windows, now), now)
    }

    fn open_calls(&mut self, windows: &[u64], now: u64) -> Vec<Event> {
        let threads = &mut self.roster.kernel.threads;
        let mut events = Vec::new();
        for key in threads.keys() {
            let Some(thread) = threads.get(key) else {
                continue;
            };
            threads.remove(key);
            let Some(account) = self.roster.ledger.accounts.get(&(thread.slot as u16)) else {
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
            .try_for_each(|event| self.roster.ledger.record(event))?;
        self.roster.tick(end_ns);
        self.roster.ledger.infer_shapes(u64::MAX);
        self.roster.update_unattributed();
        self.update_summary(end_ns);
        Ok(())
    }
}
