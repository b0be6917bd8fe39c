//! The equations that define each routine's result.

mod pivoted;
mod schur;

use gpu_offload_call::Call;
use gpu_offload_common::table::Group;
use gpu_offload_common::{Family, Shape};

use crate::equations::Equations;
use crate::host::{Host, HostOperator as Operator};
use crate::matrix::{Matrix, length};
use crate::{eigenvalues, floor, found, relative};

/// The largest relative residual of the equations that `result` must satisfy.
pub fn of(input: &Call, result: &Call) -> f64 {
    let shape = input.shape();
    let mut test = Test {
        input,
        result,
        shape,
        host: Host {
            floor: floor(shape),
        },
        worst: 0.0,
    };
    use Family::*;
    let family = shape.routine.family;
    match (family.row().group, family) {
        (_, Trsm) => test.triangular_solve(),
        (_, Trsv) => test.vector_solve(),
        (_, Sytrf | Hetrf | Sysv | Hesv | Sytrs | Hetrs) => test.indefinite(),
        (_, Pstrf) => test.pivoted_cholesky(),
        (_, Trsyl) => test.sylvester(),
        (Group::Solver, _) => test.solver(),
        (_, Geqrf | Geqrt) => test.qr(),
        (_, Geqp3) => test.pivoted_qr(),
        (_, Qrdc2 | Qrls) => test.linpack(),
        (_, Gels | Gelsd | Gelsy) => test.least_squares(),
        (_, Gehrd) => test.hessenberg(),
        (_, Gees) => test.schur(),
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
    host: Host,
    worst: f64,
}

impl Test<'_> {
    fn note(&mut self, residual: f64) {
        self.worst = self.worst.max(residual);
    }

    /// How far two products are apart, relative to the larger of their norms.
    fn gap(&self, left: &Operator, right: &Operator) -> f64 {
        self.host.residual(left, right, left.norm.max(right.norm))
    }

    fn equal(&mut self, left: &Operator, right: &Operator) {
        self.note(self.gap(left, right));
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

    /// A Cholesky factor, as a lower one.
    fn lower(&self, factor: Matrix) -> Operator {
        factor.into_lower(self.flag("uplo")).into()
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

    fn vector_solve(&mut self) {
        let a = self.triangular(self.given("a")).op(self.flag("trans"));
        let (is_reversed, is_conjugate) = (self.input.int("incx") < 0, self.input.is_conjugate());
        let column = |row: Matrix| {
            Operator::from(Matrix::new(row.cols, 1, move |index, _| {
                let entry = row.at(
                    0,
                    if is_reversed {
                        row.cols - 1 - index
                    } else {
                        index
                    },
                );
                if is_conjugate { entry.conj() } else { entry }
            }))
        };
        self.equal(&(&a * &column(self.got("x"))), &column(self.given("x")));
    }

    fn solver(&mut self) {
        use Family::{Gesv, Getrf, Getri, Getrs, Posv, Potrf, Potri, Potrs, Trtri};
        let family = self.shape.routine.family;
        let a = match family {
            Gesv | Getrf => self.given("a").into(),
            Getrs | Getri => {
                let [p, l, u] = lu(self.input);
                &p * &(&l * &u)
            }
            Posv | Potrf => self.hermitian(self.given("a")),
            Potrs | Potri => {
                let l = self.lower(self.given("a"));
                &l * &l.adjoint()
            }
            _ => self.triangular(self.given("a")),
        };
        match family {
            Gesv | Getrf => self.note(self.host.lu(&a, lu(self.result).each_ref())),
            Posv | Potrf => self.note(self.host.cholesky(&a, &self.lower(self.got("a")))),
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
        let [left, right] = [x * a, a * x].map(|product| self.gap(&product, &identity));
        self.worst = left.min(right);
    }

    fn qr(&mut self) {
        let q = match self.input.has("t") {
            true => Operator::block_reflectors(self.got("a"), self.result.view("t")),
            false => Operator::reflectors(self.got("a"), self.result.view("tau")),
        };
        self.qr_with(&q, &Operator::identity(self.shape.n as usize));
    }

    /// A P = Q R.
    fn qr_with(&mut self, q: &Operator, p: &Operator) {
        let r = &Operator::from(self.got("a").triangle(b'U', b'N')) * &p.adjoint();
        self.note(self.host.qr(&self.given("a").into(), [q, &r]));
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
            self.note(self.host.cholesky(b, &self.lower(self.got("b"))));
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
            return self.note(self.host.hermitian_eigenvectors(&a, [&z.into(), &w]));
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
                self.note(self.host.orthonormal(&all.clone().into()));
                Operator::from(all.corner(rows, short)).unitary()
            })
        });
        let a = Operator::from(self.given("a"));
        let s = Operator::diagonal(self.result.view("s").entries().collect());
        match (u, v) {
            (Some(u), Some(v)) => self.note(self.host.svd(&a, [&u, &s, &v])),
            (Some(u), None) => self.equal(&(&a * &(&a.adjoint() * &u)), &(&u * &(&s * &s))),
            (None, Some(v)) => self.equal(&(&a.adjoint() * &(&a * &v)), &(&v * &(&s * &s))),
            (None, None) => {}
        }
    }

    fn general_eigen(&mut self) {
        let (values, vectors) = (eigenvalues(self.result), self.got("vr"));
        // A real routine stores a conjugate pair of vectors as their real and imaginary parts.
        let paired = self.result.has("wi");
        let mut col = 0;
        while col < vectors.cols {
            let width = 1 + usize::from(paired && values[col].im != 0.0);
            let cols = col..vectors.cols.min(col + width);
            let column = |col| (0..vectors.rows).map(move |row| (row, col));
            let entries = cols.flat_map(column).map(|(row, col)| vectors.at(row, col));
            self.note(relative((length(entries) - 1.0).abs(), 1.0));
            col += width;
        }
        let w = match paired {
            true => Operator::paired_eigenvalues(values),
            false => Operator::diagonal(values),
        };
        let a = self.given("a").into();
        self.note(self.host.eigenvectors(&a, [&vectors.into(), &w]));
    }
}

/// The P, L and U in a call's arrays.
fn lu(call: &Call) -> [Operator; 3] {
    let factors = Matrix::from(call.view("a"));
    let (rows, cols) = (factors.rows, factors.cols);
    let lower = factors.clone().corner(rows, rows.min(cols));
    let upper = factors.corner(rows.min(cols), cols);
    [
        Operator::pivots(rows, call.view("ipiv").entries()),
        lower.triangle(b'L', b'U').into(),
        upper.triangle(b'U', b'N').into(),
    ]
}
