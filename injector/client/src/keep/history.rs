//! Which matrices seem to come again, and whether keeping ones like them has paid.

use std::collections::HashMap;

use gpu_offload_common::Routine;

use super::operand::Operand;

const MOST_SIGHTINGS: usize = 128;
const MOST_KINDS: usize = 1024;

/// Matrices that are taken to fare alike: inputs of one size, or one routine's results of that size.
pub type Kind = (Option<Routine>, (usize, usize));

#[derive(Default)]
pub struct History {
    /// The latest last.
    sightings: Vec<Sighting>,
    kinds: HashMap<Kind, Record>,
}

pub struct Sighting {
    operand: Operand,
    sample: u64,
    /// The routine whose result it is, until a call has read it.
    producer: Option<Routine>,
    /// How many calls have read it before, with the same sample.
    pub repeats: u32,
    /// Whether its memory can be watched, once that has been looked into.
    pub is_watchable: Option<bool>,
}

#[derive(Clone, Copy, Default)]
struct Record {
    /// How often keeping one has not paid. Each time doubles the evidence that is asked for.
    failures: u32,
    /// Since then, how many such results a later call has read.
    results_read: u32,
}

impl History {
    /// Notes that a call reads a matrix.
    pub fn note_input(&mut self, operand: Operand) -> &mut Sighting {
        let (sample, last) = (operand.sample(), self.remove(operand));
        let sighting = match last.filter(|it| it.sample == sample) {
            Some(Sighting {
                producer: Some(routine),
                ..
            }) => {
                self.record((Some(routine), operand.sizes())).results_read += 1;
                Sighting::new(operand, sample, None)
            }
            Some(last) => Sighting {
                repeats: last.repeats.saturating_add(1),
                ..last
            },
            None => Sighting::new(operand, sample, None),
        };
        self.push(sighting)
    }

    /// Notes a result from the GPU.
    pub fn note_result(&mut self, operand: Operand, routine: Routine) {
        self.remove(operand);
        self.push(Sighting::new(operand, operand.sample(), Some(routine)));
    }

    /// Notes that a matrix's memory cannot be watched.
    pub fn note_unwatchable(&mut self, operand: Operand) {
        let same = self.sightings.iter_mut().filter(|it| it.operand == operand);
        same.for_each(|it| it.is_watchable = Some(false));
    }

    /// Notes that keeping a matrix has cost more than it spared.
    pub fn note_failure(&mut self, kind: Kind) {
        let record = self.record(kind);
        *record = Record {
            failures: record.failures + 1,
            results_read: 0,
        };
    }

    /// How often an input of this size must have repeated to be kept.
    pub fn repeats_needed(&self, operand: Operand) -> u32 {
        self.kinds
            .get(&(None, operand.sizes()))
            .map_or(1, Record::evidence_needed)
    }

    /// Whether enough such results have been read again to keep the next.
    pub fn is_result_reused(&self, operand: Operand, routine: Routine) -> bool {
        let record = self.kinds.get(&(Some(routine), operand.sizes()));
        record.is_some_and(|it| it.results_read >= it.evidence_needed())
    }

    pub fn remove(&mut self, operand: Operand) -> Option<Sighting> {
        let place = self.sightings.iter().position(|it| it.operand == operand)?;
        Some(self.sightings.remove(place))
    }

    fn push(&mut self, sighting: Sighting) -> &mut Sighting {
        if self.sightings.len() == MOST_SIGHTINGS {
            self.sightings.remove(0);
        }
        self.sightings.push_mut(sighting)
    }

    fn record(&mut self, kind: Kind) -> &mut Record {
        if self.kinds.len() == MOST_KINDS {
            self.kinds.clear();
        }
        self.kinds.entry(kind).or_default()
    }
}

impl Sighting {
    fn new(operand: Operand, sample: u64, producer: Option<Routine>) -> Self {
        Self {
            operand,
            sample,
            producer,
            repeats: 0,
            is_watchable: None,
        }
    }
}

impl Record {
    fn evidence_needed(&self) -> u32 {
        2_u32.saturating_pow(self.failures)
    }
}
