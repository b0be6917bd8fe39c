//! Keeping unchanged matrices on the GPU.
//!
//! A matrix that a call reads again, and that looks the same in a few entries, gets its pages
//! write-protected before it is sent. Every later call first asks the kernel which of them are still
//! protected, and tells the server. Results are always written back, so the program's memory is the
//! truth, and whatever is in doubt is simply sent again.

mod history;
mod obstacle;
mod operand;
mod table;
mod userfaultfd;
mod watched;
mod watcher;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use gpu_offload_call::Call;
use gpu_offload_common::policy::Reuse;
use gpu_offload_common::{Routine, Shape};
use gpu_offload_protocol::server::{BANDS, Keeping, Kept, Tag};

use crate::lock;
pub use obstacle::{Obstacle, check_kernel};
use operand::Operand;
use table::{Found, Table, new_key};
use watcher::Watcher;

/// How long it is believed, for routing, that the process's memory can be watched or cannot.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A smaller matrix is sent in less time than it takes to find its mapping.
const WORTH_LOOKING_AHEAD: usize = 16 << 20;
/// As many as fit in a request.
const MOST_FORGOTTEN: usize = 16;

/// Knows which of a process's matrices are on the GPU, and which are worth having there.
pub struct Keeper {
    watcher: Watcher,
    table: Mutex<Table>,
    checked: Mutex<Option<(Instant, bool)>>,
    report: Box<dyn Fn(&Obstacle) + Send + Sync>,
}

/// What is known of a call's [operands](Shape::OPERANDS) before it is routed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Survey {
    /// What the policy is told.
    pub reuse: [Reuse; 2],
    found: [Option<Found>; 2],
}

/// What is to be kept in a call on the GPU.
pub struct Plan {
    /// What the server is told.
    pub keeping: Keeping,
    /// How much of the process's limit on GPU memory earlier matrices leave to the call.
    pub memory_left: usize,
    /// For each tag.
    operands: Vec<Operand>,
}

impl Keeper {
    /// One that tells `report` why a matrix that has repeated cannot be kept.
    pub fn new(report: impl Fn(&Obstacle) + Send + Sync + 'static) -> Self {
        Self {
            watcher: Watcher::default(),
            table: Mutex::default(),
            checked: Mutex::default(),
            report: Box::new(report),
        }
    }

    /// For a trace: how many calls before have read each operand, as far as a sample shows. It watches
    /// nothing, and never waits, since a signal handler may be the caller.
    pub fn count_repeats(&self, call: &Call) -> [u32; 2] {
        if !Self::concerns(call) {
            return [0; 2];
        }
        let Ok(mut table) = self.table.try_lock() else {
            return [0; 2];
        };
        for_each_operand(call, |operand| table.history.note_input(operand).repeats)
    }

    /// Looks at a call that is about to be made, on either side.
    pub fn survey(&self, call: &Call) -> Survey {
        if !Self::concerns(call) {
            return Survey::default();
        }
        let table = &mut *lock(&self.table);
        table.retire_idle(&self.watcher);
        for (_, Operand { view, .. }) in Operand::written_by(call) {
            table.retire(&self.watcher, |it| {
                it.operand.view.overlaps(view) && 2 * view.bytes() >= it.operand.view.bytes()
            });
        }
        let each = for_each_operand(call, |operand| match table.find(&self.watcher, operand) {
            Some(found) => (
                Reuse {
                    repeats: u32::MAX,
                    is_kept: found.is_current,
                },
                Some(found),
            ),
            None => (
                Reuse {
                    repeats: self.repeats(table, operand),
                    is_kept: false,
                },
                None,
            ),
        });
        Survey {
            reuse: each.map(|it| it.0),
            found: each.map(|it| it.1),
        }
    }

    /// Protects what is to be kept of a call that is about to go to the GPU. Kept matrices take at
    /// most half of `memory`, and give way if the call needs more than the rest.
    pub fn plan(&self, call: &Call, survey: &Survey, memory: usize, keeps_results: bool) -> Plan {
        let (table, shape) = (&mut *lock(&self.table), call.shape());
        let is_found = |key| survey.found.iter().flatten().any(|it| it.key == key);
        let needed =
            shape.device_bytes() - shape.operand_bytes(survey.found.map(|it| it.is_some()));
        if needed * 9.0 / 8.0 > memory.saturating_sub(table.bytes()) as f64 {
            table.retire(&self.watcher, |it| !is_found(it.key));
        }
        let (memory_left, mut room) = (
            memory.saturating_sub(table.bytes()),
            (memory / 2).saturating_sub(table.bytes()),
        );
        let mut has_room_for = |it: Operand| {
            room.checked_sub(it.view.bytes())
                .map(|left| room = left)
                .is_some()
        };

        let (mut tagged, inputs) = (Vec::new(), Operand::read_by(call));
        for (index, (argument, operand)) in inputs
            .into_iter()
            .enumerate()
            .filter_map(|(i, it)| Some((i, it?)))
        {
            let key = match survey.found[index] {
                _ if index == 1 && inputs[0].is_some_and(|it| it.1.view == operand.view) => None,
                Some(found) if found.needs_protecting => self
                    .reported(table.protect(&self.watcher, operand))
                    .map(|_| found.key),
                Some(found) => Some(found.key),
                None if survey.reuse[index].repeats > 0 && has_room_for(operand) => new_key()
                    .filter(|&key| {
                        self.reported(table.watch(
                            &self.watcher,
                            key,
                            operand,
                            (None, operand.sizes()),
                        ))
                        .is_some()
                    }),
                None => None,
            };
            tagged.extend(key.map(|key| (key, argument, operand)));
        }
        // Only now, since protecting one operand can show changes to the other.
        let tag =
            |(key, argument, operand)| Some((table.get(key)?.tag(argument, operand)?, operand));
        let (mut tags, mut operands): (Vec<_>, Vec<_>) = tagged.into_iter().filter_map(tag).unzip();

        let mut results = Operand::written_by(call)
            .filter(|it| keeps_results && table.history.is_result_reused(it.1, shape.routine));
        if let Some((argument, operand)) = results
            .next()
            .filter(|it| has_room_for(it.1) && self.is_possible())
            && let Some(key) = new_key()
        {
            let (sizes, versions) = (operand.sizes(), vec![0; BANDS]);
            tags.push(Tag {
                argument,
                key,
                sizes,
                offset: 0,
                stride: sizes.0,
                versions,
            });
            operands.push(operand);
        }
        drop(results);
        let forgotten = Vec::from_iter(
            table
                .forgotten
                .drain(..table.forgotten.len().min(MOST_FORGOTTEN)),
        );
        Plan {
            keeping: Keeping { tags, forgotten },
            memory_left,
            operands,
        }
    }

    /// Takes in what the server has kept of a call that it has made. The call has yet to return.
    pub fn settle(&self, call: &Call, plan: Plan, kept: &Kept) {
        if !Self::concerns(call) {
            return;
        }
        let (table, routine) = (&mut *lock(&self.table), call.shape().routine);
        let results = Vec::from_iter(Operand::written_by(call));
        results
            .iter()
            .for_each(|it| table.history.note_result(it.1, routine));
        for (tag, operand) in plan.keeping.tags.into_iter().zip(plan.operands) {
            if !kept.keys.contains(&tag.key) {
                table.retire(&self.watcher, |it| it.key == tag.key);
                continue;
            }
            if results.contains(&(tag.argument, operand)) {
                self.watch_result(table, &tag, operand, routine);
            }
            table
                .get(tag.key)
                .into_iter()
                .zip([tag])
                .for_each(|(it, tag)| it.note_use(operand, tag));
        }
    }

    /// Forgets all that was kept, as when the server has been lost.
    pub fn forget_all(&self) {
        lock(&self.table).retire(&self.watcher, |_| true);
    }

    /// For the parent's keeper in the child of a fork. It takes no lock.
    pub fn abandon(&self) {
        self.watcher.close();
    }

    fn concerns(call: &Call) -> bool {
        call.shape().footprint() >= Shape::LEAST_KEPT_BYTES as f64
    }

    /// Notes an input that is not kept. Gives its repeats, or zero if it is not to be kept.
    fn repeats(&self, table: &mut Table, operand: Operand) -> u32 {
        let needed = table.history.repeats_needed(operand);
        let sighting = table.history.note_input(operand);
        if sighting.repeats < needed || sighting.is_watchable == Some(false) || !self.is_possible()
        {
            return 0;
        }
        if sighting.is_watchable.is_none() && operand.view.bytes() >= WORTH_LOOKING_AHEAD {
            sighting.is_watchable = Some(
                self.reported(obstacle::private_mappings(&operand.pages()))
                    .is_some(),
            );
        }
        sighting.repeats * u32::from(sighting.is_watchable != Some(false))
    }

    fn watch_result(&self, table: &mut Table, tag: &Tag, operand: Operand, routine: Routine) {
        let kind = (Some(routine), operand.sizes());
        if self
            .reported(table.watch(&self.watcher, tag.key, operand, kind))
            .is_none()
        {
            table.history.note_failure(kind);
            table.forgotten.push(tag.key);
        }
    }

    /// Whether the process's memory could lately be watched.
    fn is_possible(&self) -> bool {
        let mut checked = lock(&self.checked);
        checked.take_if(|(when, _)| when.elapsed() > CHECK_EVERY);
        checked
            .get_or_insert_with(|| {
                (
                    Instant::now(),
                    self.reported(self.watcher.check()).is_some(),
                )
            })
            .1
    }

    fn reported<T>(&self, result: Result<T, Obstacle>) -> Option<T> {
        result.inspect_err(&self.report).ok()
    }
}

/// Looks at each of a call's operands once, even if it is passed as both.
fn for_each_operand<T: Copy + Default>(call: &Call, mut look: impl FnMut(Operand) -> T) -> [T; 2] {
    let [a, b] = Operand::read_by(call).map(|it| it.map(|(_, operand)| operand));
    let first = a.map(&mut look).unwrap_or_default();
    [
        first,
        if a == b {
            first
        } else {
            b.map(look).unwrap_or_default()
        },
    ]
}
