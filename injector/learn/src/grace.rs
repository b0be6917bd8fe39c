//! Keeps a run of short calls on its side through a hiccup. A few slow ones reverse the belief
//! within milliseconds, and the next trial is many seconds away.

use std::collections::HashMap;

use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::Prediction;

use crate::corrections::Class;
use crate::{Plan, Side};

/// The share of a side's gains that it may spend so, and the most at one time.
const SHARE: f64 = 0.1;
const MOST_S: f64 = 0.2;

/// By class, and so by side.
#[derive(Debug, Default)]
pub(crate) struct Grace(HashMap<Class, Credit>);

#[derive(Debug, Default)]
struct Credit {
    /// How long calls may yet stay against the belief.
    left_s: f64,
    /// The corrections to the CPU's and the GPU's time when they last favoured this side.
    ratios: [f64; 2],
}

impl Grace {
    /// Whether a call that is now believed to take `seconds` stays on the side of `class`. Only one
    /// does that would have gone there before the hiccup, by the profile's `times` as then corrected.
    pub fn keeps(&self, class: &Class, level: Level, times: Prediction, seconds: f64) -> bool {
        self.0.get(class).is_some_and(|Credit { left_s, ratios }| {
            let accepted = level.accepts(ratios[0] * times.cpu_s, ratios[1] * times.gpu_s);
            *left_s >= seconds && accepted == (class.side == Side::Gpu)
        })
    }

    /// Takes in a call that was planned for the side of `class`, and took `seconds` there.
    pub fn note(&mut self, class: &Class, plan: &Plan, seconds: f64) {
        let (believed, profile) = (plan.decision, plan.candidate.times);
        let (favoured, other_s) = match plan.level.accepts(believed.cpu_s, believed.gpu_s) {
            true => (Side::Gpu, believed.cpu_s),
            false => (Side::Cpu, believed.gpu_s),
        };
        let credit = self.0.entry(class.clone()).or_default();
        if favoured == class.side {
            credit.left_s = (credit.left_s + SHARE * (other_s - seconds)).clamp(0.0, MOST_S);
            credit.ratios = [
                believed.cpu_s / profile.cpu_s,
                believed.gpu_s / profile.gpu_s,
            ];
        } else {
            credit.left_s = (credit.left_s - seconds).max(0.0);
        }
    }

    /// The other side has been timed, and may have shown that the gains were none.
    pub fn end(&mut self, class: &Class) {
        self.0.remove(class);
    }
}
