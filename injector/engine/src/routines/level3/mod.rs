//! Level-3 BLAS. A call that does not fit in device memory is split into calls that do.

mod pipeline;
mod split;

use gpu_offload_call::{Diagonal, Part};
use gpu_offload_call::{Number, RemoteArray};
use gpu_offload_common::{Family, Reason};
use gpu_offload_cuda::{Result, Triangular, require};

use crate::job::Job;

/// An array, and whether it is used as it is (`b'N'`), transposed or as its adjoint.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Operand {
    array: RemoteArray,
    trans: u8,
}

/// A level-3 call on host arrays: `c = alpha * (what the kind says) + beta * c`.
#[derive(Clone, Copy, Debug)]
struct Product {
    kind: Kind,
    alpha: Number,
    beta: Number,
    c: RemoteArray,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    General {
        a: Operand,
        b: Operand,
    },
    /// One triangle of a general product.
    Triangle {
        uplo: u8,
        a: Operand,
        b: Operand,
    },
    Symmetric {
        hermitian: bool,
        side: u8,
        uplo: u8,
        a: RemoteArray,
        b: RemoteArray,
    },
    /// Of rank 2k if there is a `b`.
    RankK {
        hermitian: bool,
        uplo: u8,
        a: Operand,
        b: Option<Operand>,
    },
    /// `c` is also the operand, and `beta` is not used.
    Triangular {
        solve: bool,
        how: Triangular,
        a: RemoteArray,
    },
}

pub fn run(job: &Job) -> Result<()> {
    let (call, flag) = (job.call, |name| job.shape.flag(name));
    let family = job.shape.routine.family;
    let hermitian = matches!(family, Family::Hemm | Family::Herk | Family::Her2k);
    let operand = |name, trans| Operand {
        array: call.array(name),
        trans: flag(trans),
    };
    let (side, uplo, a) = (flag("side"), flag("uplo"), call.array("a"));
    let kind = match family {
        Family::Gemm => Kind::General {
            a: operand("a", "transa"),
            b: operand("b", "transb"),
        },
        Family::Gemmt => Kind::Triangle {
            uplo,
            a: operand("a", "transa"),
            b: operand("b", "transb"),
        },
        Family::Symm | Family::Hemm => Kind::Symmetric {
            hermitian,
            side,
            uplo,
            a,
            b: call.array("b"),
        },
        Family::Trmm | Family::Trsm => {
            let how = Triangular {
                side,
                uplo,
                trans: flag("transa"),
                diag: flag("diag"),
            };
            Kind::Triangular {
                solve: family == Family::Trsm,
                how,
                a,
            }
        }
        _ => Kind::RankK {
            hermitian,
            uplo,
            a: operand("a", "trans"),
            b: call.has("b").then(|| operand("b", "trans")),
        },
    };
    let (result, beta) = if call.has("c") {
        ("c", call.scalar("beta"))
    } else {
        ("b", Number::ONE)
    };
    let product = Product {
        kind,
        alpha: call.scalar("alpha"),
        beta,
        c: call.array(result),
    };
    require(
        product.alpha.is_finite() && beta.is_finite(),
        Reason::NotFinite,
    )?;
    let mut tiles = Vec::new();
    product.tile(job, &mut tiles)?;
    // Tiles can load a block again, when it no longer holds the input.
    if tiles.len() == 1 && product.result_part() == Part::Whole && call.reads(result) {
        job.prepare_output_by_blocks(result, Part::Whole)?;
    } else {
        job.prepare_output(result, product.result_part())?;
    }
    let mut last = None;
    for tile in tiles {
        last = Some(tile.compute(job, last)?);
    }
    Ok(())
}

impl Product {
    /// Adds to `tiles` calls that each fit on the device and, made in order, give its result.
    fn tile(&self, job: &Job, tiles: &mut Vec<Self>) -> Result<()> {
        /// With tiles smaller than this, moving them again and again would take longer than the CPU.
        const SMALLEST_SIDE: usize = 32;
        const MOST_TILES: usize = 1 << 16;
        require(tiles.len() < MOST_TILES, Reason::OutOfMemory)?;
        let arrays = self.arrays();
        let sides = || arrays.iter().flat_map(|array| [array.rows(), array.cols()]);
        let is_absent = |array: &&RemoteArray| !job.operands.has_copy_of(**array);
        if sides().all(|side| side < i32::MAX as usize)
            && job
                .gpu
                .pool
                .has_room_for(arrays.iter().filter(is_absent).map(|array| array.bytes()))?
        {
            tiles.push(*self);
            return Ok(());
        }
        require(
            sides().any(|side| side >= 2 * SMALLEST_SIDE),
            Reason::OutOfMemory,
        )?;
        self.split()
            .iter()
            .try_for_each(|part| part.tile(job, tiles))
    }

    /// What must be on the device together. An operand that is passed twice is there once.
    fn arrays(&self) -> Vec<RemoteArray> {
        let mut arrays = match self.kind {
            Kind::General { a, b } | Kind::Triangle { a, b, .. } if a.array == b.array => {
                vec![a.array]
            }
            Kind::General { a, b }
            | Kind::Triangle { a, b, .. }
            | Kind::RankK { a, b: Some(b), .. } => vec![a.array, b.array],
            Kind::Symmetric { a, b, .. } => vec![a, b],
            Kind::RankK {
                a: Operand { array: a, .. },
                ..
            }
            | Kind::Triangular { a, .. } => vec![a],
        };
        arrays.push(self.c);
        arrays
    }

    fn result_part(&self) -> Part {
        match self.kind {
            Kind::RankK {
                hermitian, uplo, ..
            } => symmetric_part(hermitian, uplo),
            Kind::Triangle { uplo, .. } => symmetric_part(false, uplo),
            _ => Part::Whole,
        }
    }
}

fn symmetric_part(hermitian: bool, uplo: u8) -> Part {
    Part::triangle(
        uplo,
        if hermitian {
            Diagonal::Real
        } else {
            Diagonal::Stored
        },
    )
}

/// Some rows or some columns of an array.
#[derive(Clone, Debug)]
enum Cut {
    Rows(std::ops::Range<usize>),
    Cols(std::ops::Range<usize>),
}

impl Cut {
    /// The same cut of op(A), as a cut of A.
    fn before(self, trans: u8) -> Self {
        match self {
            _ if trans == b'N' => self,
            Self::Rows(range) => Self::Cols(range),
            Self::Cols(range) => Self::Rows(range),
        }
    }

    /// Its rows and columns in an array of these sizes.
    fn ranges(&self, rows: usize, cols: usize) -> (std::ops::Range<usize>, std::ops::Range<usize>) {
        match self.clone() {
            Self::Rows(range) => (range, 0..cols),
            Self::Cols(range) => (0..rows, range),
        }
    }

    fn of(&self, array: RemoteArray) -> RemoteArray {
        let (rows, cols) = self.ranges(array.rows(), array.cols());
        array.block(rows, cols)
    }
}

impl Operand {
    fn plain(array: RemoteArray) -> Self {
        Self { array, trans: b'N' }
    }

    /// The columns of op(A).
    fn cols(self) -> usize {
        if self.trans == b'N' {
            self.array.cols()
        } else {
            self.array.rows()
        }
    }

    /// A cut of op(A).
    fn cut(self, cut: Cut) -> Self {
        Self {
            array: cut.before(self.trans).of(self.array),
            ..self
        }
    }
}
