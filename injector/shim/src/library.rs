//! A loaded file that has routines.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use gpu_offload_elf::{Contents, Elf, Symbol, exits};

use crate::modules::Module;

const OWN_PROGRAM: &str = "/proc/thread-self/exe";

/// What is kept of it for as long as it is loaded.
pub struct Library {
    /// As the loader has it.
    pub module: Module,
    /// What traces and corrections know it by.
    pub name: &'static Path,
    file: PathBuf,
    version: Version,
    /// The addresses of its routines and helpers.
    functions: Vec<(String, usize)>,
}

type Version = (u64, u64, i64, i64);

fn version(facts: &Metadata) -> Version {
    (facts.dev(), facts.ino(), facts.mtime(), facts.mtime_nsec())
}

/// Where a module's file is, if it has one.
pub fn file_of(module: &Module) -> Option<PathBuf> {
    match module.path() {
        path if path.as_os_str().is_empty() => Some(OWN_PROGRAM.into()),
        path => path::absolute(path).ok(),
    }
}

impl Library {
    /// Of a module, whose open `file` has `contents`.
    pub fn new(module: &Module, file: &File, contents: &Contents) -> Option<Self> {
        let routines = contents
            .routines
            .iter()
            .map(|it| (it.name.to_string(), it.code));
        let functions = routines.chain(contents.helpers.iter().cloned());
        let path = file_of(module)?;
        let name = if path == Path::new(OWN_PROGRAM) {
            path.read_link().ok()?
        } else {
            module.path().into()
        };
        Some(Self {
            module: module.clone(),
            name: intern(name),
            file: path,
            version: version(&file.metadata().ok()?),
            functions: functions
                .map(|(name, code)| (name, module.bias.wrapping_add(code.address as usize)))
                .collect(),
        })
    }

    /// One of its routines, or its `idamax`.
    pub fn lookup(&self, name: &str) -> Option<usize> {
        Some(self.functions.iter().find(|it| it.0 == name)?.1)
    }

    /// The address of one of a function's `ret` instructions. The file is read, since the code in
    /// memory may hold breakpoints.
    pub fn exit_of(&self, function: Symbol) -> Option<usize> {
        let file = File::open(&self.file).ok()?;
        (version(&file.metadata().ok()?) == self.version).then_some(())?;
        let exit = exits::plain_return(&Elf::open(&file).ok()??, function)?;
        Some(self.module.bias.wrapping_add(exit as usize))
    }
}

/// A library may be loaded and unloaded in a loop, and is known by its name after it has gone.
fn intern(name: PathBuf) -> &'static Path {
    static NAMES: Mutex<Vec<&Path>> = Mutex::new(Vec::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let known = names.iter().copied().find(|it| *it == name);
    known.unwrap_or_else(|| *names.push_mut(Box::leak(name.into_boxed_path())))
}
