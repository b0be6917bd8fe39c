//! Offsets of members in the running kernel's structures, from its BTF.
//!
//! Rust cannot emit the relocations that C programs use for this, and aya keeps the members of the
//! types that it has parsed to itself. The format is in the kernel's `Documentation/bpf/btf.rst`.

const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;

pub struct Btf<'a> {
    /// Each type's record, from its start to the end of all records. Type 1 is the first.
    records: Vec<&'a [u8]>,
    strings: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

/// A record's kind and its number of members.
fn kind_and_length(record: &[u8]) -> Option<(u32, usize)> {
    word(record, 1).map(|info| (info >> 24 & 0x1f, info as usize & 0xffff))
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let body = bytes
            .get(word(bytes, 1)? as usize..)
            .filter(|_| word(bytes, 0).is_some_and(|w| w & 0xffff == MAGIC))?;
        let section = |at| {
            body.get(word(bytes, at)? as usize..)?
                .get(..word(bytes, at + 1)? as usize)
        };
        let (mut rest, strings) = (section(2)?, section(4)?);
        let mut records = Vec::new();
        while let Some((kind, length)) = kind_and_length(rest) {
            let extra = match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 4,
                3 => 12,
                6 | 13 => 8 * length,
                STRUCT | UNION | 15 | 19 => 12 * length,
                // A newer kind, of unknown size. The structures that matter come early.
                _ => break,
            };
            records.push(rest);
            rest = rest.get(12 + extra..)?;
        }
        Some(Self { records, strings })
    }

    /// The offset in bytes of a member such as `task_struct.se.sum_exec_runtime`.
    pub fn offset(&self, path: &str) -> Option<u64> {
        let mut names = path.split('.');
        let name = names.next()?;
        let is_it = |record: &&[u8]| {
            matches!(kind_and_length(record), Some((STRUCT, _)))
                && self.name(record) == Some(name.as_bytes())
        };
        let record = self.records.iter().copied().find(is_it)?;
        let (bits, _) = names.try_fold((0, record), |(bits, record), name| {
            self.member(record, name, &mut 1000)
                .map(|(more, record)| (bits + more, record))
        })?;
        Some(bits / 8)
    }

    /// Of a record or a member, both of which begin with their name.
    fn name(&self, entry: &[u8]) -> Option<&'a [u8]> {
        self.strings
            .get(word(entry, 0)? as usize..)?
            .split(|&byte| byte == 0)
            .next()
    }

    /// A member's offset in bits and its type, looking inside at most `visits` anonymous members.
    fn member(&self, record: &[u8], name: &str, visits: &mut u32) -> Option<(u64, &'a [u8])> {
        *visits = visits.checked_sub(1)?;
        let (STRUCT | UNION, length) = kind_and_length(record)? else {
            return None;
        };
        let has_bit_fields = word(record, 1)? >> 31 != 0;
        record
            .get(12..)?
            .chunks_exact(12)
            .take(length)
            .find_map(|member| {
                let inner = *self
                    .records
                    .get((word(member, 1)? as usize).checked_sub(1)?)?;
                let bits =
                    u64::from(word(member, 2)? & if has_bit_fields { 0xff_ffff } else { u32::MAX });
                match self.name(member)? {
                    [] => self
                        .member(inner, name, visits)
                        .map(|(more, inner)| (bits + more, inner)),
                    own => (own == name.as_bytes()).then_some((bits, inner)),
                }
            })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `struct s { int a; struct { int a2; int b; }; }`, the anonymous member at byte 8.
    fn example() -> Vec<u8> {
        let strings = b"\0s\0a\0b\0a2\0";
        #[rustfmt::skip]
        let types = [
            0, 1 << 24, 4, 32,
            0, STRUCT << 24 | 2, 8, 7, 1, 0, 5, 1, 32,
            1, STRUCT << 24 | 2, 16, 3, 1, 0, 0, 2, 64,
        ];
        let size = types.len() as u32 * 4;
        let header = [1 << 16 | MAGIC, 24, 0, size, size, strings.len() as u32];
        header
            .iter()
            .chain(&types)
            .flat_map(|word| word.to_le_bytes())
            .chain(*strings)
            .collect()
    }

    #[test]
    fn members_are_found_inside_anonymous_ones() {
        let bytes = example();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(
            ["s.a", "s.b", "s.c", "t.a"].map(|path| btf.offset(path)),
            [Some(0), Some(12), None, None]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]

        #[test]
        fn damage_never_makes_up_a_member(edits: [(prop::sample::Index, u8); 3]) {
            let mut bytes = example();
            for (index, byte) in edits {
                *index.get_mut(&mut bytes) = byte % 8;
            }
            prop_assert_eq!(Btf::parse(&bytes).and_then(|btf| btf.offset("s.absent")), None);
        }
    }
}
