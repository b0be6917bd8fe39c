//! Judges two results of one BLAS or LAPACK call, blind to signs and order.
//!
//! What rounding cannot change much, such as a product or singular values, is compared between
//! the two. What it can, such as pivots, eigenvectors or an ill-conditioned solution, must instead
//! satisfy the equations that define it, about as well as the CPU's result does.

#![forbid(unsafe_code)]

pub mod bunch_kaufman;
mod differences;
pub mod equations;
mod host;
mod matrix;
mod operator;
mod residuals;

use gpu_offload_call::{Call, Number};
use gpu_offload_common::Shape;

pub use host::HostOperator;
pub use operator::Operator;

/// The difference that is allowed, in roundings, for each square root of the largest size.
const ROUNDINGS: f64 = 200.0;
/// A residual may also be this many times the CPU's.
const BEYOND_THE_CPU: f64 = 10.0;
/// TF32 keeps ten bits of each operand.
const TF32_TOLERANCE: f64 = 1e-2;

/// How two results compare.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Judgement {
    /// The largest relative difference or residual. It is never NaN.
    pub difference: f64,
    /// Whether rounding explains it.
    pub agrees: bool,
}

impl Judgement {
    /// Results that cannot even be compared.
    pub const WRONG: Self = Self {
        difference: f64::INFINITY,
        agrees: false,
    };
}

/// Judges the arrays of `gpu` against those of `cpu`, both of which began as those of `input`.
/// With `tf32`, single-precision level-3 calls are held to that format's accuracy.
pub fn judge(input: &Call, gpu: &Call, cpu: &Call, tf32: bool) -> Judgement {
    let members = input.members().zip(gpu.members()).zip(cpu.members());
    let each = members.map(|((input, gpu), cpu)| judge_member(&input, &gpu, &cpu, tf32));
    let worse = |one: Judgement, other: Judgement| Judgement {
        difference: one.difference.max(other.difference),
        agrees: one.agrees && other.agrees,
    };
    each.reduce(worse).unwrap_or(Judgement::WRONG)
}

fn judge_member(input: &Call, gpu: &Call, cpu: &Call, tf32: bool) -> Judgement {
    let shape = input.shape();
    let is_count = |name| name != "m" || shape.flag("range") != 0;
    let counts = ["info", "rank", "m", "sdim"]
        .into_iter()
        .filter(|&name| input.has(name) && is_count(name));
    if counts
        .into_iter()
        .any(|name| gpu.view(name).get(0, 0) != cpu.view(name).get(0, 0))
    {
        return Judgement::WRONG;
    }
    let tolerance = match shape.routine {
        routine if tf32 && routine.is_level3() && !routine.precision.is_double() => TF32_TOLERANCE,
        _ => ROUNDINGS * epsilon(shape) * (shape.m.max(shape.n).max(shape.k) as f64).sqrt(),
    };
    let direct = differences::between(input, gpu, cpu);
    let residual = residuals::of(input, gpu);
    let small = residual <= tolerance || residual <= BEYOND_THE_CPU * residuals::of(input, cpu);
    Judgement {
        difference: direct.max(residual),
        agrees: direct <= tolerance && small,
    }
}

fn epsilon(shape: &Shape) -> f64 {
    if shape.routine.precision.is_double() {
        f64::EPSILON
    } else {
        f32::EPSILON.into()
    }
}

/// The size below which numbers lose digits to underflow.
fn floor(shape: &Shape) -> f64 {
    if shape.routine.precision.is_double() {
        f64::MIN_POSITIVE
    } else {
        f32::MIN_POSITIVE.into()
    }
}

/// `gap / scale`, and infinite where that is no number.
pub fn relative(gap: f64, scale: f64) -> f64 {
    match gap / scale {
        _ if gap == 0.0 => 0.0,
        ratio if ratio.is_nan() => f64::INFINITY,
        ratio => ratio,
    }
}

/// How many eigenvalues a symmetric eigensolver found.
fn found(result: &Call) -> usize {
    let order = result.shape().n as usize;
    if result.shape().flag("range") == 0 {
        order
    } else {
        order.min(result.view("m").get(0, 0).re as usize)
    }
}

/// The rank that a routine found, within its matrix's sizes.
fn rank(result: &Call) -> usize {
    let a = result.view("a");
    a.rows()
        .min(a.cols())
        .min(result.view("rank").get(0, 0).re as usize)
}

/// The eigenvalues of a general matrix.
fn eigenvalues(result: &Call) -> Vec<Number> {
    if result.has("w") {
        return result.view("w").entries().collect();
    }
    let parts = result.view("wr").entries().zip(result.view("wi").entries());
    parts.map(|(re, im)| Number::new(re.re, im.re)).collect()
}
