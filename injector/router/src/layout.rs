//! Reading a call's arguments where the caller left them.

use gpu_offload_call::{Call, Refusal};
use gpu_offload_common::symbol::{Form, Symbol};
use gpu_offload_common::table::{Kind, MAX_ARGS, MAX_FLAGS};
use gpu_offload_common::{Routine, Shape};

/// How many integer and pointer arguments travel in registers.
const IN_REGISTERS: usize = 6;

/// The arguments of a call that is under way.
pub struct Arguments<'a> {
    registers: &'a [usize; IN_REGISTERS],
    floats: [u64; 2],
    stack: *const usize,
}

impl<'a> Arguments<'a> {
    /// `stack` points to the first argument on the stack.
    pub fn new(
        registers: &'a [usize; IN_REGISTERS],
        floats: [u64; 2],
        stack: *const usize,
    ) -> Self {
        Self {
            registers,
            floats,
            stack,
        }
    }

    /// # Safety
    /// The call has that many arguments.
    pub unsafe fn word(&self, position: usize) -> usize {
        match position.checked_sub(IN_REGISTERS) {
            None => self.registers[position],
            // SAFETY: the caller's promise.
            Some(slot) => unsafe { *self.stack.add(slot) },
        }
    }

    /// The low half of an integer.
    ///
    /// # Safety
    /// The call has that argument, which is an integer or, if `by_address`, points to one.
    #[inline]
    unsafe fn integer(&self, position: u8, by_address: bool) -> u32 {
        // SAFETY: the caller's promise.
        unsafe {
            let word = self.word(position.into());
            if by_address {
                (word as *const u32).read_unaligned()
            } else {
                word as u32
            }
        }
    }
}

/// Where one function has its options and sizes.
pub struct Layout {
    /// The routine.
    pub routine: Routine,
    form: Form,
    flags: [Option<u8>; MAX_FLAGS],
    sizes: [Option<u8>; 4],
    groups: Option<u8>,
    /// Integer and pointer arguments, without hidden string lengths.
    words: usize,
}

impl Layout {
    /// The layout of a symbol.
    pub fn of(
        Symbol {
            routine, spelling, ..
        }: Symbol,
    ) -> Self {
        let (mut flags, mut sizes, mut groups, mut words) = ([None; MAX_FLAGS], [None; 4], None, 0);
        let mut free_flags = flags.iter_mut();
        for (arg, place) in routine.words(spelling.form) {
            match arg.kind {
                Kind::Flag(_) => free_flags
                    .next()
                    .into_iter()
                    .for_each(|flag| *flag = Some(place)),
                Kind::Size(size) => sizes[size as usize] = Some(place),
                Kind::Groups => groups = Some(place),
                _ => {}
            }
            words = place + 1;
        }
        Self {
            routine,
            form: spelling.form,
            flags,
            sizes,
            groups,
            words: words.into(),
        }
    }

    /// How many words the caller may have put on the stack, hidden string lengths included.
    pub fn stack_words(&self) -> usize {
        let lengths = self
            .flags
            .iter()
            .flatten()
            .filter(|_| self.form == Form::Fortran);
        (self.words + lengths.count()).saturating_sub(IN_REGISTERS)
    }

    /// The call's shape, unchecked. Only the low half of a 64-bit size is read, so that the width
    /// need not be known.
    ///
    /// # Safety
    /// `arguments` are those of a call of the function.
    #[inline]
    pub unsafe fn shape(&self, arguments: &Arguments) -> Shape {
        let mut shape = Shape::new(self.routine, &[], 0, 0, 0);
        // SAFETY: the caller's promise.
        let groups = unsafe { self.group_count(arguments) };
        if groups < 1 {
            return shape;
        }
        let by_address = self.form == Form::Fortran || self.groups.is_some();
        // SAFETY: the argument is a size or an enumeration, or the address of one.
        let read = |place| unsafe { arguments.integer(place, by_address) };
        for (flag, position) in shape
            .flags
            .iter_mut()
            .zip(self.flags.iter().map_while(|&at| at))
        {
            *flag = match self.form {
                // SAFETY: the argument is the address of a letter.
                Form::Fortran => unsafe { (arguments.word(position.into()) as *const u8).as_ref() }
                    .map(u8::to_ascii_uppercase),
                Form::Cblas => Shape::cblas_letter(read(position) as i32),
            }
            .unwrap_or(0);
        }
        [shape.m, shape.n, shape.k, shape.batch] =
            self.sizes.map(|position| position.map_or(0, read).into());
        shape.note_groups(groups as u64);
        shape
    }

    /// The whole call, checked, or of a batch its first group. Its integers have 64 bits if `wide`.
    ///
    /// # Safety
    /// `arguments` are those of a call of the function, which is under way.
    pub unsafe fn decode(&self, arguments: &Arguments, wide: bool) -> Result<Call, Refusal> {
        // SAFETY: the caller's promise.
        unsafe { self.decode_words(&self.words(arguments), arguments, wide) }
    }

    unsafe fn words(&self, arguments: &Arguments) -> [usize; MAX_ARGS] {
        std::array::from_fn(|place| {
            if place < self.words {
                // SAFETY: the caller's promise.
                unsafe { arguments.word(place) }
            } else {
                0
            }
        })
    }

    unsafe fn decode_words(
        &self,
        words: &[usize],
        arguments: &Arguments,
        wide: bool,
    ) -> Result<Call, Refusal> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.form {
                Form::Fortran => Call::from_fortran(self.routine, wide, words),
                Form::Cblas => Call::from_cblas(self.routine, wide, words, arguments.floats),
            }
        }
    }

    /// One, for a routine that has no groups.
    #[inline]
    unsafe fn group_count(&self, arguments: &Arguments) -> i32 {
        // SAFETY: the argument is that count, or in the Fortran form its address.
        let read = |place| unsafe { arguments.integer(place, self.form == Form::Fortran) };
        self.groups.map_or(1, read) as i32
    }
}
