//! Following a function's jumps to all the places from which its caller is returned to.

use std::collections::HashMap;
use std::io;

use gpu_offload_elf::exits::{self, Body, Target};
use gpu_offload_elf::{Elf, Symbol};
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// The code that is disassembled in one file.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// The exits of a function, and the other functions that are searched for them.
const MAX_EXITS: usize = 64;
/// The symbols or slots of one kind that are kept in memory.
pub const MAX_KEPT: usize = 200_000;
pub const MAX_TAIL_CALLS: usize = 16;

/// Where a function begins and ends, as offsets in its file.
#[derive(Debug)]
pub struct Ends {
    pub entry: u64,
    pub exits: Vec<u64>,
    /// The exits of functions of the same file that it jumps to.
    pub shared_exits: Vec<u64>,
    /// The names of the functions of other files that it jumps to.
    pub imports: Vec<Vec<u8>>,
}

impl Ends {
    pub fn never_returns(&self) -> bool {
        self.exits.is_empty() && self.shared_exits.is_empty() && self.imports.is_empty()
    }
}

enum Destination {
    Address(u64),
    /// A dynamic symbol that the file does not define.
    Import(u32),
}

pub struct Code<'a> {
    elf: &'a Elf<'a>,
    /// The size of each function, by its address.
    sizes: HashMap<u64, u64>,
    /// The address of each function, by its place in the dynamic symbol table.
    dynamic: HashMap<u32, u64>,
    /// The dynamic symbol that the loader puts in each slot.
    slots: HashMap<u64, u32>,
    bytes_left: u64,
}

impl<'a> Code<'a> {
    pub fn new(elf: &'a Elf<'a>) -> io::Result<Self> {
        let (mut sizes, mut dynamic, mut slots) = (HashMap::new(), HashMap::new(), HashMap::new());
        for kind in [SHT_DYNSYM, SHT_SYMTAB] {
            let Some(table) = elf.section(kind) else {
                continue;
            };
            elf.functions(table, |symbol, _| {
                if !symbol.is_ifunc && sizes.len().max(dynamic.len()) < MAX_KEPT {
                    sizes.insert(symbol.address, symbol.size);
                    dynamic.extend((kind == SHT_DYNSYM).then_some((symbol.index, symbol.address)));
                }
            })?;
        }
        elf.bound_slots(|slot, index| {
            slots.extend((slots.len() < MAX_KEPT).then_some((slot, index)))
        })?;
        Ok(Self {
            elf,
            sizes,
            dynamic,
            slots,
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

    fn destination(&self, target: Target) -> Option<Destination> {
        /// `endbr64`, then `bnd jmp`.
        const STUB_BYTES: u64 = 11;
        let slot = match target {
            Target::Address(address) if self.sizes.contains_key(&address) => {
                return Some(Destination::Address(address));
            }
            Target::Address(stub) => {
                let code = self
                    .elf
                    .code(stub, STUB_BYTES)
                    .or_else(|| self.elf.code(stub, 6))?;
                exits::stub_slot(&code, stub)?
            }
            Target::Slot(slot) => slot,
        };
        let index = *self.slots.get(&slot)?;
        Some(
            self.dynamic
                .get(&index)
                .map_or(Destination::Import(index), |&address| {
                    Destination::Address(address)
                }),
        )
    }

    /// Gives `None` for a function that cannot be probed safely.
    pub fn ends(&mut self, function: Symbol) -> Option<Ends> {
        let Body {
            entry,
            returns,
            mut jumps,
            ..
        } = self.body(function.address, function.size)?;
        let (mut visited, mut shared, mut imports) =
            (vec![function.address], Vec::new(), Vec::new());
        while let Some(target) = jumps
            .pop()
            .filter(|_| visited.len() + imports.len() <= MAX_TAIL_CALLS)
        {
            match self.destination(target) {
                Some(Destination::Address(address)) if !visited.contains(&address) => {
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
                Some(Destination::Import(index)) => {
                    imports.extend(self.elf.name(self.elf.section(SHT_DYNSYM)?, index))
                }
                _ => {}
            }
        }
        if returns.len() + shared.len() > MAX_EXITS {
            return None;
        }
        let offsets = |addresses: Vec<u64>| {
            addresses
                .into_iter()
                .map(|at| self.elf.offset_of(at, 1))
                .collect::<Option<_>>()
        };
        Some(Ends {
            entry: self.elf.offset_of(entry, 1)?,
            exits: offsets(returns)?,
            shared_exits: offsets(shared)?,
            imports,
        })
    }
}
