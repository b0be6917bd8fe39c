//! The rank that `gelsy` gives a triangular factor, by incremental condition estimation.

use gpu_offload_call::{Number, View};
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Result, require};

/// An estimate of the largest or the smallest singular value of R's leading triangle: the length
/// of xᴴ R, for an x of length one.
struct Estimate {
    value: f64,
    x: Vec<Number>,
    largest: bool,
}

impl Estimate {
    /// Takes in R's next column. The new x is the best combination of the old one and a unit
    /// vector, which is an eigenproblem of order two.
    fn extend(&mut self, column: &[Number], diagonal: Number) {
        let along: Number = self
            .x
            .iter()
            .zip(column)
            .map(|(x, entry)| x.conj() * entry)
            .sum();
        let unit = self.value.max(along.norm()).max(diagonal.norm());
        let (old, along, diagonal) = (self.value / unit, along / unit, diagonal / unit);
        let (first, second) = (old * old + along.norm_sqr(), diagonal.norm_sqr());
        let (coupling, gap) = (along * diagonal.conj(), (first - second) / 2.0);
        let radius = gap.hypot(coupling.norm());
        let top = ((first + second) / 2.0 + radius).sqrt();
        let [s, c] = match gap {
            _ if radius == 0.0 => [Number::ONE, Number::ZERO],
            0.0.. => [(radius + gap).into(), coupling.conj()],
            _ => [coupling, (radius - gap).into()],
        };
        let (value, [s, c]) = match self.largest {
            true => (top, [s, c]),
            false => (old * diagonal.norm() / top, [-c.conj(), s.conj()]),
        };
        let length = s.norm().hypot(c.norm());
        let s = s / length;
        self.value = unit * value;
        self.x.iter_mut().for_each(|x| *x *= s);
        self.x.push(c / length);
    }
}

/// The order of the largest leading triangle of R whose estimated condition number is at most
/// 1 / `rcond`.
///
/// Rounding decides between columns of equal length, so the CPU may have another order. This
/// declines where that could change the rank or the solution: unless what is kept is well above the
/// cut-off, and what is dropped is only `noise`.
pub fn effective_rank(r: View, rcond: f64, noise: f64) -> Result<usize> {
    /// How far the estimates for two orders may be apart.
    const SPREAD: f64 = 10.0;
    // The noise is relative to the Frobenius norm, and this to the largest singular value.
    let doubt = noise / 8.0;
    let (value, most) = (r.get(0, 0).norm(), r.rows().min(r.cols()));
    require(value > 0.0, Reason::NothingToCompute)?;
    let mut estimates = [false, true].map(|largest| Estimate {
        value,
        x: vec![Number::ONE],
        largest,
    });
    for col in 1..most {
        let column: Vec<_> = r.block(0..col, col..col + 1).entries().collect();
        estimates
            .iter_mut()
            .for_each(|it| it.extend(&column, r.get(col, col)));
        let ratio = estimates[0].value / estimates[1].value;
        if ratio + doubt < rcond && r.get(col, col).norm() < noise * estimates[1].value {
            return Ok(col);
        }
        require(
            ratio > doubt && ratio - doubt > SPREAD * rcond,
            Reason::Borderline,
        )?;
    }
    Ok(most)
}
