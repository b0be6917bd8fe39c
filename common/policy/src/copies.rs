//! NumPy's copies around its solvers, which the shim splits among threads once the GPU is in use.

/// A shorter copy takes no longer than handing it out would.
pub const LEAST_SPLIT_COPY: u16 = 1024;

/// How many threads a copy is split among, if so many `callers` share these `cpus`.
pub fn copying_threads(cpus: usize, callers: usize) -> usize {
    /// With more, the memory's latency is no longer what takes the time.
    const MOST: usize = 12;
    (cpus / callers.max(1)).clamp(1, MOST)
}
