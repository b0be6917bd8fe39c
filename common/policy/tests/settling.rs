//! Routing that learns, on a simulated machine.

mod simulated;

use gpu_offload_model::Reason;
use gpu_offload_policy::{
    Conditions, Contention, Corrections, CpuTime, Event, Readiness, Route, Side, decide, observe,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use simulated::{NOW, Process};

const DAY: u64 = 24 * 3600;

impl Process {
    /// Has one product take `seconds` on `side`, among `others`.
    fn take(&mut self, side: Side, seconds: f64, others: Contention) {
        let routed = self.route(1000);
        self.finish(routed, side, seconds, others);
    }

    /// The next run of its command, with the same profile and what this one has learned.
    fn next_run(&self) -> Self {
        let profile = self.product(1000).profile;
        Self {
            known: self.known.clone(),
            ..Self::new(profile.cpu_s, profile.gpu_s)
        }
    }

    fn queues(&self, contention: Contention) -> bool {
        let now = Conditions {
            contention,
            ..Conditions::default()
        };
        decide(&self.state, &self.product(1000), &now).route == Route::Gpu
    }

    /// Has a trace say that a product took `seconds`.
    fn adopt(&mut self, routine: &str, seconds: f64) {
        let (routine, flags) = (routine.into(), "NN".into());
        let time = CpuTime {
            routine,
            flags,
            sizes: [1000; 3],
            batch: 0,
            seconds,
            overlap: 1.0,
        };
        self.known.adopt(&self.model, &time, NOW);
    }
}

fn others(cpu_calls: u32, gpu_s: f64) -> Contention {
    Contention {
        cpu_calls,
        gpu_s,
        wait_s: gpu_s,
    }
}

fn share(sides: &[Side], side: Side) -> f64 {
    sides.iter().filter(|&&taken| taken == side).count() as f64 / sides.len() as f64
}

fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 0.01, "{found}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_loop_settles_on_the_faster_side_though_the_profile_is_ten_times_wrong(
        margin in 1.6..30.0f64,
        gpu_wins: bool,
        error in prop::sample::select(vec![(0.1, 1.0), (10.0, 1.0), (1.0, 0.1), (1.0, 10.0)]),
    ) {
        let (faster, times) =
            if gpu_wins { (Side::Gpu, (0.05 * margin, 0.05)) } else { (Side::Cpu, (0.05, 0.05 * margin)) };
        let sides = Process::new(times.0 * error.0, times.1 * error.1).repeat(600, times);
        prop_assert!(share(&sides[300..], faster) > 0.98);
    }
}

#[test]
fn checking_the_cpu_again_costs_a_bounded_share() {
    let on_cpu = share(&Process::new(1.0, 0.1).repeat(5000, (1.0, 0.1)), Side::Cpu);
    assert!(on_cpu * 5000.0 >= 4.0, "{on_cpu}");
    assert!(on_cpu * 1.0 < 0.015 * 0.1, "{on_cpu}");
}

#[test]
fn a_hopeless_gpu_is_never_started() {
    assert!(
        !Process::new(0.01, 0.2)
            .repeat(5000, (0.01, 0.2))
            .contains(&Side::Gpu)
    );
}

#[test]
fn a_call_waits_for_a_start_only_if_it_gains_more() {
    let process = Process::new(1.0, 0.1);
    for (readiness, route) in [
        (Readiness::Cold, Route::Gpu),
        (Readiness::Starting(0.8), Route::Gpu),
        (Readiness::Starting(1.0), Route::Cpu(Reason::StartUp)),
    ] {
        let now = Conditions {
            readiness,
            ..Conditions::default()
        };
        assert_eq!(
            decide(&process.state, &process.product(1000), &now).route,
            route
        );
    }
}

#[test]
fn the_next_run_begins_on_the_side_that_the_last_one_found() {
    let mut first = Process::new(1.0, 0.2);
    assert_eq!(first.repeat(10, (1.0, 2.0))[0], Side::Gpu);
    assert_eq!(first.next_run().repeat(10, (1.0, 2.0)), [Side::Cpu; 10]);
}

#[test]
fn a_call_that_queued_behind_the_warm_up_does_not_count_against_the_gpu() {
    for (is_loading, next) in [(true, Side::Gpu), (false, Side::Cpu)] {
        let mut process = Process::new(1.0, 0.01);
        process.now.is_loading = is_loading;
        process.call(1000, (1.0, 4.0));
        assert_eq!(process.next_run().call(1000, (1.0, 0.01)), next);
    }
}

#[test]
fn one_slow_call_does_not_keep_calls_from_the_gpu() {
    let mut first = Process::new(1.0, 0.1);
    for seconds in [0.2, 8.0] {
        first.take(Side::Gpu, seconds, others(0, 0.0));
    }
    let later = first.next_run().repeat(100, (1.0, 0.1));
    assert_eq!((later[0], later[99]), (Side::Cpu, Side::Gpu));

    first.known = first.known.current(NOW + DAY);
    assert_near(first.product(1000).gpu_s, 0.1);
}

/// The correction to a GPU time of 0.1 s after calls of so many seconds, each behind so many.
fn gpu_ratio_after(cpu_s: f64, calls: &[(f64, f64)]) -> f64 {
    let mut process = Process::new(cpu_s, 0.1);
    for &(seconds, others_s) in calls {
        process.take(Side::Gpu, seconds, others(0, others_s));
    }
    process.product(1000).gpu_s / 0.1
}

#[test]
fn a_first_call_counts_for_what_loading_cannot_explain() {
    for (seconds, ratio) in [(2.35, 1.0), (4.3, 20.0)] {
        assert_near(gpu_ratio_after(1.0, &[(seconds, 0.0)]), ratio);
    }
}

#[test]
fn a_wait_behind_other_calls_is_not_taken_for_a_slow_gpu() {
    for (seconds, ratio) in [(1.6, 1.0), (0.3, 1.0), (16.0, 10.0), (0.05, 0.5)] {
        assert_near(gpu_ratio_after(9.0, &[(0.2, 0.0), (seconds, 1.5)]), ratio);
    }
}

#[test]
fn a_call_queues_while_that_beats_a_cpu_time_that_was_seen() {
    let mut process = Process::new(0.3, 0.1);
    assert!(process.queues(others(0, 100.0)));

    process.take(Side::Cpu, 1.5, others(3, 0.0));
    assert!(process.queues(others(3, 0.85)));
    assert!(!process.queues(others(3, 0.95)));
    // Eight at once may take twice as long as four did.
    assert!(process.queues(others(7, 1.85)));
    assert!(!process.queues(others(7, 1.95)));
}

#[test]
fn a_library_that_takes_every_core_gets_no_overflow_from_a_far_faster_gpu() {
    for (seconds, queues) in [(1.0, true), (3.0, false)] {
        let mut process = Process::new(1.0, 0.1);
        process.take(Side::Cpu, seconds, others(0, 0.0));
        assert_eq!(process.queues(others(0, 5.0)), queues);
    }
}

#[test]
fn a_pools_cpu_times_are_kept_for_its_own_command_alone() {
    let running = |hash, stored: &Corrections| Process {
        known: stored.clone().for_command(hash),
        ..Process::new(1.0, 0.1)
    };
    let mut stored = Corrections::default();
    for (hash, seconds, cpu_calls) in [("lone", 2.0, 0), ("pool", 12.0, 15)] {
        let mut process = running(hash, &stored);
        process.take(Side::Cpu, seconds, others(cpu_calls, 0.0));
        stored.merge(&process.known);
    }
    for (hash, seconds) in [("lone", 2.0), ("pool", 12.0), ("new", 2.0)] {
        assert_near(running(hash, &stored).product(1000).cpu_s, seconds);
    }
}

#[test]
fn a_traced_time_takes_the_profiles_place_until_a_run_shows_better() {
    let mut first = Process::new(0.02, 0.06);
    for (routine, seconds) in [("dgemm", 0.2), ("dgemm", -1.0), ("future", 1.0)] {
        first.adopt(routine, seconds);
    }
    first.now.readiness = Readiness::Ready;
    let sides = first.repeat(30, (0.02, 0.06));
    assert_eq!(sides[..10], [Side::Gpu; 10]);
    assert_eq!(sides[12..], [Side::Cpu; 18]);

    let mut second = first.next_run();
    second.now.readiness = Readiness::Ready;
    second.adopt("dgemm", 0.2);
    assert_eq!(second.call(1000, (0.02, 0.06)), Side::Cpu);
}

#[test]
fn a_traced_time_that_no_run_confirms_soon_lapses() {
    let mut process = Process::new(0.02, 0.06);
    process.adopt("dgemm", 0.2);
    for (later_s, seconds) in [(60, 0.2), (DAY, 0.02)] {
        process.known = process.known.current(NOW + later_s);
        assert_near(process.product(1000).cpu_s, seconds);
    }
}

/// The time of 2000 calls of a second, of which the GPU turns some down after a fifth of that.
fn time_with_declines(is_declined: fn(usize) -> bool) -> f64 {
    let mut process = Process::new(1.0, 0.2);
    let call = |number| {
        let (call, decision) = process.route(1000);
        let (side, seconds) = match decision.route {
            Route::Gpu if is_declined(number) => {
                observe(&mut process.state, &call, &decision, Event::Declined(0.2));
                return 1.2;
            }
            Route::Gpu => (Side::Gpu, 0.2),
            Route::Cpu(reason) => {
                assert!(matches!(reason, Reason::OftenDeclined | Reason::Remeasured));
                (Side::Cpu, 1.0)
            }
        };
        process.finish((call, decision), side, seconds, others(0, 0.0));
        seconds
    };
    (0..2000).map(call).sum()
}

#[test]
fn calls_that_the_gpu_turns_down_cost_a_bounded_share() {
    assert!(time_with_declines(|_| true) < 2000.0 * 1.02);
    assert!(time_with_declines(|number| number % 10 == 0) < 2000.0 * 0.31);
    assert!(time_with_declines(|number| number < 1000) < 1020.0 + 220.0);
}
