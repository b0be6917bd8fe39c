//! Loops of short calls on a simulated machine, among spinning threads and hiccups.

mod machine;

use std::sync::Arc;

use gpu_offload_common::policy::{Level, Route};
use gpu_offload_learn::{Corrections, Learner, Side};
use machine::{alone, learner, model, product};

struct Program {
    learner: Learner,
    known: Corrections,
    now_s: f64,
    /// When the last call on the CPU ended.
    left_cpu_s: f64,
}

impl Program {
    fn new(learner: Learner) -> Self {
        Self {
            learner,
            known: Corrections::default(),
            now_s: 0.0,
            left_cpu_s: f64::NEG_INFINITY,
        }
    }

    /// Makes a product of order `n`, which takes these times on the CPU and on the GPU.
    fn call(&mut self, n: u64, (cpu_s, gpu_s): (f64, f64)) -> Side {
        let was_started = self.learner.started();
        let plan = self.learner.plan(&product(n), &self.known).unwrap();
        if self.learner.started() && !was_started {
            self.now_s += 0.5;
        }
        let sample = match plan.decision.route {
            Route::Gpu => alone(Side::Gpu, gpu_s),
            Route::Cpu(_) => alone(Side::Cpu, cpu_s),
        };
        self.now_s += sample.seconds;
        if sample.side == Side::Cpu {
            self.left_cpu_s = self.now_s;
        }
        self.learner
            .observe(&product(n), &plan, &sample, &mut self.known);
        sample.side
    }

    /// The side of the last of `count` products of order 1000.
    fn repeat(&mut self, count: usize, times: (f64, f64)) -> Side {
        (0..count).fold(Side::Cpu, |_, _| self.call(1000, times))
    }

    /// The mean time of a call in the second half of a loop over `orders`, over the faster side's.
    /// For `spin_s` after a call on the CPU, one on the GPU takes up to 8 ms longer.
    fn pace(
        mut self,
        orders: &[u64],
        (cpu_s, gpu_s): (f64, f64),
        spin_s: f64,
        seconds: f64,
    ) -> f64 {
        let mut late_calls = 0;
        for (number, &n) in orders.iter().cycle().enumerate() {
            let is_spinning = self.now_s < self.left_cpu_s + spin_s;
            let delay_s = 0.008 * (number as f64 * 0.618).fract() * f64::from(is_spinning);
            self.call(n, (cpu_s, gpu_s + delay_s));
            late_calls += u32::from(self.now_s > seconds / 2.0);
            if self.now_s > seconds {
                break;
            }
        }
        seconds / 2.0 / f64::from(late_calls) / cpu_s.min(gpu_s)
    }
}

#[test]
fn the_librarys_spinning_threads_do_not_trap_a_loop_on_the_cpu() {
    for times in [(0.009, 0.003), (0.004, 0.008)] {
        for error in [(1.0, 1.0), (0.1, 1.0), (10.0, 1.0), (1.0, 0.1), (1.0, 10.0)] {
            let wrong = learner(times.0 * error.0, times.1 * error.1);
            let pace = Program::new(wrong).pace(&[1000], times, 0.13, 50.0);
            assert!(pace < 1.02, "{times:?} {error:?}: {pace}");
        }
    }
}

#[test]
fn checking_the_cpu_drives_no_call_from_the_gpu() {
    let times = (0.0046, 0.001);
    for (orders, spin_s) in [(&[1000, 1030][..], 0.13), (&[1000], 0.25)] {
        let pace = Program::new(learner(times.0, times.1)).pace(orders, times, spin_s, 50.0);
        assert!(pace < 1.03, "{orders:?}: {pace}");
    }
}

#[test]
fn a_hiccup_does_not_drive_calls_from_the_gpu_but_a_lasting_slowness_does() {
    for (slow_calls, side) in [(12, Side::Gpu), (40, Side::Cpu)] {
        let mut program = Program::new(learner(0.005, 0.001));
        program.repeat(1500, (0.005, 0.001));
        program.repeat(slow_calls, (0.005, 0.01));
        assert_eq!(program.repeat(10, (0.005, 0.001)), side);
    }
}

#[test]
fn nor_does_one_drive_them_back_to_a_gpu_that_has_lost() {
    for (slow_calls, side) in [(8, Side::Cpu), (40, Side::Gpu)] {
        let mut program = Program::new(learner(0.004, 0.0008));
        assert_eq!(program.repeat(1500, (0.004, 0.008)), Side::Cpu);
        program.repeat(slow_calls, (0.02, 0.008));
        assert_eq!(program.repeat(10, (0.004, 0.008)), side);
    }
}

#[test]
fn a_neighbour_on_the_cpu_does_not_excuse_a_slow_gpu_for_ever() {
    // Orders 900 and 1000 share their corrections, and only the larger promises a millisecond.
    let mut program = Program::new(learner(0.0025, 0.0013));
    let mut pair = || {
        [
            program.call(900, (0.0018, 0.007)),
            program.call(1000, (0.0025, 0.008)),
        ]
    };
    let sides: Vec<_> = (0..1000).map(|_| pair()).collect();
    assert!(sides.contains(&[Side::Cpu, Side::Gpu]));
    assert_eq!(sides[999], [Side::Cpu; 2]);
}

#[test]
fn a_neighbours_gains_do_not_carry_a_call_past_the_level() {
    let strict = Learner::new(Arc::new(model(0.3, 0.012)), Level::new(1).unwrap());
    let mut program = Program::new(strict);
    for _ in 0..100 {
        program.repeat(3, (0.3, 0.012));
        assert_eq!(program.call(900, (0.219, 0.01)), Side::Cpu);
    }
}
