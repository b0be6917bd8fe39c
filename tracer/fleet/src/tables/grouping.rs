//! Which of a host's processes are one job.

use gpu_offload_format::{Process, Source, Summary};
use rustc_hash::FxHashMap;

/// What is estimated as a whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Process,
    /// A Slurm job; else a traced command, a job's ranks, or a process with its workers and children.
    Job,
}

/// What a work is known by. Users can choose their job's id, so that counts only among their own.
#[derive(PartialEq, Eq, Hash)]
enum Name {
    /// Its id and program: traces with no host can repeat an id.
    Process(String, String),
    Job {
        user: String,
        id: String,
    },
    Group(String),
}

/// Numbers the works of a host.
pub struct Grouping {
    unit: Unit,
    numbers: FxHashMap<Name, usize>,
    count: usize,
}

impl Grouping {
    pub fn new(unit: Unit) -> Self {
        Self {
            unit,
            numbers: FxHashMap::default(),
            count: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The number of each process's work. A process keeps the one that it has first been given.
    pub fn assign(&mut self, summary: &Summary, ids: &[String]) -> Vec<usize> {
        let mut order = Vec::from_iter(0..ids.len());
        order.sort_by_key(|&it| summary.start_of(&summary.processes[it]));
        let is_command = matches!(summary.source, Source::Command | Source::Measure);
        let (mut numbers, mut first) = (vec![0; ids.len()], None);
        let mut by_pid = FxHashMap::<u32, (&Process, usize)>::default();
        for place in order {
            let facts = &summary.processes[place];
            let program = facts.script.as_ref().unwrap_or(&facts.program);
            let mut names = vec![Name::Process(ids[place].clone(), program.clone())];
            let mut relative = None;
            if self.unit == Unit::Job {
                let job = (!facts.job.is_empty()).then(|| Name::Job {
                    user: facts.user.clone(),
                    id: facts.job.clone(),
                });
                names.extend(job.or_else(|| {
                    (!facts.group.is_empty()).then(|| Name::Group(facts.group.clone()))
                }));
                let is_parent = |(it, _): &&(&Process, usize)| {
                    facts.ppid > 1 && (&it.user, &it.job) == (&facts.user, &facts.job)
                };
                relative = first
                    .filter(|_| is_command)
                    .or(by_pid.get(&facts.ppid).filter(is_parent).map(|it| it.1));
            }
            let known = names.iter().find_map(|it| self.numbers.get(it).copied());
            let number = known.or(relative).unwrap_or(self.count);
            self.count = self.count.max(number + 1);
            names
                .into_iter()
                .for_each(|name| _ = self.numbers.entry(name).or_insert(number));
            by_pid.insert(facts.pid, (facts, number));
            (numbers[place], first) = (number, first.or(Some(number)));
        }
        numbers
    }

    /// Forgets the works that are not `kept`, and numbers the rest anew in their order.
    pub fn retain(&mut self, kept: &[bool]) {
        let mut numbers = 0..;
        let renumbered = Vec::from_iter(kept.iter().map(|it| it.then(|| numbers.next()).flatten()));
        self.numbers
            .retain(|_, number| renumbered[*number].map(|new| *number = new).is_some());
        self.count = numbers.start;
    }
}
