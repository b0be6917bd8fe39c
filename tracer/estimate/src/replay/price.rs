//! What a row would cost on a GPU, which is the same in every scenario.

use gpu_offload_common::Reason;
use gpu_offload_common::policy::{Candidate, Level};
use gpu_offload_common::profile::Model;
use gpu_offload_format::Cut;

use super::Fate;
use crate::workload::{BLOCK, Call, Workload};

/// By kind; `None` for those that the router would never see.
pub(super) struct Prices(Vec<Option<Result<Price, Reason>>>);

#[derive(Clone, Copy)]
struct Price {
    candidate: Candidate,
    /// Whether the trace ended before the call did.
    unfinished: bool,
    is_exclusive: bool,
    /// The mean time of such calls in the trace.
    usual_s: f64,
}

/// A row that the GPU could serve.
pub(super) struct Offer {
    /// How many levels refuse it. A level accepts all that a lower one does.
    pub refusals: u8,
    /// A row of many calls is accepted as one call is, and then repays start-up as a whole.
    pub candidate: Candidate,
    /// The row's time on the GPU.
    pub gpu_s: f64,
    /// What the shim would expect of it on the CPU. Of threads that contend for a library, some are
    /// served at once, but the shim cannot know which.
    pub usual_s: f64,
    /// What the GPU saves.
    pub saving_s: f64,
    /// Whether the back end turns the process's other calls away meanwhile.
    pub is_exclusive: bool,
}

impl Prices {
    pub fn new(workload: &Workload, model: &Model) -> Self {
        let kinds = workload.kinds.iter().zip(&workload.totals);
        let prices = kinds.map(|(kind, total)| {
            let unfinished = kind.cut == Cut::End;
            let price = |candidate| Price {
                candidate,
                unfinished,
                is_exclusive: kind.shape.routine.is_hybrid(),
                usual_s: total.seconds / total.calls,
            };
            kind.is_routable()
                .then(|| Candidate::weigh(model, &kind.shape).map(price))
        });
        Self(prices.collect())
    }

    /// Hands `each` the rows with their offers, which mean nothing for rows without calls.
    #[inline(always)]
    pub fn for_each(
        &self,
        calls: &[Call],
        mut each: impl FnMut(usize, &Call, &Result<Offer, Fate>),
    ) {
        let mut offers = Vec::new();
        for (first, block) in (0..).step_by(BLOCK).zip(calls.chunks(BLOCK)) {
            offers.clear();
            offers.extend(block.iter().map(|call| self.offer(call)));
            for (row, (call, offer)) in (first..).zip(block.iter().zip(&offers)) {
                each(row, call, offer);
            }
        }
    }

    /// The offer for a row that has calls, or its fate in every scenario.
    #[inline(always)]
    pub fn offer(&self, call: &Call) -> Result<Offer, Fate> {
        let price = self.0[call.kind as usize].as_ref().ok_or(Fate::Unrouted)?;
        let Price {
            mut candidate,
            unfinished,
            is_exclusive,
            usual_s,
        } = *price.as_ref().map_err(|&reason| Fate::Cpu(reason))?;
        let (seconds, count) = (f64::from(call.seconds), f64::from(call.count));
        let times = &mut candidate.times;
        // One call's times, and how many whole calls the row amounts to.
        let (cpu_s, gpu_s, calls) = if unfinished && seconds < count * times.cpu_s {
            (times.cpu_s, times.gpu_s, seconds / times.cpu_s)
        } else {
            (seconds / count, times.gpu_s, count)
        };
        let many = calls.max(1.0);
        (times.cpu_s, times.gpu_s) = (many * cpu_s, many * gpu_s);
        let refuses = |level: Level| u8::from(!level.accepts(cpu_s, gpu_s));
        Ok(Offer {
            refusals: Level::all().map(refuses).sum(),
            candidate,
            gpu_s: calls * gpu_s,
            usual_s: count * usual_s,
            saving_s: calls * (cpu_s - gpu_s),
            is_exclusive,
        })
    }
}
