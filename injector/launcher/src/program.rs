//! Finding a command's program, and whether a preloaded library can reach it.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, ptr};

use goblin::container::Ctx;
use goblin::elf::program_header::PT_INTERP;
use goblin::elf::{Elf, ProgramHeader, header};
use gpu_offload_common::Problem;

use crate::Failure;

/// The kernel follows no more `#!` lines than this.
const MOST_INTERPRETERS: usize = 4;

/// Why the shim cannot take a program's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It has no dynamic loader.
    Static,
    /// The loader ignores preloads for it.
    Privileged,
    /// Its loader would complain of the shim, or fail on it.
    Foreign,
}

impl Obstacle {
    /// The obstacle in a sentence about `program`.
    pub fn explain(self, program: &Path) -> String {
        let why = match self {
            Self::Static => {
                "it is statically linked, and such a program is reached only by `run`, where it is the command itself and has a symbol table with BLAS or LAPACK routines"
            }
            Self::Privileged => "it is set-uid or set-gid, or has file capabilities",
            Self::Foreign => "it is not a 64-bit x86 program that uses glibc",
        };
        format!("{} cannot be injected: {why}", program.display())
    }
}

/// The file that `execvp` would run for `name`, or a problem and the status that a shell gives it.
pub fn find(name: &OsStr) -> Result<PathBuf, Failure> {
    let shown = name.to_string_lossy();
    let candidates: Vec<PathBuf> = if name.as_bytes().contains(&b'/') {
        vec![name.into()]
    } else {
        let folders = env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
        env::split_paths(&folders)
            .map(|folder| folder.join(name))
            .collect()
    };
    let mut files = candidates
        .into_iter()
        .filter(|path| path.is_file())
        .peekable();
    let Some(first) = files.peek().cloned() else {
        let cure = if Path::new(name).is_file() {
            format!("write ./{shown}, or put its interpreter before it")
        } else {
            "check the spelling and PATH, or give the program's whole path".into()
        };
        return Err(Failure(
            Problem::new(format!("command not found: {shown}"), cure),
            127,
        ));
    };
    files.find(|path| is_executable(path)).ok_or_else(|| {
        let cause = format!("{} is not executable", first.display());
        Failure(
            Problem::new(cause, "put its interpreter before it, or use chmod +x"),
            126,
        )
    })
}

/// What keeps the shim out of a program, or out of a script's interpreter.
pub fn obstacle(program: &Path) -> Option<Obstacle> {
    let mut path = program.to_owned();
    for _ in 0..=MOST_INTERPRETERS {
        let mut start = Vec::with_capacity(4096);
        // A set-uid program need not be readable.
        let file = File::open(&path).ok();
        file.as_ref()
            .and_then(|file| file.take(4096).read_to_end(&mut start).ok());
        let Some(line) = start.strip_prefix(b"#!") else {
            return is_privileged(&path)
                .then_some(Obstacle::Privileged)
                .or_else(|| linking(&file?, &start));
        };
        let interpreter = line
            .trim_ascii_start()
            .split(u8::is_ascii_whitespace)
            .next()?;
        path = OsStr::from_bytes(interpreter).into();
    }
    None
}

fn linking(file: &File, start: &[u8]) -> Option<Obstacle> {
    let elf = Elf::parse_header(start).ok()?;
    let context = Ctx::new(elf.container().ok()?, elf.endianness().ok()?);
    let segments =
        ProgramHeader::parse(start, elf.e_phoff as usize, elf.e_phnum.into(), context).ok()?;
    let Some(segment) = segments.iter().find(|segment| segment.p_type == PT_INTERP) else {
        return Some(Obstacle::Static);
    };
    let mut loader = vec![0; segment.p_filesz.min(4096) as usize];
    file.read_exact_at(&mut loader, segment.p_offset).ok()?;
    let native = elf.e_machine == header::EM_X86_64 && context.is_big();
    (!native || String::from_utf8_lossy(&loader).contains("ld-musl")).then_some(Obstacle::Foreign)
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

fn is_executable(path: &Path) -> bool {
    // SAFETY: the path is a C string.
    unsafe { libc::eaccess(c_path(path).as_ptr(), libc::X_OK) == 0 }
}

fn is_privileged(path: &Path) -> bool {
    let Ok(file) = path.metadata() else {
        return false;
    };
    // SAFETY: both names are C strings, and with no buffer getxattr only gives a length.
    let (user, group, capabilities) = unsafe {
        let attribute = c"security.capability".as_ptr();
        let length = libc::getxattr(c_path(path).as_ptr(), attribute, ptr::null_mut(), 0);
        (libc::getuid(), libc::getgid(), length > 0)
    };
    (file.mode() & libc::S_ISUID != 0 && file.uid() != user)
        || (file.mode() & libc::S_ISGID != 0 && file.gid() != group)
        || (capabilities && user != 0)
}
