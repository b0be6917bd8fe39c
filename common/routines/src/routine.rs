//! A table row in one precision.

use core::fmt;

use crate::symbol::Form;
use crate::table::{Access, Arg, Array, Element, Family, Group, Kind, Only};

/// LAPACK's four number types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Precision {
    /// 32-bit real.
    S,
    /// 64-bit real.
    D,
    /// Complex, of two 32-bit parts.
    C,
    /// Complex, of two 64-bit parts.
    Z,
}

impl Precision {
    /// All four.
    pub const ALL: [Self; 4] = [Self::S, Self::D, Self::C, Self::Z];

    /// The letter that a routine's name begins with.
    pub const fn letter(self) -> char {
        ['s', 'd', 'c', 'z'][self as usize]
    }

    /// Whether numbers have an imaginary part.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C | Self::Z)
    }

    /// Whether a real part has 64 bits.
    pub const fn is_double(self) -> bool {
        matches!(self, Self::D | Self::Z)
    }

    /// The precision of a real part.
    pub const fn real(self) -> Self {
        if self.is_double() { Self::D } else { Self::S }
    }

    /// The size of one number.
    pub const fn bytes(self) -> usize {
        [4, 8, 8, 16][self as usize]
    }

    /// The size of one entry of an array, where the library's integers are 64-bit if `wide`.
    pub const fn bytes_of(self, element: Element, wide: bool) -> usize {
        match element {
            Element::Own => self.bytes(),
            Element::Real if self.is_double() => 8,
            Element::Int if wide => 8,
            Element::Real | Element::Int => 4,
        }
    }
}

/// One routine, such as `dgemm`. It displays as that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(C)]
pub struct Routine {
    /// Its row.
    pub family: Family,
    /// Its number type.
    pub precision: Precision,
}

impl Routine {
    /// Every [`Routine::index`] is below this.
    pub const INDEXES: usize = Family::ALL.len() * Precision::ALL.len();

    /// Every routine, in the table's order.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Family::ALL.iter().flat_map(|&family| {
            family
                .row()
                .precisions
                .iter()
                .map(move |&precision| Self { family, precision })
        })
    }

    /// A small number for indexing arrays. It may change between releases: store names instead.
    pub const fn index(self) -> usize {
        self.family as usize * Precision::ALL.len() + self.precision as usize
    }

    /// The inverse of [`Routine::index`].
    #[inline]
    pub fn from_index(index: usize) -> Option<Self> {
        let family = *Family::ALL.get(index / Precision::ALL.len())?;
        let precision = Precision::ALL[index % Precision::ALL.len()];
        family
            .row()
            .precisions
            .contains(&precision)
            .then_some(Self { family, precision })
    }

    /// The routine that LAPACK calls `name`, in lower case with no prefix or suffix.
    pub fn from_name(name: &str) -> Option<Self> {
        let precision = Precision::ALL
            .into_iter()
            .find(|p| name.starts_with(p.letter()))?;
        let routines = Family::ALL.iter().map(|&family| Self { family, precision });
        routines
            .filter(|routine| routine.stem() == &name[1..])
            .find(|routine| routine.family.row().precisions.contains(&precision))
    }

    /// The name without its precision letter.
    pub const fn stem(self) -> &'static str {
        self.family.row().names[self.precision.is_complex() as usize]
    }

    /// Another stem for the same routine, such as `gemm3m` for a complex `gemm`.
    pub fn synonym(self) -> Option<&'static str> {
        self.family.row().synonyms[usize::from(self.precision.is_complex())]
    }

    /// The arguments of the Fortran form, in order, without hidden string lengths.
    ///
    /// The CBLAS form has the storage order first and then the same list. It passes flags as
    /// enumerations, and [some arguments by value](Routine::cblas_passes_by_value).
    pub fn args(self) -> impl Iterator<Item = &'static Arg> + Clone {
        let absent = if self.precision.is_complex() {
            Only::Real
        } else {
            Only::Complex
        };
        self.family
            .row()
            .args
            .iter()
            .filter(move |arg| arg.only != absent)
    }

    /// The place in [`Routine::args`] of the argument called `name`.
    pub fn position(self, name: &str) -> Option<usize> {
        self.args().position(|arg| arg.name == name)
    }

    /// The routine whose GPU body it shares, if that is another's. They differ only on the CPU.
    pub fn gpu_twin(self) -> Option<Self> {
        let twin = self.family.row().twin;
        twin.map(|family| Self { family, ..self })
    }

    /// Whether it has an array called `name` that it only reads.
    pub fn only_reads(self, name: &str) -> bool {
        let array = self
            .args()
            .find(|arg| arg.name == name)
            .and_then(Arg::array);
        array.is_some_and(|array| array.access == Access::In)
    }

    /// The one of [`Shape::OPERANDS`](crate::Shape::OPERANDS) that is called `name`, if it has such
    /// a matrix and only reads it. A batch has none.
    pub fn operand(self, name: &str) -> Option<&'static Array> {
        match &self.args().find(|arg| arg.name == name)?.kind {
            Kind::Matrix(array) if array.access == Access::In && !self.is_batch() => Some(array),
            _ => None,
        }
    }

    /// Whether it computes singular values.
    pub fn has_svd(self) -> bool {
        self.position("s").is_some()
    }

    /// Whether a call is a batch of products.
    pub const fn is_batch(self) -> bool {
        matches!(self.family, Family::GemmBatch | Family::GemmBatchStrided)
    }

    /// Whether it has [groups](crate::table::Kind::Groups), and so lists its members' addresses.
    pub const fn lists_members(self) -> bool {
        matches!(self.family, Family::GemmBatch)
    }

    /// The routine whose timings price it. A batch costs what one product of its operations and
    /// bytes does. A level-2 call has a product's latency, and beyond that only moves bytes.
    pub const fn priced_as(self) -> Self {
        if self.is_batch() || self.is_level2() {
            Self {
                family: Family::Gemm,
                ..self
            }
        } else {
            self
        }
    }

    /// Whether its CBLAS form passes this argument's value, rather than its address.
    pub fn cblas_passes_by_value(self, arg: &Arg) -> bool {
        match arg.kind {
            Kind::Groups => true,
            _ if self.lists_members() => false,
            Kind::Scalar(element) => !self.precision.is_complex() || element == Element::Real,
            kind => !matches!(kind, Kind::Matrix(_)),
        }
    }

    /// The arguments of one form that are integers or addresses, each with its place among those.
    /// CBLAS has the storage order first, and its real scalars travel in registers of their own.
    pub fn words(self, form: Form) -> impl Iterator<Item = (&'static Arg, u8)> {
        let cblas = form == Form::Cblas;
        let is_float = move |arg: &Arg| {
            cblas && matches!(arg.kind, Kind::Scalar(_)) && self.cblas_passes_by_value(arg)
        };
        self.args()
            .filter(move |arg| !is_float(arg))
            .zip(u8::from(cblas)..)
    }

    /// Whether there is a CBLAS form.
    pub const fn has_cblas(self) -> bool {
        self.is_level2() || self.is_level3()
    }

    /// Whether it is BLAS for a matrix and a vector.
    pub const fn is_level2(self) -> bool {
        matches!(self.family.row().group, Group::Level2)
    }

    /// Whether it is BLAS for matrices.
    pub const fn is_level3(self) -> bool {
        matches!(self.family.row().group, Group::Level3)
    }
}

impl fmt::Display for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.precision.letter(), self.stem())
    }
}
