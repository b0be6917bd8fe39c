//! Bounds the time that is lost on calls which the GPU begins and then turns down.

use std::collections::HashMap;

use crate::corrections::Class;

/// The share of such calls' time on the CPU that may go on trying the GPU again.
const RETRY_SHARE: f64 = 0.02;
/// How many calls' gains are kept to set against later losses.
const CREDIT: f64 = 10.0;

/// For each class that has been turned down, what that has lost beyond what it has since gained.
#[derive(Debug, Default)]
pub(crate) struct Declines(HashMap<Class, f64>);

impl Declines {
    /// Whether a call that may gain `gain_s` would make the loss good.
    pub fn allow(&self, class: &Class, gain_s: f64) -> bool {
        self.0
            .get(class)
            .is_none_or(|&lost_s| lost_s <= gain_s.max(0.0))
    }

    /// The first call that is turned down is not charged for loading kernels.
    pub fn note_loss(&mut self, class: Class, seconds: f64, loading_s: f64) {
        let lost_s = self.0.entry(class).and_modify(|lost_s| *lost_s += seconds);
        lost_s.or_insert((seconds - loading_s).max(0.0));
    }

    pub fn note_gain(&mut self, class: &Class, gain_s: f64) {
        if let Some(lost_s) = self.0.get_mut(class).filter(|_| gain_s > 0.0) {
            *lost_s = (*lost_s - gain_s).max(-CREDIT * gain_s);
        }
    }

    pub fn note_cpu(&mut self, class: &Class, seconds: f64) {
        if let Some(lost_s) = self.0.get_mut(class).filter(|lost_s| **lost_s > 0.0) {
            *lost_s -= RETRY_SHARE * seconds;
        }
    }
}
