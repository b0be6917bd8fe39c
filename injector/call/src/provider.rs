//! Making a call in a CPU library.

use std::ffi::c_void;

use gpu_offload_common::table::{Element, Kind, MAX_ARGS, MAX_FLAGS};

use crate::Call;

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

    /// Whether a library's integers have 64 bits. Its `idamax` is asked for the largest of three
    /// numbers, with a count that is 3 in 32 bits and negative in 64. Gives `None` for any other answer.
    ///
    /// # Safety
    /// `idamax` is that routine, in the Fortran form.
    pub unsafe fn takes_wide(idamax: *const c_void) -> Option<bool> {
        type Idamax = unsafe extern "C" fn(&u64, &[f64; 3], &u64) -> i32;
        // SAFETY: that is its signature in either width.
        match unsafe {
            std::mem::transmute::<*const c_void, Idamax>(idamax)(
                &0xffff_ffff_0000_0003,
                &[1.0, 2.0, 1.0],
                &1,
            )
        } {
            2 => Some(false),
            0 => Some(true),
            _ => None,
        }
    }

    /// Makes the call.
    pub fn call(self, call: &Call) {
        let mut cells = [0_u128; MAX_ARGS];
        // What follows the arguments is the flags' hidden lengths.
        let mut words = [1_usize; MAX_ARGS + MAX_FLAGS];
        let mut flags = call.shape.flags.iter();
        for (((arg, value), cell), word) in call
            .shape
            .routine
            .args()
            .zip(&call.values)
            .zip(&mut cells)
            .zip(&mut words)
        {
            // On a little-endian machine a narrow integer is the start of a wide one.
            *cell = match arg.kind {
                Kind::Flag(_) => flags.next().copied().unwrap_or_default().into(),
                Kind::Size(size) => call.shape.size(size).into(),
                Kind::Int | Kind::Stride | Kind::WorkLen => value.int as u128,
                Kind::Scalar(element @ (Element::Own | Element::Real)) => {
                    call.number_type(element).encode(value.number)
                }
                _ => {
                    *word = value.address as usize;
                    continue;
                }
            };
            *word = std::ptr::from_mut(cell) as usize;
        }
        // SAFETY: the promise made to `new`. In the C convention the caller removes the arguments,
        // so a function that takes fewer ignores the rest.
        unsafe {
            call_with_words!(self.0, words, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27);
        }
    }
}
