//! Whether a library's integers have 32 or 64 bits, which most names do not say.
//!
//! Each test is a small call that is valid in both widths, and whose result differs between them.

use std::ffi::c_void;

use gpu_offload_common::symbol::{Form, Spelling, Symbol};
use gpu_offload_common::table::Kind;
use gpu_offload_common::{Routine, Shape};

use crate::{Call, Number, OwnedCall, Provider};

/// Whether the function `symbol` at `address` takes 64-bit integers, if that can be established.
/// `lookup` finds another function of its library.
///
/// # Safety
/// The functions are those that their names say, and stay loaded meanwhile.
pub unsafe fn is_ilp64(
    symbol: Symbol,
    address: *const c_void,
    lookup: impl Fn(&str) -> Option<*const c_void>,
) -> Option<bool> {
    // SAFETY: the caller's promise.
    if let Some(known) = unsafe { library_is_ilp64(symbol.spelling, &lookup) } {
        return Some(known);
    }
    // A library that was linked statically, as PyTorch's is, may export no more than the routine.
    let (symbol, address) = if symbol.routine.priced_as() != symbol.routine {
        let forms = [symbol.spelling, symbol.spelling.canonical()];
        let mut products = forms
            .map(|it| Symbol::new(symbol.routine.priced_as(), it))
            .into_iter();
        products.find_map(|product| Some((product, lookup(&product.to_string())?)))?
    } else {
        (symbol, address)
    };
    let routine = symbol.routine;
    // SAFETY: the caller's promise. Both tests make calls that are valid in either width.
    let provider = unsafe { Provider::new(address) };
    if routine.has_cblas() {
        by_leading_dimension(provider, symbol)
    } else {
        lapack_is_ilp64(routine, |it| provider.call(it))
    }
}

/// The same for any function of a library, by its `spelling` or else by the library's `idamax`,
/// which starts no threads and takes no buffers.
///
/// # Safety
/// As for [`is_ilp64`].
pub unsafe fn library_is_ilp64(
    spelling: Spelling,
    lookup: impl FnOnce(&str) -> Option<*const c_void>,
) -> Option<bool> {
    if spelling.is_ilp64() {
        return Some(true);
    }
    let idamax = lookup(&format!("{}idamax_", spelling.canonical().prefix))?;
    // SAFETY: the caller's promise.
    unsafe { by_idamax(idamax) }
}

/// Asks for the largest of three numbers, with a count that is 3 in 32 bits and negative in 64.
///
/// # Safety
/// `idamax` is that routine, in the Fortran form.
unsafe fn by_idamax(idamax: *const c_void) -> Option<bool> {
    type Idamax = unsafe extern "C" fn(&u64, &[f64; 3], &u64) -> i32;
    // SAFETY: that is its signature in either width.
    let largest = unsafe {
        let idamax = std::mem::transmute::<*const c_void, Idamax>(idamax);
        idamax(&0xffff_ffff_0000_0003, &[1.0, 2.0, 1.0], &1)
    };
    match largest {
        2 => Some(false),
        0 => Some(true),
        _ => None,
    }
}

/// Sees how much of `info` a LAPACK routine clears, in a workspace query or on a single number.
/// `make` makes that call.
pub fn lapack_is_ilp64(routine: Routine, make: impl FnOnce(&Call)) -> Option<bool> {
    const LOW_HALF_CLEARED: f64 = (-1_i64 << 32) as f64;
    routine.position("info")?;
    let example = OwnedCall::example(Shape::typical(routine, false, 1), true)?;
    let mut call = *example.call();
    for (arg, value) in routine.args().zip(&mut call.values) {
        if matches!(arg.kind, Kind::WorkLen) {
            value.int = -1;
        }
    }
    call.view("info").set(0, 0, -1.0);
    make(&call);
    match call.view("info").get(0, 0).re {
        0.0 => Some(true),
        LOW_HALF_CLEARED => Some(false),
        _ => None,
    }
}

/// Has a level-3 routine clear a result of order 2, whose leading dimension is 2 in 32 bits and
/// 2³² + 2 in 64, and sees where its second column was taken to be. Both places are mapped.
fn by_leading_dimension(provider: Provider, symbol: Symbol) -> Option<bool> {
    let example = OwnedCall::example(Shape::typical(symbol.routine, false, 2), true)?;
    let mut call = *example.call();
    let name = if call.has("c") { "c" } else { "b" };
    let (result, alpha) = (call.find(name).0, call.find("alpha").0);
    let pages = Page::pair(symbol.routine.precision.bytes() << 32)?;
    call.values[alpha].number = Number::ZERO;
    call.values[result].address = pages[0].0.cast();
    let mut with_stride = |stride: i64| -> Call {
        call.values[result + 1].int = stride;
        call
    };
    let readings = [with_stride(2), with_stride((1 << 32) + 2)];
    readings.iter().for_each(|it| it.view(name).set(1, 1, 1.0));
    match symbol.spelling.form {
        Form::Fortran => provider.call(&readings[1]),
        Form::Cblas => provider.call_cblas(&readings[1]),
    }
    let [narrow, wide] = readings.map(|it| it.view(name).get(1, 1) == Number::ZERO);
    (narrow != wide).then_some(wide)
}

/// A page of zeros.
struct Page(*mut c_void);

impl Page {
    const BYTES: usize = 4096;

    /// Two that are `distance` apart. What lies between them counts against no limit.
    fn pair(distance: usize) -> Option<[Self; 2]> {
        let mut starts = (1..8).map(|index: usize| index << 44);
        starts.find_map(|start| Some([Self::at(start)?, Self::at(start + distance)?]))
    }

    fn at(address: usize) -> Option<Self> {
        let (access, kind) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        // SAFETY: the address is only a hint, so no other mapping is replaced.
        let mapped =
            unsafe { libc::mmap(address as *mut c_void, Self::BYTES, access, kind, -1, 0) };
        let page = (mapped != libc::MAP_FAILED).then(|| Self(mapped))?;
        (mapped as usize == address).then_some(page)
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: it is this value's own mapping, which the test has finished with.
        unsafe { libc::munmap(self.0, Self::BYTES) };
    }
}
