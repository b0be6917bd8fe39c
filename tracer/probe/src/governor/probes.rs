//! The probes of one process. Cold functions are always probed; hot ones only in windows.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::sync::Arc;

use gpu_offload_ebpf::{Control, MAX_LAYOUTS, Site};

use crate::elf::{Function, Image, Import};
use crate::kernel::links::{Link, Linker, Method};
use crate::kernel::maps::{Table, Word};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Cold,
    Hot,
    /// The process is not known to call it.
    Dormant,
    /// The kernel cannot probe one of its instructions.
    Refused,
}

/// The routines of a file that are to be probed, or `None` for all.
pub type Wanted<'a> = Option<&'a HashSet<Import>>;

fn first_state(function: &Function, wanted: Wanted) -> State {
    let import = (function.convention.routine, function.convention.cblas);
    if wanted.is_none_or(|imports| imports.contains(&import)) {
        State::Cold
    } else {
        State::Dormant
    }
}

/// Which probes of a function are meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which {
    Both,
    Entries,
    Exits,
}

/// Exits in one file that return for functions of another.
pub struct ForeignExits {
    pub file: Arc<File>,
    /// The function's place in its image, and the exit's offset.
    pub exits: Vec<(usize, u64)>,
}

struct ProbedFile {
    file: Arc<File>,
    image: Arc<Image>,
    /// Of each of the image's functions.
    states: Vec<State>,
    foreign: Vec<ForeignExits>,
    /// False while the process has it unloaded.
    loaded: bool,
    cold: Link,
}

pub struct Probes {
    pub control: &'static Control<Word>,
    linker: Arc<Linker>,
    pid: u32,
    slot: u16,
    files: Vec<ProbedFile>,
    /// The open window's probes.
    hot: Link,
}

/// A number for a link's probes that is not 0, and not that of a link that is still being closed.
fn next_generation() -> u16 {
    use std::sync::atomic::{AtomicU32, Ordering};
    static COUNT: AtomicU32 = AtomicU32::new(0);
    (COUNT.fetch_add(1, Ordering::Relaxed) % u32::from(u16::MAX)) as u16 + 1
}

fn function_id(file: usize, function: &Function) -> u16 {
    (file * MAX_LAYOUTS as usize) as u16 + function.convention.number()
}

impl Probes {
    pub fn new(linker: Arc<Linker>, control: &'static Control<Word>, pid: u32, slot: u16) -> Self {
        Self {
            control,
            linker,
            pid,
            slot,
            files: Vec::new(),
            hot: Link::default(),
        }
    }

    pub fn method(&self) -> Method {
        self.linker.method
    }

    /// Links the probes of those functions of a file whose place `chosen` accepts.
    fn link(
        &self,
        number: usize,
        chosen: impl Fn(usize) -> bool,
        which: Which,
        site: Site,
    ) -> io::Result<Link> {
        let probed = &self.files[number];
        if !probed.loaded {
            return Ok(Link::default());
        }
        let mut sites = HashMap::new();
        for (_, function) in probed
            .image
            .functions
            .iter()
            .enumerate()
            .filter(|&(place, _)| chosen(place))
        {
            let site = |role| Site {
                slot: self.slot,
                function: function_id(number, function),
                role,
                ..site
            };
            if which != Which::Entries {
                for &offset in &function.ends.shared_exits {
                    sites.entry(offset).or_insert(site(Site::SHARED_EXIT));
                }
                sites.extend(
                    function
                        .ends
                        .exits
                        .iter()
                        .map(|&offset| (offset, site(Site::EXIT))),
                );
            }
            if which != Which::Exits {
                sites.insert(function.ends.entry, site(Site::ENTRY));
            }
        }
        let mut link = self.linker.link(
            &probed.file,
            self.pid,
            &sites.into_iter().collect::<Vec<_>>(),
        )?;
        for foreign in probed.foreign.iter().filter(|_| which != Which::Entries) {
            let exits = foreign
                .exits
                .iter()
                .filter(|&&(place, _)| chosen(place))
                .map(|&(place, offset)| {
                    let function = function_id(number, &probed.image.functions[place]);
                    (
                        offset,
                        Site {
                            slot: self.slot,
                            function,
                            role: Site::SHARED_EXIT,
                            ..site
                        },
                    )
                });
            let exits: Vec<_> = exits.collect::<HashMap<_, _>>().into_iter().collect();
            // Without them a call is still recorded, as cut at its end.
            link.join(
                self.linker
                    .link(&foreign.file, self.pid, &exits)
                    .unwrap_or_default(),
            );
        }
        Ok(link)
    }

    /// Probes a file's cold functions. They all begin to count at one instant, at which any earlier
    /// link ceases to, so no call is missed or counted twice.
    fn link_cold(&mut self, number: usize) -> io::Result<()> {
        let site = Site {
            generation: next_generation(),
            ..Site::default()
        };
        let link = self.link(
            number,
            |place| self.files[number].states[place] == State::Cold,
            Which::Both,
            site,
        )?;
        self.control.generations[number].set(site.generation.into());
        self.linker
            .close_first(std::mem::replace(&mut self.files[number].cold, link));
        Ok(())
    }

    /// Probes another file, whose number is that of the files before it. Gives how many functions
    /// the kernel refused.
    pub fn add(&mut self, file: Arc<File>, image: Arc<Image>, wanted: Wanted) -> io::Result<u64> {
        let states = image.functions.iter();
        self.files.push(ProbedFile {
            file,
            states: states
                .map(|function| first_state(function, wanted))
                .collect(),
            image,
            foreign: Vec::new(),
            loaded: true,
            cold: Link::default(),
        });
        let result = self.link_new(self.files.len() - 1);
        if result.is_err() {
            self.files.pop();
        }
        result
    }

    /// Probes those dormant functions of a file that are now wanted. If there are any, gives how
    /// many the kernel refused.
    pub fn widen(&mut self, number: usize, wanted: Wanted) -> Option<u64> {
        let ProbedFile { image, states, .. } = self.files.get_mut(number)?;
        let mut any = false;
        for (function, state) in image.functions.iter().zip(states) {
            if *state == State::Dormant {
                *state = first_state(function, wanted);
                any |= *state == State::Cold;
            }
        }
        // This fails only if the process has ended.
        any.then(|| self.link_new(number).unwrap_or(0))
    }

    /// Probes cold functions that have not all been tried yet, and gives how many were refused.
    fn link_new(&mut self, number: usize) -> io::Result<u64> {
        let mut refused = 0;
        let mut result = self.link_cold(number);
        // ENOTSUPP, which is not among the C library's codes.
        let is_refusal = |error: &io::Error| {
            matches!(
                error.raw_os_error(),
                Some(524 | libc::ENOEXEC | libc::EOPNOTSUPP)
            )
        };
        if result.as_ref().is_err_and(is_refusal) {
            for place in 0..self.files[number].states.len() {
                if self.files[number].states[place] != State::Cold {
                    continue;
                }
                match self.link(
                    number,
                    |other| other == place,
                    Which::Both,
                    Site {
                        generation: next_generation(),
                        ..Site::default()
                    },
                ) {
                    Ok(trial) => self.linker.close(trial),
                    Err(_) => {
                        self.files[number].states[place] = State::Refused;
                        refused += 1;
                    }
                }
            }
            result = self.link_cold(number);
        }
        result.map(|()| refused)
    }

    pub fn set_loaded(&mut self, number: usize, loaded: bool) {
        if let Some(probed) = self.files.get_mut(number) {
            probed.loaded = loaded;
            // This fails only if the process has ended.
            let _ = self.link_cold(number);
        }
    }

    pub fn set_foreign_exits(&mut self, number: usize, foreign: Vec<ForeignExits>) {
        let count =
            |foreign: &[ForeignExits]| foreign.iter().map(|file| file.exits.len()).sum::<usize>();
        if let Some(probed) = self
            .files
            .get_mut(number)
            .filter(|probed| count(&foreign) != count(&probed.foreign))
        {
            probed.foreign = foreign;
            // This fails only if the process has ended.
            let _ = self.link_cold(number);
        }
    }

    /// The hot functions that return in their own files: the file's number, and the offsets of entry and exits.
    pub fn hot_sites(&self) -> Vec<(usize, Vec<(u64, Site)>)> {
        let files = self.files.iter().enumerate().filter(|it| it.1.loaded);
        let hot = files.flat_map(|(number, file)| {
            let functions = file.image.functions.iter().zip(&file.states);
            functions
                .filter(|(it, state)| **state == State::Hot && it.ends.imports.is_empty())
                .map(move |it| (number, it.0))
        });
        let sites = |(number, it): (usize, &Function)| {
            let site = |role| Site {
                slot: self.slot,
                function: function_id(number, it),
                role,
                ..Site::default()
            };
            let exits = it
                .ends
                .exits
                .iter()
                .chain(&it.ends.shared_exits)
                .map(|&it| (it, site(Site::SHARED_EXIT)));
            (
                number,
                [(it.ends.entry, site(Site::ENTRY))]
                    .into_iter()
                    .chain(exits)
                    .collect(),
            )
        };
        hot.map(sites).collect()
    }

    fn resting_key(&self, function: u16) -> u32 {
        Site {
            slot: self.slot,
            function,
            ..Site::default()
        }
        .resting_key()
    }

    /// Makes hot the functions whose probes were hit most often just now. Gives whether there were any.
    pub fn rest_busiest(&mut self, resting: &mut Table<u32, u8>) -> bool {
        let recent = &self.control.recent;
        let recent: Vec<_> = recent
            .iter()
            .take(self.control.hits.get() as usize)
            .map(Word::get)
            .collect();
        let share = |id: u16| {
            recent
                .iter()
                .filter(|&&other| other == u64::from(id))
                .count()
        };
        let enough = recent
            .iter()
            .map(|&id| share(id as u16))
            .max()
            .unwrap_or(0)
            .div_ceil(4)
            .max(1);
        self.control.hits.set(0);
        let mut any = false;
        for number in 0..self.files.len() {
            let ProbedFile { image, states, .. } = &mut self.files[number];
            let mut ids = Vec::new();
            for (function, state) in image.functions.iter().zip(states) {
                if *state == State::Cold && share(function_id(number, function)) >= enough {
                    log::info!(
                        "process {}: sampling {}",
                        self.pid,
                        function.convention.routine
                    );
                    *state = State::Hot;
                    ids.push(function_id(number, function));
                }
            }
            if ids.is_empty() {
                continue;
            }
            any = true;
            for &id in &ids {
                resting.insert(self.resting_key(id), 1);
            }
            if self.linker.method == Method::Multi {
                // This fails only if the process has ended.
                let _ = self.link_cold(number);
            } else {
                self.linker.close_first(
                    self.files[number]
                        .cold
                        .split_off(|site| ids.contains(&site.function)),
                );
            }
        }
        any
    }

    /// Sets probes on the hot functions, for the window `window` or else for a new one, whose number
    /// it gives. They count once that number is in the control.
    pub fn arm(&mut self, which: Which, window: Option<u16>) -> u16 {
        let site = Site {
            generation: window.unwrap_or_else(next_generation),
            hot: 1,
            ..Site::default()
        };
        for number in 0..self.files.len() {
            let states = &self.files[number].states;
            // This fails only if the process has ended.
            if states.contains(&State::Hot)
                && let Ok(link) =
                    self.link(number, |place| states[place] == State::Hot, which, site)
            {
                self.hot.join(link);
            }
        }
        site.generation
    }

    pub fn disarm(&mut self) {
        self.control.window.set(0);
        self.control.min_volume.set(0);
        self.linker.close_first(std::mem::take(&mut self.hot));
    }

    /// Stops all counting at once, and removes the probes.
    pub fn remove(mut self, resting: &mut Table<u32, u8>) {
        self.control
            .generations
            .iter()
            .for_each(|generation| generation.set(0));
        self.disarm();
        for (number, mut probed) in std::mem::take(&mut self.files).into_iter().enumerate() {
            for (function, _) in probed
                .image
                .functions
                .iter()
                .zip(&probed.states)
                .filter(|&(_, &state)| state == State::Hot)
            {
                resting.remove(self.resting_key(function_id(number, function)));
            }
            if self.linker.method != Method::Multi {
                // Perf links go one by one, so those that cost the process time go first.
                let recent = self.control.recent.each_ref().map(Word::get);
                let used = |site: Site| recent.contains(&site.function.into());
                self.linker.close_first(probed.cold.split_off(used));
            }
            self.linker.close(probed.cold);
        }
    }
}
