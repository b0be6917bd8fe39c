//! The equations that define each routine's result.

use gpu_offload_call::{Call, Number};
use gpu_offload_common::table::Group;
use gpu_offload_common::{Family, Shape};

use crate::matrix::{Matrix, length};
use crate::operator::Operator;
use crate::{eigenvalues, floor, found, relative};

/// The largest relative residual of the equations that `result` must satisfy.
pub fn of(input: &Call, result: &Call) -> f64 {
    let shape = input.shape();
    let mut test = Test {
        input,
        result,
        shape,
        worst: 0.0,
    };
    let family = shape.routine.family;
    match (family.row().group, family) {
        (_, Family::Trsm) => test.triangular_solve(),
        (Group::Solver, _) => test.solver(),
        (_, Family::Geqrf) => test.qr(),
        (_, Family::Gels | Family::Gelsd) => test.least_squares(),
        (Group::SymmetricEigen, _) => test.symmetric_eigen(),
        (Group::Svd, _) => test.svd(),
        (Group::GeneralEigen, _) if shape.flag("jobvr") == b'V' => test.general_eigen(),
        _ => {}
    }
    test.worst
}

struct Test<'a> {
    input: &'a Call,
    result: &'a Call,
    shape: &'a Shape,
    worst: f64,
}

impl Test<'_> {
    fn equal(&mut self, left: &Operator, right: &Operator) {
        self.worst = self.worst.max(left.residual(right, floor(self.shape)));
    }

    /// Tests that a matrix has orthonormal columns, and gives it as an operator.
    fn orthonormal(&mut self, columns: Matrix) -> Operator {
        let identity = Operator::identity(columns.cols);
        let columns = Operator::from(columns).unitary();
        self.equal(&(&columns.adjoint() * &columns), &identity);
        columns
    }

    fn given(&self, name: &str) -> Matrix {
        self.input.view(name).into()
    }

    fn got(&self, name: &str) -> Matrix {
        self.result.view(name).into()
    }

    fn flag(&self, name: &str) -> u8 {
        self.shape.flag(name)
    }

    fn triangular(&self, matrix: Matrix) -> Operator {
        matrix.triangle(self.flag("uplo"), self.flag("diag")).into()
    }

    fn hermitian(&self, matrix: Matrix) -> Operator {
        matrix.hermitian(self.flag("uplo")).into()
    }

    /// The matrix that a Cholesky factor stands for.
    fn cholesky(&self, factor: Matrix) -> Operator {
        let lower = Operator::from(factor.into_lower(self.flag("uplo")));
        &lower * &lower.adjoint()
    }

    fn triangular_solve(&mut self) {
        let a = self.triangular(self.given("a")).op(self.flag("transa"));
        let (x, b, alpha) = (
            self.got("b").into(),
            self.given("b"),
            self.input.scalar("alpha"),
        );
        let scaled = Matrix::new(b.rows, b.cols, move |row, col| alpha * b.at(row, col));
        self.equal(
            &if self.flag("side") == b'L' {
                &a * &x
            } else {
                &x * &a
            },
            &scaled.into(),
        );
    }

    fn solver(&mut self) {
        use Family::{Gesv, Getrf, Getri, Getrs, Posv, Potrf, Potri, Potrs, Trtri};
        let family = self.shape.routine.family;
        let a = match family {
            Gesv | Getrf => self.given("a").into(),
            Getrs | Getri => lu(self.input),
            Posv | Potrf => self.hermitian(self.given("a")),
            Potrs | Potri => self.cholesky(self.given("a")),
            _ => self.triangular(self.given("a")),
        };
        match family {
            Gesv | Getrf => self.equal(&lu(self.result), &a),
            Posv | Potrf => self.equal(&self.cholesky(self.got("a")), &a),
            Getri => self.inverse(&a, &self.got("a").into()),
            Potri => self.inverse(&a, &self.hermitian(self.got("a"))),
            Trtri => self.inverse(&a, &self.triangular(self.got("a"))),
            _ => {}
        }
        if self.input.has("b") {
            let trans = Some(self.flag("trans")).filter(|&letter| letter != 0);
            let product = &a.op(trans.unwrap_or(b'N')) * &self.got("b").into();
            self.equal(&product, &self.given("b").into());
        }
    }

    /// Depending on the method, an inverse is sure to be a good one from one side only.
    fn inverse(&mut self, a: &Operator, x: &Operator) {
        let identity = Operator::identity(self.shape.n as usize);
        let [left, right] = [x * a, a * x].map(|product| product.residual(&identity, 0.0));
        self.worst = left.min(right);
    }

    fn qr(&mut self) {
        let q = Operator::reflectors(self.got("a"), self.result.view("tau"));
        let r = self.got("a").triangle(b'U', b'N').into();
        self.equal(&(&q * &r), &self.given("a").into());
        self.equal(
            &(&q.adjoint() * &q),
            &Operator::identity(self.shape.m as usize),
        );
    }

    /// The normal equations.
    fn least_squares(&mut self) {
        let a = if matches!(self.flag("trans"), 0 | b'N') {
            self.given("a")
        } else {
            self.given("a").adjoint()
        };
        let sides = self.shape.k as usize;
        let (x, b) = (
            self.got("b").corner(a.cols, sides),
            self.given("b").corner(a.rows, sides),
        );
        let a = Operator::from(a);
        self.equal(
            &(&a.adjoint() * &(&a * &x.into())),
            &(&a.adjoint() * &b.into()),
        );
    }

    fn symmetric_eigen(&mut self) {
        let b = self.input.has("b").then(|| self.hermitian(self.given("b")));
        if let Some(b) = &b {
            self.equal(&self.cholesky(self.got("b")), b);
        }
        if self.flag("jobz") != b'V' {
            return;
        }
        let (a, count) = (self.hermitian(self.given("a")), found(self.result));
        let z = self
            .got(if self.input.has("z") { "z" } else { "a" })
            .corner(self.shape.n as usize, count);
        let w = Operator::diagonal(self.result.view("w").entries().take(count).collect());
        let Some(b) = b else {
            let z = self.orthonormal(z);
            return self.equal(&(&a * &z), &(&z * &w));
        };
        let (z, lower) = (
            Operator::from(z),
            self.got("b").into_lower(self.flag("uplo")),
        );
        let (zw, itype) = (&z * &w, self.input.int("itype"));
        match itype {
            1 => self.equal(&(&a * &z), &(&b * &zw)),
            2 => self.equal(&(&a * &(&b * &z)), &zw),
            _ => self.equal(&(&b * &(&a * &z)), &zw),
        }
        let to_standard = if itype == 3 {
            Operator::inverse(lower)
        } else {
            lower.adjoint().into()
        };
        let y = &to_standard * &z;
        self.equal(&(&y.adjoint() * &y), &Operator::identity(count));
    }

    fn svd(&mut self) {
        let (m, n) = (self.shape.m as usize, self.shape.n as usize);
        let short = m.min(n);
        let (jobu, jobvt) = self.shape.svd_jobs();
        let u = if jobu == b'O' {
            self.got("a").corner(m, short)
        } else {
            self.got("u")
        };
        let vt = if jobvt == b'O' {
            self.got("a").corner(short, n)
        } else {
            self.got("vt")
        };
        let [u, v] = [u, vt.adjoint()].map(|all| {
            let rows = all.rows;
            (all.cols > 0).then(|| {
                self.orthonormal(all.clone());
                Operator::from(all.corner(rows, short)).unitary()
            })
        });
        let a = Operator::from(self.given("a"));
        let s = Operator::diagonal(self.result.view("s").entries().collect());
        match (u, v) {
            (Some(u), Some(v)) => self.equal(&(&u * &(&s * &v.adjoint())), &a),
            (Some(u), None) => self.equal(&(&a * &(&a.adjoint() * &u)), &(&u * &(&s * &s))),
            (None, Some(v)) => self.equal(&(&a.adjoint() * &(&a * &v)), &(&v * &(&s * &s))),
            (None, None) => {}
        }
    }

    fn general_eigen(&mut self) {
        let (values, stored) = (eigenvalues(self.result), self.got("vr"));
        // A real routine stores a conjugate pair of vectors as their real and imaginary parts.
        let imaginary: Vec<_> = values
            .iter()
            .map(|it| if self.result.has("wi") { it.im } else { 0.0 })
            .collect();
        let last = stored.cols - 1;
        let vectors = Matrix::new(stored.rows, stored.cols, move |row, col| {
            match imaginary[col] {
                0.0 => stored.at(row, col),
                0.0.. => stored.at(row, col) + Number::I * stored.at(row, last.min(col + 1)),
                _ => stored.at(row, col.saturating_sub(1)) - Number::I * stored.at(row, col),
            }
        });
        for col in 0..vectors.cols {
            let length = length((0..vectors.rows).map(|row| vectors.at(row, col)));
            self.worst = self.worst.max(relative((length - 1.0).abs(), 1.0));
        }
        let (a, vectors) = (
            Operator::from(self.given("a")),
            Operator::from(vectors).unitary(),
        );
        self.equal(&(&a * &vectors), &(&vectors * &Operator::diagonal(values)));
    }
}

/// The matrix that a call's LU factors stand for.
fn lu(call: &Call) -> Operator {
    let factors = Matrix::from(call.view("a"));
    let (rows, cols) = (factors.rows, factors.cols);
    let lower = factors
        .clone()
        .corner(rows, rows.min(cols))
        .triangle(b'L', b'U');
    let upper = factors.corner(rows.min(cols), cols).triangle(b'U', b'N');
    &Operator::pivots(rows, call.view("ipiv")) * &(&Operator::from(lower) * &upper.into())
}
