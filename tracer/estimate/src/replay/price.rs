//! What a row would cost on a GPU, which is the same in every scenario.

use gpu_offload_common::Reason;
use gpu_offload_common::policy::{Candidate, LEAST_PROXIED_OPS, Level, Reuse};
use gpu_offload_common::profile::Model;
use gpu_offload_format::{Cut, Reach};

use super::scenario::Fate;
use crate::workload::{BLOCK, Call, Kind, Workload};

/// How fast a static program's arrays are copied out of it and back, beside the copies to the GPU.
const PROXY_BYTES_PER_S: f64 = 5e9;

/// By kind. The shim cannot know which of several like calls will be slow, so all go by their mean.
pub(super) struct Prices(Vec<Result<Offer, Fate>>);

/// A row that the GPU could serve.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub call: Candidate,
    /// How many levels refuse it. A level accepts all that a lower one does.
    pub refusals: u8,
    /// The row's time on the GPU.
    pub gpu_s: f64,
    /// How much of a call's operands is there already.
    pub kept_bytes: f64,
    /// What one of its calls would take there if no operand were kept.
    unkept_s: f64,
    /// Whether the trace ended before the call did.
    is_unfinished: bool,
}

impl Offer {
    /// The same, if it turns out that its operands cannot be kept.
    #[inline]
    pub fn unkept(mut self) -> Self {
        if self.call.class.is_resident {
            self.gpu_s = self.call.calls * self.unkept_s;
            (self.call.gpu_s, self.call.upload_s) = (self.unkept_s, 0.0);
        }
        self
    }
}

/// An operand is on the GPU if the call before, taken to be like this one, had it sent.
fn reuse(call: Candidate, model: &Model, kind: &Kind) -> [Reuse; 2] {
    let earlier = kind.repeats.map(|it| Reuse {
        repeats: it.saturating_sub(1).into(),
        is_kept: false,
    });
    let was_sent = call
        .reusing(model, &kind.shape, earlier)
        .repays_upload(Level::default());
    kind.repeats.map(|it| Reuse {
        repeats: it.into(),
        is_kept: was_sent && it > 1,
    })
}

impl Prices {
    pub fn new(workload: &Workload, model: &Model) -> Self {
        let overlap = workload.overlap();
        let kinds = workload.kinds.iter().zip(&workload.totals);
        let prices = kinds.map(|(kind, total)| {
            kind.is_routable().then_some(()).ok_or(Fate::Unrouted)?;
            let mut call = Candidate::new(model, &kind.shape).map_err(Fate::Cpu)?;
            let (mean_s, is_unfinished) = (total.seconds / total.calls, kind.cut == Cut::End);
            call.cpu_s = if is_unfinished {
                call.cpu_s.max(mean_s)
            } else {
                mean_s
            };
            call.evidence.cpu_overlap = Some(overlap);
            let mut reuse = reuse(call, model, kind);
            if kind.reach == Reach::Proxy {
                (kind.shape.ops() >= LEAST_PROXIED_OPS)
                    .then_some(())
                    .ok_or(Fate::Cpu(Reason::TooSmall))?;
                call.gpu_s += kind.shape.bytes() / PROXY_BYTES_PER_S;
                reuse = Default::default();
            }
            let unkept_s = call.gpu_s;
            let call = call.reusing(model, &kind.shape, reuse);
            let refuses = |level: Level| u8::from(!level.accepts(call.cpu_s, call.gpu_s));
            Ok(Offer {
                call,
                refusals: Level::all().map(refuses).sum(),
                gpu_s: call.gpu_s,
                kept_bytes: (kind.shape)
                    .operand_bytes(reuse.map(|it| it.is_kept && call.class.is_resident)),
                unkept_s,
                is_unfinished,
            })
        });
        Self(prices.collect())
    }

    /// Hands `each` the rows with their offers, which mean nothing for rows without calls.
    #[inline(always)]
    pub fn for_each(&self, calls: &[Call], mut each: impl FnMut(&Call, &Result<Offer, Fate>)) {
        let mut offers = Vec::new();
        for block in calls.chunks(BLOCK) {
            offers.clear();
            offers.extend(block.iter().map(|call| self.offer(call)));
            for (call, offer) in block.iter().zip(&offers) {
                each(call, offer);
            }
        }
    }

    /// The offer for a row that has calls, or its fate in every scenario.
    #[inline(always)]
    pub fn offer(&self, row: &Call) -> Result<Offer, Fate> {
        let mut offer = self.0[row.kind as usize]?;
        let mut calls = f64::from(row.count);
        if offer.is_unfinished {
            calls = calls.min(f64::from(row.seconds) / offer.call.profile.cpu_s);
        }
        (offer.call.calls, offer.gpu_s) = (
            calls.max(1.0),
            calls * offer.call.gpu_s + offer.call.upload_s,
        );
        Ok(offer)
    }
}
