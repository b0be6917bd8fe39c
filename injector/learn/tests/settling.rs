//! The learning router on a simulated machine.

use std::path::Path;
use std::sync::Arc;

use gpu_offload_common::policy::{Level, Route};
use gpu_offload_common::profile::{Curve, Model, Point, Prediction, Profile};
use gpu_offload_common::{Routine, Shape, store};
use gpu_offload_learn::{Corrections, Learner, Side};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SECOND: Prediction = Prediction {
    cpu_s: 1.0,
    gpu_s: 1.0,
    first_call_s: 0.0,
};

fn product(n: u64) -> Shape {
    Shape::typical(Routine::from_name("dgemm").unwrap(), false, n)
}

/// A router whose profile gives these times for a product of order 1000.
fn learner(cpu_s: f64, gpu_s: f64) -> Learner {
    let points = vec![Point {
        n: 1000,
        cpu_s: Some(cpu_s),
        gpu_s: Some(gpu_s),
    }];
    let curves = vec![Curve {
        routine: "dgemm".into(),
        vectors: false,
        first_call_s: 0.1,
        points,
    }];
    let profile = Profile {
        startup_s: 0.5,
        link_bytes_per_s: 1e11,
        curves,
        ..Profile::default()
    };
    Learner::new(Arc::new(Model::new(&profile)), Level::default())
}

/// The sides that `count` products take when they really need `cpu_s` or `gpu_s`.
fn sides(
    mut learner: Learner,
    known: &mut Corrections,
    times: (f64, f64),
    count: usize,
) -> Vec<Side> {
    let call = |_| {
        let plan = learner.plan(&product(1000), known).unwrap();
        let (side, seconds) = match plan.decision.route {
            Route::Gpu => (Side::Gpu, times.1),
            Route::Cpu(_) => (Side::Cpu, times.0),
        };
        learner.observe(&product(1000), &plan, side, seconds, known);
        side
    };
    (0..count).map(call).collect()
}

fn share(sides: &[Side], side: Side) -> f64 {
    sides.iter().filter(|&&taken| taken == side).count() as f64 / sides.len() as f64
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
        let wrong = learner(times.0 * error.0, times.1 * error.1);
        let sides = sides(wrong, &mut Corrections::default(), times, 600);
        prop_assert!(share(&sides[300..], faster) > 0.98);
    }
}

#[test]
fn checking_the_cpu_again_costs_a_bounded_share() {
    let sides = sides(
        learner(1.0, 0.1),
        &mut Corrections::default(),
        (1.0, 0.1),
        5000,
    );
    let on_cpu = share(&sides, Side::Cpu);
    assert!(on_cpu * 5000.0 >= 4.0, "{on_cpu}");
    assert!(on_cpu * 1.0 < 0.015 * 0.1, "{on_cpu}");
}

#[test]
fn a_hopeless_gpu_is_never_started() {
    let sides = sides(
        learner(0.01, 0.2),
        &mut Corrections::default(),
        (0.01, 0.2),
        5000,
    );
    assert_eq!(share(&sides, Side::Gpu), 0.0);
}

#[test]
fn the_next_run_begins_on_the_side_that_the_last_one_found() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("learned.json");
    let mut known = Corrections::default();
    let first = sides(learner(1.0, 0.2), &mut known, (1.0, 2.0), 10);
    assert_eq!(first[0], Side::Gpu);
    known.write(&path).unwrap();
    // Another process, which learned nothing, ends later.
    Corrections::default().write(&path).unwrap();

    let mut known = Corrections::read(&path, store::now()).unwrap();
    assert_eq!(
        sides(learner(1.0, 0.2), &mut known, (1.0, 2.0), 10),
        [Side::Cpu; 10]
    );
}

#[test]
fn version_1_is_read_reaches_nearby_sizes_and_expires() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corrections-v1.json");
    let gpu_s = |n, now| {
        Corrections::read(&path, now)
            .unwrap()
            .correct(&product(n), SECOND)
            .gpu_s
    };
    assert_eq!(gpu_s(1000, 1_790_000_100), 2.5);
    assert_eq!(gpu_s(2000, 1_790_000_100), 2.5);
    assert_eq!(gpu_s(16000, 1_790_000_100), 1.0);
    assert_eq!(gpu_s(1000, 1_800_000_000), 1.0);
}

#[test]
fn a_newer_file_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, r#"{"format_version":2}"#).unwrap();
    assert!(
        Corrections::read(file.path(), 0)
            .unwrap_err()
            .cause
            .contains("format version 2")
    );
}

#[test]
fn a_call_that_queued_behind_the_warm_up_does_not_count_against_the_gpu() {
    for (cold, next) in [(true, Side::Gpu), (false, Side::Cpu)] {
        let (mut learner, mut known) = (learner(1.0, 0.01), Corrections::default());
        learner.plan(&product(1000), &known).unwrap();
        let mut second = learner.plan(&product(1000), &known).unwrap();
        second.cold = cold;
        learner.observe(&product(1000), &second, Side::Gpu, 3.0, &mut known);
        assert_eq!(sides(learner, &mut known, (1.0, 0.01), 1), [next]);
    }
}
