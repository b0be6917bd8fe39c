//! Putting a jump into each routine of the libraries that are loaded.
//!
//! Code is never patched under a running thread. A library is patched before its constructors run,
//! or else while the process has one thread.

use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::{io, ptr, slice};

use gpu_offload_elf::{Contents, Elf, JUMP_BYTES, Prologue};
use gpu_offload_router::{host, setup};
use gpu_offload_stub::{Filter, STUB_BYTES, Stub, trampoline};

use crate::copy::{self, CopyRoutine};
use crate::entry::{self, Callee, Entry};
use crate::known::Known;
use crate::library::{self, Library};
use crate::modules::{self, Module};

const PAGE: usize = 4096;

/// The modules that have been looked at, and how many changes to the list that was after.
static SEEN: Mutex<(Vec<Seen>, u64)> = Mutex::new((Vec::new(), 0));

struct Seen {
    module: Module,
    redirection: Option<Redirection>,
}

/// What a library's jumps lead to. It lasts until that has been unloaded.
struct Redirection {
    stubs: Range<usize>,
    _sites: Vec<Entry>,
    /// The address of the first jump, and the bytes that it replaced.
    replaced: (usize, [u8; JUMP_BYTES]),
}

/// Redirects the routines of the modules that are new, and gives those modules.
///
/// If it `is_announced`, the caller is a library's `_init`. No constructor has then run in the libraries
/// that came with that one, or this would have been called already; but one that does not announce
/// itself may have come earlier, and be in use.
pub fn new_modules(is_announced: bool) -> Vec<Module> {
    // The loader runs one `_init` at a time, so only the child of a fork can find this locked.
    let Ok((seen, changes)) = &mut SEEN.try_lock().map(|it| (it, modules::changes())) else {
        return Vec::new();
    };
    if std::mem::replace(&mut seen.1, *changes) == *changes {
        return Vec::new();
    }
    let (seen, mut new) = (&mut seen.0, modules::loaded());
    seen.retain(|it| {
        new.iter().any(|module| module.is(&it.module))
            && it.redirection.as_ref().is_none_or(Redirection::is_in_place)
    });
    new.retain(|module| !seen.iter().any(|it| it.module.is(module)));
    let mut is_unused = false;
    for module in &new {
        let redirection = examine(module, is_announced, &mut is_unused).unwrap_or_else(|why| {
            let name = module
                .path()
                .file_name()
                .map_or("the program".into(), |it| it.to_string_lossy());
            setup().report_out_of_reach(&format!(
                "the routines of {name} run untouched, since {why}"
            ));
            None
        });
        seen.push(Seen {
            module: module.clone(),
            redirection,
        });
    }
    new
}

/// Whether any routine has been redirected.
pub fn has_blas() -> bool {
    SEEN.try_lock()
        .is_ok_and(|seen| seen.0.iter().any(|it| it.redirection.is_some()))
}

/// `is_unused` is raised from the first module on that would have announced itself.
fn examine(
    module: &Module,
    is_announced: bool,
    is_unused: &mut bool,
) -> Result<Option<Redirection>, String> {
    let path = library::file_of(module).filter(|_| !module.is_own());
    let Some((file, path)) = path.and_then(|path| Some((File::open(&path).ok()?, path))) else {
        return Ok(None);
    };
    let Ok(Some(elf)) = Elf::open(&file) else {
        return Ok(None);
    };
    if is_announced && !*is_unused {
        // A table that cannot be read only leaves it in doubt.
        let _ = elf.imports(|name| *is_unused |= name == b"__gmon_start__");
    }
    let contents = Contents::read(&elf, &path.to_string_lossy()).unwrap_or_default();
    if contents.routines.is_empty() {
        return Ok(None);
    } else if elf.program_headers() != module.headers {
        return Err("its file has changed".into());
    } else if !*is_unused && host::thread_count() != 1 {
        return Err("it was loaded unannounced, and other threads may be running them".into());
    } else if let Some(why) = entry::obstacle() {
        return Err(why.into());
    }
    let library = Library::new(module, &file, &contents).ok_or("its file has gone")?;
    Redirection::new(&elf, &Arc::new(library), &contents)
}

impl Redirection {
    fn new(elf: &Elf, library: &Arc<Library>, contents: &Contents) -> Result<Option<Self>, String> {
        let bias = library.module.bias;
        let place = |prologue: &Prologue| bias.wrapping_add(prologue.jump_at as usize);
        let routines = contents.routines.iter().map(|it| {
            let known = Known::new(it.name, Arc::clone(library));
            (it.code, known.filter(), Callee::Routine(known))
        });
        let copies = contents.helpers.iter().filter_map(|(name, code)| {
            Some((
                *code,
                copy::FILTER,
                Callee::Copy(CopyRoutine::new(name, Arc::clone(library))?),
            ))
        });
        let (mut sites, mut starts) = (Vec::new(), Vec::<(Prologue, Filter)>::new());
        for (code, filter, callee) in routines.chain(copies) {
            let is_probed = matches!(callee, Callee::Routine(_));
            // Another tool may have got there first, as a debugger does with a breakpoint.
            let is_as_in_file = |it: &Prologue| {
                // SAFETY: the file is the module's, so these are bytes of its code.
                it.displaced()
                    == unsafe {
                        slice::from_raw_parts(place(it) as *const u8, it.displaced().len())
                    }
            };
            let is_new = |it: &Prologue| {
                is_probed || starts.iter().all(|other| other.0.jump_at != it.jump_at)
            };
            if let Some(prologue) =
                Prologue::of(elf, code, is_probed).filter(|it| is_as_in_file(it) && is_new(it))
            {
                sites.push(Entry::new(callee, code));
                starts.push((prologue, filter));
            }
        }
        if !sites
            .iter()
            .any(|it| matches!(it.callee, Callee::Routine(_)))
        {
            // A file with only stubs that jump to another, as some of SciPy's are, has nothing to redirect.
            let has_bodies = contents
                .routines
                .iter()
                .any(|it| library.exit_of(it.code).is_some());
            return if has_bodies {
                Err("they begin with instructions that cannot be moved".into())
            } else {
                Ok(None)
            };
        }

        let stubs = map_near(&library.module.span, sites.len() * STUB_BYTES)
            .ok_or("there is no free memory near them")?;
        let mut redirection = Self {
            stubs: stubs.clone(),
            _sites: Vec::new(),
            replaced: (0, [0; JUMP_BYTES]),
        };
        let mut jumps = Vec::new();
        for ((site, (prologue, filter)), at) in sites
            .iter_mut()
            .zip(&starts)
            .zip(stubs.clone().step_by(STUB_BYTES))
        {
            let words = [
                ptr::from_mut(site).expose_provenance(),
                trampoline as *const () as usize,
            ];
            if let Some(stub) = Stub::new(prologue, bias, at, filter, words) {
                site.site.resume = stub.resume;
                // SAFETY: the stub fits its place in our own mapping.
                unsafe { (at as *mut u8).copy_from(stub.code.as_ptr(), stub.code.len()) };
                jumps.push((place(prologue), stub.jump));
            }
        }
        let refused = |error| {
            format!("the system forbids changing code, as PR_SET_MDWE and SELinux can ({error})")
        };
        protect(&stubs, libc::PROT_READ | libc::PROT_EXEC).map_err(refused)?;
        let (first, _) = *jumps.first().ok_or("there is no free memory near them")?;
        // SAFETY: these are bytes of the module's code.
        redirection.replaced = (first, unsafe { (first as *const [u8; JUMP_BYTES]).read() });
        redirection._sites = sites;
        patch(jumps).map_err(refused)?;
        Ok(Some(redirection))
    }

    /// False once its library has been unloaded and loaded again at the same place.
    fn is_in_place(&self) -> bool {
        // SAFETY: the loader lists the same file at the same addresses.
        unsafe { (self.replaced.0 as *const [u8; JUMP_BYTES]).read() != self.replaced.1 }
    }
}

impl Drop for Redirection {
    fn drop(&mut self) {
        // SAFETY: no jump leads there any more.
        unsafe { libc::munmap(self.stubs.start as *mut _, self.stubs.len()) };
    }
}

/// Writes all the jumps, which lie in one file's code, or none.
fn patch(jumps: Vec<(usize, [u8; JUMP_BYTES])>) -> io::Result<()> {
    let places = jumps.iter().map(|it| it.0);
    let (first, last) = places
        .clone()
        .min()
        .zip(places.max())
        .ok_or(io::ErrorKind::NotFound)?;
    let pages = first / PAGE * PAGE..(last + JUMP_BYTES).next_multiple_of(PAGE);
    protect(&pages, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC)?;
    for (place, jump) in jumps {
        // SAFETY: the code is writable, no thread runs it, and the stub does what these bytes did.
        unsafe { (place as *mut [u8; JUMP_BYTES]).write(jump) };
    }
    // If this fails, the code only stays writable.
    let _ = protect(&pages, libc::PROT_READ | libc::PROT_EXEC);
    Ok(())
}

fn protect(pages: &Range<usize>, access: i32) -> io::Result<()> {
    // SAFETY: callers keep the pages executable, and only code is in them.
    match unsafe { libc::mprotect(pages.start as *mut _, pages.len(), access) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// New memory that a jump from anywhere in `span` reaches. Above a program is its heap, so it looks below.
fn map_near(span: &Range<usize>, bytes: usize) -> Option<Range<usize>> {
    let bytes = bytes.next_multiple_of(PAGE);
    let hints = (0..15)
        .filter_map(|step| (span.start / PAGE * PAGE).checked_sub(bytes + (1 << 16 << step)));
    std::iter::once(0).chain(hints).find_map(|hint| {
        let (access, kind) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        // SAFETY: the address is only a hint, so no other mapping is replaced. One that is too far is unused.
        unsafe {
            let start = Some(libc::mmap(hint as *mut _, bytes, access, kind, -1, 0))
                .filter(|&it| it != libc::MAP_FAILED)?;
            let mapped = start as usize..start as usize + bytes;
            if mapped.end.max(span.end) - mapped.start.min(span.start) < i32::MAX as usize {
                return Some(mapped);
            }
            libc::munmap(start, bytes);
            None
        }
    })
}
