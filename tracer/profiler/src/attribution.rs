//! From samples to what a trace says: the work outside calls, and call sites.

use std::collections::{BTreeMap, HashMap};

use gpu_offload_format::{CallSite, Summary, Work, WorkKind};

use crate::code::Place;
use crate::names::{self, classify};
use crate::profile::Profile;
use crate::series::Sample;
use crate::timer::PERIOD_NS;

/// How many kinds of work, and how many call sites, a trace keeps.
const MOST_ENTRIES: usize = 32;

/// The function at each place that was sampled.
pub(crate) type Functions = HashMap<Place, String>;

impl Profile {
    /// Fills in what it has found, once it has been given every call.
    pub fn finish(self, summary: &mut Summary) {
        let functions = self.functions();
        summary.work = self.work(&functions);
        summary.call_sites = self.call_sites();
        for (number, library) in (0..).zip(&mut summary.libraries) {
            self.describe_library(number, library, &functions);
        }
        (summary.activity, summary.unsampled) = (self.activity, self.unsampled);
        let is_copy = |it: &&Work| it.kind == WorkKind::Vector && it.name.ends_with("copy");
        summary.activity.copy_ns = summary
            .work
            .iter()
            .filter(is_copy)
            .map(|it| it.wall_ns)
            .sum();
    }

    fn functions(&self) -> Functions {
        let samples = self.threads.values().flat_map(|it| &it.places.samples);
        let mut functions = Functions::new();
        for (file, offsets) in by_file(samples.map(|it| it.what)) {
            let found = offsets.iter().zip(self.files.functions(file, &offsets));
            functions.extend(
                found.filter_map(|(&at, name)| Some((Place::File(file, at as u32), name?))),
            );
        }
        functions
    }

    /// The wall time outside calls, by what it went to. Threads that run at once share their time.
    fn work(&self, functions: &Functions) -> Vec<Work> {
        let mut labels = HashMap::new();
        for sample in self.threads.values().flat_map(|it| &it.places.samples) {
            labels
                .entry(sample.what)
                .or_insert_with(|| match sample.what {
                    Place::Kernel => (WorkKind::Kernel, String::new()),
                    Place::Unfiled => (WorkKind::Own, "code that is in no file".into()),
                    Place::File(file, _) => classify(
                        self.files.path(file),
                        functions.get(&sample.what).map(String::as_str),
                    ),
                });
        }
        let slice_ns = 8 * PERIOD_NS * self.stride();
        let samples = self.samples_of_work(slice_ns, |place| {
            let is_library =
                |file| is_blas(labels[&place].0) || names::is_runtime(self.files.path(file));
            matches!(place, Place::File(file, _) if !is_library(file))
        });
        let ran_ns = by_slice(samples.iter().map(|it| it.0), slice_ns);
        // The wall time, and the time over all threads.
        let mut sums = BTreeMap::<_, [f64; 2]>::new();
        for &(sample, has_sampled_calls) in samples.iter().filter(|it| it.0.call.is_none()) {
            let threads = (ran_ns[&(sample.time_ns / slice_ns)] as f64 / slice_ns as f64).max(1.0);
            let (kind, name) = &labels[&sample.what];
            let kind = if has_sampled_calls && *kind == WorkKind::Blas {
                WorkKind::Sampled
            } else {
                *kind
            };
            let sum = sums.entry((kind, name)).or_default();
            *sum = [
                sum[0] + sample.weight_ns as f64 / threads,
                sum[1] + sample.weight_ns as f64,
            ];
        }
        // Short calls have no moments of their own. Their samples are first those that bear their names.
        let mut unplaced_ns: f64 = self.unplaced.values().sum();
        for is_called in [true, false] {
            let blas = sums.iter_mut().filter(|((kind, name), _)| {
                is_blas(*kind) && self.unplaced.contains_key(*name) == is_called
            });
            let blas = Vec::from_iter(blas.map(|(_, sum)| sum));
            let sampled_ns: f64 = blas.iter().map(|it| it[1]).sum();
            let taken_ns = unplaced_ns.min(sampled_ns);
            blas.into_iter()
                .for_each(|sum| sum[0] *= 1.0 - taken_ns / sampled_ns);
            unplaced_ns -= taken_ns;
        }
        let work = sums.into_iter().map(|((kind, name), [wall_ns, _])| Work {
            kind,
            name: name.clone(),
            wall_ns: wall_ns as u64,
        });
        longest(work.collect(), |it| it.wall_ns)
    }

    /// The samples that stand for the job's progress, and whether their threads have sampled calls.
    ///
    /// A library's threads work for a call of the program's, and then spin. They can run the program's
    /// code too, as OpenMP's do. So a thread that has made no call counts only if it has run such code, and
    /// only while those known to be the program's are mostly asleep.
    fn samples_of_work(
        &self,
        slice_ns: u64,
        is_own_code: impl Fn(Place) -> bool,
    ) -> Vec<(&Sample<Place>, bool)> {
        let known = self.threads.values().filter(|it| it.is_programs);
        let known_ns = by_slice(known.flat_map(|it| &it.places.samples), slice_ns);
        let known_sleep =
            |at_ns: u64| *known_ns.get(&(at_ns / slice_ns)).unwrap_or(&0) < slice_ns / 2;
        let mut counted = Vec::new();
        for thread in self.threads.values() {
            let samples = &thread.places.samples;
            if thread.is_programs || samples.iter().any(|it| is_own_code(it.what)) {
                let samples =
                    (samples.iter()).filter(|it| thread.is_programs || known_sleep(it.time_ns));
                counted.extend(samples.map(|it| (it, thread.has_sampled_calls)));
            }
        }
        counted
    }

    /// Divides the time of Python's calls among its lines, in proportion to their samples inside calls.
    ///
    /// A call is Python's if any thread that runs Python has called from the same address, which includes
    /// OpenMP's workers. Other calls, such as those of JAX's threads, are listed under their native caller.
    fn call_sites(&self) -> Vec<CallSite> {
        let mut sampled = vec![0.0; self.lines.len()];
        let samples = self.threads.values().flat_map(|it| &it.lines.samples);
        for sample in samples.filter(|it| it.call.is_some()) {
            let threads = 1.0 + f64::from(sample.native_workers);
            sampled[sample.what as usize] += threads * sample.weight_ns as f64;
        }
        let sampled_ns: f64 = sampled.iter().sum();
        let (python, native): (Vec<_>, Vec<_>) = self
            .callers
            .iter()
            .partition(|((place, _), _)| self.callers.contains_key(&(*place, true)));
        let python_ns: f64 = python.iter().map(|it| it.1).sum();
        let placed_ns = python_ns - self.unplaced.values().sum::<f64>();
        let scale =
            (placed_ns / sampled_ns.max(1.0)).max(1.0f64.min(python_ns / sampled_ns.max(1.0)));
        let lines = self
            .lines
            .iter()
            .map(|(line, &number)| (line.clone(), scale * sampled[number as usize]));
        let mut sites = BTreeMap::from_iter(lines);

        let native = longest(native, |it| *it.1 as u64);
        for (file, offsets) in by_file(native.iter().map(|it| it.0.0)) {
            for (&offset, site) in offsets.iter().zip(self.files.sites(file, &offsets)) {
                let mut site = site.unwrap_or_default();
                if site.file.is_empty() {
                    site.file = names::library(self.files.path(file));
                }
                *sites.entry(site).or_default() +=
                    self.callers[&(Place::File(file, offset as u32), false)];
            }
        }
        let sites = sites.into_iter().map(|(site, time_ns)| CallSite {
            duration_ns: time_ns as u64,
            ..site
        });
        longest(sites.collect(), |it| it.duration_ns)
    }
}

fn is_blas(kind: WorkKind) -> bool {
    matches!(kind, WorkKind::Blas | WorkKind::Vector | WorkKind::Sampled)
}

/// How long the threads of these samples ran in each slice of time.
fn by_slice<'a>(
    samples: impl Iterator<Item = &'a Sample<Place>>,
    slice_ns: u64,
) -> HashMap<u64, u64> {
    let mut ran_ns = HashMap::new();
    for sample in samples {
        *ran_ns.entry(sample.time_ns / slice_ns).or_default() += sample.weight_ns;
    }
    ran_ns
}

/// The distinct offsets of each file.
fn by_file(places: impl Iterator<Item = Place>) -> BTreeMap<u32, Vec<u64>> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for place in places {
        if let Place::File(file, offset) = place {
            files.entry(file).or_default().push(offset.into());
        }
    }
    for offsets in files.values_mut() {
        offsets.sort_unstable();
        offsets.dedup();
    }
    files
}

fn longest<T>(mut entries: Vec<T>, time_ns: impl Fn(&T) -> u64) -> Vec<T> {
    entries.retain(|it| time_ns(it) > 0);
    entries.sort_by_key(|it| std::cmp::Reverse(time_ns(it)));
    entries.truncate(MOST_ENTRIES);
    entries
}
