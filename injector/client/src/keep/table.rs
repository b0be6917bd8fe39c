//! A process's watched matrices. Several can lie in the same pages, as threads' slices of one array do.

use std::ops::Range;

use gpu_offload_protocol::server::{KEPT_FOR, Key};
use rustix::rand::{GetRandomFlags, getrandom};

use super::history::{History, Kind};
use super::obstacle::Obstacle;
use super::operand::Operand;
use super::watched::{Watched, intersection};
use super::watcher::Watcher;

const MOST_WATCHED: usize = 128;

#[derive(Default)]
pub struct Table {
    pub watched: Vec<Watched>,
    pub history: History,
    /// Those that are no longer watched, and that the server has yet to hear of.
    pub forgotten: Vec<Key>,
}

/// A watched matrix that has an operand.
#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub key: Key,
    /// Whether most of it need not be sent.
    pub is_current: bool,
    pub needs_protecting: bool,
}

impl Table {
    /// Finds a matrix that can serve for an operand, and takes in its changes.
    pub fn find(&mut self, watcher: &Watcher, operand: Operand) -> Option<Found> {
        let having = self
            .watched
            .iter_mut()
            .filter(|it| it.operand.place_of(operand).is_some());
        let watched = having.max_by_key(|it| (it.operand == operand, it.used))?;
        let (key, pages, is_whole) = (
            watched.key,
            operand.pages(),
            watched.operand.view == operand.view,
        );
        let runs = watcher.scan(&intersection(&pages, &watched.pages));
        watched.note_scan(&pages, &runs);
        // With no runs, it has been unmapped.
        if runs.is_empty() || watched.has_lost(&runs) {
            self.retire(watcher, |it| it.key == key);
            return None;
        }
        // Only a call with all of it can have what has changed sent again.
        let stale_share = watched.stale_share(&pages);
        (is_whole || stale_share == 0.0).then(|| Found {
            key,
            is_current: stale_share <= 0.5,
            needs_protecting: is_whole && watched.needs_protecting(&runs),
        })
    }

    pub fn get(&mut self, key: Key) -> Option<&mut Watched> {
        self.watched.iter_mut().find(|it| it.key == key)
    }

    /// Begins to watch a matrix of a call that is under way.
    pub fn watch(
        &mut self,
        watcher: &Watcher,
        key: Key,
        operand: Operand,
        kind: Kind,
    ) -> Result<(), Obstacle> {
        if self.watched.len() == MOST_WATCHED {
            self.retire_oldest(watcher);
        }
        let pages = self.protect(watcher, operand)?;
        self.history.remove(operand);
        self.watched.push(Watched::new(key, operand, kind, pages));
        Ok(())
    }

    /// Protects a matrix of a call that is under way, and gives the pages that are protected. That
    /// wipes the marks of writes, so every matrix in those pages first hears of them.
    pub fn protect(
        &mut self,
        watcher: &Watcher,
        operand: Operand,
    ) -> Result<Range<usize>, Obstacle> {
        let shares_pages =
            |it: &Watched| !intersection(&it.operand.pages(), &operand.pages()).is_empty();
        let (pages, runs) = watcher.protect(&operand.pages()).inspect_err(|_| {
            self.retire(watcher, shares_pages);
            self.history.note_unwatchable(operand);
        })?;
        for watched in self.watched.iter_mut().filter(|it| shares_pages(it)) {
            // Those of its pages that it does not watch any longer may now be another kind of memory.
            if watched.operand == operand {
                watched.pages = pages.clone();
            }
            watched.note_scan(&pages, &runs);
            watched.charge(&runs);
        }
        Ok(pages)
    }

    /// The memory that they take on the GPU.
    pub fn bytes(&self) -> usize {
        self.watched.iter().map(|it| it.operand.view.bytes()).sum()
    }

    /// Stops watching those that the server has let go by now.
    pub fn retire_idle(&mut self, watcher: &Watcher) {
        self.retire(watcher, |it| it.used.elapsed() > KEPT_FOR);
    }

    pub fn retire_oldest(&mut self, watcher: &Watcher) {
        let oldest = self.watched.iter().map(|it| it.used).min();
        self.retire(watcher, |it| Some(it.used) == oldest);
    }

    /// Stops watching the `chosen` ones, and learns from how they have fared.
    pub fn retire(&mut self, watcher: &Watcher, chosen: impl Fn(&Watched) -> bool) {
        while let Some(place) = self.watched.iter().position(&chosen) {
            let watched = self.watched.swap_remove(place);
            let pages = watched.inner_pages();
            let runs = watcher.scan(&pages);
            if !watched.has_paid(&runs) {
                self.history.note_failure(watched.kind);
            }
            if self
                .watched
                .iter()
                .all(|it| intersection(&it.pages, &pages).is_empty())
            {
                watcher.release(&runs);
            }
            // The server lets a matrix go by itself too, only later.
            self.forgotten.truncate(MOST_WATCHED);
            self.forgotten.insert(0, watched.key);
        }
    }
}

/// A key that nobody else has, if the kernel gives random numbers.
pub fn new_key() -> Option<Key> {
    let mut bytes = [0; size_of::<Key>()];
    let filled = getrandom(&mut bytes[..], GetRandomFlags::empty()).ok()?;
    (filled == bytes.len()).then(|| Key::from_ne_bytes(bytes))
}
