//! Keeping one process within the limit on overhead.
//!
//! Every call is recorded until the probes have used up their allowance. Then the busiest functions
//! become hot: their probes rest, and are set for short windows at random moments. A window that
//! opens in a large call sees how long it goes on, but not its shape; entry-only sampling finds that out.

use gpu_offload_ebpf::GLIMPSE_NS;

use super::budget::{Allowance, Ewma, Rests};
use super::probes::{Probes, Which};
use crate::clock::{self, MICROSECOND, MILLISECOND, SECOND};
use crate::kernel::links::Method;
use crate::kernel::maps::Table;

/// Shares of the limit. Cold functions have the windows' share as well until there are windows.
/// What remains is for the costs that are not measured, such as CPU samples and cold caches.
const COLD_SHARE: f64 = 0.15;
const WINDOW_SHARE: f64 = 0.55;
const ENTRY_ONLY_SHARE: f64 = 0.1;
/// How long it takes to earn what each may spend at once.
const COLD_SECONDS: f64 = 2.0;
const WINDOW_SECONDS: f64 = 0.5;
const ENTRY_ONLY_SECONDS: f64 = 150.0;

/// The calls that a window is meant to see.
const WINDOW_CALLS: u64 = 2;
const LONGEST_ENTRY_ONLY_NS: u64 = 500 * MILLISECOND;
/// All of the recorder's work on a window, as a multiple of that on setting its probes. Removing
/// them and waking threads are as much again each.
pub const WORK_PER_ARMING: u64 = 3;

#[derive(Clone, Copy)]
enum Phase {
    /// No function is hot.
    Exact,
    Resting {
        until_ns: u64,
        period_ns: u64,
    },
    /// `until_spent_ns` is the cost at which the window is reviewed.
    Open {
        since_ns: u64,
        from_spent_ns: u64,
        until_spent_ns: u64,
    },
    /// Only entries are probed, until one of a large call.
    EntryOnly {
        since_ns: u64,
        window: u16,
    },
}

/// What all processes share.
pub struct Context {
    pub resting: Table<u32, u8>,
    pub random: fastrand::Rng,
    /// What one probed call costs.
    pub call_ns: u64,
    /// Bounds the recorder's own work when many processes have windows.
    pub shortest_period_ns: u64,
    /// The CPU time that it takes to set a window's probes.
    pub arming_ns: Ewma,
    /// How often allowances are topped up when nothing else happens.
    pub review_ns: u64,
}

pub struct Pace {
    cold: Allowance,
    windows: Allowance,
    entry_only: Allowance,
    cold_rate_with_windows: f64,
    phase: Phase,
    rests: Rests,
    /// The time in rests and entry-only sampling since the last window.
    unwatched_ns: u64,
    /// The cost of a window, and what the windows had cost when the last one opened.
    window_ns: Ewma,
    cost_at_opening_ns: u64,
    /// The recorder's own work on windows, as far as it is charged to the process.
    work_ns: u64,
    /// The CPU on which the last window's probes were set.
    armed_on: Option<u64>,
    /// The kernel's accounts when they were last settled.
    spent_ns: [u64; 2],
    settled_ns: u64,
    /// Whether the process keeps all its CPUs busy, so that the recorder's work is taken from it.
    pub crowded: bool,
    /// The least volume of the large calls whose shape is wanted.
    pub wanted_volume: Option<u64>,
    pub due_ns: u64,
}

impl Pace {
    pub fn new(limit: f64, probes: &Probes, now: u64) -> Self {
        let first_window_ns = match probes.method() {
            Method::Multi => 200 * MICROSECOND,
            // The process stalls until the kernel has removed them.
            Method::Perf(_) => 50 * MILLISECOND,
        };
        let pace = Self {
            cold: Allowance::new(limit * (COLD_SHARE + WINDOW_SHARE), COLD_SECONDS),
            windows: Allowance::new(limit * WINDOW_SHARE, WINDOW_SECONDS),
            entry_only: Allowance::new(limit * ENTRY_ONLY_SHARE, ENTRY_ONLY_SECONDS),
            cold_rate_with_windows: limit * COLD_SHARE,
            phase: Phase::Exact,
            rests: Rests::default(),
            unwatched_ns: 0,
            window_ns: Ewma(first_window_ns as f64),
            cost_at_opening_ns: 0,
            work_ns: 0,
            armed_on: None,
            spent_ns: probes.control.spent_ns.each_ref().map(|spent| spent.get()),
            settled_ns: now,
            crowded: false,
            wanted_volume: None,
            due_ns: now,
        };
        probes.control.limit_ns[0].set(pace.spent_ns[0] + pace.cold.available_ns());
        pace
    }

    pub fn has_windows(&self) -> bool {
        !matches!(self.phase, Phase::Exact)
    }

    /// Acts on an alarm, or because `due_ns` has come.
    pub fn step(&mut self, probes: &mut Probes, context: &mut Context, now: u64) {
        self.settle(probes, now);
        if self.cold.left_ns <= 0.0 {
            self.rest_busiest(probes, context);
        } else {
            self.advance(probes, context, now);
        }
        let control = probes.control;
        control.limit_ns[0].set(self.spent_ns[0] + self.cold.available_ns() + 1);
        control.limit_ns[1].set(match self.phase {
            Phase::Exact | Phase::Resting { .. } => u64::MAX,
            Phase::Open { until_spent_ns, .. } => until_spent_ns,
            Phase::EntryOnly { .. } => self.spent_ns[1] + self.entry_only.available_ns() + 1,
        });
        // All processes are reviewed at the same moments, so that the thread wakes once for them.
        let review_ns = (now + 1).next_multiple_of(context.review_ns);
        self.due_ns = match self.phase {
            Phase::Resting { until_ns, .. } => until_ns.min(review_ns),
            _ => review_ns,
        };
    }

    fn settle(&mut self, probes: &Probes, now: u64) {
        let elapsed_ns = now - std::mem::replace(&mut self.settled_ns, now);
        let [cold_ns, hot_ns] = [0, 1].map(|account| {
            let spent_ns = probes.control.spent_ns[account].get();
            spent_ns - std::mem::replace(&mut self.spent_ns[account], spent_ns)
        });
        [&mut self.cold, &mut self.windows, &mut self.entry_only]
            .into_iter()
            .for_each(|allowance| allowance.earn(elapsed_ns));
        self.cold.spend(cold_ns);
        if matches!(self.phase, Phase::Resting { .. } | Phase::EntryOnly { .. }) {
            self.unwatched_ns += elapsed_ns.saturating_sub(hot_ns);
        }
        if matches!(self.phase, Phase::EntryOnly { .. }) {
            self.entry_only.spend(hot_ns);
            self.cost_at_opening_ns += hot_ns;
        } else {
            self.windows.spend(hot_ns);
        }
    }

    fn rest_busiest(&mut self, probes: &mut Probes, context: &mut Context) {
        // Enough to tell whether what is left is still too much.
        self.cold.left_ns = self.cold.capacity_ns / 8.0;
        if probes.rest_busiest(&mut context.resting) {
            self.cold.rate = self.cold_rate_with_windows;
            self.cost_at_opening_ns = 0;
            self.rest(probes, context);
        }
    }

    fn advance(&mut self, probes: &mut Probes, context: &mut Context, now: u64) {
        let spent_ns = self.spent_ns[1];
        let quota_ns = WINDOW_CALLS * context.call_ns;
        match self.phase {
            Phase::Resting {
                until_ns,
                period_ns,
            } if now >= until_ns => {
                self.open(probes, context, period_ns, quota_ns);
            }
            Phase::Open {
                since_ns,
                from_spent_ns,
                until_spent_ns,
            } if spent_ns >= until_spent_ns => {
                // A window that pays for itself stays open, since it sees everything.
                let earned_ns = (self.windows.rate * (now - since_ns) as f64) as u64;
                let spare_ns = earned_ns
                    .saturating_sub(spent_ns - from_spent_ns)
                    .min(self.windows.available_ns());
                if spare_ns >= 10 * quota_ns && self.wanted_volume.is_none() {
                    self.phase = Phase::Open {
                        since_ns,
                        from_spent_ns,
                        until_spent_ns: spent_ns + spare_ns,
                    };
                } else if let Some(volume) = self
                    .wanted_volume
                    .take()
                    .filter(|_| self.entry_only.left_ns > self.entry_only.capacity_ns / 2.0)
                {
                    self.sample_entries(probes, volume);
                } else {
                    self.rest(probes, context);
                }
            }
            Phase::EntryOnly { window, .. } if probes.control.min_volume.get() == 0 => {
                probes.arm(Which::Exits, Some(window));
                self.settle(probes, clock::now());
                self.phase = self.open_phase(quota_ns);
            }
            Phase::EntryOnly { since_ns, .. }
                if self.entry_only.left_ns <= 0.0 || now - since_ns > LONGEST_ENTRY_ONLY_NS =>
            {
                self.rest(probes, context);
            }
            _ => {}
        }
    }

    fn open_phase(&self, quota_ns: u64) -> Phase {
        let from_spent_ns = self.spent_ns[1];
        Phase::Open {
            since_ns: self.settled_ns,
            from_spent_ns,
            until_spent_ns: from_spent_ns + quota_ns,
        }
    }

    fn open(&mut self, probes: &mut Probes, context: &mut Context, period_ns: u64, quota_ns: u64) {
        let own_cpu = nix::sched::sched_getcpu().ok().map(|cpu| cpu as u64);
        let shared_cpu =
            std::mem::replace(&mut self.armed_on, own_cpu) == Some(probes.control.cpu.get());
        let before_ns = clock::thread_cpu_ns();
        let window = probes.arm(Which::Both, None);
        let arming_ns = clock::thread_cpu_ns() - before_ns;
        let share_ns = self
            .rests
            .window_share_ns(period_ns, std::mem::take(&mut self.unwatched_ns));
        begin(probes, window, share_ns / GLIMPSE_NS);
        context.arming_ns.add(arming_ns);
        // With a CPU to spare, only a part of the work lands on the process's.
        let work_ns = if self.crowded || shared_cpu {
            WORK_PER_ARMING * arming_ns
        } else {
            arming_ns
        };
        self.work_ns += work_ns;
        self.windows.spend(work_ns);
        self.settle(probes, clock::now());
        let cost_ns = self.spent_ns[1] + self.work_ns;
        let previous_ns = std::mem::replace(&mut self.cost_at_opening_ns, cost_ns);
        if previous_ns != 0 {
            self.window_ns.add(cost_ns - previous_ns);
        }
        self.phase = self.open_phase(quota_ns);
    }

    fn sample_entries(&mut self, probes: &mut Probes, volume: u64) {
        probes.disarm();
        let window = probes.arm(Which::Entries, None);
        probes.control.min_volume.set(volume);
        begin(probes, window, 0);
        self.phase = Phase::EntryOnly {
            since_ns: clock::now(),
            window,
        };
    }

    /// Closes any window, and plans the next.
    pub fn rest(&mut self, probes: &mut Probes, context: &mut Context) {
        probes.disarm();
        // Savings shorten the period, and debt lengthens it.
        let stretch = (1.0 - self.windows.left_ns / self.windows.capacity_ns / 2.0).min(4.0);
        let period_ns = (self.window_ns.0 * stretch / self.windows.rate) as u64;
        let period_ns = period_ns.min(60 * SECOND).max(context.shortest_period_ns);
        let until_ns = clock::now() + Rests::length_ns(period_ns, &mut context.random);
        self.phase = Phase::Resting {
            until_ns,
            period_ns,
        };
    }
}

fn begin(probes: &Probes, window: u16, gain: u64) {
    probes.control.gain.set(gain);
    probes.control.opened_ns.set(clock::now());
    probes.control.window.set(window.into());
}
