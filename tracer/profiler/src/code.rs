//! From addresses to places in files, and from those to functions and lines.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use gpu_offload_elf::names::Kind;
use gpu_offload_format::CallSite;
use gpu_offload_procfs::mappings::{self, FileId, Mapping};

use crate::names::without_types;
use crate::python::is_interpreter;

/// Where a thread was.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Kernel,
    /// Code that is in no file: a JIT compiler's, or the kernel's own for reading clocks.
    Unfiled,
    /// A file's number, and an offset in it.
    File(u32, u32),
}

/// The files that have been seen mapped. None is held open, which would keep it from being unmounted.
#[derive(Default)]
pub struct Files {
    numbers: HashMap<FileId, u32>,
    /// Each one's path and inode, and the last process that had it.
    all: Vec<(PathBuf, u64, u32)>,
}

/// The code of one process.
#[derive(Default)]
pub struct Space {
    /// In order, with the number of each file.
    regions: Vec<(Mapping, u32)>,
    pub is_python: bool,
    pub has_blas: bool,
}

impl Space {
    /// Reads it anew, unless the process has ended.
    pub fn update(&mut self, pid: u32, files: &mut Files) {
        let mappings = mappings::read(pid).unwrap_or_default();
        if !mappings.is_empty() {
            let paths = || mappings.iter().filter_map(|it| it.path.to_str());
            self.is_python = paths().any(is_interpreter);
            self.has_blas =
                paths().any(|it| Kind::of(it) == Kind::Blas || it.ends_with("/libtorch_cpu.so"));
            let numbered = |it: Mapping| {
                let number = files.number(&it, pid);
                (it, number)
            };
            self.regions = mappings.into_iter().map(numbered).collect();
        }
    }

    pub fn place(&self, address: u64) -> Place {
        match self.regions[..self
            .regions
            .partition_point(|it| it.0.range.start <= address)]
            .last()
        {
            Some((mapping, file)) if mapping.range.contains(&address) => {
                Place::File(*file, mapping.offset_of(address) as u32)
            }
            _ => Place::Unfiled,
        }
    }
}

impl Files {
    fn number(&mut self, mapping: &Mapping, pid: u32) -> u32 {
        let number = *self.numbers.entry(mapping.file).or_insert_with(|| {
            self.all.push((mapping.path.clone(), mapping.file[2], pid));
            self.all.len() as u32 - 1
        });
        self.all[number as usize].2 = pid;
        number
    }

    pub fn path(&self, file: u32) -> &str {
        self.all[file as usize].0.to_str().unwrap_or_default()
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.all.iter().filter_map(|it| it.0.to_str())
    }

    /// The very file, in the process's own mounts or else in ours.
    fn find(&self, file: u32) -> Option<PathBuf> {
        let (path, inode, pid) = &self.all[file as usize];
        let inside = Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").ok()?);
        let is_it =
            |it: &PathBuf| fs::metadata(it).is_ok_and(|it| it.is_file() && it.ino() == *inode);
        [inside, path.clone()].into_iter().find(is_it)
    }

    /// Whether it defines or imports a symbol that is `wanted`, if it can be read.
    pub fn has_symbol(&self, file: u32, wanted: impl Fn(&[u8]) -> bool) -> Option<bool> {
        let file = File::open(self.find(file)?).ok()?;
        let elf = gpu_offload_elf::Elf::open(&file).ok()??;
        elf.has_symbol(wanted).ok()
    }

    fn look_up<T>(
        &self,
        file: u32,
        offsets: &[u64],
        debug_syms: bool,
        read: impl Fn(&Sym) -> T,
    ) -> Vec<Option<T>> {
        let symbolizer = Symbolizer::builder()
            .enable_code_info(debug_syms)
            .enable_auto_reload(false)
            .build();
        let source = self.find(file).map(|path| {
            Source::Elf(Elf {
                debug_syms,
                ..Elf::new(path)
            })
        });
        let found =
            source.and_then(|it| symbolizer.symbolize(&it, Input::FileOffset(offsets)).ok());
        let found = found.unwrap_or_default();
        Vec::from_iter((0..offsets.len()).map(|index| found.get(index)?.as_sym().map(&read)))
    }

    /// The function at each offset, by the file's symbol table.
    pub fn functions(&self, file: u32, offsets: &[u64]) -> Vec<Option<String>> {
        self.look_up(file, offsets, false, |it| it.name.to_string())
    }

    /// The function and line at each, by its debug information. Code that was inlined from the
    /// system's headers counts for the line that uses it.
    pub fn sites(&self, file: u32, offsets: &[u64]) -> Vec<Option<CallSite>> {
        let is_own = |it: &CodeInfo| !it.to_path().starts_with("/usr/include");
        self.look_up(file, offsets, true, |symbol| {
            let outermost = (&symbol.name, symbol.code_info.as_deref());
            let mut inlined = symbol
                .inlined
                .iter()
                .map(|it| (&it.name, it.code_info.as_ref()));
            let (function, code) = inlined
                .rfind(|it| it.1.is_some_and(is_own))
                .unwrap_or(outermost);
            let file = code.and_then(|it| Path::new(&it.file).file_name());
            CallSite {
                function: without_types(function),
                file: file.unwrap_or_default().to_string_lossy().into(),
                line: code.and_then(|it| it.line).unwrap_or(0),
                duration_ns: 0,
            }
        })
    }
}
