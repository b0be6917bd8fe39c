//! Reading a call's arguments under the x86-64 System V convention.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use gpu_offload_ebpf::{Frame, Layout};

/// The context of a probe or a sample, both of which begin with a `pt_regs`.
#[derive(Clone, Copy)]
pub struct Registers(*const u64);

impl Registers {
    #[inline(always)]
    pub fn of(ctx: &impl EbpfContext) -> Self {
        Self(ctx.as_ptr().cast())
    }

    #[inline(always)]
    fn word<const INDEX: usize>(self) -> u64 {
        // SAFETY: the indexes below lie within `pt_regs`. The verifier wants each load to have a
        // constant offset, which `volatile` keeps the compiler from merging.
        unsafe { self.0.add(INDEX).read_volatile() }
    }

    #[inline(always)]
    pub fn ip(self) -> u64 {
        self.word::<16>()
    }

    #[inline(always)]
    pub fn sp(self) -> u64 {
        self.word::<19>()
    }

    /// rdi, rsi, rdx, rcx, r8 and r9.
    #[inline(always)]
    fn arguments(self) -> [u64; 6] {
        [
            self.word::<14>(),
            self.word::<13>(),
            self.word::<12>(),
            self.word::<11>(),
            self.word::<9>(),
            self.word::<8>(),
        ]
    }
}

/// Reads `len` bytes of the process into the low end of `word`, and gives 0 if it could. This never
/// waits for a page.
#[inline(always)]
fn read_into(word: &mut u64, address: u64, len: u32) -> u64 {
    *word = 0;
    // SAFETY: the helper checks the address, and `len` is at most 8.
    unsafe { bpf_probe_read_user((word as *mut u64).cast(), len, address as *const _) as u64 }
}

/// A word of the process's memory, or 0.
#[inline(always)]
pub fn user_word(address: u64) -> u64 {
    let mut word = 0;
    read_into(&mut word, address, 8);
    word
}

/// Keeps the arguments that the layout names. `frame.sp` must be set.
#[inline(always)]
pub fn gather(frame: &mut Frame, layout: &Layout, registers: Registers) {
    let in_registers = registers.arguments();
    for (arg, &place) in frame.args.iter_mut().zip(&layout.places) {
        match in_registers.get(usize::from(place)) {
            Some(&word) => *arg = word,
            None if place == Layout::ABSENT => *arg = 0,
            // The seventh follows the return address.
            None => drop(read_into(arg, frame.sp + 8 * (u64::from(place) - 5), 8)),
        }
    }
}

/// Fills in the flags and sizes, and sets the frame's state.
#[inline(never)]
pub fn decode(frame: &mut Frame, layout: &Layout) {
    // Results go straight to the frame, whose values the verifier does not track: it would explore
    // every combination of results that were kept in registers.
    frame.state = Frame::READ;
    for index in 0..Layout::OPERANDS {
        let mut value = frame.args[index];
        if layout.by_address >> index & 1 != 0 {
            let address = value;
            let len = match index {
                ..Layout::SIZES => 1,
                _ if layout.wide != 0 => 8,
                _ => 4,
            };
            if read_into(&mut value, address, len) != 0 {
                frame.state = Frame::UNREAD;
                return;
            }
        }
        if layout.wide == 0 {
            value = value as i32 as u64;
        }
        match index {
            ..Layout::SIZES => frame.key.flags[index] = value as u8,
            Layout::SIZES..Layout::WORK => frame.key.sizes[index - Layout::SIZES] = value,
            Layout::GROUPS if value as i64 > 1 => frame.key.flags[3] = Layout::SEVERAL_GROUPS,
            _ if value as i64 == -1 => {
                frame.state = Frame::SILENT;
                return;
            }
            _ => {}
        }
    }
}
