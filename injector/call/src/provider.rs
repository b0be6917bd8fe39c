//! Making a call in a CPU library.

use std::ffi::c_void;

use gpu_offload_common::Precision;
use gpu_offload_common::table::{Element, Kind, MAX_ARGS, MAX_FLAGS};

use crate::decode::{COLUMN_MAJOR, cblas_value};
use crate::{Call, NumberType};

/// A CPU library's function for one routine, in the Fortran form.
#[derive(Clone, Copy, Debug)]
pub struct Provider(*const c_void);

macro_rules! call_with_words {
    ($address:expr, $words:expr, $($index:literal)+) => {{
        type Function = unsafe extern "C-unwind" fn($(call_with_words!(@word $index)),+);
        std::mem::transmute::<*const c_void, Function>($address)($($words[$index]),+)
    }};
    (@word $index:literal) => { usize };
}

impl Provider {
    /// Wraps a function's address.
    ///
    /// # Safety
    /// It stays loaded, and is the Fortran form of the routine, in the integer width, of every
    /// [`Call`] that it is used with.
    pub unsafe fn new(address: *const c_void) -> Self {
        Self(address)
    }

    /// Makes the call.
    pub fn call(self, call: &Call) {
        let mut cells = [0_u128; MAX_ARGS];
        let words = call.fortran_words(&mut cells);
        // SAFETY: the promise made to `new`. In the C convention the caller removes the arguments,
        // so a function that takes fewer ignores the rest.
        unsafe {
            call_with_words!(self.0, words, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27);
        }
    }

    /// Makes the call through a function that has the routine's CBLAS signature.
    pub(crate) fn call_cblas(self, call: &Call) {
        #[rustfmt::skip]
        type Function = unsafe extern "C-unwind" fn(
            f64, f64, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
        );
        let mut cells = [0_u128; MAX_ARGS];
        let (mut words, mut floats) = (vec![COLUMN_MAJOR as usize], Vec::new());
        let args = call.shape.routine.args().zip(&call.values);
        for ((arg, value), cell) in args.zip(&mut cells) {
            match arg.kind {
                Kind::Flag(_) => {
                    words.push(cblas_value(arg.name, call.shape.flag(arg.name)) as usize)
                }
                Kind::Size(size) => words.push(call.shape.size(size) as usize),
                Kind::LeadingDim => words.push(value.int as usize),
                Kind::Scalar(element) => {
                    *cell = call.number_type(element).encode(value.number);
                    match call.number_type(element) {
                        // A 32-bit number is the start of its vector register.
                        NumberType::Float(Precision::S | Precision::D) => {
                            floats.push(f64::from_bits(*cell as u64))
                        }
                        _ => words.push(std::ptr::from_mut(cell) as usize),
                    }
                }
                _ => words.push(value.address as usize),
            }
        }
        let (f, w) = (
            |at| floats.get(at).copied().unwrap_or(0.0),
            |at| words.get(at).copied().unwrap_or(0),
        );
        // SAFETY: as for `call`. Real numbers travel in registers of their own, so it does not matter
        // where they stand among the other arguments.
        unsafe {
            std::mem::transmute::<*const c_void, Function>(self.0)(
                f(0),
                f(1),
                w(0),
                w(1),
                w(2),
                w(3),
                w(4),
                w(5),
                w(6),
                w(7),
                w(8),
                w(9),
                w(10),
                w(11),
                w(12),
                w(13),
            );
        }
    }
}

impl Call {
    /// Its arguments in the Fortran form. Those that are no arrays are put in `cells`, each at its position.
    pub fn fortran_words(&self, cells: &mut [u128; MAX_ARGS]) -> [usize; MAX_ARGS + MAX_FLAGS] {
        // What follows the arguments is the flags' hidden lengths.
        let mut words = [1_usize; MAX_ARGS + MAX_FLAGS];
        let mut flags = self.shape.flags.iter();
        for (((arg, value), cell), word) in self
            .shape
            .routine
            .args()
            .zip(&self.values)
            .zip(cells)
            .zip(&mut words)
        {
            // On a little-endian machine a narrow integer is the start of a wide one.
            *cell = match arg.kind {
                Kind::Flag(_) => flags.next().copied().unwrap_or_default().into(),
                Kind::Size(size) => self.shape.size(size).into(),
                Kind::Int(_) | Kind::LeadingDim | Kind::Increment | Kind::WorkLen => {
                    value.int as u128
                }
                Kind::Scalar(element @ (Element::Own | Element::Real)) => {
                    self.number_type(element).encode(value.number)
                }
                _ => {
                    *word = value.address as usize;
                    continue;
                }
            };
            *word = std::ptr::from_mut(cell) as usize;
        }
        words
    }
}
