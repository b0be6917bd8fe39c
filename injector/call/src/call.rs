//! A call's arguments, by name.

use gpu_offload_common::Shape;
use gpu_offload_common::table::{Access, Arg, Element, Kind, MAX_ARGS};

use crate::{Number, NumberType, View};

/// A valid call in column-major form, whichever form it was made in.
///
/// It holds the addresses of the caller's arrays, and is not used once the call has returned.
/// Asking for an argument that the routine does not have is a bug, and panics.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Call {
    pub(crate) shape: Shape,
    pub(crate) wide: bool,
    pub(crate) is_conjugate: bool,
    pub(crate) has_operands_exchanged: bool,
    pub(crate) values: [Value; MAX_ARGS],
}

/// One argument. Flags and sizes are in the shape instead.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Value {
    pub(crate) int: i64,
    pub(crate) number: Number,
    pub(crate) address: *mut u8,
}

impl Call {
    pub(crate) fn blank(shape: Shape, wide: bool) -> Self {
        let value = Value {
            int: 0,
            number: Number::ZERO,
            address: std::ptr::null_mut(),
        };
        Self {
            shape,
            wide,
            is_conjugate: false,
            has_operands_exchanged: false,
            values: [value; MAX_ARGS],
        }
    }

    /// Its routine, options and sizes.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Whether its integers have 64 bits.
    pub fn is_ilp64(&self) -> bool {
        self.wide
    }

    /// Whether a level-2 call is with the conjugate of its matrix, as only a row-major one can be.
    pub fn is_conjugate(&self) -> bool {
        self.is_conjugate
    }

    /// Whether its `a` is the caller's `b`, as in a row-major product.
    pub fn has_operands_exchanged(&self) -> bool {
        self.has_operands_exchanged
    }

    /// Whether the routine has an argument called `name`.
    pub fn has(&self, name: &str) -> bool {
        self.shape.routine.position(name).is_some()
    }

    /// An integer that is not a size, such as `il` or `lwork`.
    pub fn int(&self, name: &str) -> i64 {
        self.values[self.find(name).0].int
    }

    /// A scalar, such as `alpha`.
    pub fn scalar(&self, name: &str) -> Number {
        self.values[self.find(name).0].number
    }

    /// An array, a workspace or `info`. An array has the columns that the caller must provide, but
    /// where eigenvalues are chosen by value only as many exist as the routine finds.
    pub fn view(&self, name: &str) -> View {
        let (index, arg) = self.find(name);
        self.view_at(index, arg)
            .unwrap_or_else(|| panic!("{name} is not an array"))
    }

    /// Every argument that is an array, a workspace or `info`. A batch has [members](Call::members) instead.
    pub fn views(&self) -> impl Iterator<Item = (&'static Arg, View)> {
        let args = self.shape.routine.args().enumerate();
        args.filter_map(|(index, arg)| Some((arg, self.view_at(index, arg)?)))
    }

    /// Whether the routine reads what the array `name` holds.
    pub fn reads(&self, name: &str) -> bool {
        match self.find(name).1.array().map(|array| array.access) {
            Some(Access::Out) => false,
            Some(Access::Update) => self.scalar("beta") != Number::ZERO,
            _ => true,
        }
    }

    /// Whether LAPACK returns from it at once, or only scales C.
    pub fn is_trivial(&self) -> bool {
        self.shape.is_empty() || (self.has("alpha") && self.scalar("alpha") == Number::ZERO)
    }

    /// Whether a matrix that it writes overlaps another. Fortran forbids that, but some such calls
    /// work by the order in which a CPU library happens to go.
    pub fn is_aliased(&self) -> bool {
        let matrices = || {
            self.views().filter_map(|(arg, view)| match arg.kind {
                Kind::Matrix(array) | Kind::Packed(array) => {
                    Some((array.access != Access::In, view))
                }
                _ => None,
            })
        };
        matrices().enumerate().any(|(index, (written, view))| {
            let mut later = matrices().skip(index + 1);
            later.any(|(also, other)| (written || also) && view.overlaps(other))
        })
    }

    pub(crate) fn find(&self, name: &str) -> (usize, &'static Arg) {
        let found = self
            .shape
            .routine
            .args()
            .enumerate()
            .find(|(_, arg)| arg.name == name);
        found.unwrap_or_else(|| panic!("{} has no {name}", self.shape.routine))
    }

    pub(crate) fn number_type(&self, element: Element) -> NumberType {
        NumberType::of(element, self.shape.routine.precision, self.wide)
    }

    pub(crate) fn view_at(&self, index: usize, arg: &Arg) -> Option<View> {
        if self.shape.routine.is_batch() {
            return None;
        }
        let (element, rows, mut cols, stride) = match arg.kind {
            Kind::Matrix(a) => (
                a.element,
                (a.rows)(&self.shape),
                (a.cols)(&self.shape),
                self.values[index + 1].int.unsigned_abs(),
            ),
            Kind::Packed(a) | Kind::Vector(a) => {
                (a.element, (a.rows)(&self.shape), (a.cols)(&self.shape), 0)
            }
            Kind::Work(element) => (element, self.values[index + 1].int.max(0) as u64, 1, 0),
            Kind::Info => (Element::Int, 1, 1, 0),
            _ => return None,
        };
        if arg.name == "z" && self.shape.flag("range") == b'I' {
            cols = cols.min((self.int("iu") - self.int("il") + 1).max(0) as u64);
        }
        Some(View {
            address: self.values[index].address,
            rows: rows as usize,
            cols: cols as usize,
            stride: stride.max(rows) as usize,
            number: self.number_type(element),
        })
    }

    /// Whether LAPACK accepts every argument, workspace lengths apart.
    pub(crate) fn is_valid(&self) -> bool {
        if self.shape.routine.is_batch() {
            return self.shape.is_valid() && self.is_valid_batch();
        }
        let is_accepted = |(index, arg): (usize, &Arg)| match arg.kind {
            Kind::LeadingDim => {
                let matrix = self
                    .shape
                    .routine
                    .args()
                    .nth(index - 1)
                    .and_then(Arg::array);
                matrix.is_some_and(|it| {
                    self.values[index].int >= (it.rows)(&self.shape).max(1) as i64
                })
            }
            Kind::Increment => self.values[index].int != 0,
            Kind::Int(integer) => {
                let values = [index.saturating_sub(1), index].map(|at| self.values[at].int);
                (integer.is_valid)(&self.shape, values)
            }
            _ => true,
        };
        self.shape.is_valid()
            && self.shape.routine.args().enumerate().all(is_accepted)
            && (self.shape.flag("range") != b'V' || self.scalar("vl").re < self.scalar("vu").re)
            && self
                .views()
                .all(|(_, view)| view.rows == 0 || view.cols == 0 || !view.address.is_null())
    }
}
