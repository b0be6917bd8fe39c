//! Splitting a level-3 call into smaller ones that, made in order, give the same result. Each split
//! halves the longest dimension, which keeps tiles square and so moves the fewest bytes.

use std::ops::Range;

use gpu_offload_call::{Number, RemoteArray};

use super::Cut::{Cols, Rows};
use super::{Cut, Kind, Operand, Product};

fn halves(length: usize) -> [Range<usize>; 2] {
    [0..length / 2, length / 2..length]
}

fn square(array: RemoteArray, range: &Range<usize>) -> RemoteArray {
    array.block(range.clone(), range.clone())
}

/// The stored block beside the two diagonal ones.
fn corner(array: RemoteArray, uplo: u8) -> RemoteArray {
    let [first, second] = halves(array.rows());
    if uplo == b'L' {
        array.block(second, first)
    } else {
        array.block(first, second)
    }
}

fn adjoint_letter(hermitian: bool) -> u8 {
    if hermitian { b'C' } else { b'T' }
}

/// A way to cut C, and the length that it cuts.
type Axis = (fn(Range<usize>) -> Cut, usize);

impl Product {
    pub(super) fn split(&self) -> Vec<Self> {
        match self.kind {
            Kind::General { a, b } => self.split_general(a, b),
            Kind::Triangle { uplo, a, b } => self.split_triangle(uplo, a, b),
            Kind::Symmetric {
                hermitian,
                side,
                uplo,
                a,
                b,
            } => {
                let with = |a, b| Kind::Symmetric {
                    hermitian,
                    side,
                    uplo,
                    a,
                    b,
                };
                let ((along, order), (across, free)) = self.axes(side);
                if free > order {
                    return halves(free)
                        .map(across)
                        .map(|cut| self.part(with(a, cut.of(b)), &cut))
                        .into();
                }
                let ranges = halves(order);
                let mut parts = Vec::new();
                for (own, other) in [(0, 1), (1, 0)] {
                    let cut = along(ranges[own].clone());
                    parts.push(self.part(with(square(a, &ranges[own]), cut.of(b)), &cut));
                    let stored = (own == 1) == ((uplo == b'L') == (side == b'L'));
                    let block = Operand {
                        array: corner(a, uplo),
                        trans: if stored {
                            b'N'
                        } else {
                            adjoint_letter(hermitian)
                        },
                    };
                    parts.push(
                        self.part(
                            coupling(side, block, along(ranges[other].clone()).of(b)),
                            &cut,
                        )
                        .adding(),
                    );
                }
                parts
            }
            Kind::RankK {
                hermitian,
                uplo,
                a,
                b,
            } => self.split_rank_k(hermitian, uplo, a, b),
            Kind::Triangular { solve, how, a } => {
                let ((along, order), (across, free)) = self.axes(how.side);
                if free > order {
                    return halves(free)
                        .map(across)
                        .map(|cut| self.part(self.kind, &cut))
                        .into();
                }
                // One half of the result depends on its own half alone; the other on both.
                let [mut alone, mut coupled] = halves(order);
                if ((how.uplo == b'L') == (how.trans == b'N')) != (how.side == b'L') {
                    std::mem::swap(&mut alone, &mut coupled);
                }
                let diagonal = |range: &Range<usize>| {
                    self.part(
                        Kind::Triangular {
                            solve,
                            how,
                            a: square(a, range),
                        },
                        &along(range.clone()),
                    )
                };
                let block = Operand {
                    array: corner(a, how.uplo),
                    trans: how.trans,
                };
                let update = self.part(
                    coupling(how.side, block, along(alone.clone()).of(self.c)),
                    &along(coupled.clone()),
                );
                if solve {
                    let update = Self {
                        alpha: -Number::ONE,
                        beta: self.alpha,
                        ..update
                    };
                    vec![
                        diagonal(&alone),
                        update,
                        Self {
                            alpha: Number::ONE,
                            ..diagonal(&coupled)
                        },
                    ]
                } else {
                    vec![diagonal(&coupled), update.adding(), diagonal(&alone)]
                }
            }
        }
    }

    fn split_general(&self, a: Operand, b: Operand) -> Vec<Self> {
        let (m, n, k) = (self.c.rows(), self.c.cols(), a.cols());
        // Halving k moves C three times, so it waits until k is much the longest.
        if k > 2 * m.max(n) || m.max(n) < 2 {
            let [first, second] = halves(k).map(|range| Self {
                kind: Kind::General {
                    a: a.cut(Cols(range.clone())),
                    b: b.cut(Rows(range)),
                },
                ..*self
            });
            vec![first, second.adding()]
        } else if m > n {
            halves(m)
                .map(Rows)
                .map(|cut| {
                    self.part(
                        Kind::General {
                            a: a.cut(cut.clone()),
                            b,
                        },
                        &cut,
                    )
                })
                .into()
        } else {
            halves(n)
                .map(Cols)
                .map(|cut| {
                    self.part(
                        Kind::General {
                            a,
                            b: b.cut(cut.clone()),
                        },
                        &cut,
                    )
                })
                .into()
        }
    }

    fn split_triangle(&self, uplo: u8, a: Operand, b: Operand) -> Vec<Self> {
        let (n, k) = (self.c.rows(), a.cols());
        let with = |of_a, of_b| Kind::Triangle {
            uplo,
            a: a.cut(of_a),
            b: b.cut(of_b),
        };
        if k > n {
            let [first, second] = halves(k).map(|range| Self {
                kind: with(Cols(range.clone()), Rows(range)),
                ..*self
            });
            return vec![first, second.adding()];
        }
        let diagonal = halves(n).map(|range| Self {
            c: square(self.c, &range),
            kind: with(Rows(range.clone()), Cols(range)),
            ..*self
        });
        let [mut cols, mut rows] = halves(n);
        if uplo == b'U' {
            std::mem::swap(&mut rows, &mut cols);
        }
        let kind = Kind::General {
            a: a.cut(Rows(rows)),
            b: b.cut(Cols(cols)),
        };
        [
            &diagonal[..],
            &[Self {
                kind,
                c: corner(self.c, uplo),
                ..*self
            }],
        ]
        .concat()
    }

    fn split_rank_k(&self, hermitian: bool, uplo: u8, a: Operand, b: Option<Operand>) -> Vec<Self> {
        let with = |cut: Cut| Kind::RankK {
            hermitian,
            uplo,
            a: a.cut(cut.clone()),
            b: b.map(|b| b.cut(cut)),
        };
        let (n, k) = (self.c.rows(), a.cols());
        if k > n {
            let [first, second] = halves(k).map(|range| Self {
                kind: with(Cols(range)),
                ..*self
            });
            return vec![first, second.adding()];
        }
        let mut parts: Vec<_> = halves(n)
            .map(|range| Self {
                kind: with(Rows(range.clone())),
                c: square(self.c, &range),
                ..*self
            })
            .into();
        let [mut cols, mut rows] = halves(n);
        if uplo == b'U' {
            std::mem::swap(&mut rows, &mut cols);
        }
        let outer = |left: Operand, right: Operand, alpha| {
            let right = right.cut(Rows(cols.clone()));
            let trans = if right.trans == b'N' {
                adjoint_letter(hermitian)
            } else {
                b'N'
            };
            let kind = Kind::General {
                a: left.cut(Rows(rows.clone())),
                b: Operand { trans, ..right },
            };
            Self {
                kind,
                alpha,
                c: corner(self.c, uplo),
                ..*self
            }
        };
        parts.push(outer(a, b.unwrap_or(a), self.alpha));
        parts.extend(b.map(|b| {
            outer(
                b,
                a,
                if hermitian {
                    self.alpha.conj()
                } else {
                    self.alpha
                },
            )
            .adding()
        }));
        parts
    }

    /// The axis of C that a square operand on `side` acts along, and the other.
    fn axes(&self, side: u8) -> (Axis, Axis) {
        let (rows, cols): (Axis, Axis) = ((Rows, self.c.rows()), (Cols, self.c.cols()));
        if side == b'L' {
            (rows, cols)
        } else {
            (cols, rows)
        }
    }

    fn part(&self, kind: Kind, cut: &Cut) -> Self {
        Self {
            kind,
            c: cut.of(self.c),
            ..*self
        }
    }

    /// The same, added to what an earlier part left in C.
    fn adding(self) -> Self {
        Self {
            beta: Number::ONE,
            ..self
        }
    }
}

/// The product of an off-diagonal `block`, on `side`, with `other`.
fn coupling(side: u8, block: Operand, other: RemoteArray) -> Kind {
    let other = Operand::plain(other);
    if side == b'L' {
        Kind::General { a: block, b: other }
    } else {
        Kind::General { a: other, b: block }
    }
}
