//! The machine code that a redirected routine jumps to.
//!
//! A stub puts the stack back as it was at the routine's entry, and looks at the call's sizes. A call
//! that is plainly small goes on in a copy of the routine's first instructions, and any other to the
//! trampoline, with its site pushed. Every register is left as it was: a compiler that has seen a
//! routine's code may keep values in those that it does not use.

use std::sync::atomic::AtomicUsize;

use gpu_offload_common::FlopBound;
use gpu_offload_common::symbol::{Form, Symbol};
use gpu_offload_common::table::{Kind, Size};
use gpu_offload_elf::{JUMP_BYTES, Prologue, displacement};

/// No stub is longer.
pub const STUB_BYTES: usize = 320;

/// The conditions of jumps, as their second byte.
const OVERFLOW: u8 = 0x80;
const BELOW: u8 = 0x82;
const NOT_BELOW: u8 = 0x83;

/// Which calls go to the trampoline.
pub enum Filter {
    /// All.
    All,
    /// Those of a routine whose [`FlopBound`] is at least the word at this address.
    Work(Symbol, usize),
    /// Those of a `copy` of so many entries, from a caller whose first address and length are given.
    Copy(i32, &'static [AtomicUsize; 2]),
}

/// A routine's stub.
pub struct Stub {
    /// Its machine code.
    pub code: Vec<u8>,
    /// Where the routine goes on in that.
    pub resume: usize,
    /// What leads there from the routine.
    pub jump: [u8; JUMP_BYTES],
}

#[derive(Default)]
struct Assembler {
    code: Vec<u8>,
    /// Where the jumps to the trampoline's side end.
    jumps: Vec<usize>,
}

impl Stub {
    /// One for the address `at`, if that is near enough to the routine, whose file is `bias` higher in memory.
    pub fn new(
        prologue: &Prologue,
        bias: usize,
        at: usize,
        filter: &Filter,
        [site, trampoline]: [usize; 2],
    ) -> Option<Self> {
        let mut it = Assembler::default();
        let taken = prologue.stack_bytes.to_le_bytes();
        it.emit(&[0x48, 0x8d, 0xa4, 0x24], &taken); // lea rsp, [rsp + taken]
        it.emit(&[0x48, 0x89, 0x44, 0x24, 0xf8], &[]); // mov [rsp - 8], rax
        it.emit(&[0x4c, 0x89, 0x5c, 0x24, 0xf0], &[]); // mov [rsp - 16], r11
        it.filter(filter)?;
        it.restore();
        let resume = at + it.code.len();
        it.emit(&prologue.moved(bias as u64, resume as u64)?, &[]);
        for end in std::mem::take(&mut it.jumps) {
            let distance = (it.code.len() - end) as u32;
            it.code[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        it.restore();
        it.emit(&[0xff, 0x35, 6, 0, 0, 0], &[0xff, 0x25, 8, 0, 0, 0]); // push [site]; jmp [trampoline]
        it.emit(&site.to_le_bytes(), &trampoline.to_le_bytes());
        let after_jump = prologue.jump_at + (JUMP_BYTES as u64).wrapping_add(bias as u64);
        let [a, b, c, d] = displacement(after_jump, at as u64)?;
        (it.code.len() <= STUB_BYTES).then_some(Self {
            jump: [0xe9, a, b, c, d],
            code: it.code,
            resume,
        })
    }
}

impl Assembler {
    fn emit(&mut self, start: &[u8], rest: &[u8]) {
        self.code.extend(start.iter().chain(rest));
    }

    /// Takes rax and r11 back.
    fn restore(&mut self) {
        self.emit(
            &[0x48, 0x8b, 0x44, 0x24, 0xf8],
            &[0x4c, 0x8b, 0x5c, 0x24, 0xf0],
        );
    }

    fn leave_by(&mut self, opcode: &[u8]) {
        self.emit(opcode, &[0; 4]);
        self.jumps.push(self.code.len());
    }

    fn filter(&mut self, filter: &Filter) -> Option<()> {
        match *filter {
            Filter::All => self.leave_by(&[0xe9]),
            Filter::Work(symbol, least) => {
                let FlopBound {
                    outer,
                    inner,
                    factor,
                } = FlopBound::of(symbol.routine);
                self.emit(&[0xb8], &u32::from(inner.is_none()).to_le_bytes()); // mov eax, 0 or 1
                for size in inner.into_iter().flatten() {
                    self.load(symbol, size)?;
                    self.emit(&[0x4c, 0x01, 0xd8], &[]); // add rax, r11
                }
                self.emit(&[0x48, 0x69, 0xc0], &(factor as u32).to_le_bytes()); // imul rax, rax, factor
                for size in outer {
                    self.load(symbol, size)?;
                    self.emit(&[0x49, 0x0f, 0xaf, 0xc3], &[]); // imul rax, r11
                    self.leave_by(&[0x0f, OVERFLOW]);
                }
                self.emit(&[0x49, 0xbb], &least.to_le_bytes()); // mov r11, least
                self.emit(&[0x49, 0x3b, 0x03], &[]); // cmp rax, [r11]
                self.leave_by(&[0x0f, NOT_BELOW]);
            }
            Filter::Copy(least, caller) => {
                self.emit(&[0x81, 0x3f], &least.to_le_bytes()); // cmp dword [rdi], least
                self.emit(&[0x7c, 27], &[0x48, 0x8b, 0x04, 0x24]); // jl past the rest; mov rax, [rsp]
                self.emit(&[0x49, 0xbb], &caller.as_ptr().addr().to_le_bytes()); // mov r11, caller
                self.emit(&[0x49, 0x2b, 0x03], &[0x49, 0x3b, 0x43, 8]); // sub rax, [r11]; cmp rax, [r11 + 8]
                self.leave_by(&[0x0f, BELOW]);
            }
        }
        Some(())
    }

    /// Loads the low half of one of a call's sizes into r11.
    fn load(&mut self, symbol: Symbol, size: Size) -> Option<()> {
        /// `mov r11` from rdi, rsi, rdx, rcx, r8 and r9.
        const FROM_REGISTERS: [[u8; 3]; 6] = [
            [0x49, 0x89, 0xfb],
            [0x49, 0x89, 0xf3],
            [0x49, 0x89, 0xd3],
            [0x49, 0x89, 0xcb],
            [0x4d, 0x89, 0xc3],
            [0x4d, 0x89, 0xcb],
        ];
        let mut words = symbol.routine.words(symbol.spelling.form);
        let (_, position) =
            words.find(|(arg, _)| matches!(arg.kind, Kind::Size(it) if it == size))?;
        match FROM_REGISTERS.get(usize::from(position)) {
            Some(instruction) => self.emit(instruction, &[]),
            None => self.emit(&[0x4c, 0x8b, 0x5c, 0x24], &[8 * (position - 5)]), // mov r11, [rsp + slot]
        }
        match symbol.spelling.form {
            Form::Fortran => self.emit(&[0x45, 0x8b, 0x1b], &[]), // mov r11d, [r11]
            Form::Cblas => self.emit(&[0x45, 0x89, 0xdb], &[]),   // mov r11d, r11d
        }
        Some(())
    }
}
