//! Reading an ELF file that anybody may have written, in bounded time and memory.
//!
//! The file is read in pieces and never mapped: its owner could truncate it meanwhile.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, Rela64, SectionHeader64, Sym64};
use object::pod::{Pod, bytes_of_slice_mut, from_bytes};

/// The largest table of symbols or relocations that is read.
const MAX_TABLE: u64 = 64 << 20;
/// The largest table of names that is read, and how much of it is in memory at once.
const MAX_NAMES: u64 = 128 << 20;
const NAMES_AT_ONCE: u64 = 4 << 20;
/// Longer names are cut to this length. No routine's is as long.
const MAX_NAME: usize = 64;
const MAX_SEGMENTS: usize = 64;

/// A section's header.
pub type Section = SectionHeader64<LE>;

/// A defined function.
#[derive(Clone, Copy)]
pub struct Symbol {
    /// Its place in its table.
    pub index: u32,
    /// Where it is, before the file is moved to its place in memory.
    pub address: u64,
    /// Its length.
    pub size: u64,
    /// Whether it only chooses the function that has its name.
    pub is_ifunc: bool,
}

/// An open file.
pub struct Elf<'a> {
    file: &'a File,
    segments: Vec<ProgramHeader64<LE>>,
    /// The addresses of each executable segment, and its offset in the file.
    code: Vec<(Range<u64>, u64)>,
    sections: Vec<Section>,
}

fn is_function(symbol: &Sym64<LE>) -> bool {
    matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC)
        && symbol.st_shndx.get(LE) != elf::SHN_UNDEF
}

fn malformed(what: &'static str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}

fn read<T: Pod>(file: &File, offset: u64, count: usize) -> io::Result<Vec<T>> {
    let zeros = vec![0; size_of::<T>()];
    let (&blank, _) = from_bytes(&zeros).map_err(|()| malformed("a table is misshapen"))?;
    let mut records = vec![blank; count];
    file.read_exact_at(bytes_of_slice_mut(&mut records), offset)
        .map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::InvalidInput => {
                malformed("a table lies outside the file")
            }
            _ => error,
        })?;
    Ok(records)
}

impl<'a> Elf<'a> {
    /// Gives `None` for a file that is not x86-64 ELF, such as a JIT compiler's.
    pub fn open(file: &'a File) -> io::Result<Option<Self>> {
        let header = match read::<FileHeader64<LE>>(file, 0, 1) {
            Err(error) if error.kind() == ErrorKind::InvalidData => None,
            headers => headers?.pop(),
        };
        let Some(header) = header.filter(|header| {
            let ident = header.e_ident;
            (ident.magic, ident.class, header.e_machine.get(LE))
                == (elf::ELFMAG, elf::ELFCLASS64, elf::EM_X86_64)
        }) else {
            return Ok(None);
        };
        let len = file.metadata()?.len();
        let mut code = Vec::new();
        let segments: Vec<ProgramHeader64<LE>> =
            read(file, header.e_phoff.get(LE), header.e_phnum.get(LE).into())?;
        for segment in &segments {
            if segment.p_type.get(LE) == elf::PT_LOAD && segment.p_flags.get(LE) & elf::PF_X != 0 {
                let (start, offset, size) = (
                    segment.p_vaddr.get(LE),
                    segment.p_offset.get(LE),
                    segment.p_filesz.get(LE),
                );
                let end = start
                    .checked_add(size)
                    .filter(|_| offset.saturating_add(size) <= len && code.len() < MAX_SEGMENTS);
                code.push((
                    start..end.ok_or_else(|| malformed("a segment lies outside the file"))?,
                    offset,
                ));
            }
        }
        let sections = read(file, header.e_shoff.get(LE), header.e_shnum.get(LE).into())?;
        Ok(Some(Self {
            file,
            segments,
            code,
            sections,
        }))
    }

    /// Whether it is a program that names its loader.
    pub fn is_program(&self) -> bool {
        self.segments
            .iter()
            .any(|it| it.p_type.get(LE) == elf::PT_INTERP)
    }

    /// Its program headers, as they are stored.
    pub fn program_headers(&self) -> &[u8] {
        object::pod::bytes_of_slice(&self.segments)
    }

    /// Where in the file the code at `address` is, if all `size` bytes of it are code.
    pub fn offset_of(&self, address: u64, size: u64) -> Option<u64> {
        let end = address.checked_add(size)?;
        let (range, offset) = self
            .code
            .iter()
            .find(|(range, _)| range.contains(&address) && end <= range.end)?;
        Some(address - range.start + offset)
    }

    /// The caller limits `size`.
    pub fn code(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        read(self.file, self.offset_of(address, size)?, size as usize).ok()
    }

    /// The first section of a type such as `SHT_DYNSYM`.
    pub fn section(&self, kind: u32) -> Option<&Section> {
        self.sections
            .iter()
            .find(|section| section.sh_type.get(LE) == kind)
    }

    fn records<T: Pod>(&self, table: &Section, mut each: impl FnMut(u32, &T)) -> io::Result<()> {
        const AT_ONCE: usize = 2048;
        if table.sh_size.get(LE) > MAX_TABLE {
            return Err(malformed("a table is larger than 64 MiB"));
        }
        let count = table.sh_size.get(LE) as usize / size_of::<T>();
        for first in (0..count).step_by(AT_ONCE) {
            let offset = table
                .sh_offset
                .get(LE)
                .saturating_add((first * size_of::<T>()) as u64);
            let records = read(self.file, offset, AT_ONCE.min(count - first))?;
            (first as u32..)
                .zip(&records)
                .for_each(|(index, record)| each(index, record));
        }
        Ok(())
    }

    /// Hands `each` the functions that a symbol table defines, with the offsets of their names.
    pub fn functions(&self, table: &Section, each: impl FnMut(Symbol, u64)) -> io::Result<()> {
        self.symbols(table, is_function, each)
    }

    fn symbols(
        &self,
        table: &Section,
        wanted: fn(&Sym64<LE>) -> bool,
        mut each: impl FnMut(Symbol, u64),
    ) -> io::Result<()> {
        self.records(table, |index, symbol: &Sym64<LE>| {
            if wanted(symbol) {
                let (address, size) = (symbol.st_value.get(LE), symbol.st_size.get(LE));
                each(
                    Symbol {
                        index,
                        address,
                        size,
                        is_ifunc: symbol.st_type() == elf::STT_GNU_IFUNC,
                    },
                    symbol.st_name.get(LE).into(),
                );
            }
        })
    }

    /// Hands `each` the functions that a symbol table defines, with their names.
    pub fn named_functions(
        &self,
        table: &Section,
        each: impl FnMut(Symbol, &[u8]),
    ) -> io::Result<()> {
        self.named_symbols(table, is_function, |_| true, each)
    }

    /// The same for the names that begin with one of `initials`, which spares reading the others.
    pub fn functions_by_initial(
        &self,
        table: &Section,
        initials: &[u8],
        each: impl FnMut(Symbol, &[u8]),
    ) -> io::Result<()> {
        self.named_symbols(table, is_function, |it| initials.contains(&it), each)
    }

    /// The function that the file exports under a name.
    pub fn export(&self, wanted: &[u8]) -> Option<Symbol> {
        let mut found = None;
        let note = |symbol, name: &[u8]| found = found.or((name == wanted).then_some(symbol));
        self.named_functions(self.section(elf::SHT_DYNSYM)?, note)
            .ok()?;
        found
    }

    /// Hands `each` the names of what the file takes from others.
    pub fn imports(&self, mut each: impl FnMut(&[u8])) -> io::Result<()> {
        let is_import = |symbol: &Sym64<LE>| symbol.st_shndx.get(LE) == elf::SHN_UNDEF;
        self.section(elf::SHT_DYNSYM).map_or(Ok(()), |table| {
            self.named_symbols(table, is_import, |_| true, |_, name| each(name))
        })
    }

    /// Whether the file defines or imports a symbol that is `wanted`.
    pub fn has_symbol(&self, wanted: impl Fn(&[u8]) -> bool) -> io::Result<bool> {
        let mut found = false;
        for table in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
            if let Some(table) = self.section(table) {
                self.named_symbols(table, |_| true, |_| true, |_, name| found |= wanted(name))?;
            }
        }
        Ok(found)
    }

    fn named_symbols(
        &self,
        table: &Section,
        wanted: fn(&Sym64<LE>) -> bool,
        is_initial: impl Fn(u8) -> bool,
        mut each: impl FnMut(Symbol, &[u8]),
    ) -> io::Result<()> {
        let names = self
            .sections
            .get(table.sh_link.get(LE) as usize)
            .ok_or_else(|| malformed("symbols have no names"))?;
        let size = names.sh_size.get(LE);
        if size > MAX_NAMES {
            return Err(malformed("the names of symbols take more than 128 MiB"));
        }
        for start in (0..size).step_by(NAMES_AT_ONCE as usize) {
            let len = (size - start).min(NAMES_AT_ONCE + MAX_NAME as u64);
            let text: Vec<u8> = read(
                self.file,
                names.sh_offset.get(LE).saturating_add(start),
                len as usize,
            )?;
            self.symbols(table, wanted, |symbol, name| {
                let at = name.checked_sub(start).filter(|&at| at < NAMES_AT_ONCE);
                let rest = at.and_then(|at| text.get(at as usize..));
                if let Some(rest) = rest.filter(|it| it.first().is_some_and(|&it| is_initial(it))) {
                    let rest = &rest[..rest.len().min(MAX_NAME)];
                    each(
                        symbol,
                        &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())],
                    );
                }
            })?;
        }
        Ok(())
    }

    /// The name of one symbol.
    pub fn name(&self, table: &Section, index: u32) -> Option<Vec<u8>> {
        let at = table
            .sh_offset
            .get(LE)
            .checked_add(u64::from(index) * size_of::<Sym64<LE>>() as u64)?;
        let start = u64::from(
            read::<Sym64<LE>>(self.file, at, 1)
                .ok()?
                .pop()?
                .st_name
                .get(LE),
        );
        let names = self.sections.get(table.sh_link.get(LE) as usize)?;
        let len = names
            .sh_size
            .get(LE)
            .checked_sub(start)?
            .min(MAX_NAME as u64);
        let mut name = read(
            self.file,
            names.sh_offset.get(LE).checked_add(start)?,
            len as usize,
        )
        .ok()?;
        name.truncate(name.iter().position(|&byte| byte == 0)?);
        Some(name)
    }

    /// Hands `each` the address of every slot that the loader fills with a symbol's address, and
    /// that symbol's place in the dynamic table.
    pub fn bound_slots(&self, mut each: impl FnMut(u64, u32)) -> io::Result<()> {
        let is_dynamic = |section: &&Section| {
            section.sh_type.get(LE) == elf::SHT_RELA
                && section.sh_flags.get(LE) & u64::from(elf::SHF_ALLOC) != 0
        };
        // .rela.dyn and .rela.plt
        for table in self.sections.iter().filter(is_dynamic).take(2) {
            self.records(table, |_, relocation: &Rela64<LE>| {
                if matches!(
                    relocation.r_type(LE, false),
                    elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT
                ) {
                    each(relocation.r_offset.get(LE), relocation.r_sym(LE, false));
                }
            })?;
        }
        Ok(())
    }
}
