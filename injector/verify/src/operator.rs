//! Products of matrices that are never formed, only applied to a vector.
//!
//! So an identity between two of them is tested in time proportional to their entries.

use std::ops::Mul;
use std::rc::Rc;

use gpu_offload_call::{Number, View};

use crate::matrix::{Matrix, length};

type Vector = Vec<Number>;

/// A linear map.
#[derive(Clone)]
pub struct Operator {
    rows: usize,
    cols: usize,
    /// The size that rounding errors in it are relative to.
    pub norm: f64,
    /// Applies it, or with `true` its conjugate transpose.
    apply: Rc<dyn Fn(Vector, bool) -> Vector>,
}

impl From<Matrix> for Operator {
    fn from(matrix: Matrix) -> Self {
        let (rows, cols, norm) = (matrix.rows, matrix.cols, length(matrix.entries()));
        Self::new(rows, cols, norm, move |x, adjoint| {
            let mut y = vec![Number::ZERO; if adjoint { cols } else { rows }];
            for col in 0..cols {
                for row in 0..rows {
                    match adjoint {
                        true => y[col] += matrix.at(row, col).conj() * x[row],
                        false => y[row] += matrix.at(row, col) * x[col],
                    }
                }
            }
            y
        })
    }
}

impl From<View> for Operator {
    fn from(view: View) -> Self {
        Matrix::from(view).into()
    }
}

impl Mul for &Operator {
    type Output = Operator;

    fn mul(self, other: Self) -> Operator {
        assert_eq!(self.cols, other.rows);
        let (left, right) = (Rc::clone(&self.apply), Rc::clone(&other.apply));
        Operator::new(
            self.rows,
            other.cols,
            self.norm * other.norm,
            move |x, adjoint| match adjoint {
                true => right(left(x, true), true),
                false => left(right(x, false), false),
            },
        )
    }
}

impl Operator {
    fn new(
        rows: usize,
        cols: usize,
        norm: f64,
        apply: impl Fn(Vector, bool) -> Vector + 'static,
    ) -> Self {
        Self {
            rows,
            cols,
            norm,
            apply: Rc::new(apply),
        }
    }

    pub fn diagonal(entries: Vector) -> Self {
        let norm = length(entries.iter().copied());
        Self::new(entries.len(), entries.len(), norm, move |x, adjoint| {
            let factors = entries
                .iter()
                .map(|&entry| if adjoint { entry.conj() } else { entry });
            factors.zip(x).map(|(factor, x)| factor * x).collect()
        })
    }

    pub fn identity(order: usize) -> Self {
        Self::diagonal(vec![Number::ONE; order])
    }

    /// The P of `A = P L U`, from LAPACK's pivots.
    pub fn pivots(order: usize, pivots: View) -> Self {
        let swaps: Vec<_> = pivots
            .entries()
            .map(|pivot| pivot.re as usize)
            .enumerate()
            .collect();
        Self::in_steps(order, swaps.len(), move |x, step, _| {
            let (row, pivot) = swaps[step];
            match pivot.checked_sub(1).filter(|&other| other < order) {
                Some(other) => x.swap(row, other),
                None => x[row] = f64::NAN.into(),
            }
        })
    }

    /// The Q of `A = Q R`, from LAPACK's reflectors.
    pub fn reflectors(vectors: Matrix, tau: View) -> Self {
        let vectors = vectors.triangle(b'L', b'U');
        Self::in_steps(vectors.rows, tau.rows(), move |x, step, adjoint| {
            let tau = if adjoint {
                tau.get(step, 0).conj()
            } else {
                tau.get(step, 0)
            };
            let rows = step..vectors.rows;
            let along: Number = rows
                .clone()
                .map(|row| vectors.at(row, step).conj() * x[row])
                .sum();
            rows.for_each(|row| x[row] -= tau * along * vectors.at(row, step));
        })
    }

    /// The inverse of a lower triangular matrix, whose norm is estimated.
    pub fn inverse(lower: Matrix) -> Self {
        let order = lower.rows;
        // L is a product of one elementary matrix for each column, so its inverse has them reversed.
        let mut inverse = Self::in_steps(order, order, move |x, step, adjoint| {
            let col = order - 1 - step;
            if adjoint {
                let below: Number = (col + 1..order)
                    .map(|row| lower.at(row, col).conj() * x[row])
                    .sum();
                x[col] = (x[col] - below).fdiv(lower.at(col, col).conj());
            } else {
                let solved = x[col].fdiv(lower.at(col, col));
                x[col] = solved;
                (col + 1..order).for_each(|row| x[row] -= lower.at(row, col) * solved);
            }
        });
        inverse.norm = length(inverse.probe().into_iter());
        inverse
    }

    /// A product of `count` square factors, each of which `factor` applies in place.
    fn in_steps(
        order: usize,
        count: usize,
        factor: impl Fn(&mut Vector, usize, bool) + 'static,
    ) -> Self {
        Self::new(order, order, 1.0, move |mut x, adjoint| {
            for step in 0..count {
                factor(
                    &mut x,
                    if adjoint { step } else { count - 1 - step },
                    adjoint,
                );
            }
            x
        })
    }

    /// The same map, known to keep lengths and so not to magnify errors.
    pub fn unitary(self) -> Self {
        Self { norm: 1.0, ..self }
    }

    pub fn adjoint(&self) -> Self {
        let apply = Rc::clone(&self.apply);
        Self::new(self.cols, self.rows, self.norm, move |x, adjoint| {
            apply(x, !adjoint)
        })
    }

    /// Itself, its transpose or its conjugate transpose, as the option `trans` says.
    pub fn op(self, trans: u8) -> Self {
        let conjugate = |x: Vector| x.iter().map(Number::conj).collect();
        match trans {
            b'N' => self,
            b'T' => Self::new(self.cols, self.rows, self.norm, move |x, adjoint| {
                conjugate((self.apply)(conjugate(x), !adjoint))
            }),
            _ => self.adjoint(),
        }
    }

    /// How far it is from `other`, relative to the larger of their norms and `floor`.
    pub fn residual(&self, other: &Self, floor: f64) -> f64 {
        assert_eq!((self.rows, self.cols), (other.rows, other.cols));
        let (own, others) = (self.probe(), other.probe());
        let gap = length(own.iter().zip(&others).map(|(own, other)| own - other));
        crate::relative(gap, self.norm.max(other.norm).max(floor))
    }

    /// Its image of a fixed vector whose entries are about one in size, and follow no pattern.
    fn probe(&self) -> Vector {
        let mut state = 0x9e37_79b9_7f4a_7c15_u64;
        let entry = |_| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            let uniform = (state >> 11) as f64 / (1_u64 << 53) as f64 - 0.5;
            Number::from(uniform + 0.75_f64.copysign(uniform))
        };
        (self.apply)((0..self.cols).map(entry).collect(), false)
    }
}
