//! Which processes the agent takes on.

use std::path::PathBuf;

use gpu_offload_common::command::Identity;
use gpu_offload_procfs::labels::unified_path;
use gpu_offload_procfs::lineage;
use gpu_offload_procfs::process::{self, Status};

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub users: Vec<u32>,
    /// Paths as `/proc/PID/cgroup` gives them. Each stands for the groups below it too.
    pub cgroups: Vec<PathBuf>,
    /// Names of programs or scripts, in which `*` stands for any text.
    pub programs: Vec<String>,
}

/// A process must match every list of `include` that is not empty, and no list of `exclude`.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub include: Rules,
    pub exclude: Rules,
}

impl Filter {
    /// By its user and cgroup, which the kernel program judges too, and which can change.
    pub fn admits_owner(&self, pid: u32) -> bool {
        let uid = || Some(Status::of(pid)?.number("Uid"));
        self.passes(|rules| &rules.users, uid, |user, uid| user == uid)
            && self.passes(
                |rules| &rules.cgroups,
                || unified_path(&process::read_text(pid, "cgroup")?).map(PathBuf::from),
                |group, path| path.starts_with(group),
            )
    }

    /// By its command line, and by the scripts that it descends from: their workers are theirs.
    pub fn admits_program(&self, pid: u32) -> bool {
        pid != std::process::id()
            && self.passes(
                |rules| &rules.programs,
                || {
                    let (own, words) = process::command(pid)?;
                    let scripts = lineage::ancestors(pid).map(|it| Identity::likely_script(&it.2));
                    Some(Vec::from_iter(
                        [Some(own.program), Identity::likely_script(&words)]
                            .into_iter()
                            .chain(scripts),
                    ))
                },
                |pattern, names| names.iter().flatten().any(|name| matches(pattern, name)),
            )
    }

    /// Reads the fact only if some rule is about it.
    fn passes<Rule, Fact>(
        &self,
        list: impl Fn(&Rules) -> &Vec<Rule>,
        read: impl FnOnce() -> Option<Fact>,
        applies: impl Fn(&Rule, &Fact) -> bool,
    ) -> bool {
        let (included, excluded) = (list(&self.include), list(&self.exclude));
        (included.is_empty() && excluded.is_empty())
            || read().is_some_and(|fact| {
                let any = |rules: &[Rule]| rules.iter().any(|rule| applies(rule, &fact));
                (included.is_empty() || any(included)) && !any(excluded)
            })
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = parts.next().and_then(|first| name.strip_prefix(first)) else {
        return false;
    };
    let Some(last) = parts.next_back() else {
        return rest.is_empty();
    };
    parts
        .try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))
        .is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn matches_slowly(pattern: &[u8], name: &[u8]) -> bool {
        match (pattern, name) {
            ([], name) => name.is_empty(),
            ([b'*', rest @ ..], _) => (0..=name.len()).any(|at| matches_slowly(rest, &name[at..])),
            ([one, rest @ ..], [other, more @ ..]) => one == other && matches_slowly(rest, more),
            _ => false,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn a_star_stands_for_any_text(pattern in "[ab*]{0,6}", name in "[ab]{0,6}") {
            prop_assert_eq!(matches(&pattern, &name), matches_slowly(pattern.as_bytes(), name.as_bytes()));
        }
    }
}
