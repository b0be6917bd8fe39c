//! How closely the recorder looks: a trace lasts seconds and the agent runs for months.

use std::time::Duration;

use crate::clock::{MICROSECOND, MILLISECOND, SECOND};

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// How often events are taken from the kernel, and allowances topped up.
    pub tick: Duration,
    /// Calls shorter than this are added up in the kernel.
    pub summed_below_ns: u64,
    /// Those sums are taken, and processes reviewed, every 2 to this power nanoseconds.
    pub epoch_shift: u32,
    /// How many sums the kernel can hold.
    pub sums: u32,
    /// The time between CPU samples, which keeps step with no timer.
    pub sample_ns: u64,
    /// How often mappings are read when the loader reports nothing, in case something else maps code.
    pub rescan_ns: u64,
    /// The share of one CPU that the recorder may spend on windows.
    pub window_work: f64,
    /// Under a limit, processes are paused for this many times the limit, all together.
    pub pause_share: f64,
    /// And for this long at once.
    pub pauses_at_once_ns: u64,
    /// Whether only the routines that a process imports are probed at first. The kernel's work on
    /// each probe grows with the number of processes that have the library.
    pub imports_first: bool,
    /// Under a limit, whether processes are found by CPU samples, and not watched from their start.
    pub samples_first: bool,
    /// Whether libraries on a user's own FUSE mount are probed. The kernel holds up every fork while it reads
    /// one, so a user who stops the mount's server at that moment stops them all.
    pub probes_fuse: bool,
}

impl Tuning {
    pub const TRACE: Self = Self {
        tick: Duration::from_millis(100),
        summed_below_ns: 100 * MICROSECOND,
        epoch_shift: 30,
        sums: 16_384,
        sample_ns: SECOND / 97,
        rescan_ns: 2 * SECOND,
        window_work: 0.1,
        pause_share: 0.1,
        pauses_at_once_ns: 500 * MILLISECOND,
        imports_first: false,
        samples_first: false,
        probes_fuse: true,
    };

    pub const AGENT: Self = Self {
        tick: Duration::from_millis(500),
        summed_below_ns: 10 * MILLISECOND,
        epoch_shift: 32,
        sums: 65_536,
        sample_ns: SECOND / 19,
        rescan_ns: 60 * SECOND,
        window_work: 0.001,
        pause_share: 2.5,
        pauses_at_once_ns: 10 * SECOND,
        imports_first: true,
        samples_first: true,
        probes_fuse: false,
    };

    pub fn tick_ns(&self) -> u64 {
        self.tick.as_nanos() as u64
    }
}
