//! Calls with arrays of their own, for calibration and for computing a call twice.

use gpu_offload_common::Shape;
use gpu_offload_common::table::{Access, Kind};

use crate::{Call, Mapping, Number, Provider};

/// A call that owns its arrays, which have no padding.
#[derive(Debug)]
pub struct OwnedCall {
    call: Call,
    memory: Vec<Mapping>,
}

impl OwnedCall {
    /// A call of `shape` on arrays of zeros, with `alpha` one, `beta` zero and every eigenvalue
    /// chosen. Its workspaces have one entry. Gives `None` if the shape is invalid or memory is short.
    pub fn zeroed(shape: Shape, wide: bool) -> Option<Self> {
        let mut call = Call::blank(shape, wide);
        for (arg, value) in shape.routine.args().zip(&mut call.values) {
            value.int = match arg.kind {
                Kind::Int(integer) => (integer.example)(&shape) as i64,
                _ => 1,
            };
            value.number = Number::from(match arg.name {
                "alpha" => 1.0,
                "rcond" => -1.0,
                "vl" => -1e30,
                "vu" => 1e30,
                _ => 0.0,
            });
        }
        shape.is_valid().then(|| Self::allocate(call))?
    }

    /// A copy of `original` and of the arrays that it reads. Gives `None` if memory is short.
    pub fn copy_of(original: &Call) -> Option<Self> {
        let copy = Self::allocate(*original)?;
        for (copy, original) in copy.call.members().zip(original.members()) {
            for ((arg, mine), (_, theirs)) in copy.views().zip(original.views()) {
                if arg
                    .array()
                    .is_some_and(|array| !matches!(array.access, Access::Out | Access::Scratch))
                {
                    mine.copy_from(theirs);
                }
            }
        }
        Some(copy)
    }

    /// The same, but with the original's own [operands](Shape::OPERANDS), which it must not outlive.
    pub fn sharing_operands_of(original: &Call) -> Option<Self> {
        let (mut copy, routine) = (Self::copy_of(original)?, original.shape.routine);
        for name in Shape::OPERANDS
            .into_iter()
            .filter(|name| routine.operand(name).is_some())
        {
            let at = original.find(name).0;
            copy.call.values[at..at + 2].copy_from_slice(&original.values[at..at + 2]);
        }
        Some(copy)
    }

    /// One mapping holds all arrays, so that together they take at most half of the memory that is
    /// left. The caller's own arrays may need the other half, for pages that it has not yet touched.
    fn allocate(call: Call) -> Option<Self> {
        // SAFETY: the first is not used, and the second has that much memory, which is kept beside it.
        let (call, arrays) = unsafe {
            let mut arrays = Mapping::new(call.packed_at(std::ptr::null_mut())?.1)?;
            (call.packed_at(arrays.address())?.0, arrays)
        };
        Some(Self {
            call,
            memory: vec![arrays],
        })
    }

    /// The call.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Gives it the workspaces that `provider` would like. Gives `None` if that fails.
    pub fn fit_workspace(&mut self, provider: Provider) -> Option<()> {
        for (name, best) in self.call.query(|it| provider.call(it))?.0 {
            // A length held in 32-bit floating point may have been rounded down.
            let length = (best.re * (1.0 + f64::from(f32::EPSILON))).ceil().max(1.0) as usize;
            let mut work = Mapping::new(length.checked_mul(self.call.view(name).number.bytes())?)?;
            let index = self.call.find(name).0;
            self.call.values[index].address = work.address();
            self.call.values[index + 1].int = length as i64;
            self.memory.push(work);
        }
        Some(())
    }
}

impl Call {
    /// The same call on arrays without padding that follow each other from `start`, and their bytes.
    ///
    /// # Safety
    /// It is used only while that many bytes are there.
    pub unsafe fn packed_at(&self, start: *mut u8) -> Option<(Self, usize)> {
        let mut call = *self;
        const CACHE_LINE: usize = 64;
        let member = if call.shape.routine.is_batch() {
            call.first_member()
        } else {
            call
        };
        let mut bytes = 0_usize;
        for (index, arg) in call.shape.routine.args().enumerate() {
            let of_member = || {
                member
                    .views()
                    .find(|(its, _)| its.name == arg.name)
                    .map(|(_, view)| view)
            };
            let Some(view) = call.view_at(index, arg).or_else(of_member) else {
                continue;
            };
            call.values[index].address = start.wrapping_add(bytes);
            let entries = view.rows.checked_mul(view.cols)?;
            // A batch's members follow each other.
            call.values[index].int = entries as i64;
            let own = entries
                .checked_mul(view.number.bytes())?
                .checked_mul(call.shape.batch.max(1) as usize)?;
            bytes = bytes
                .checked_add(own.max(1))?
                .checked_next_multiple_of(CACHE_LINE)?;
            if matches!(arg.kind, Kind::Matrix(_)) {
                // An increment keeps its sign.
                let next = &mut call.values[index + 1].int;
                *next = next.signum() * view.rows.max(1) as i64;
            }
        }
        Some((call, bytes))
    }
}
