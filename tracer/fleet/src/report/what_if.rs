//! What a number of GPUs would have won of the period's saving.
//!
//! Jobs start when they did. One takes its GPUs if so many are free, and otherwise runs on the CPU. A site
//! would keep its GPUs from the jobs that make least of them, so the best such rule is looked for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use clap::Args;
use serde::Serialize;

use super::job::Claim;

pub const HOUR_S: f64 = 3600.0;
/// More GPUs hardly help once some win this much of what any number would.
const ENOUGH: f64 = 0.9;
/// How many thresholds are tried on the core time that a job must save for each hour that it holds a GPU.
const RULES: usize = 16;

#[derive(Args, Clone, Default)]
pub struct Prices {
    /// What an hour of one core costs, in any currency
    #[arg(long, value_name = "PRICE", value_parser = parse_price, requires = "gpu_hour_price")]
    pub core_hour_price: Option<f64>,
    /// What an hour of one GPU costs, used or not. Repeat it to give one for each --gpu
    #[arg(long, value_name = "PRICE", value_parser = parse_price, requires = "core_hour_price")]
    pub gpu_hour_price: Vec<f64>,
}

fn parse_price(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_matches(['$', '€', '£', ' ']).parse().ok();
    number
        .filter(|it: &f64| it.is_finite() && *it >= 0.0)
        .ok_or("give a number with a decimal point, such as 0.02")
}

impl Prices {
    /// That of a core hour, and that of an hour of the kind of GPU with this number.
    pub fn of(&self, kind: usize) -> Option<[f64; 2]> {
        Some([self.core_hour_price?, *self.gpu_hour_price.get(kind)?])
    }
}

#[derive(Clone, Default, Serialize)]
pub struct WhatIf {
    pub gpu: String,
    pub count: u64,
    pub saving_s: f64,
    pub core_hours_saved: f64,
    /// Their part of the core hours that any number would save.
    pub share: f64,
    /// The part of the GPUs' time in which jobs hold them, and that in which they compute.
    pub utilisation: f64,
    pub busy: f64,
    pub jobs: u64,
    /// Whether this is the least count that wins nine tenths.
    pub enough: bool,
    /// What the core hours are worth, what the GPUs cost over the period, and the difference.
    pub value: Option<f64>,
    pub cost: Option<f64>,
    pub net: Option<f64>,
}

#[derive(Clone, Copy, Default)]
struct Outcome {
    saving_s: f64,
    core_saving_s: f64,
    held_s: f64,
    busy_s: f64,
    jobs: u64,
}

fn worth(claim: &Claim) -> f64 {
    claim.core_saving_s / claim.held_s
}

/// `claims` come by their starts.
fn replay(claims: &[Claim], count: u64, least_worth: f64) -> Outcome {
    let (mut outcome, mut free, mut running) = (Outcome::default(), count, BinaryHeap::new());
    for claim in claims.iter().filter(|it| worth(it) >= least_worth) {
        while let Some(&Reverse((_, gpus))) = running
            .peek()
            .filter(|Reverse((until, _))| *until <= claim.hold.0)
        {
            free += gpus;
            running.pop();
        }
        if claim.gpus <= free {
            free -= claim.gpus;
            running.push(Reverse((claim.hold.1, claim.gpus)));
            outcome.saving_s += claim.saving_s;
            outcome.core_saving_s += claim.core_saving_s;
            outcome.held_s += claim.held_s;
            outcome.busy_s += claim.busy_s;
            outcome.jobs += 1;
        }
    }
    outcome
}

/// For 1, 2, 4 and more GPUs, until every job has its own.
pub fn what_if(
    gpu: &str,
    claims: &mut [Claim],
    span_s: f64,
    prices: Option<[f64; 2]>,
) -> Vec<WhatIf> {
    claims.sort_by(|a, b| {
        (a.hold, a.gpus)
            .cmp(&(b.hold, b.gpus))
            .then(b.core_saving_s.total_cmp(&a.core_saving_s))
    });
    let mut worths = Vec::from_iter(claims.iter().map(worth));
    worths.sort_by(f64::total_cmp);
    let rules = Vec::from_iter(worths.iter().step_by(worths.len().div_ceil(RULES).max(1)));
    let all = replay(claims, u64::MAX, 0.0);
    let (mut lines, mut best) = (Vec::<WhatIf>::new(), Outcome::default());
    for count in (0..32).map(|power| 1 << power) {
        for outcome in rules
            .iter()
            .map(|&&least_worth| replay(claims, count, least_worth))
        {
            let before_s = lines.last().map_or(0.0, |it| it.saving_s);
            if (outcome.core_saving_s > best.core_saving_s && outcome.saving_s >= before_s)
                || outcome.jobs == all.jobs
            {
                best = outcome;
            }
        }
        let part = |of: f64, whole: f64| {
            if whole > 0.0 {
                (of / whole).min(1.0)
            } else {
                0.0
            }
        };
        let (share, available_s) = (
            part(best.core_saving_s, all.core_saving_s),
            count as f64 * span_s,
        );
        let money = prices.map(|[core, gpu]| {
            [
                core * best.core_saving_s / HOUR_S,
                gpu * available_s / HOUR_S,
            ]
        });
        lines.push(WhatIf {
            gpu: gpu.into(),
            count,
            saving_s: best.saving_s,
            core_hours_saved: best.core_saving_s / HOUR_S,
            share,
            utilisation: part(best.held_s, available_s),
            busy: part(best.busy_s, available_s),
            jobs: best.jobs,
            enough: share >= ENOUGH && !lines.iter().any(|it| it.enough),
            value: money.map(|it| it[0]),
            cost: money.map(|it| it[1]),
            net: money.map(|it| it[0] - it[1]),
        });
        if count >= 4 && best.jobs == all.jobs {
            break;
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_gpus_never_win_less_and_in_the_end_win_all() {
        let mut random = crate::testing::Random(0);
        for jobs in 1..100 {
            let claim = |_| {
                let (from, seconds, gpus) = (
                    random.below(100) as i64,
                    1 + random.below(40),
                    1 + random.below(3),
                );
                let (saving_s, held_s) = (1.0 + random.below(50) as f64, (seconds * gpus) as f64);
                let core_saving_s = saving_s * (1 + random.below(16)) as f64;
                Claim {
                    hold: (from, from + seconds as i64),
                    gpus,
                    saving_s,
                    core_saving_s,
                    held_s,
                    busy_s: held_s / 2.0,
                }
            };
            let mut claims = Vec::from_iter((0..jobs).map(claim));
            let lines = what_if("gpu", &mut claims, 140.0, None);
            assert!(lines.is_sorted_by(|a, b| a.saving_s <= b.saving_s && a.share <= b.share));
            assert!(
                lines
                    .iter()
                    .all(|it| it.utilisation < 1.0 && it.busy <= it.utilisation)
            );
            assert_eq!(lines.iter().filter(|it| it.enough).count(), 1);
            assert_eq!(
                lines.last().map(|it| (it.jobs, it.share)),
                Some((jobs, 1.0))
            );
        }
    }
}
