//! From the words that a caller passed to a [`Call`].

use gpu_offload_common::table::{Kind, Size};
use gpu_offload_common::{Family, Routine, Shape};

use crate::Call;

const ROW_MAJOR: i32 = 101;
pub(crate) const COLUMN_MAJOR: i32 = 102;

/// Why arguments make no [`Call`]. Either way they go to the program's own library untouched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is a workspace query.
    Query,
    /// LAPACK rejects an argument.
    Invalid,
}

impl Call {
    /// Decodes the Fortran form. `words` has at least the routine's arguments.
    ///
    /// # Safety
    /// `words` are the arguments of a call of `routine` that is under way, with 64-bit integers if
    /// `wide`, and the result is not used after that call has returned.
    pub unsafe fn from_fortran(
        routine: Routine,
        wide: bool,
        words: &[usize],
    ) -> Result<Self, Refusal> {
        let mut call = Self::blank(Shape::new(routine, &[], 0, 0, 0), wide);
        let (mut flags, mut query) = (0, false);
        if let Some(place) = routine.position("group_count") {
            // SAFETY: the table says that this argument is one of the library's integers.
            call.set_groups(unsafe { read_int(words.get(place).copied().unwrap_or(0), wide) }?)?;
        }
        for (index, arg) in routine.args().enumerate() {
            let address = *words.get(index).ok_or(Refusal::Invalid)? as *mut u8;
            // SAFETY: it is called where the table says that this is one of the library's integers.
            let int = || unsafe { read_int(address as usize, wide) };
            // Options come before the bounds that they make the routine read.
            let unread = match arg.name {
                "il" | "iu" => call.shape.flag("range") != b'I',
                "vl" | "vu" => call.shape.flag("range") != b'V',
                _ => false,
            };
            match arg.kind {
                Kind::Int(_) | Kind::Scalar(_) if unread => {}
                Kind::Flag(_) | Kind::Scalar(_) if address.is_null() => {
                    return Err(Refusal::Invalid);
                }
                Kind::Flag(_) => {
                    // SAFETY: the table says that this argument is a character.
                    call.shape.flags[flags] = unsafe { *address }.to_ascii_uppercase();
                    flags += 1;
                }
                Kind::Size(size) => call.set_size(size, int()?)?,
                Kind::Int(_) | Kind::LeadingDim | Kind::Increment | Kind::BatchStride => {
                    call.values[index].int = int()?
                }
                Kind::WorkLen => {
                    call.values[index].int = int()?;
                    query |= call.values[index].int == -1;
                }
                Kind::Scalar(element) => {
                    // SAFETY: the table says that this argument is a number of that type.
                    call.values[index].number = unsafe { call.number_type(element).read(address) }
                }
                _ => call.values[index].address = address,
            }
        }
        call.locate_members();
        if query {
            Err(Refusal::Query)
        } else {
            call.checked()
        }
    }

    /// Decodes the CBLAS form. `words` has at least its integer and pointer arguments, the storage
    /// order first, and `floats` the low halves of the first two vector registers.
    ///
    /// # Safety
    /// As for [`Call::from_fortran`].
    pub unsafe fn from_cblas(
        routine: Routine,
        wide: bool,
        words: &[usize],
        floats: [u64; 2],
    ) -> Result<Self, Refusal> {
        let mut call = Self::blank(Shape::new(routine, &[], 0, 0, 0), wide);
        let by_value = |word: usize| {
            if wide {
                word as i64
            } else {
                i64::from(word as i32)
            }
        };
        if let Some(place) = routine.position("group_count") {
            call.set_groups(by_value(words.get(place + 1).copied().unwrap_or(0)))?;
        }
        let (mut words, mut floats, mut flags) = (words.iter().copied(), floats.into_iter(), 0);
        let mut word = || words.next().ok_or(Refusal::Invalid);
        let int = |word, wide| match routine.lists_members() {
            // SAFETY: with groups, each integer and enumeration is the first of an array of them.
            true => unsafe { read_int(word, wide) },
            false => Ok(by_value(word)),
        };
        let order = word()? as i32;
        for (index, arg) in routine.args().enumerate() {
            match arg.kind {
                Kind::Flag(_) => {
                    call.shape.flags[flags] = cblas_flag(arg.name, int(word()?, false)? as i32)
                        .ok_or(Refusal::Invalid)?;
                    flags += 1;
                }
                Kind::Size(size) => call.set_size(size, int(word()?, wide)?)?,
                Kind::LeadingDim | Kind::Increment | Kind::BatchStride => {
                    call.values[index].int = int(word()?, wide)?
                }
                Kind::Scalar(element) => {
                    call.values[index].number = match call.number_type(element) {
                        real if routine.cblas_passes_by_value(arg) => {
                            real.decode(&floats.next().ok_or(Refusal::Invalid)?.to_le_bytes())
                        }
                        number => match word()? {
                            0 => return Err(Refusal::Invalid),
                            // SAFETY: the table says that this is the address of such a number.
                            address => unsafe { number.read(address as *const u8) },
                        },
                    }
                }
                _ => call.values[index].address = word()? as *mut u8,
            }
        }
        call.locate_members();
        match order {
            _ if !call.shape.is_valid() => Err(Refusal::Invalid),
            COLUMN_MAJOR => call.checked(),
            ROW_MAJOR => call.transposed().checked(),
            _ => Err(Refusal::Invalid),
        }
    }

    fn set_size(&mut self, size: Size, value: i64) -> Result<(), Refusal> {
        *match size {
            Size::M => &mut self.shape.m,
            Size::N => &mut self.shape.n,
            Size::K => &mut self.shape.k,
            Size::Batch => &mut self.shape.batch,
        } = value.try_into().map_err(|_| Refusal::Invalid)?;
        Ok(())
    }

    /// Without a group, a batch's other arguments may point to nothing.
    fn set_groups(&mut self, count: i64) -> Result<(), Refusal> {
        self.shape.note_groups(count as u64);
        if count > 0 {
            Ok(())
        } else {
            Err(Refusal::Invalid)
        }
    }

    fn checked(self) -> Result<Self, Refusal> {
        if self.is_valid() {
            Ok(self)
        } else {
            Err(Refusal::Invalid)
        }
    }

    /// The column-major call that computes the transpose of this call's result from the transposes
    /// of its operands, which is what row-major arrays are when read by columns.
    fn transposed(mut self) -> Self {
        let family = if self.shape.routine.is_batch() {
            Family::Gemm
        } else {
            self.shape.routine.family
        };
        let toggle = |flag: &mut u8, one, other| *flag = if *flag == one { other } else { one };
        let is_hermitian = family == Family::Symv || self.shape.flag("trans") == b'C';
        let routine = self.shape.routine;
        self.is_conjugate = routine.is_level2() && routine.precision.is_complex() && is_hermitian;
        let [first, second, third, _] = &mut self.shape.flags;
        match family {
            Family::Gemv => toggle(first, b'N', b'T'),
            Family::Symv => toggle(first, b'L', b'U'),
            Family::Trmv | Family::Trsv => {
                toggle(first, b'L', b'U');
                toggle(second, b'N', b'T');
            }
            Family::Gemm => std::mem::swap(first, second),
            Family::Gemmt => {
                toggle(first, b'L', b'U');
                std::mem::swap(second, third);
            }
            Family::Syrk | Family::Syr2k | Family::Herk | Family::Her2k => {
                toggle(first, b'L', b'U');
                toggle(
                    second,
                    b'N',
                    if matches!(family, Family::Syrk | Family::Syr2k) {
                        b'T'
                    } else {
                        b'C'
                    },
                );
            }
            _ => {
                toggle(first, b'L', b'R');
                toggle(second, b'L', b'U');
            }
        }
        if self.has("m") {
            std::mem::swap(&mut self.shape.m, &mut self.shape.n);
        }
        if matches!(family, Family::Gemm | Family::Gemmt) {
            let (a, b) = (self.find("a").0, self.find("b").0);
            self.values.swap(a, b);
            self.values.swap(a + 1, b + 1);
            self.has_operands_exchanged = true;
        }
        if family == Family::Her2k {
            self.values[self.find("alpha").0].number = self.scalar("alpha").conj();
        }
        self
    }
}

/// # Safety
/// `address` is null, or points to an integer of that width.
unsafe fn read_int(address: usize, wide: bool) -> Result<i64, Refusal> {
    // SAFETY: the caller's promise.
    unsafe {
        match (address, wide) {
            (0, _) => Err(Refusal::Invalid),
            (_, true) => Ok((address as *const i64).read_unaligned()),
            (_, false) => Ok((address as *const i32).read_unaligned().into()),
        }
    }
}

/// Letters are shared between enumerations, so a value must also belong to the right one.
fn cblas_flag(name: &str, value: i32) -> Option<u8> {
    let tens = match name {
        "uplo" => 12,
        "diag" => 13,
        "side" => 14,
        _ => 11,
    };
    Shape::cblas_letter(value).filter(|_| value / 10 == tens)
}

/// The value that stands for the valid `letter` of the option `name`.
pub(crate) fn cblas_value(name: &str, letter: u8) -> i32 {
    let found = (111..=142).find(|&value| cblas_flag(name, value) == Some(letter));
    found.unwrap_or_else(|| panic!("{name} has no such letter"))
}
