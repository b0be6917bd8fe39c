//! What there is to probe in a mapped file. All places are offsets in the file.

mod exits;
mod file;
pub mod names;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::Range;

use gpu_offload_common::symbol::Form;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use self::exits::{Body, Target};
use self::file::{Elf, Symbol};
use self::names::Kind;
use crate::kernel::layout::Convention;

const MAX_FUNCTIONS: usize = 1024;
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// The code that is disassembled in one file.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// The exits of a function, and the other functions that are searched for them.
const MAX_EXITS: usize = 64;
const MAX_TAIL_CALLS: usize = 16;
/// The symbols or slots of one kind that are kept in memory.
const MAX_KEPT: usize = 200_000;

/// A routine's code.
#[derive(Debug)]
pub struct Function {
    pub convention: Convention,
    pub entry: u64,
    pub exits: Vec<u64>,
    /// The exits of functions that it jumps to.
    pub shared_exits: Vec<u64>,
    /// Whether other files can call it.
    pub exported: bool,
    /// Whether the file's own calls to it go through the loader, and so to a preloaded library.
    pub interposable: bool,
}

#[derive(Debug, Default)]
pub struct Image {
    pub functions: Vec<Function>,
    /// How many more it has, which cannot be probed safely.
    pub refused: u64,
    /// The function that the dynamic loader calls after each change, for debuggers.
    pub loader_hook: Option<u64>,
    /// Its BLAS code, in order.
    blas_code: Vec<Range<u64>>,
    /// Its LAPACKE code, in order.
    lapacke_code: Vec<Range<u64>>,
}

fn covers(ranges: &[Range<u64>], offset: u64) -> bool {
    ranges[..ranges.partition_point(|range| range.start <= offset)]
        .last()
        .is_some_and(|range| range.contains(&offset))
}

impl Image {
    pub fn is_blas_code(&self, offset: u64) -> bool {
        covers(&self.blas_code, offset)
    }

    /// Whether a call from here is one that BLAS makes for itself.
    pub fn is_inner_code(&self, offset: u64) -> bool {
        self.is_blas_code(offset) && !covers(&self.lapacke_code, offset)
    }

    /// Reads `file`, which is known as `path`.
    pub fn read(file: &File, path: &str) -> io::Result<Self> {
        let kind = Kind::of(path);
        let mut image = Self::default();
        let (Kind::Blas | Kind::Other, Some(elf)) = (kind, Elf::open(file)?) else {
            return Ok(image);
        };
        let found = image.read_symbols(&elf, kind, names::file_name(path).contains("ilp64"))?;

        if !found.is_empty() {
            let mut code = Code::new(&elf)?;
            for found in found.values() {
                match code.function(found) {
                    // It only jumps to another file, as SciPy's stubs do, and is probed there.
                    Some(function)
                        if function.exits.is_empty() && function.shared_exits.is_empty() => {}
                    Some(function) => image.functions.push(function),
                    None => image.refused += 1,
                }
            }
        }
        if kind == Kind::Blas {
            image.blas_code.push(0..u64::MAX);
        } else if image.functions.is_empty() {
            image.blas_code = Vec::new();
        }
        Ok(image)
    }

    /// Gives the routines by address, so that a function with several names comes once.
    fn read_symbols(
        &mut self,
        elf: &Elf,
        kind: Kind,
        all_wide: bool,
    ) -> io::Result<BTreeMap<u64, Found>> {
        let mut found = BTreeMap::new();
        for (table, exported) in [(SHT_DYNSYM, true), (SHT_SYMTAB, false)] {
            // A library that exports its routines has no others.
            let Some(table) = elf
                .section(table)
                .filter(|_| kind != Kind::Blas || found.is_empty())
            else {
                continue;
            };
            elf.named_functions(table, |symbol, name| {
                let Some(offset) = elf.offset_of(symbol.address, symbol.size) else {
                    return;
                };
                let keep = |ranges: &mut Vec<_>| {
                    ranges.extend((ranges.len() < MAX_KEPT).then_some(offset..offset + symbol.size))
                };
                let routine = names::routine(name);
                if name == b"_dl_debug_state" {
                    let body = elf
                        .code(symbol.address, symbol.size.min(64))
                        .and_then(|code| exits::body(&code, offset));
                    self.loader_hook = Some(body.map_or(offset, |body| body.entry));
                } else if names::is_lapacke(name) {
                    keep(&mut self.lapacke_code);
                } else if kind == Kind::Other && (routine.is_some() || names::is_blas_code(name)) {
                    keep(&mut self.blas_code);
                }
                if let Some(routine) = routine.filter(|_| found.len() < MAX_FUNCTIONS) {
                    let cblas = routine.spelling.form == Form::Cblas;
                    let convention = Convention {
                        routine: routine.routine,
                        cblas,
                        wide: all_wide,
                    };
                    let known = found.entry(symbol.address).or_insert(Found {
                        symbol,
                        convention,
                        dynamic: Vec::new(),
                    });
                    known.convention.wide |= routine.spelling.is_wide();
                    known
                        .dynamic
                        .extend((exported && known.dynamic.len() < 16).then_some(symbol.index));
                }
            })?;
        }
        self.blas_code
            .sort_unstable_by_key(|range| (range.start, range.end));
        self.lapacke_code
            .sort_unstable_by_key(|range| (range.start, range.end));
        Ok(found)
    }
}

struct Found {
    symbol: Symbol,
    convention: Convention,
    /// Its places in the dynamic symbol table.
    dynamic: Vec<u32>,
}

/// Disassembles routines and what they jump to.
struct Code<'a> {
    elf: &'a Elf<'a>,
    /// The size of each function, by its address.
    sizes: HashMap<u64, u64>,
    /// The function of this file that each slot is bound to, unless another file takes over.
    slots: HashMap<u64, u64>,
    /// The dynamic symbols that have such a slot.
    bound: HashSet<u32>,
    bytes_left: u64,
}

impl<'a> Code<'a> {
    fn new(elf: &'a Elf<'a>) -> io::Result<Self> {
        let (mut sizes, mut dynamic) = (HashMap::new(), HashMap::new());
        for kind in [SHT_DYNSYM, SHT_SYMTAB] {
            let Some(table) = elf.section(kind) else {
                continue;
            };
            elf.functions(table, |symbol, _| {
                if sizes.len().max(dynamic.len()) < MAX_KEPT {
                    sizes.insert(symbol.address, symbol.size);
                    dynamic.extend((kind == SHT_DYNSYM).then_some((symbol.index, symbol.address)));
                }
            })?;
        }
        let (mut slots, mut bound) = (HashMap::new(), HashSet::new());
        elf.bound_slots(|slot, index| {
            if let Some(&address) = dynamic.get(&index).filter(|_| slots.len() < MAX_KEPT) {
                slots.insert(slot, address);
                bound.insert(index);
            }
        })?;
        Ok(Self {
            elf,
            sizes,
            slots,
            bound,
            bytes_left: MAX_FILE_BYTES,
        })
    }

    fn body(&mut self, address: u64, size: u64) -> Option<Body> {
        self.bytes_left = self
            .bytes_left
            .checked_sub(size)
            .filter(|_| size <= MAX_FUNCTION_BYTES)?;
        exits::body(&self.elf.code(address, size)?, address)
    }

    /// The start of the function in this file that a jump leads to.
    fn destination(&self, target: Target) -> Option<u64> {
        /// `endbr64`, then `bnd jmp`.
        const STUB_BYTES: u64 = 11;
        let slot = match target {
            Target::Address(address) if self.sizes.contains_key(&address) => return Some(address),
            Target::Address(stub) => {
                let code = self
                    .elf
                    .code(stub, STUB_BYTES)
                    .or_else(|| self.elf.code(stub, 6))?;
                exits::stub_slot(&code, stub)?
            }
            Target::Slot(slot) => slot,
        };
        self.slots.get(&slot).copied()
    }

    fn function(&mut self, found: &Found) -> Option<Function> {
        let Body {
            entry,
            returns,
            mut jumps,
        } = self.body(found.symbol.address, found.symbol.size)?;
        let (mut visited, mut shared) = (vec![found.symbol.address], Vec::new());
        while let Some(target) = jumps.pop().filter(|_| visited.len() <= MAX_TAIL_CALLS) {
            let Some(address) = self
                .destination(target)
                .filter(|address| !visited.contains(address))
            else {
                continue;
            };
            visited.push(address);
            if let Some(body) = self
                .sizes
                .get(&address)
                .copied()
                .and_then(|size| self.body(address, size))
            {
                shared.extend(body.returns);
                jumps.extend(body.jumps);
            }
        }
        if returns.contains(&entry) || returns.len() + shared.len() > MAX_EXITS {
            return None;
        }
        let offsets = |addresses: Vec<u64>| {
            addresses
                .into_iter()
                .map(|at| self.elf.offset_of(at, 1))
                .collect::<Option<_>>()
        };
        Some(Function {
            convention: found.convention,
            entry: self.elf.offset_of(entry, 1)?,
            exits: offsets(returns)?,
            shared_exits: offsets(shared)?,
            exported: !found.dynamic.is_empty(),
            interposable: found.dynamic.iter().any(|index| self.bound.contains(index)),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::Command;
    use std::sync::LazyLock;

    use proptest::prelude::*;

    use super::*;

    /// A library in which `dpotri_` ends by jumping to a helper, and `dgemm_` has an alias.
    static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let source = "void dlauum_(int *n) { *n = 1; }
                      void dpotri_(int *n) { *n = 2; dlauum_(n); }
                      void dgemm_(int *n) { *n = 3; }
                      void dgemm_64_(int *n) __attribute__((alias(\"dgemm_\")));
                      int dgesv_(int *n) { dgemm_(n); return *n; }";
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("l.c"), source).unwrap();
        let flags = "-O2 -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro l.c -o l.so";
        assert!(
            Command::new("cc")
                .args(flags.split(' '))
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        std::fs::read(folder.path().join("l.so")).unwrap()
    });

    fn image(bytes: &[u8]) -> io::Result<Image> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        Image::read(&file, "/lib/l.so")
    }

    #[test]
    fn aliases_come_once_and_tail_calls_are_followed() {
        let image = image(&LIBRARY).unwrap();
        let mut seen: Vec<_> = (image.functions.iter())
            .map(|f| {
                (
                    f.convention.routine.to_string(),
                    f.convention.wide,
                    f.exits.len(),
                    f.shared_exits.len(),
                    f.interposable,
                )
            })
            .collect();
        seen.sort();
        let expected = [
            ("dgemm", true, 1, 0, true),
            ("dgesv", false, 1, 0, false),
            ("dpotri", false, 0, 1, false),
        ];
        assert_eq!(
            seen,
            expected.map(|(name, a, b, c, d)| (name.to_owned(), a, b, c, d))
        );
        let mut exits = image
            .functions
            .iter()
            .flat_map(|f| f.exits.iter().chain(&f.shared_exits));
        assert!(exits.all(|&offset| LIBRARY[offset as usize] == 0xc3));
    }

    #[test]
    fn a_file_that_is_not_elf_has_nothing_and_a_cut_one_is_refused() {
        assert!(image(b"").unwrap().functions.is_empty());
        assert_eq!(
            image(&LIBRARY[..LIBRARY.len() - 1]).unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
    }

    proptest! {
        #![proptest_config(crate::property_config(3000))]

        #[test]
        fn no_damage_puts_a_probe_outside_the_file(
            edits in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![Just(0), Just(255), any::<u8>()], 1..9_usize), 1..12),
        ) {
            let mut bytes = LIBRARY.clone();
            for (index, byte, run) in edits {
                let at = index.index(bytes.len());
                bytes[at..].iter_mut().take(run).for_each(|old| *old = byte);
            }
            for function in image(&bytes).map(|image| image.functions).unwrap_or_default() {
                let mut offsets = function.exits.iter().chain(&function.shared_exits).chain([&function.entry]);
                prop_assert!(offsets.all(|&offset| offset < bytes.len() as u64));
            }
        }
    }
}
