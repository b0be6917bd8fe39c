//! Which waiting files the uploader tries, and in which order.
//!
//! A failure does not tell whether the store is down or refuses that one file: a proxy may just
//! drop a connection that carries too much. So every file has its own first attempt. After that,
//! a round tries one file, and the rest only once the store has taken something. An outage then
//! costs one upload a round, however much waits.

use std::collections::{HashMap, HashSet};

use crate::name::Name;

struct Failure {
    attempts: u64,
    why: String,
}

#[derive(Default)]
pub struct Retries {
    failed: HashMap<Name, Failure>,
}

impl Retries {
    pub fn is_empty(&self) -> bool {
        self.failed.is_empty()
    }

    /// One round over the files that wait. `warn` is told of a failure unless a waiting file has
    /// had the same one.
    pub fn round(
        &mut self,
        mut waiting: Vec<Name>,
        mut deliver: impl FnMut(&Name) -> Result<(), String>,
        mut warn: impl FnMut(&Name, &str),
    ) {
        let present: HashSet<_> = waiting.iter().collect();
        self.failed.retain(|name, _| present.contains(name));
        waiting.sort_by_key(|name| self.failed.get(name).map_or(0, |it| it.attempts));
        let mut store_is_up = false;
        for name in waiting {
            let Err(why) = deliver(&name) else {
                self.failed.remove(&name);
                store_is_up = true;
                continue;
            };
            if self.failed.values().all(|other| other.why != why) {
                warn(&name, &why);
            }
            let attempts = self.failed.get(&name).map_or(0, |it| it.attempts) + 1;
            self.failed.insert(name, Failure { attempts, why });
            if attempts > 1 && !store_is_up {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Default)]
    struct Trial {
        retries: Retries,
        waiting: Vec<Name>,
        attempts: usize,
        warnings: usize,
    }

    impl Trial {
        fn add(&mut self) -> Name {
            let name = Name::new("host", 0);
            self.waiting.push(name.clone());
            name
        }

        fn round(&mut self, takes: impl Fn(&Name) -> bool) {
            let waiting = self.waiting.clone();
            let deliver = |name: &Name| {
                self.attempts += 1;
                self.waiting.retain(|it| it != name || !takes(it));
                takes(name).then_some(()).ok_or("no".to_owned())
            };
            (self.retries).round(waiting, deliver, |_, _| self.warnings += 1);
        }
    }

    #[test]
    fn an_outage_costs_one_attempt_a_round_and_one_warning() {
        let mut trial = Trial::default();
        (0..50).for_each(|_| drop(trial.add()));
        (0..=10).for_each(|_| trial.round(|_| false));
        assert_eq!((trial.attempts, trial.warnings), (50 + 10, 1));
        trial.round(|_| true);
        assert!(trial.waiting.is_empty() && trial.retries.is_empty());
    }

    #[test]
    fn a_file_that_the_cap_has_taken_is_forgotten() {
        let mut trial = Trial::default();
        trial.add();
        trial.round(|_| false);
        trial.waiting.clear();
        trial.round(|_| false);
        assert!(trial.retries.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(200))]

        #[test]
        fn with_each_good_file_the_store_gets_all_that_it_would_take(
            history in prop::collection::vec((any::<bool>(), any::<bool>()), 0..30),
        ) {
            let (mut trial, mut refused) = (Trial::default(), Vec::new());
            for (is_good, is_up) in history {
                let name = trial.add();
                refused.extend((!is_good).then_some(name));
                trial.round(|name| is_up && !refused.contains(name));
                if is_good && is_up {
                    prop_assert_eq!(&trial.waiting, &refused);
                }
            }
        }
    }
}
