//! Which processes of a host are one run of one program: a script and its workers, or a job's ranks.

use std::ffi::OsString;

use gpu_offload_common::command::Identity;
use gpu_offload_common::rank;

use crate::process::{self, Status};

const MOST_ANCESTORS: usize = 16;

/// Where a process stands among others.
#[derive(Debug, Default)]
pub struct Lineage {
    /// The same for all that belong together on this host: the id and start of the first of them.
    pub group: String,
    /// For a worker, the script that it works for.
    pub main_script: Option<String>,
    /// Its rank in a parallel job, or that of the process that it works for.
    pub rank: Option<u32>,
}

impl Lineage {
    pub fn of(pid: u32) -> Self {
        let (mut leader, mut identity) = (pid, process::command(pid).unwrap_or_default().0);
        let (mut main_script, mut child) = (None, pid);
        for (ancestor, theirs, _) in ancestors(pid) {
            // A shell can stand between an interpreter and its worker.
            let is_employer = identity.is_worker() && theirs.language() == identity.language();
            if is_employer || (child == leader && process::is_fork(leader)) {
                main_script = theirs
                    .script
                    .clone()
                    .filter(|_| !theirs.is_worker())
                    .or(main_script);
                (leader, identity) = (ancestor, theirs);
            }
            child = ancestor;
        }
        let (rank, parent) = (
            rank::of(pid),
            Status::of(leader).map_or(0, |it| it.number("PPid")),
        );
        let first = rank.and_then(|_| rank::launcher(parent));
        let first = first.or_else(|| Some((leader, process::start_ticks(leader)?)));
        Self {
            group: first.map_or_else(String::new, |(pid, ticks)| format!("{pid}:{ticks}")),
            main_script,
            rank,
        }
    }
}

/// Those of its own user, nearest first, with their commands.
pub fn ancestors(pid: u32) -> impl Iterator<Item = (u32, Identity, Vec<OsString>)> {
    let mut status = Status::of(pid);
    let uid = status.as_ref().map(|it| it.number("Uid"));
    let parents = std::iter::from_fn(move || {
        let parent = status.as_ref()?.number("PPid");
        status = Status::of(parent).filter(|it| Some(it.number("Uid")) == uid);
        let (identity, words) = status.as_ref().and_then(|_| process::command(parent))?;
        Some((parent, identity, words))
    });
    parents.take(MOST_ANCESTORS)
}
