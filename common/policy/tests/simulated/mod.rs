//! A process on a simulated machine, whose calls are products.

use gpu_offload_model::{Curve, Model, Point, Profile};
use gpu_offload_policy::{
    Candidate, Conditions, Contention, Corrections, Decision, Event, Level, Mode, Readiness, Route,
    Sample, Side, State, decide, observe,
};
use gpu_offload_routines::{Routine, Shape};

pub const NOW: u64 = 1_790_000_000;

pub struct Process {
    pub model: Model,
    pub state: State,
    pub known: Corrections,
    pub now: Conditions,
}

impl Process {
    /// Its profile gives these times for a product of order 1000.
    pub fn new(cpu_s: f64, gpu_s: f64) -> Self {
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
        let model = Model::new(&Profile {
            startup_s: 0.5,
            link_bytes_per_s: 1e11,
            curves,
            ..Profile::default()
        });
        Self {
            state: State::new(&model, Level::default(), Mode::Learning, true),
            model,
            known: Corrections::default(),
            now: Conditions {
                readiness: Readiness::Cold,
                ..Conditions::default()
            },
        }
    }

    /// What it believes of a product of order `n`.
    pub fn product(&self, n: u64) -> Candidate {
        let shape = Shape::typical(Routine::from_name("dgemm").unwrap(), false, n);
        self.known
            .apply(Candidate::new(&self.model, &shape).unwrap())
    }

    pub fn route(&mut self, n: u64) -> (Candidate, Decision) {
        let call = self.product(n);
        let decision = decide(&self.state, &call, &self.now);
        observe(&mut self.state, &call, &decision, Event::Routed);
        if decision.route == Route::Gpu {
            self.now.readiness = Readiness::Ready;
        }
        (call, decision)
    }

    pub fn finish(
        &mut self,
        (call, decision): (Candidate, Decision),
        side: Side,
        seconds: f64,
        others: Contention,
    ) {
        let sample = Sample {
            side,
            seconds,
            contention: [others; 2],
        };
        observe(&mut self.state, &call, &decision, Event::Finished(&sample));
        self.known.learn(&call, &decision, &sample, NOW);
    }

    /// Makes a lone product of order `n`, which really takes these times on the CPU and on the GPU.
    pub fn call(&mut self, n: u64, (cpu_s, gpu_s): (f64, f64)) -> Side {
        let routed = self.route(n);
        let (side, seconds) = match routed.1.route {
            Route::Gpu => (Side::Gpu, gpu_s),
            Route::Cpu(_) => (Side::Cpu, cpu_s),
        };
        self.finish(routed, side, seconds, Contention::default());
        side
    }

    /// The sides of `count` such products of order 1000.
    pub fn repeat(&mut self, count: usize, times: (f64, f64)) -> Vec<Side> {
        (0..count).map(|_| self.call(1000, times)).collect()
    }
}
