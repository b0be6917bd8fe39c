//! The words that table rows describe their arguments in.

use crate::Shape;

/// A length that follows from a call's shape. Zero means that the array is not referenced.
pub type Extent = fn(&Shape) -> u64;

/// A workspace's length, which can exceed any integer for absurd sizes.
pub(crate) type Length = fn(&Shape) -> f64;

/// One argument of a routine.
#[derive(Clone, Copy, Debug)]
pub struct Arg {
    /// LAPACK's name for it, in lower case. A count of right-hand sides is `nrhs`.
    pub name: &'static str,
    /// What it is.
    pub kind: Kind,
    pub(crate) only: Only,
    pub(crate) enough: Length,
}

/// What an argument is. In the Fortran form all are passed by address.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// An option, one of these upper-case letters. The n-th of them is `Shape::flags[n]`.
    Flag(&'static [u8]),
    /// One of the shape's sizes.
    Size(Size),
    /// Another integer that the routine reads.
    Int(Integer),
    /// A number that the routine reads.
    Scalar(Element),
    /// A matrix, whose leading dimension or increment is the next argument.
    Matrix(Array),
    /// A matrix whose leading dimension is its number of rows.
    Packed(Array),
    /// The leading dimension of the matrix before it.
    LeadingDim,
    /// The same for a matrix of one row, which is a vector. If negative, its entries are in reverse order.
    Increment,
    /// The distance between the members of a batch, for the matrix before it.
    BatchStride,
    /// How many groups a batch has. Its other arguments are then arrays with an entry for each
    /// group, and its matrices are lists of addresses. A shape describes the first group.
    Groups,
    /// A contiguous array, or a single result.
    Vector(Array),
    /// A workspace, whose length is the next argument.
    Work(Element),
    /// The length of the workspace before it; -1 makes the call a workspace query.
    WorkLen,
    /// LAPACK's status.
    Info,
    /// Something that is only ever passed on.
    Opaque,
}

/// What a row says of an integer that is not a size.
#[derive(Clone, Copy, Debug)]
pub struct Integer {
    /// Whether LAPACK accepts the second of these, where the first is the argument before it.
    pub is_valid: fn(&Shape, [i64; 2]) -> bool,
    /// A valid value that has the routine do all its work.
    pub example: Extent,
}

/// What an array holds in the synthetic calls that calibration times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Example {
    /// Numbers between -1 and 1.
    Random,
    /// Small numbers beside a diagonal of ones: a definite matrix, or a sound factor.
    Dominant,
    /// Likewise, with zeros below the diagonal.
    UpperTriangular,
    /// Reflectors, which begin so many rows below the diagonal. They come with their `tau`.
    Reflectors(usize),
    /// One, two, three and so on.
    Counting,
    /// Zeros.
    Zeros,
    /// What is written along with another argument.
    Derived,
}

/// Which size of a [`Shape`] an argument gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// Rows.
    M,
    /// Columns, or a square routine's order.
    N,
    /// An inner dimension, a number of reflectors or of right-hand sides.
    K,
    /// The number of products in a batch.
    Batch,
}

/// The type of an array's entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// The routine's own type.
    Own,
    /// The real type of the same precision.
    Real,
    /// The library's integer.
    Int,
}

/// What a routine does with an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reads it.
    In,
    /// Writes it without reading it.
    Out,
    /// Reads it and leaves a result in it.
    InOut,
    /// Writes it, and reads it unless `beta` is zero.
    Update,
    /// Reads it; what it holds afterwards is a result only for some options.
    Consumed,
    /// Uses it as a workspace of a fixed size.
    Scratch,
}

/// An array argument, in column-major terms.
#[derive(Clone, Copy, Debug)]
pub struct Array {
    /// The type of its entries.
    pub element: Element,
    /// What the routine does with it.
    pub access: Access,
    /// Its rows, or a vector's length.
    pub rows: Extent,
    /// Its columns. Where the routine decides how many it writes, the most that it can.
    pub cols: Extent,
    /// Whether only the triangle that `uplo` names is read.
    pub triangle: bool,
    /// What it holds in a synthetic call, if the routine reads it.
    pub example: Example,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Only {
    Always,
    Real,
    Complex,
}

impl Arg {
    /// The same argument, present in the s and d routines only.
    pub(super) const fn if_real(self) -> Self {
        Self {
            only: Only::Real,
            ..self
        }
    }

    /// The same argument, present in the c and z routines only.
    pub(super) const fn if_complex(self) -> Self {
        Self {
            only: Only::Complex,
            ..self
        }
    }

    /// The same workspace, for which LAPACK's documentation says that this length is enough.
    pub(super) const fn enough(self, enough: Length) -> Self {
        Self { enough, ..self }
    }

    /// The same matrix, with no argument for its leading dimension.
    pub(super) const fn packed(mut self) -> Self {
        if let Kind::Matrix(array) = self.kind {
            self.kind = Kind::Packed(array);
        }
        self
    }

    /// The same array, which holds this in a synthetic call.
    pub(super) const fn example(mut self, example: Example) -> Self {
        if let Kind::Matrix(array) | Kind::Packed(array) | Kind::Vector(array) = &mut self.kind {
            array.example = example;
        }
        self
    }

    /// A length of this workspace that LAPACK accepts, or infinity where it documents no simple one.
    pub fn sufficient_length(&self, shape: &Shape) -> f64 {
        (self.enough)(shape)
    }

    /// The array that this argument is, if it is one of a size known from the shape.
    pub const fn array(&self) -> Option<&Array> {
        match &self.kind {
            Kind::Matrix(array) | Kind::Packed(array) | Kind::Vector(array) => Some(array),
            _ => None,
        }
    }
}

pub(super) const fn arg(name: &'static str, kind: Kind) -> Arg {
    Arg {
        name,
        kind,
        only: Only::Always,
        enough: |_| f64::INFINITY,
    }
}

pub(super) const fn flag(name: &'static str, letters: &'static [u8]) -> Arg {
    arg(name, Kind::Flag(letters))
}

pub(super) const fn int(
    name: &'static str,
    example: Extent,
    is_valid: fn(&Shape, [i64; 2]) -> bool,
) -> Arg {
    arg(name, Kind::Int(Integer { is_valid, example }))
}

/// Whether an argument can begin a range within 1 to `n`, which may be empty.
pub(super) fn is_first(s: &Shape, [_, first]: [i64; 2]) -> bool {
    (1..=s.n.max(1) as i64).contains(&first)
}

/// Whether it can end the range that the argument before it begins.
pub(super) fn is_last(s: &Shape, [first, last]: [i64; 2]) -> bool {
    (first.min(s.n as i64)..=s.n as i64).contains(&last)
}

pub(super) const fn matrix(name: &'static str, access: Access, rows: Extent, cols: Extent) -> Arg {
    arg(
        name,
        Kind::Matrix(Array {
            element: Element::Own,
            access,
            rows,
            cols,
            triangle: false,
            example: Example::Random,
        }),
    )
}

pub(super) const fn triangle(name: &'static str, access: Access, order: Extent) -> Arg {
    let element = Element::Own;
    arg(
        name,
        Kind::Matrix(Array {
            element,
            access,
            rows: order,
            cols: order,
            triangle: true,
            example: Example::Dominant,
        }),
    )
}

pub(super) const fn vector(
    name: &'static str,
    element: Element,
    access: Access,
    len: Extent,
) -> Arg {
    arg(
        name,
        Kind::Vector(Array {
            element,
            access,
            rows: len,
            cols: |_| 1,
            triangle: false,
            example: Example::Random,
        }),
    )
}

pub(super) const fn result(name: &'static str, element: Element) -> Arg {
    vector(name, element, Access::Out, |_| 1)
}

pub(super) const fn rwork(len: Extent) -> Arg {
    vector("rwork", Element::Real, Access::Scratch, len).if_complex()
}

pub(super) const fn iwork(len: Extent) -> Arg {
    vector("iwork", Element::Int, Access::Scratch, len)
}

pub(super) const M: Arg = arg("m", Kind::Size(Size::M));
pub(super) const N: Arg = arg("n", Kind::Size(Size::N));
pub(super) const K: Arg = arg("k", Kind::Size(Size::K));
pub(super) const NRHS: Arg = arg("nrhs", Kind::Size(Size::K));
pub(super) const UPLO: Arg = flag("uplo", b"LU");
pub(super) const SIDE: Arg = flag("side", b"LR");
pub(super) const DIAG: Arg = flag("diag", b"NU");
pub(super) const TRANS: Arg = flag("trans", b"NTC");
pub(super) const ALPHA: Arg = arg("alpha", Kind::Scalar(Element::Own));
pub(super) const BETA: Arg = arg("beta", Kind::Scalar(Element::Own));
pub(super) const LDA: Arg = arg("lda", Kind::LeadingDim);
pub(super) const LDB: Arg = arg("ldb", Kind::LeadingDim);
pub(super) const LDC: Arg = arg("ldc", Kind::LeadingDim);
pub(super) const WORK: Arg = arg("work", Kind::Work(Element::Own));
pub(super) const LWORK: Arg = arg("lwork", Kind::WorkLen);
pub(super) const INFO: Arg = arg("info", Kind::Info);

/// `len` if the array is referenced, else zero.
pub(super) const fn when(referenced: bool, len: u64) -> u64 {
    if referenced { len } else { 0 }
}

/// One of two lengths, as the option `trans` says.
pub(super) fn pick(s: &Shape, trans: &str, plain: u64, transposed: u64) -> u64 {
    if s.flag(trans) == b'N' {
        plain
    } else {
        transposed
    }
}

/// The order of the square operand of a routine with a `side`.
pub(super) fn side_order(s: &Shape) -> u64 {
    if s.flag("side") == b'L' { s.m } else { s.n }
}
