//! What the samples inside its calls say of a BLAS library.

use std::collections::{BTreeMap, BTreeSet};

use gpu_offload_elf::names::{Kind, file_name};
use gpu_offload_format::Library;

use crate::attribution::Functions;
use crate::code::Place;
use crate::names;
use crate::profile::Profile;

/// Prefixes of the symbols that start threads: in pthreads, GNU and Intel OpenMP, and TBB.
const THREAD_SYMBOLS: [&str; 4] = ["pthread_create", "GOMP_parallel", "__kmpc_fork", "_ZN3tbb"];

impl Profile {
    /// Fills in what is known of the library that calls refer to by `number`.
    pub(crate) fn describe_library(
        &self,
        number: u32,
        library: &mut Library,
        functions: &Functions,
    ) {
        let samples = self.threads.values().flat_map(|it| &it.places.samples);
        let in_calls = samples.filter(|it| it.call == Some(number));
        let places = Vec::from_iter(in_calls.filter_map(|it| match it.what {
            Place::File(file, _) => Some((file, it.what)),
            _ => None,
        }));
        // Its calls also run libc, libm and the like, which say nothing of it.
        let mut files = BTreeSet::from_iter(places.iter().map(|&(file, _)| file));
        files.retain(|&file| {
            let path = self.files.path(file);
            Kind::of(path) == Kind::Blas || names::library(path) == names::library(&library.path)
        });
        let mut counts = BTreeMap::<&str, u64>::new();
        let own = places.iter().filter(|(file, _)| files.contains(file));
        for name in own.filter_map(|(_, place)| functions.get(place)) {
            *counts.entry(name).or_default() += 1;
        }
        let kernel = counts
            .into_iter()
            .max_by_key(|&(name, count)| (name.contains("gemm_kernel"), count));
        library.kernel = kernel.map(|it| it.0.into()).unwrap_or_default();
        library.is_linked_in = Kind::of(&library.path) == Kind::Other;
        library.is_sequential = !files.is_empty() && files.iter().all(|&it| self.is_sequential(it));
    }

    /// Whether a file's code surely starts no thread.
    fn is_sequential(&self, file: u32) -> bool {
        // MKL leaves threads to a layer in another file.
        if file_name(self.files.path(file)).starts_with("libmkl_") {
            let is_layer = |path| file_name(path).starts_with("libmkl_sequential");
            return self.files.paths().any(is_layer);
        }
        let starts_threads = |name: &[u8]| {
            THREAD_SYMBOLS
                .iter()
                .any(|it| name.starts_with(it.as_bytes()))
        };
        self.files.has_symbol(file, starts_threads) == Some(false)
    }
}
