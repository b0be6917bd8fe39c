//! The equations that define each factorisation and decomposition.
//!
//! `--verify` tests them on the host, and the engine tests them on the device before it returns a
//! result. Each gives a residual that is relative to the input's norm, and is never NaN.

use gpu_offload_call::Number;

use crate::operator::Operator;
use crate::relative;

/// A fixed vector whose entries follow no pattern. All are about one in size, so that an error in
/// a single column of a result cannot hide behind a small entry.
pub fn probe(entries: usize) -> impl Iterator<Item = Number> {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    (0..entries).map(move |_| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        let uniform = (state >> 11) as f64 / (1_u64 << 53) as f64 - 0.5;
        Number::from(uniform + 0.75_f64.copysign(uniform))
    })
}

/// The sum of the `power`-th powers of eigenvalues, in units of their matrix's `norm`. It equals
/// the trace of that power of the matrix, whatever their order and however sensitive each is.
pub fn power_sum(values: &[Number], power: i32, norm: f64) -> Number {
    values.iter().map(|it| (it / norm).powi(power)).sum()
}

/// For eigenvalues without vectors: how far their first two power sums are from the `trace` of A
/// and the real part of that of A². The latter follows from the norms of A and of A + Aᴴ.
pub fn traces(values: &[Number], trace: Number, norm: f64, norm_with_adjoint: f64) -> f64 {
    if norm == 0.0 {
        return relative(values.iter().map(|it| it.norm()).sum(), 0.0);
    }
    let first = (power_sum(values, 1, norm) - trace / norm).norm();
    let second = power_sum(values, 2, norm).re - ((norm_with_adjoint / norm).powi(2) / 2.0 - 1.0);
    relative(first, (values.len() as f64).sqrt()).max(relative(second.abs(), 2.0))
}

type Map<'a, E> = Operator<'a, <E as Equations<'a>>::Vector>;

/// A place where equations between operators are tested, by applying both sides to [`probe`].
pub trait Equations<'a> {
    /// A vector there.
    type Vector: 'a;

    /// The first `entries` of [`probe`].
    fn probe(&self, entries: usize) -> Self::Vector;

    /// The distance between two vectors, over `norm`. It is infinite where that is no number.
    fn distance(&self, one: Self::Vector, other: Self::Vector, norm: f64) -> f64;

    /// How far `left` is from `right`, relative to `norm`.
    fn residual(&self, left: &Map<'a, Self>, right: &Map<'a, Self>, norm: f64) -> f64 {
        assert_eq!((left.rows, left.cols), (right.rows, right.cols));
        let [left, right] = [left, right].map(|side| side.apply(self.probe(side.cols), false));
        self.distance(left, right, norm)
    }

    /// Qᴴ Q = I.
    fn orthonormal(&self, q: &Map<'a, Self>) -> f64 {
        let identity = Operator::identity(q.cols);
        self.residual(&(&q.adjoint() * q), &identity, identity.norm)
    }

    /// A = P L U.
    fn lu(&self, a: &Map<'a, Self>, [p, l, u]: [&Map<'a, Self>; 3]) -> f64 {
        self.residual(&(p * &(l * u)), a, a.norm)
    }

    /// A = L Lᴴ.
    fn cholesky(&self, a: &Map<'a, Self>, l: &Map<'a, Self>) -> f64 {
        self.residual(&(l * &l.adjoint()), a, a.norm)
    }

    /// A = L D Lᴴ. If `c` conjugates, rather than being the identity, that ends with Lᵀ.
    fn ldl(&self, a: &Map<'a, Self>, [l, d, c]: [&Map<'a, Self>; 3]) -> f64 {
        self.residual(&(l * &(d * &(c * &(&l.adjoint() * c)))), a, a.norm)
    }

    /// A = Q T Qᴴ, with a unitary Q.
    fn similarity(&self, a: &Map<'a, Self>, [q, t]: [&Map<'a, Self>; 2]) -> f64 {
        self.residual(&(q * &(t * &q.adjoint())), a, a.norm)
            .max(self.orthonormal(q))
    }

    /// A = Q R, with orthonormal columns in Q.
    fn qr(&self, a: &Map<'a, Self>, [q, r]: [&Map<'a, Self>; 2]) -> f64 {
        self.residual(&(q * r), a, a.norm).max(self.orthonormal(q))
    }

    /// A V = V W, for columns of V that are about one in length.
    fn eigenvectors(&self, a: &Map<'a, Self>, [v, w]: [&Map<'a, Self>; 2]) -> f64 {
        self.residual(&(a * v), &(v * w), a.norm)
    }

    /// A Z = Z W, with orthonormal columns in Z.
    fn hermitian_eigenvectors(&self, a: &Map<'a, Self>, [z, w]: [&Map<'a, Self>; 2]) -> f64 {
        self.eigenvectors(a, [z, w]).max(self.orthonormal(z))
    }

    /// A = U S Vᴴ, with orthonormal columns in U and V.
    fn svd(&self, a: &Map<'a, Self>, [u, s, v]: [&Map<'a, Self>; 3]) -> f64 {
        let product = self.residual(&(u * &(s * &v.adjoint())), a, a.norm);
        product.max(self.orthonormal(u)).max(self.orthonormal(v))
    }
}
