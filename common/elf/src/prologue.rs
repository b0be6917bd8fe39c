//! Where a jump can go at the start of a function, and how to run what it displaces from elsewhere.
//!
//! The jump follows the first instruction, which is where the tracer's probe goes. So that instruction
//! must leave the arguments as they were, and be one that can be undone or else run twice.

use iced_x86::{ConstantOffsets, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::exits;
use crate::file::{Elf, Symbol};

/// The length of the jump.
pub const JUMP_BYTES: usize = 5;
/// `endbr64`, and three of the longest instructions.
const MOST_BYTES: u64 = 64;
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

/// The start of a function. Addresses are those of its file.
pub struct Prologue {
    /// Where the jump goes.
    pub jump_at: u64,
    /// How much stack the function has taken by then.
    pub stack_bytes: u32,
    /// The first instruction, if that stays, and those that the jump displaces.
    instructions: Vec<(Instruction, ConstantOffsets)>,
    address: u64,
    code: Vec<u8>,
}

impl Prologue {
    /// That of a function, if it is known to be safe. Unless it `is_probed`, the jump may come first.
    pub fn of(elf: &Elf, function: Symbol, is_probed: bool) -> Option<Self> {
        (function.size > JUMP_BYTES as u64).then_some(())?;
        let code = elf.code(function.address, function.size.min(MOST_BYTES))?;
        Self::decode(code, function.address, is_probed, || {
            let code = elf.code(function.address, function.size.min(MAX_FUNCTION_BYTES))?;
            exits::body(&code, function.address)
        })
    }

    fn decode(
        code: Vec<u8>,
        address: u64,
        is_probed: bool,
        body: impl FnOnce() -> Option<exits::Body>,
    ) -> Option<Self> {
        let mut decoder = Decoder::with_ip(64, &code, address, DecoderOptions::NONE);
        let mut next = std::iter::from_fn(|| {
            let instruction = Some(decoder.decode()).filter(|it| !it.is_invalid())?;
            Some((instruction, decoder.get_constant_offsets(&instruction)))
        });
        let first = next.find(|it| it.0.mnemonic() != Mnemonic::Endbr64)?;
        let (jump_at, stack_bytes) = match is_probed {
            true => (first.0.next_ip(), stack_taken_by(&first.0)?),
            false => (first.0.ip(), 0),
        };
        let (mut instructions, end) = (vec![first], jump_at.checked_add(JUMP_BYTES as u64)?);
        while instructions.last()?.0.next_ip() < end {
            instructions.push(next.next()?);
        }
        let is_movable = |(it, _): &(Instruction, _)| match it.mnemonic() {
            // A probe may be on a `ret`, and a call returns to what follows it.
            Mnemonic::Ret | Mnemonic::Int3 => false,
            _ if it.memory_base() == Register::EIP => false,
            Mnemonic::Call => it.op0_kind() == OpKind::NearBranch64 && it.next_ip() >= end,
            _ => {
                it.op0_kind() != OpKind::NearBranch64
                    || it.is_jmp_short_or_near()
                    || it.is_jcc_short_or_near()
            }
        };
        instructions.iter().all(is_movable).then_some(())?;
        // No branch leads to before a `push` of the prologue, which would then run twice. Most functions
        // show that at once, and need not be read whole.
        let (last, _) = *instructions.last()?;
        let rest = std::iter::once(last).chain(next.map(|it| it.0));
        let is_straight = |it: &Instruction| {
            it.op0_kind() != OpKind::NearBranch64
                && !matches!(
                    it.mnemonic(),
                    Mnemonic::Ret | Mnemonic::Jmp | Mnemonic::Call
                )
        };
        let is_before_push = instructions.iter().all(|it| is_straight(&it.0))
            && rest
                .take_while(is_straight)
                .any(|it| it.mnemonic() == Mnemonic::Push && is_callee_saved(it.op0_register()));
        (is_before_push || body()?.first_target.is_none_or(|target| target >= end)).then_some(())?;
        Some(Self {
            jump_at,
            stack_bytes,
            instructions,
            address,
            code,
        })
    }

    /// The bytes from the jump's place to the end of what it displaces.
    pub fn displaced(&self) -> &[u8] {
        &self.code[(self.jump_at - self.address) as usize..(self.end() - self.address) as usize]
    }

    /// Those, and some that follow.
    pub fn rest(&self) -> &[u8] {
        &self.code[(self.jump_at - self.address) as usize..]
    }

    /// Code to run at the address `at` in place of the function's start, where its file is `bias` higher
    /// in memory. Gives `None` if that is too far away.
    pub fn moved(&self, bias: u64, at: u64) -> Option<Vec<u8>> {
        let mut moved = Vec::new();
        let branch = |moved: &mut Vec<u8>, opcode: &[u8], target: u64| {
            moved.extend(opcode);
            moved.extend(displacement(
                at + moved.len() as u64 + 4,
                target.wrapping_add(bias),
            )?);
            Some(())
        };
        for (instruction, offsets) in &self.instructions {
            let bytes =
                &self.code[(instruction.ip() - self.address) as usize..][..instruction.len()];
            let target = instruction.near_branch64();
            if instruction.is_jcc_short_or_near() {
                let condition = bytes[offsets.immediate_offset() - 1] & 0xf;
                branch(&mut moved, &[0x0f, 0x80 | condition], target)?;
            } else if instruction.is_jmp_short_or_near() {
                branch(&mut moved, &[0xe9], target)?;
            } else if instruction.mnemonic() == Mnemonic::Call {
                // push [rip + 5]; jmp. The callee returns into the function, whose frame can be unwound.
                branch(&mut moved, &[0xff, 0x35, 5, 0, 0, 0, 0xe9], target)?;
                moved.extend(instruction.next_ip().wrapping_add(bias).to_le_bytes());
            } else {
                let place = moved.len() + offsets.displacement_offset();
                moved.extend(bytes);
                if instruction.is_ip_rel_memory_operand() {
                    let operand = instruction.ip_rel_memory_address().wrapping_add(bias);
                    let new = displacement(at + moved.len() as u64, operand)?;
                    moved[place..place + 4].copy_from_slice(&new);
                }
            }
        }
        branch(&mut moved, &[0xe9], self.end())?;
        Some(moved)
    }

    fn end(&self) -> u64 {
        self.instructions[self.instructions.len() - 1].0.next_ip()
    }
}

/// What an instruction that ends at `from` holds to refer to `to`, if that is near enough.
pub fn displacement(from: u64, to: u64) -> Option<[u8; 4]> {
    Some(
        i32::try_from(to.wrapping_sub(from).cast_signed())
            .ok()?
            .to_le_bytes(),
    )
}

/// For a first instruction that may run twice once the stack pointer has been put back.
fn stack_taken_by(first: &Instruction) -> Option<u32> {
    use Mnemonic::*;
    let register = first.op0_register();
    let amount = || first.try_immediate(1).ok().map(u64::cast_signed);
    match first.mnemonic() {
        Push if is_callee_saved(register) || is_scratch(register) => Some(8),
        Sub if register == Register::RSP => amount()?.try_into().ok(),
        Add if register == Register::RSP => amount()?.checked_neg()?.try_into().ok(),
        Cmp | Test | Nop | Ucomisd | Ucomiss => Some(0),
        Mov if first.op0_kind() == OpKind::Memory => {
            (first.memory_base() == Register::RSP).then_some(0)
        }
        Mov | Movzx | Movsx | Movsxd | Lea | Xor | Movq | Movd | Movsd | Movss | Movaps
        | Movapd | Movdqa | Pxor | Xorps => is_scratch(register).then_some(0),
        _ => None,
    }
}

/// Whether a register holds nothing of a routine's caller: no argument, and nothing to be kept.
fn is_scratch(register: Register) -> bool {
    use Register::*;
    matches!(register, RAX | EAX | R10 | R10D | R11 | R11D) || (XMM2..=XMM15).contains(&register)
}

fn is_callee_saved(register: Register) -> bool {
    use Register::*;
    matches!(register, RBX | RBP | R12 | R13 | R14 | R15)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn prologue(code: &[u8]) -> Option<Prologue> {
        Prologue::decode(code.to_vec(), 0x1000, true, || exits::body(code, 0x1000))
    }

    #[test]
    fn the_jump_follows_the_first_instruction_and_branches_keep_their_targets() {
        // endbr64; push rbx; test edi, edi; je +7; mov rax, [rip + 0x10]; pop rbx; ret
        let code = [
            0xf3, 0x0f, 0x1e, 0xfa, 0x53, 0x85, 0xff, 0x74, 7, 0x48, 0x8b, 0x05, 0x10, 0, 0, 0,
            0x5b, 0xc3,
        ];
        let found = prologue(&code).unwrap();
        assert_eq!(
            (found.jump_at, found.stack_bytes, found.displaced().len()),
            (0x1005, 8, 11)
        );
        let moved = found.moved(0x10_0000, 0x9000).unwrap();
        let [_, _, je, load, back] = Vec::from_iter(exits::instructions(&moved, 0x9000))[..] else {
            panic!("{moved:x?}")
        };
        assert_eq!(
            (je.mnemonic(), je.near_branch64()),
            (Mnemonic::Je, 0x10_1010)
        );
        assert_eq!(
            (load.ip_rel_memory_address(), back.near_branch64()),
            (0x10_1020, 0x10_1010)
        );
        assert!(found.moved(1 << 40, 0x9000).is_none());
    }

    #[test]
    fn doubtful_starts_are_refused() {
        let loses_an_argument = [0x8b, 0x3f, 0xb8, 0, 0, 0, 0, 0xc3];
        let returns_at_once = [0x53, 0x5b, 0xc3, 0x90, 0x90, 0x90, 0x90];
        let loops_into_the_jump = [0x53, 0x90, 0xff, 0xcf, 0x90, 0x90, 0x75, 0xfa, 0x5b, 0xc3];
        let only_jumps = [0xe9, 0, 1, 0, 0, 0x90, 0x90, 0x90, 0x90, 0x90];
        for code in [
            &loses_an_argument[..],
            &returns_at_once,
            &loops_into_the_jump,
            &only_jumps,
            &[0x53],
        ] {
            assert!(prologue(code).is_none(), "{code:x?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_displaced_lies_in_the_function_and_can_be_moved(rest in prop::collection::vec(any::<u8>(), 0..16)) {
            let code = [&[0x53][..], &rest, &[0x55]].concat();
            if let Some(found) = prologue(&code) {
                prop_assert!(found.displaced().len() >= JUMP_BYTES && code[1..].starts_with(found.displaced()));
                prop_assert!(found.moved(0, 0x1000).is_some());
            }
        }
    }
}
