//! What holds for the estimate of any trace.

use std::collections::BTreeMap;

use gpu_offload_common::policy::{
    Candidate, Conditions, Event, Level, Mode, Readiness, Route, State, decide, observe,
};
use gpu_offload_common::profile::{Model, Profile, Source};
use gpu_offload_common::{Routine, Shape};
use gpu_offload_estimate::{Builder, Estimate, Gpu, Workload, render};
use gpu_offload_format::{Activity, Call, Cut, Process, Reach, Summary};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const SECOND: u64 = 1_000_000_000;

fn profile() -> Profile {
    Profile::nearest_built_in(None)
}

fn gemm(n: u64) -> Shape {
    Shape::typical(Routine::from_name("dgemm").unwrap(), false, n)
}

fn workload(processes: Vec<Process>, wall_ns: u64, copy_ns: u64, calls: &[Call]) -> Workload {
    let mut builder = Builder::default();
    builder.begin(Summary {
        wall_ns,
        processes,
        complete: true,
        activity: Activity {
            copy_ns,
            cpus: 16.0,
            ..Activity::default()
        },
        ..Summary::default()
    });
    calls.iter().for_each(|call| builder.push(call));
    builder.finish()
}

fn gpu() -> Gpu {
    Gpu::new(&profile(), &Source::BuiltIn)
}

fn estimate(workload: &Workload) -> Estimate {
    Estimate::new(
        workload,
        &profile(),
        gpu(),
        Level::default(),
        Default::default(),
    )
}

prop_compose! {
    fn any_process()(
        pid in 0..4u32, ppid in 0..4u32, forked: bool, start_ns in 0..50 * SECOND,
        wall_ns in 0..100 * SECOND, cpu_ns in 0..200 * SECOND, unattributed_ns in 0..20 * SECOND,
    ) -> Process {
        let (start_ns, cpus, program) = (start_ns as i64, 2.0, "python3".into());
        Process { program, pid, ppid, forked, start_ns, wall_ns, cpu_ns, unattributed_ns, cpus, ..Process::default() }
    }
}

prop_compose! {
    fn any_call()(
        routine in select(Routine::all().filter(|r| r.precision.letter() == 'd').collect::<Vec<_>>()),
        n in prop_oneof![0..100u64, 100..9000u64], start_ns in 0..100 * SECOND,
        duration_ns in prop_oneof![Just(0), 0..SECOND, 0..40 * SECOND], count in 0..4u64,
        process in 0..3u32, tid in 0..3u32, weight in prop_oneof![Just(1.0), 0.0..5.0],
        cut in select(Cut::ALL), reach in select(&[Reach::Preload, Reach::Preload, Reach::Static][..]),
    ) -> Call {
        let call = Call::new(Shape::typical(routine, true, n), start_ns as i64, duration_ns);
        Call { count, process, tid, weight, cut, reach, ..call }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn figures_are_consistent_and_can_be_shown(
        processes in prop::collection::vec(any_process(), 3),
        calls in prop::collection::vec(any_call(), 0..30),
        copy_ns in prop_oneof![Just(0), 0..200 * SECOND],
    ) {
        let workload = workload(processes, 100 * SECOND, copy_ns, &calls);
        let e = estimate(&workload);
        let rising = |figures: &[f64]| figures.is_sorted_by(|a, b| *a <= b + 1e-6);
        prop_assert!(rising(&[0.0, e.spent.offloadable_s, e.spent.long_calls_s, e.spent.calls_s, e.wall_s]));
        prop_assert!(rising(&[0.0, e.spent.unattributed_s, e.wall_s]));
        prop_assert!(rising(&[0.0, e.predicted_range.low_s, e.predicted_wall_s, e.predicted_range.high_s]));
        prop_assert!(!e.pays || e.predicted_wall_s < e.wall_s);
        prop_assert_eq!(e.levels[4].predicted_wall_s, e.predicted_wall_s);
        for shown in [render::text(&e), render::html(&e, &workload, &profile())] {
            prop_assert!(!shown.contains("NaN") && !shown.contains("inf "), "{shown}");
        }
    }

    /// The levels and the ends of the range are replayed together, and must not affect each other.
    #[test]
    fn a_level_is_predicted_alike_whichever_the_verdict_is_for(
        processes in prop::collection::vec(any_process(), 3),
        calls in prop::collection::vec(any_call(), 0..30),
        level in select(Level::all().collect::<Vec<_>>()),
    ) {
        let workload = workload(processes, 100 * SECOND, 0, &calls);
        let mut other = Estimate::new(&workload, &profile(), gpu(), level, Default::default());
        prop_assert_eq!(&other.levels, &estimate(&workload).levels);
        other.compare(&workload, &profile(), gpu());
        prop_assert_eq!(other.gpus[1].predicted_wall_s, other.predicted_wall_s);
        prop_assert_eq!(other.gpus[1].predicted_range, other.predicted_range);
    }

    /// Long enough for rows to be looked up in several blocks, the last of them part full.
    #[test]
    fn every_row_counts_under_its_own_routine(calls in prop::collection::vec(any_call(), 0..400)) {
        let calls = Vec::from_iter(calls.into_iter().map(|call| Call { weight: 1.0, ..call }));
        let mut expected = BTreeMap::<String, u64>::new();
        for call in calls.iter().filter(|call| call.count > 0) {
            *expected.entry(call.shape.routine.to_string()).or_default() += call.count;
        }
        let mut counted = BTreeMap::<String, u64>::new();
        for row in estimate(&workload(vec![Process::default(); 3], 100 * SECOND, 0, &calls)).routines {
            *counted.entry(row.routine).or_default() += row.calls;
        }
        prop_assert_eq!(counted, expected);
    }

    /// A fork never starts the GPU early. `tests/inject/test_agreement.py` holds routes against the shim's.
    #[test]
    fn one_thread_takes_the_sum_of_its_calls_times_and_one_off_costs(
        sizes in prop::collection::vec(50..6000u64, 1..40),
        backwards: bool,
    ) {
        let model = Model::new(&profile());
        let mut state = State::new(&model, Level::default(), Mode::Trusting, true);
        let mut now = Conditions { readiness: Readiness::Cold, ..Conditions::default() };
        let (mut calls, mut now_ns, mut expected_s) = (Vec::new(), 0, 0.0);
        for shape in sizes.into_iter().map(gemm) {
            let cpu_s = model.predict(&shape).unwrap().cpu_s;
            calls.push(Call::new(shape, now_ns as i64, (cpu_s * 1e9) as u64));
            now_ns += (cpu_s * 1e9) as u64 + SECOND / 100;
            expected_s += 0.01 + cpu_s;
            let Ok(call) = Candidate::new(&model, &shape) else { continue };
            let decision = decide(&state, &call, &now);
            observe(&mut state, &call, &decision, Event::Routed);
            if decision.route == Route::Gpu {
                let is_first = std::mem::take(&mut now.readiness) != Readiness::Ready;
                expected_s += f64::from(is_first) * model.startup_s() + decision.first_call_s - call.gain_s();
            }
        }
        if backwards {
            calls.reverse();
        }
        let fork = Process { forked: true, wall_ns: now_ns, ..Process::default() };
        let predicted_s = estimate(&workload(vec![fork], now_ns, 0, &calls)).predicted_wall_s;
        prop_assert!((predicted_s - expected_s).abs() < 1e-4, "{predicted_s} != {expected_s}");
    }
}
