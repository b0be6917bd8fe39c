//! Keeps a run of short calls on the GPU through a hiccup. A few slow ones reverse the belief
//! within milliseconds, and the next trial is many seconds away.

use std::collections::HashMap;

use crate::corrections::Class;

/// The share of a class's gains that it may spend so, and the most at one time.
const SHARE: f64 = 0.1;
const MOST_S: f64 = 0.2;

/// For each class, how long its calls may yet stay on the GPU against the belief.
#[derive(Debug, Default)]
pub(crate) struct Grace(HashMap<Class, f64>);

impl Grace {
    pub fn covers(&self, class: &Class, seconds: f64) -> bool {
        self.0.get(class).is_some_and(|&left_s| left_s >= seconds)
    }

    pub fn earn(&mut self, class: Class, gain_s: f64) {
        let left_s = self.0.entry(class).or_default();
        *left_s = (*left_s + SHARE * gain_s).clamp(0.0, MOST_S);
    }

    pub fn spend(&mut self, class: &Class, seconds: f64) {
        if let Some(left_s) = self.0.get_mut(class) {
            *left_s -= seconds;
        }
    }

    /// A call has run on the CPU, which may show that the gains were none.
    pub fn end(&mut self, class: &Class) {
        self.0.remove(class);
    }
}
