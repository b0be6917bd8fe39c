//! A simulated machine's profile, and its calls.

use std::sync::Arc;

use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::{Curve, Model, Point, Profile};
use gpu_offload_common::{Routine, Shape};
use gpu_offload_learn::{Learner, Sample, Side};

pub fn product(n: u64) -> Shape {
    Shape::typical(Routine::from_name("dgemm").unwrap(), false, n)
}

pub fn learner(cpu_s: f64, gpu_s: f64) -> Learner {
    Learner::new(Arc::new(model(cpu_s, gpu_s)), Level::default())
}

/// A profile that gives these times for a product of order 1000.
pub fn model(cpu_s: f64, gpu_s: f64) -> Model {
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
    Model::new(&profile)
}

pub fn alone(side: Side, seconds: f64) -> Sample {
    Sample {
        side,
        seconds,
        company: Default::default(),
    }
}
