//! What a call's cost depends on.

use crate::Routine;
use crate::table::{Access, Kind, MAX_FLAGS, Size};

/// A call's routine, options and sizes, as the caller gave them.
///
/// Costs do not depend on the storage order, so a row-major CBLAS call has the shape of the
/// column-major one with the same arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(C)]
pub struct Shape {
    /// The routine.
    pub routine: Routine,
    /// Its options as upper-case letters, in argument order, padded with zeros.
    pub flags: [u8; MAX_FLAGS],
    /// Rows; zero where the routine has no such size.
    pub m: u64,
    /// Columns, or a square routine's order.
    pub n: u64,
    /// The inner dimension, or the number of reflectors or right-hand sides; else zero.
    pub k: u64,
    /// The products in a batch; else zero.
    pub batch: u64,
}

impl Shape {
    /// The largest size that a valid shape has.
    pub const MAX_SIZE: u64 = 1 << 40;

    /// The letter that follows the options of a batch with more than one group.
    pub const SEVERAL_GROUPS: u8 = b'G';

    /// The matrices that can stay on the GPU for a later call, where a routine only reads them.
    pub const OPERANDS: [&str; 2] = ["a", "b"];

    /// A smaller one is sent in about the time that it takes to learn that it has not changed.
    pub const LEAST_KEPT_BYTES: usize = 1 << 20;

    /// A shape with `flags` such as `b"NT"`, in either case. Nothing is checked.
    pub fn new(routine: Routine, flags: &[u8], m: u64, n: u64, k: u64) -> Self {
        let flags = core::array::from_fn(|i| flags.get(i).map_or(0, u8::to_ascii_uppercase));
        Self {
            routine,
            flags,
            m,
            n,
            k,
            batch: 0,
        }
    }

    /// The same, as a batch of so many.
    pub const fn with_batch(self, batch: u64) -> Self {
        Self { batch, ..self }
    }

    /// Notes how many groups a batch has.
    pub fn note_groups(&mut self, count: u64) {
        if count > 1 {
            self.flags[2] = Self::SEVERAL_GROUPS;
        }
    }

    /// The square call of order `n` that stands for a routine in a profile.
    pub fn typical(routine: Routine, vectors: bool, n: u64) -> Self {
        let mut shape = Self::new(routine, &[], 0, 0, 0);
        let mut flags = shape.flags.iter_mut();
        let factors_too = routine.position("a").is_some() && !routine.only_reads("a");
        for arg in routine.args() {
            match arg.kind {
                Kind::Flag(letters) => {
                    let wanted = vectors && arg.name.starts_with("job") && arg.name != "jobvl";
                    if let Some(flag) = flags.next() {
                        *flag = letters[usize::from(wanted)];
                    }
                }
                Kind::Size(Size::M) => shape.m = n,
                Kind::Size(Size::N) => shape.n = n,
                Kind::Size(Size::Batch) => shape.batch = 1,
                Kind::Size(Size::K) => {
                    shape.k = match arg.name {
                        "nrhs" if factors_too => 1,
                        "nb" => n.min(32),
                        _ => n,
                    }
                }
                _ => {}
            }
        }
        shape
    }

    /// The letter that stands for a CBLAS enumeration's value.
    pub const fn cblas_letter(value: i32) -> Option<u8> {
        Some(match value {
            111 | 131 => b'N',
            112 => b'T',
            113 => b'C',
            121 | 132 => b'U',
            122 | 141 => b'L',
            142 => b'R',
            _ => return None,
        })
    }

    /// The options, without their padding.
    pub fn letters(&self) -> &[u8] {
        &self.flags[..self
            .flags
            .iter()
            .position(|&flag| flag == 0)
            .unwrap_or(MAX_FLAGS)]
    }

    /// The letter of the option called `name`, or zero if the routine has none such.
    pub fn flag(&self, name: &str) -> u8 {
        let options = self
            .routine
            .args()
            .filter(|arg| matches!(arg.kind, Kind::Flag(_)));
        options
            .zip(self.flags)
            .find(|(arg, _)| arg.name == name)
            .map_or(0, |(_, letter)| letter)
    }

    /// One of the sizes.
    pub const fn size(&self, size: Size) -> u64 {
        match size {
            Size::M => self.m,
            Size::N => self.n,
            Size::K => self.k,
            Size::Batch => self.batch,
        }
    }

    /// Whether LAPACK accepts these options and sizes.
    pub fn is_valid(&self) -> bool {
        let mut flags = self.flags.iter();
        let letters_known = self.routine.args().all(|arg| match arg.kind {
            Kind::Flag(letters) => flags.next().is_some_and(|flag| letters.contains(flag)),
            _ => true,
        });
        let consistent = (self.routine.family.row().valid)(self);
        letters_known
            && consistent
            && self.m.max(self.n).max(self.k).max(self.batch) <= Self::MAX_SIZE
    }

    /// Whether the engine serves these options.
    pub fn is_served(&self) -> bool {
        (self.routine.family.row().served)(self)
    }

    /// Whether an input, or the two squares that an SVD's iteration stacks, has more entries
    /// than CUDA's 32-bit counts hold. Level-3 calls are tiled.
    pub fn is_too_large(&self) -> bool {
        let arrays = self.routine.args().filter_map(|arg| arg.array());
        let mut inputs = arrays.filter(|it| !matches!(it.access, Access::Out | Access::Scratch));
        let overflows = |rows: u64, cols| rows.saturating_mul(cols) >= i32::MAX as u64;
        let short = self.m.min(self.n);
        !self.routine.is_level3()
            && (inputs.any(|it| overflows((it.rows)(self), (it.cols)(self)))
                || (self.routine.has_svd() && overflows(short.saturating_mul(2), short)))
    }

    /// Whether one of the routine's sizes is zero.
    pub fn is_empty(&self) -> bool {
        self.routine
            .args()
            .any(|arg| matches!(arg.kind, Kind::Size(size) if self.size(size) == 0))
    }

    /// Whether the call computes a full set of eigenvectors or singular vectors.
    pub fn vectors(&self) -> bool {
        (self.routine.family.row().vectors)(self)
    }

    /// Real floating-point operations.
    pub fn ops(&self) -> f64 {
        let real = (self.routine.family.row().ops)(self).max(0.0);
        if self.routine.precision.is_complex() {
            4.0 * real
        } else {
            real
        }
    }

    /// Bytes that offloading moves, up and down together, taking `beta` to be zero.
    pub fn bytes(&self) -> f64 {
        let vectors_replace_a = self.flag("jobz") == b'V' && self.flag("range") == 0;
        self.sum_over_arrays(|access, stored, whole| match access {
            Access::In | Access::Out | Access::Update => stored,
            Access::InOut => 2.0 * stored,
            Access::Consumed if vectors_replace_a => stored + whole,
            Access::Consumed => stored,
            Access::Scratch => 0.0,
        })
    }

    /// The part of [`Shape::bytes`] that is for the `chosen` ones of [`Shape::OPERANDS`].
    pub fn operand_bytes(&self, chosen: [bool; 2]) -> f64 {
        let names = Self::OPERANDS.into_iter().zip(chosen).filter(|&(_, it)| it);
        let entries = names
            .filter_map(|(name, _)| self.routine.operand(name))
            .map(|array| {
                let whole = (array.rows)(self) as f64 * (array.cols)(self) as f64;
                if array.triangle { whole / 2.0 } else { whole }
            });
        entries.sum::<f64>() * self.routine.precision.bytes() as f64
    }

    /// Bytes that the operands and results take together.
    pub fn footprint(&self) -> f64 {
        self.sum_over_arrays(|access, _, whole| {
            if access == Access::Scratch {
                0.0
            } else {
                whole
            }
        })
    }

    /// Bytes of device memory that a LAPACK call holds at its peak. Single products are tiled instead.
    pub fn device_bytes(&self) -> f64 {
        (self.routine.family.row().device_bytes)(self)
    }

    /// Adds up `each(access, bytes referenced, bytes of the whole array)`.
    fn sum_over_arrays(&self, each: impl Fn(Access, f64, f64) -> f64) -> f64 {
        let arrays = self.routine.args().filter_map(|arg| arg.array());
        arrays
            .filter(|array| array.access != Access::Scratch)
            .map(|array| {
                let entry = self.routine.precision.bytes_of(array.element, false) as f64;
                let whole = (array.rows)(self) as f64
                    * (array.cols)(self) as f64
                    * entry
                    * self.batch.max(1) as f64;
                each(
                    array.access,
                    if array.triangle { whole / 2.0 } else { whole },
                    whole,
                )
            })
            .sum()
    }
}
