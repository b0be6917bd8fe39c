//! Direct comparisons, each relative to what rounding errors in that result grow with.

use gpu_offload_call::Call;
use gpu_offload_common::Family;
use gpu_offload_common::table::Group;

use crate::equations::power_sum;
use crate::host::HostOperator as Operator;
use crate::matrix::{Matrix, length};
use crate::{eigenvalues, floor, found, rank, relative};

/// The largest relative difference between the results that must be the same on both sides.
pub fn between(input: &Call, gpu: &Call, cpu: &Call) -> f64 {
    let sides = Sides { input, gpu, cpu };
    let family = input.shape().routine.family;
    match (family.row().group, family) {
        (_, Family::Trsm | Family::Trsv) => 0.0,
        (Group::Level2 | Group::Level3, _) => sides.product(),
        (_, Family::Orgqr | Family::Orghr) => sides.whole("a", 1.0),
        (_, Family::Ormqr) => sides.whole("c", 0.0),
        (_, Family::Qrdc2 | Family::Qrls) => sides.whole("jpvt", 0.0),
        (_, Family::Gelsy) => {
            let t = Matrix::from(cpu.view("a")).corner(rank(cpu), rank(cpu));
            sides.least_squares(condition(t.into_lower(b'U')))
        }
        (_, Family::Gels) => sides.least_squares(triangular_condition(cpu)),
        (_, Family::Gelsd) => sides
            .least_squares(rank_condition(cpu))
            .max(sides.whole("s", 0.0)),
        (Group::Svd, _) => sides.whole("s", 0.0),
        (Group::SymmetricEigen, _) => sides.ordered_eigenvalues(),
        (Group::GeneralEigen, _) => sides.unordered_eigenvalues(),
        _ => 0.0,
    }
}

struct Sides<'a> {
    input: &'a Call,
    gpu: &'a Call,
    cpu: &'a Call,
}

impl Sides<'_> {
    /// The difference in a part of the results, relative to its own size or to `scale`.
    fn compare(&self, part: impl Fn(&Call) -> Matrix, scale: f64) -> f64 {
        let (gpu, cpu) = (part(self.gpu), part(self.cpu));
        relative(
            gpu.distance(&cpu),
            cpu.largest().max(scale).max(floor(self.input.shape())),
        )
    }

    fn whole(&self, name: &str, scale: f64) -> f64 {
        self.compare(|call| referenced(call, name), scale)
    }

    /// A sum can cancel, so its error is relative to its terms.
    fn product(&self) -> f64 {
        let input = self.input;
        let largest = |name| referenced(input, name).largest();
        let first_of = |names: &[&'static str]| names.iter().copied().find(|name| input.has(name));
        let other = first_of(&["b", "x"]).unwrap_or("a");
        let inner = input.view("a").rows().max(input.view("a").cols()) as f64;
        let alpha = first_of(&["alpha"]).map_or(1.0, |name| input.scalar(name).norm());
        let scale = alpha * largest("a") * largest(other) * inner.sqrt();
        match first_of(&["c", "y"]) {
            Some(sum) => self.whole(sum, scale.max(input.scalar("beta").norm() * largest(sum))),
            None => self.whole(other, scale),
        }
    }

    fn least_squares(&self, condition: f64) -> f64 {
        let shape = self.input.shape();
        let (equations, unknowns) = match shape.flag("trans") {
            0 | b'N' => (shape.m as usize, shape.n as usize),
            _ => (shape.n as usize, shape.m as usize),
        };
        let top = |call: &Call, rows| Matrix::from(call.view("b")).corner(rows, shape.k as usize);
        let scale = length(top(self.input, equations).entries()) / norm(self.input, "a");
        relative(
            self.compare(|call| top(call, unknowns), scale),
            condition * condition,
        )
    }

    fn ordered_eigenvalues(&self) -> f64 {
        let values = |call: &Call| Matrix::from(call.view("w")).corner(found(self.cpu), 1);
        let a = norm(self.input, "a");
        if !self.input.has("b") {
            return self.compare(values, a);
        }
        let factor = Matrix::from(self.cpu.view("b")).into_lower(self.input.shape().flag("uplo"));
        let b = match self.input.int("itype") {
            1 => Operator::inverse(factor.clone()).norm.powi(2),
            _ => norm(self.input, "b"),
        };
        self.compare(
            values,
            (a * b).max(values(self.cpu).largest() * condition(factor).powi(2)),
        )
    }

    /// Single eigenvalues of a general matrix can be very sensitive, and come in any order.
    fn unordered_eigenvalues(&self) -> f64 {
        let scale = norm(self.input, "a").max(floor(self.input.shape()));
        let (gpu, cpu) = (eigenvalues(self.gpu), eigenvalues(self.cpu));
        let difference = |power: i32| {
            let gap = power_sum(&gpu, power, scale) - power_sum(&cpu, power, scale);
            relative(gap.norm(), power.into())
        };
        (1..=4).map(difference).fold(0.0, f64::max)
    }
}

/// An array without the triangle that the routine leaves alone.
fn referenced(call: &Call, name: &str) -> Matrix {
    let array = call
        .shape()
        .routine
        .args()
        .find(|arg| arg.name == name)
        .and_then(|arg| arg.array());
    let matrix = Matrix::from(call.view(name));
    match array {
        Some(array) if array.triangle => {
            matrix.triangle(call.shape().flag("uplo"), call.shape().flag("diag"))
        }
        _ => matrix,
    }
}

fn norm(call: &Call, name: &str) -> f64 {
    length(referenced(call, name).entries())
}

/// An estimate of a lower triangular matrix's condition number.
fn condition(lower: Matrix) -> f64 {
    let typical = length(lower.entries()) / (lower.rows as f64).sqrt();
    (typical * Operator::inverse(lower).norm).max(1.0)
}

/// The condition number of the R or L that `gels` leaves.
fn triangular_condition(result: &Call) -> f64 {
    let a = Matrix::from(result.view("a"));
    let (order, uplo) = (
        a.rows.min(a.cols),
        if a.rows >= a.cols { b'U' } else { b'L' },
    );
    condition(a.corner(order, order).into_lower(uplo))
}

/// The condition number of the part of the matrix that `gelsd` kept.
fn rank_condition(result: &Call) -> f64 {
    let values = result.view("s");
    rank(result)
        .checked_sub(1)
        .map_or(1.0, |last| values.get(0, 0).re / values.get(last, 0).re)
}
