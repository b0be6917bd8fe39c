//! Giving a shape to a call that was under way when a window opened.
//!
//! Such a call is known only by its routine and by how long it went on. It takes the shape of one
//! that was seen whole and was long enough, chosen in proportion to how often those were seen.

use std::collections::HashMap;

use gpu_offload_common::{Routine, Shape};
use gpu_offload_ebpf::volume;
use gpu_offload_format::{Call, Cut};
use gpu_offload_probe::clock::{MICROSECOND, MILLISECOND};
use gpu_offload_procfs::process::Schedule;

const MOST_SHAPES: usize = 64;
/// Opening a window can itself delay a call by this much.
const SLACK_NS: u64 = 150 * MICROSECOND;
/// A call that went on for less was merely delayed, if no known shape takes as long.
const LARGE_NS: u64 = 500 * MICROSECOND;
/// So was one that went on for up to this many times as long as the longest known shape.
const MOST_DELAY: u64 = 4;
/// A thread can wait this many times as long for a CPU as it does on average.
const LONGEST_WAIT: u64 = 10;
/// Large calls of unknown shape get entry-only sampling once there are this many, with this share of the time.
const ENTRY_ONLY_AFTER: (u32, f64) = (3, 0.05);
/// No call is quicker than this many nanoseconds, plus its operations at this many a nanosecond.
const FASTEST: (f64, f64) = (10.0, 100.0);

struct Seen {
    shape: Shape,
    /// Both fade, so that the recent past counts most.
    count: f64,
    total_ns: f64,
    /// The count and mean duration of its largest row, whose probes ran with the warmest caches.
    warmest: (u64, f64),
}

impl Seen {
    fn mean_ns(&self) -> f64 {
        self.total_ns / self.count
    }

    fn could_be_delayed_to(&self, duration_ns: u64) -> bool {
        duration_ns < LARGE_NS.max(MOST_DELAY * self.mean_ns() as u64)
    }

    fn could_go_on_for(&self, duration_ns: u64) -> bool {
        1.5 * self.mean_ns() >= duration_ns.saturating_sub(SLACK_NS) as f64
    }
}

/// Large calls that matched no shape.
#[derive(Default)]
struct Unmatched {
    count: u32,
    total_ns: f64,
    since_ns: i64,
}

#[derive(Default)]
pub struct ShapeImputation {
    /// By library and routine, the latest last.
    seen: HashMap<(u32, Routine), Vec<Seen>>,
    unmatched: Unmatched,
    wanted_volume: Option<u64>,
    /// For how long the process's threads can be kept waiting for a CPU, on a busy machine.
    queueing_ns: u64,
}

impl ShapeImputation {
    /// Remembers calls that were seen whole.
    pub fn learn(&mut self, call: &Call) {
        let shapes = self
            .seen
            .entry((call.library, call.shape.routine))
            .or_default();
        let known = shapes
            .iter()
            .rposition(|seen| seen.shape == call.shape)
            .map(|place| shapes.remove(place));
        let own = (
            call.count,
            call.duration_ns as f64 / call.count.max(1) as f64,
        );
        let warmest = known.as_ref().map(|seen| seen.warmest);
        let warmest = warmest.filter(|&(count, _)| count > own.0).unwrap_or(own);
        let (count, total_ns) = known.map_or((0.0, 0.0), |seen| (seen.count, seen.total_ns));
        if shapes.len() == MOST_SHAPES {
            // Large calls are hard to come by, so the oldest small one goes if there is any.
            shapes.remove(
                shapes
                    .iter()
                    .position(|seen| seen.mean_ns() < LARGE_NS as f64)
                    .unwrap_or(0),
            );
        }
        shapes.push(Seen {
            shape: call.shape,
            count: count + call.count as f64,
            total_ns: total_ns + call.duration_ns as f64,
            warmest,
        });
    }

    /// Corrects a weighted row of calls that are too short for a probe to time. Their time together
    /// stays, and each is given the geometric middle of the durations that it can have had.
    pub fn resolve(&self, call: &mut Call, resolution_ns: u64) {
        let seen = self
            .shapes(call)
            .iter()
            .find(|seen| seen.shape == call.shape);
        let resolution_ns = resolution_ns as f64;
        let Some(mean_ns) = seen
            .map(|seen| seen.warmest.1)
            .filter(|&mean_ns| call.weight != 1.0 && mean_ns < 4.0 * resolution_ns)
        else {
            return;
        };
        // The cost that was taken off is the least that was measured, so the error is mostly upward.
        let least_ns = (mean_ns - resolution_ns).max(FASTEST.0 + call.shape.ops() / FASTEST.1);
        let most_ns = (mean_ns + resolution_ns / 4.0).max(least_ns);
        let duration_ns = ((least_ns * most_ns).sqrt() * call.count as f64) as u64;
        (call.weight, call.duration_ns) = (call.weighted_ns() / duration_ns as f64, duration_ns);
    }

    /// Gives the libraries their places in a new summary.
    pub fn renumber(&mut self, place: impl Fn(u32) -> u32) {
        let seen = std::mem::take(&mut self.seen).into_iter();
        self.seen = seen
            .map(|((library, routine), shapes)| ((place(library), routine), shapes))
            .collect();
    }

    pub fn fade(&mut self) {
        for seen in self
            .seen
            .values_mut()
            .flatten()
            .filter(|seen| seen.count > 1e-3)
        {
            (seen.count, seen.total_ns) = (seen.count / 2.0, seen.total_ns / 2.0);
        }
    }

    fn shapes(&self, call: &Call) -> &[Seen] {
        self.seen
            .get(&(call.library, call.shape.routine))
            .map_or(&[], Vec::as_slice)
    }

    /// Takes note of a call whose start was not seen, to decide on entry-only sampling.
    pub fn note(&mut self, call: &Call, schedule: impl FnOnce() -> Option<Schedule>) {
        let shapes = self.shapes(call);
        if call.duration_ns < LARGE_NS
            || shapes
                .iter()
                .any(|seen| seen.could_be_delayed_to(call.duration_ns))
        {
            return;
        }
        let largest = shapes
            .iter()
            .map(|seen| volume([seen.shape.m, seen.shape.n, seen.shape.k, seen.shape.batch]))
            .max();
        if let Some(it) = schedule().filter(|it| it.queued_ns > it.ran_ns / 20) {
            self.queueing_ns = LONGEST_WAIT * it.queued_ns / it.turns.max(1);
        }
        let unmatched = &mut self.unmatched;
        let elapsed_ns = call.start_ns.saturating_sub(unmatched.since_ns) as f64;
        if unmatched.total_ns + call.weighted_ns() < ENTRY_ONLY_AFTER.1 * elapsed_ns {
            *unmatched = Unmatched {
                since_ns: call.start_ns,
                ..Unmatched::default()
            };
        }
        unmatched.count += 1;
        unmatched.total_ns += call.weighted_ns();
        if unmatched.count >= ENTRY_ONLY_AFTER.0
            && unmatched.total_ns >= 100.0 * MILLISECOND as f64
            && let Some(largest) = largest
        {
            self.wanted_volume = Some(2 * largest);
            *unmatched = Unmatched::default();
        }
    }

    /// The least volume of calls worth sampling by their entries, once.
    pub fn take_wanted_volume(&mut self) -> Option<u64> {
        self.wanted_volume.take()
    }

    /// Gives `call` a shape if one fits.
    pub fn infer(&self, call: &mut Call, random: &mut fastrand::Rng) {
        let shapes = self.shapes(call);
        let fitting = shapes
            .iter()
            .filter(|seen| seen.could_go_on_for(call.duration_ns));
        let mut draw = random.f64() * fitting.clone().map(|seen| seen.count).sum::<f64>();
        let chosen = fitting.clone().find(|seen| {
            draw -= seen.count;
            draw <= 0.0
        });
        let longest = || {
            shapes
                .iter()
                .max_by(|a, b| a.mean_ns().total_cmp(&b.mean_ns()))
                .filter(|seen| {
                    seen.could_be_delayed_to(call.duration_ns.saturating_sub(self.queueing_ns))
                })
        };
        if let Some(like) = chosen.or_else(longest) {
            let duration_ns = (like.mean_ns() as u64).max(1);
            // A window that opens in the last moments of a call takes it for one of the commoner shapes.
            let others = 1.0 - like.count / shapes.iter().map(|seen| seen.count).sum::<f64>();
            let mistaken = if call.duration_ns > SLACK_NS && duration_ns > 2 * SLACK_NS {
                others * SLACK_NS as f64 / like.mean_ns()
            } else {
                0.0
            };
            *call = Call {
                shape: like.shape,
                duration_ns,
                weight: call.weighted_ns() / duration_ns as f64 / (1.0 - mistaken),
                cut: Cut::Inferred,
                ..*call
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(n: u64, duration_ns: u64) -> Call {
        Call::new(
            Shape::new(Routine::from_name("dgemm").unwrap(), b"NN", n, n, n),
            0,
            duration_ns,
        )
    }

    #[test]
    fn only_weighted_calls_below_the_resolution_are_corrected_and_keep_their_time() {
        let mut imputation = ShapeImputation::default();
        imputation.learn(&Call {
            count: 1000,
            ..call(4, 800_000)
        });
        for (n, duration_ns, weight, expected_ns) in [
            (4, 9000, 500.0, 121),
            (4, 9000, 1.0, 9000),
            (90, 9000, 500.0, 9000),
        ] {
            let mut row = Call {
                weight,
                ..call(n, duration_ns)
            };
            imputation.learn(&row);
            imputation.resolve(&mut row, 2000);
            assert_eq!(row.duration_ns, expected_ns);
            assert!((row.weighted_ns() / (weight * duration_ns as f64) - 1.0).abs() < 1e-9);
        }
    }

    #[test]
    fn a_long_end_is_sampled_by_its_entry_and_then_takes_the_large_shape() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut imputation = ShapeImputation::default();
        imputation.learn(&Call {
            count: 10_000,
            ..call(4, MILLISECOND)
        });
        let end = Call {
            cut: Cut::Start,
            weight: 10.0,
            ..call(0, 5 * MILLISECOND)
        };
        let mut inferred = end;
        imputation.infer(&mut inferred, &mut random);
        assert_eq!(inferred, end);

        (0..3).for_each(|_| imputation.note(&end, || None));
        assert_eq!(imputation.take_wanted_volume(), Some(128));
        imputation.learn(&call(500, 10 * MILLISECOND));
        imputation.infer(&mut inferred, &mut random);
        assert_eq!(
            inferred,
            Call {
                cut: Cut::Inferred,
                weight: inferred.weight,
                ..call(500, 10 * MILLISECOND)
            }
        );
        assert!((inferred.weight * (1.0 - 0.15 / 10.0) - 5.0).abs() < 1e-3);

        let mut starved = ShapeImputation::default();
        starved.learn(&call(4, MICROSECOND));
        let (ran_ns, queued_ns) = (100 * MILLISECOND, 100 * MILLISECOND);
        starved.note(&end, || {
            Some(Schedule {
                ran_ns,
                queued_ns,
                turns: 50,
            })
        });
        let mut delayed = end;
        starved.infer(&mut delayed, &mut random);
        assert_eq!(delayed.shape.n, 4);

        let mut brief = Call {
            duration_ns: 20 * MICROSECOND,
            ..end
        };
        imputation.infer(&mut brief, &mut random);
        assert_eq!(brief.shape.n, 4);
    }
}
