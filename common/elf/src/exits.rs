//! Finding where a function is entered and left, by disassembling it.
//!
//! A breakpoint in the middle of an instruction would corrupt the program, so a function is refused
//! unless every byte of it decodes and every branch within it lands on an instruction.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

use crate::file::{Elf, Symbol};

/// Where a jump out of a function leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// To this address.
    Address(u64),
    /// To the address that is stored at this one.
    Slot(u64),
}

/// What a function's code shows.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Body {
    /// The first instruction that does anything. The kernel emulates a `push`, where it would have
    /// to single-step the `endbr64` before it.
    pub entry: u64,
    /// Its `ret` instructions.
    pub returns: Vec<u64>,
    /// The earliest place in it that a branch leads to.
    pub first_target: Option<u64>,
    /// Tail calls, and jumps to parts that the compiler has moved away.
    pub jumps: Vec<Target>,
}

pub(crate) fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

fn target(instruction: &Instruction) -> Option<Target> {
    match (instruction.mnemonic(), instruction.op0_kind()) {
        (Mnemonic::Call, _) => None,
        (_, OpKind::NearBranch64) => Some(Target::Address(instruction.near_branch64())),
        (Mnemonic::Jmp, OpKind::Memory) if instruction.is_ip_rel_memory_operand() => {
            Some(Target::Slot(instruction.ip_rel_memory_address()))
        }
        _ => None,
    }
}

/// Disassembles the function whose bytes are `code`.
pub fn body(code: &[u8], address: u64) -> Option<Body> {
    let range = address..address.checked_add(code.len() as u64)?;
    let mut body = Body::default();
    let (mut starts, mut branches) = (Vec::new(), Vec::new());
    let mut entry = None;
    for instruction in instructions(code, address) {
        starts.push(instruction.ip());
        match instruction.mnemonic() {
            Mnemonic::INVALID => return None,
            Mnemonic::Endbr64 => continue,
            Mnemonic::Ret => body.returns.push(instruction.ip()),
            _ => {}
        }
        entry.get_or_insert(instruction.ip());
        match target(&instruction) {
            Some(Target::Address(to)) if range.contains(&to) => branches.push(to),
            Some(to) if !body.jumps.contains(&to) && body.jumps.len() < 64 => body.jumps.push(to),
            _ => {}
        }
    }
    (body.entry, body.first_target) = (entry?, branches.iter().copied().min());
    // A loop back to the entry would count as a call.
    let sound = |to: &u64| *to > body.entry && starts.binary_search(to).is_ok();
    branches.iter().all(sound).then_some(body)
}

/// The slot that a stub of the procedure linkage table jumps through.
pub fn stub_slot(code: &[u8], address: u64) -> Option<u64> {
    match target(&instructions(code, address).find(|i| i.mnemonic() != Mnemonic::Endbr64)?)? {
        Target::Slot(slot) => Some(slot),
        Target::Address(_) => None,
    }
}

/// The address of one of a function's `ret` instructions. A call that is made elsewhere returns by it,
/// so that a tracer sees its end.
pub fn plain_return(elf: &Elf, function: Symbol) -> Option<u64> {
    const RET: u8 = 0xc3;
    let code = elf.code(function.address, function.size.min(1 << 20))?;
    let is_plain = |at: &u64| code[(at - function.address) as usize] == RET;
    body(&code, function.address)?
        .returns
        .into_iter()
        .find(is_plain)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn returns_and_tail_calls_are_found_and_operands_are_not() {
        #[rustfmt::skip]
        let code = [
            0xf3, 0x0f, 0x1e, 0xfa,       // endbr64
            0xb8, 0xc3, 0xc3, 0xc3, 0xc3, // mov eax, 0xc3c3c3c3
            0x74, 0x01,                   // je +1
            0xc3,                         // ret
            0xe8, 0, 1, 0, 0,             // call
            0x75, 0x70,                   // jne, out of the function
            0xff, 0x25, 0, 0, 0, 0,       // jmp [rip]
        ];
        let jumps = vec![Target::Address(0x1083), Target::Slot(0x1019)];
        assert_eq!(
            body(&code, 0x1000),
            Some(Body {
                entry: 0x1004,
                returns: vec![0x100b],
                first_target: Some(0x100c),
                jumps
            })
        );
    }

    #[test]
    fn doubtful_code_is_refused() {
        let into_an_operand = [0xeb, 0x01, 0xb8, 0xc3, 0, 0, 0, 0xc3];
        let cut_short = [0x55, 0xb8, 0xc3];
        let loop_to_entry = [0x90, 0x75, 0xfd, 0xc3];
        for code in [&into_an_operand[..], &cut_short, &loop_to_entry, &[]] {
            assert_eq!(body(code, 0x1000), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_found_lies_in_the_function(code in prop::collection::vec(any::<u8>(), 0..12), address: u64) {
            if let Some(body) = body(&code, address) {
                for at in body.returns.into_iter().chain([body.entry]) {
                    prop_assert!(at - address < code.len() as u64);
                }
            }
        }
    }
}
