//! A process's memory, and the ELF files in it. They are read where they are mapped, since a job can
//! outlive its files, and these may be in another mount namespace.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::dynamic::{DT_GNU_HASH, DT_NULL, DT_STRTAB, DT_SYMTAB};
use goblin::elf::program_header::{PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD};
use goblin::elf::{Elf, ProgramHeader, header};
use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

use crate::process::io_error;

const PAGE: u64 = 4096;
/// These bound what is read of tables that the process may have written.
const MOST_ENTRIES: u64 = 1024;
const MOST_UNWINDING_BYTES: u64 = 64 << 20;

/// The memory of another process. Writes reach its code too.
pub struct Memory(File);

impl Memory {
    /// That of a thread's process.
    pub fn of(tid: i32) -> io::Result<Self> {
        if std::fs::read_link("/proc/self")?.as_os_str() != std::process::id().to_string().as_str()
        {
            return Err(io::Error::other("/proc is that of another PID namespace"));
        }
        let file = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{tid}/mem"));
        file.map(Self)
    }

    /// Fills `bytes` from an address.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(bytes, address)
    }

    /// As many of `length` bytes as are there.
    pub fn read_up_to(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let found = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(found);
        bytes
    }

    /// So many bytes.
    pub fn array<const N: usize>(&self, address: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// A 64-bit word.
    pub fn word(&self, address: u64) -> io::Result<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    /// A C string of at most `length` bytes.
    pub fn text(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = self.read_up_to(address, length);
        bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(bytes.len()));
        bytes
    }

    /// Writes to an address.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }
}

/// Its memory, with the mappings that it had a moment ago.
pub struct Image {
    /// The contents.
    pub memory: Memory,
    pub(crate) mappings: Vec<MemoryMap>,
}

/// A program or a library in it.
pub struct Module<'a> {
    image: &'a Image,
    /// Its file's name.
    pub name: String,
    /// The addresses that it occupies.
    pub span: Range<u64>,
    /// What is added to the addresses in its file.
    pub bias: u64,
    segments: Vec<ProgramHeader>,
}

impl Image {
    /// That of a thread's process.
    pub fn of(tid: i32) -> io::Result<Self> {
        Ok(Self {
            memory: Memory::of(tid)?,
            mappings: Process::new(tid)
                .and_then(|it| it.maps())
                .map_err(io_error)?
                .0,
        })
    }

    /// The first module whose file's name begins with one of `prefixes`.
    pub fn module_named(&self, prefixes: &[&str]) -> Option<Module<'_>> {
        let is_named = |it: &&MemoryMap| {
            prefixes
                .iter()
                .any(|prefix| name_of(it).starts_with(prefix))
        };
        let mut code = self
            .mappings
            .iter()
            .filter(|it| it.perms.contains(MMPermissions::EXECUTE));
        self.module_at(code.find(is_named)?.address.0)
    }

    /// The module that an address lies in.
    pub fn module_at(&self, address: u64) -> Option<Module<'_>> {
        let own = self.mapping_at(address).filter(|it| it.inode != 0)?;
        let mut earlier = self
            .mappings
            .iter()
            .rev()
            .skip_while(|it| it.address.0 > address);
        let first = earlier.find(|it| (it.dev, it.inode, it.offset) == (own.dev, own.inode, 0))?;
        let start = self.memory.read_up_to(first.address.0, PAGE as usize);
        let header = Elf::parse_header(&start)
            .ok()
            .filter(|it| it.e_machine == header::EM_X86_64)?;
        let (at, count) = (header.e_phoff as usize, header.e_phnum.into());
        let context = Ctx::new(Container::Big, Endian::Little);
        let segments = ProgramHeader::parse(&start, at, count, context).ok()?;
        let mut loaded = segments.iter().filter(|it| it.p_type == PT_LOAD);
        let bias = first
            .address
            .0
            .wrapping_sub(loaded.clone().next()?.p_vaddr / PAGE * PAGE);
        let last = loaded.next_back()?;
        Some(Module {
            image: self,
            name: name_of(own),
            span: first.address.0..bias.wrapping_add(last.p_vaddr).wrapping_add(last.p_memsz),
            bias,
            segments,
        })
    }

    pub(crate) fn mapping_at(&self, address: u64) -> Option<&MemoryMap> {
        let index = self.mappings.partition_point(|it| it.address.1 <= address);
        self.mappings
            .get(index)
            .filter(|it| it.address.0 <= address)
    }
}

fn name_of(mapping: &MemoryMap) -> String {
    match &mapping.pathname {
        MMapPath::Path(path) => path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into(),
        _ => String::new(),
    }
}

impl Module<'_> {
    /// The address of something that it defines and exports, by its GNU hash table.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        let memory = &self.image.memory;
        let half = |address: u64| Some(u64::from(u32::from_le_bytes(memory.array(address).ok()?)));
        let [table, symbols, names] = self.tables([DT_GNU_HASH, DT_SYMTAB, DT_STRTAB])?;
        let (bucket_count, first, filter_words) =
            (half(table)?, half(table + 4)?, half(table + 8)?);
        let hash = name.bytes().fold(5381_u32, |hash, byte| {
            hash.wrapping_mul(33).wrapping_add(byte.into())
        });
        let buckets = table + 16 + 8 * filter_words;
        let start = half(buckets + 4 * u64::from(hash).checked_rem(bucket_count)?)?;
        for index in start..start + MOST_ENTRIES {
            let link = half(buckets + 4 * (bucket_count + index.checked_sub(first)?))?;
            let symbol = symbols + 24 * index;
            let is_defined = half(symbol + 4)? >> 16 != 0;
            if is_defined && memory.text(names + half(symbol)?, name.len() + 1) == name.as_bytes() {
                return Some(self.bias.wrapping_add(memory.word(symbol + 8).ok()?));
            } else if link & 1 != 0 {
                break;
            }
        }
        None
    }

    /// Where some bytes first stand in its code.
    pub fn find_code(&self, wanted: &[u8]) -> Option<u64> {
        const PIECE: usize = 256 << 10;
        let code = self
            .segments
            .iter()
            .find(|it| it.p_type == PT_LOAD && it.is_executable())?;
        let start = self.bias.wrapping_add(code.p_vaddr);
        (start..start.checked_add(code.p_filesz)?)
            .step_by(PIECE)
            .find_map(|at| {
                let piece = self.image.memory.read_up_to(at, PIECE + wanted.len());
                Some(at + memchr::memmem::find(&piece, wanted)? as u64)
            })
    }

    /// Its `.eh_frame_hdr` and `.eh_frame`, each with its address in the file.
    pub(crate) fn unwinding_tables(&self) -> Option<[(u64, Vec<u8>); 2]> {
        let index = self
            .segments
            .iter()
            .find(|it| it.p_type == PT_GNU_EH_FRAME)?;
        let read = |address: u64, length: u64| {
            let length = length.min(MOST_UNWINDING_BYTES) as usize;
            (
                address,
                self.image
                    .memory
                    .read_up_to(self.bias.wrapping_add(address), length),
            )
        };
        let index = read(index.p_vaddr, index.p_filesz);
        // Linkers store the table's place relative to these four bytes. Its length is not stored.
        let distance = i32::from_le_bytes(*index.1.get(4..)?.first_chunk()?);
        let start = index.0.wrapping_add_signed(4 + i64::from(distance));
        let mut loaded = self.segments.iter().filter(|it| it.p_type == PT_LOAD);
        let end = loaded
            .find(|it| it.vm_range().contains(&(start as usize)))?
            .vm_range()
            .end;
        Some([index, read(start, end as u64 - start)])
    }

    /// The addresses that its dynamic section has under some tags. The loader has mostly moved them.
    fn tables<const N: usize>(&self, tags: [u64; N]) -> Option<[u64; N]> {
        let dynamic = self.segments.iter().find(|it| it.p_type == PT_DYNAMIC)?;
        let length = dynamic.p_memsz.min(16 * MOST_ENTRIES) as usize;
        let bytes = self
            .image
            .memory
            .read_up_to(self.bias.wrapping_add(dynamic.p_vaddr), length);
        let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let entries = words
            .as_chunks()
            .0
            .iter()
            .take_while(|[tag, _]| *tag != DT_NULL);
        let found = tags.iter().map(|wanted| {
            let &[_, value] = entries.clone().find(|[tag, _]| tag == wanted)?;
            [value, value.wrapping_add(self.bias)]
                .into_iter()
                .find(|it| self.span.contains(it))
        });
        found.collect::<Option<Vec<_>>>()?.try_into().ok()
    }
}
