//! The routines of a static program.

use std::fs::File;
use std::path::Path;
use std::sync::OnceLock;

use gpu_offload_common::symbol::Symbol;
use gpu_offload_elf::{Contents, Elf, Prologue, exits};
use gpu_offload_router::Layout;

/// A program that has routines, and a symbol table by which to find them.
pub struct Program {
    pub(crate) path: &'static Path,
    pub(crate) functions: Vec<Function>,
}

/// One of its routines. Addresses are those of the file.
pub struct Function {
    pub symbol: Symbol,
    pub layout: Layout,
    pub prologue: Prologue,
    /// One of its `ret` instructions.
    pub exit: Option<u64>,
    /// Whether a LAPACK routine takes 64-bit integers, once that has been tested.
    pub is_ilp64: OnceLock<Option<bool>>,
}

impl Program {
    /// That in a file, if it has any routine that can be redirected.
    pub fn read(path: &Path) -> Option<Self> {
        let (file, path) = (File::open(path).ok()?, path.canonicalize().ok()?);
        let elf = Elf::open(&file).ok()??;
        let contents = Contents::read(&elf, &path.to_string_lossy()).ok()?;
        // A batch's lists of members would have to be followed in the program's memory.
        let routines = contents
            .routines
            .iter()
            .filter(|it| !contents.are_doubtful && !it.name.routine.is_batch());
        let functions = Vec::from_iter(routines.filter_map(|it| {
            Some(Function {
                symbol: it.name,
                layout: Layout::of(it.name),
                prologue: Prologue::of(&elf, it.code, true)?,
                exit: exits::plain_return(&elf, it.code),
                is_ilp64: OnceLock::new(),
            })
        }));
        (!functions.is_empty()).then(|| Self {
            path: Box::leak(path.into_boxed_path()),
            functions,
        })
    }
}
