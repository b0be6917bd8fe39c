//! A matrix whose pages are watched, and what has been seen of them.

use std::ops::Range;
use std::time::Instant;

use gpu_offload_protocol::server::{BANDS, Key, Tag, bands_of};

use super::history::Kind;
use super::operand::Operand;
use super::userfaultfd::{PAGE, PageState};
use super::watcher::Runs;

/// The faults of writing a protected page take as long as sending it to the GPU this many times.
const WRITE_COST: usize = 10;

pub struct Watched {
    pub key: Key,
    pub operand: Operand,
    pub kind: Kind,
    /// The pages that are protected. Any others count as changed at every call.
    pub pages: Range<usize>,
    /// When the server last used it. Calls that stay on the CPU do not keep it there.
    pub used: Instant,
    versions: Vec<u32>,
    /// Those that the server is believed to have. Only routing goes by that.
    sent: Option<Vec<u32>>,
    has_served: bool,
    /// The bytes that it has spared, less what writes have cost.
    credit: usize,
}

impl Watched {
    pub fn new(key: Key, operand: Operand, kind: Kind, pages: Range<usize>) -> Self {
        Self {
            key,
            operand,
            kind,
            pages,
            used: Instant::now(),
            versions: vec![0; BANDS],
            sent: None,
            has_served: false,
            // A tenth of it may change before it has spared anything.
            credit: operand.view.bytes(),
        }
    }

    /// Takes in a scan of `pages`. All of them that it does not show to be unchanged have changed.
    pub fn note_scan(&mut self, pages: &Range<usize>, runs: &Runs) {
        let (own, mut changed) = (intersection(pages, &self.operand.pages()), [false; BANDS]);
        let unchanged = runs.iter().filter(|it| it.1 == PageState::Unchanged);
        let unchanged = unchanged
            .map(|it| intersection(&it.0, &self.pages))
            .filter(|it| !it.is_empty());
        let mut from = own.start;
        for run in unchanged.chain(std::iter::once(own.end..own.end)) {
            let gap = intersection(&(from..run.start), &own);
            if !gap.is_empty() {
                changed[self.bands_in(&gap)].fill(true);
            }
            from = from.max(run.end);
        }
        for (version, is_changed) in self.versions.iter_mut().zip(changed) {
            *version += u32::from(is_changed);
        }
    }

    /// Whether a scan shows changes to protect against again. Its first and last page may be shared
    /// with busy neighbours, and are left as they are.
    pub fn needs_protecting(&self, runs: &Runs) -> bool {
        let inner = self.inner_pages();
        bytes(runs, PageState::Unchanged, &inner) < inner.len()
    }

    pub fn inner_pages(&self) -> Range<usize> {
        self.pages.start + PAGE..self.pages.end - PAGE
    }

    /// Whether the writes that a scan shows have cost more than it has spared.
    pub fn has_lost(&self, runs: &Runs) -> bool {
        self.write_cost(runs) > self.credit
    }

    /// Whether keeping it has been of any use.
    pub fn has_paid(&self, runs: &Runs) -> bool {
        self.has_served && !self.has_lost(runs)
    }

    /// Counts writes whose pages have been protected again.
    pub fn charge(&mut self, runs: &Runs) {
        self.credit = self.credit.saturating_sub(self.write_cost(runs));
    }

    /// The share of the bands in some pages that would have to be sent.
    pub fn stale_share(&self, pages: &Range<usize>) -> f64 {
        let bands = self.bands_in(pages);
        let is_stale = |&band: &usize| {
            self.sent
                .as_ref()
                .is_none_or(|sent| sent[band] < self.versions[band])
        };
        bands.clone().filter(is_stale).count() as f64 / bands.len() as f64
    }

    /// For an argument that lies in it.
    pub fn tag(&self, argument: usize, operand: Operand) -> Option<Tag> {
        let (offset, stride) = self.operand.place_of(operand)?;
        Some(Tag {
            argument,
            key: self.key,
            sizes: self.operand.sizes(),
            offset,
            stride,
            versions: self.versions.clone(),
        })
    }

    /// Notes that the server has it, after a call in which `operand` had `tag`.
    pub fn note_use(&mut self, operand: Operand, tag: Tag) {
        let spared = operand.view.bytes() as f64 * (1.0 - self.stale_share(&operand.pages()));
        // Old merit must not excuse many rewrites.
        self.credit = (self.credit + spared as usize).min(2 * WRITE_COST * self.pages.len());
        (self.has_served, self.used) = (self.has_served || spared > 0.0, Instant::now());
        if operand.view == self.operand.view {
            self.sent = Some(tag.versions);
        }
    }

    fn write_cost(&self, runs: &Runs) -> usize {
        WRITE_COST * bytes(runs, PageState::Written, &self.pages)
    }

    fn bands_in(&self, pages: &Range<usize>) -> Range<usize> {
        bands_of(self.operand.columns_in(pages), self.operand.view.cols())
    }
}

pub fn intersection(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    one.start.max(other.start)..one.end.min(other.end)
}

/// How much of `within` is in a state.
fn bytes(runs: &Runs, state: PageState, within: &Range<usize>) -> usize {
    let chosen = runs.iter().filter(|it| it.1 == state);
    chosen.map(|it| intersection(&it.0, within).len()).sum()
}
