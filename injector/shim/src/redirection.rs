//! The stubs of one file's functions, and the jumps that lead to them.

use std::ops::Range;
use std::{io, ptr, slice};

use gpu_offload_elf::{Elf, JUMP_BYTES, Prologue, Symbol};
use gpu_offload_protocol::control::Patch;
use gpu_offload_stub::{Filter, STUB_BYTES, Stub, trampoline};

use crate::entry::{Callee, Entry};
use crate::modules::Module;

const PAGE: usize = 4096;
const NO_ROOM: &str = "there is no free memory near them";

/// A function to redirect, which of its calls are looked at, and what becomes of those.
pub type Wanted = (Symbol, Filter, Callee);

/// It lasts until its file has been unloaded.
pub struct Redirection {
    stubs: Range<usize>,
    entries: Vec<Entry>,
    /// The jumps, which may be yet to be written.
    pub patches: Vec<Patch>,
}

impl Redirection {
    /// Makes stubs for those of a module's functions whose first instructions can be moved, if any can.
    pub fn new(
        module: &Module,
        elf: &Elf,
        wanted: impl Iterator<Item = Wanted>,
    ) -> Result<Option<Self>, String> {
        let place = |prologue: &Prologue| module.bias.wrapping_add(prologue.jump_at as usize);
        // Another tool may have got there first, as a debugger does with a breakpoint.
        let is_as_in_file = |it: &Prologue| {
            // SAFETY: the file is the module's, so these are bytes of its code.
            it.displaced()
                == unsafe { slice::from_raw_parts(place(it) as *const u8, it.displaced().len()) }
        };
        let (mut entries, mut starts) = (Vec::new(), Vec::<(Prologue, Filter)>::new());
        for (code, filter, callee) in wanted {
            // A helper may be listed under several names.
            let is_probed = matches!(callee, Callee::Routine(_));
            let is_new = |it: &Prologue| {
                is_probed || starts.iter().all(|other| other.0.jump_at != it.jump_at)
            };
            let prologue = Prologue::of(elf, code, is_probed);
            if let Some(prologue) = prologue.filter(|it| is_as_in_file(it) && is_new(it)) {
                entries.push(Entry::new(callee, code));
                starts.push((prologue, filter));
            }
        }
        if entries.is_empty() {
            return Ok(None);
        }
        let mut it = Self {
            stubs: map_near(&module.span, entries.len() * STUB_BYTES).ok_or(NO_ROOM)?,
            entries,
            patches: Vec::new(),
        };
        let places = it.stubs.clone().step_by(STUB_BYTES);
        for ((entry, (prologue, filter)), at) in it.entries.iter_mut().zip(&starts).zip(places) {
            let words = [
                ptr::from_mut(entry).expose_provenance(),
                trampoline as *const () as usize,
            ];
            let Some(stub) = Stub::new(prologue, module.bias, at, filter, words) else {
                continue;
            };
            entry.site.resume = stub.resume;
            // SAFETY: the stub fits its place in our own mapping.
            unsafe { (at as *mut u8).copy_from(stub.code.as_ptr(), stub.code.len()) };
            let byte = |index| {
                prologue
                    .rest()
                    .get(index)
                    .copied()
                    .unwrap_or(Patch::BREAKPOINT)
            };
            it.patches.push(Patch {
                address: place(prologue),
                jump: stub.jump,
                original: std::array::from_fn(byte),
            });
        }
        protect(&it.stubs, libc::PROT_READ | libc::PROT_EXEC).map_err(refused)?;
        (!it.patches.is_empty())
            .then_some(Some(it))
            .ok_or(NO_ROOM.into())
    }

    /// Whether any of its functions is a routine.
    pub fn has_routines(&self) -> bool {
        self.entries
            .iter()
            .any(|it| matches!(it.callee, Callee::Routine(_)))
    }

    /// Writes all the jumps, or none.
    ///
    /// # Safety
    /// No other thread can be in the functions.
    pub unsafe fn apply(&self) -> Result<(), String> {
        let places = self.patches.iter().map(|it| it.address);
        let (first, last) = places.clone().min().zip(places.max()).ok_or(NO_ROOM)?;
        let pages = first / PAGE * PAGE..(last + JUMP_BYTES).next_multiple_of(PAGE);
        protect(&pages, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC).map_err(refused)?;
        for patch in &self.patches {
            // SAFETY: the code is writable, no thread runs it, and the stub does what these bytes did.
            unsafe { (patch.address as *mut [u8; JUMP_BYTES]).write(patch.jump) };
        }
        // If this fails, the code only stays writable.
        let _ = protect(&pages, libc::PROT_READ | libc::PROT_EXEC);
        Ok(())
    }

    /// Whether any jump is there. None is once the file has been unloaded and loaded again at the same place.
    ///
    /// # Safety
    /// The loader lists the file at the same addresses.
    pub unsafe fn is_applied(&self) -> bool {
        // SAFETY: the caller's promise.
        let is_there = |it: &Patch| unsafe { *(it.address as *const [u8; JUMP_BYTES]) } == it.jump;
        self.patches.iter().any(is_there)
    }
}

impl Drop for Redirection {
    fn drop(&mut self) {
        // SAFETY: no jump leads there any more.
        unsafe { libc::munmap(self.stubs.start as *mut _, self.stubs.len()) };
    }
}

fn refused(error: io::Error) -> String {
    format!("the system forbids changing code, as PR_SET_MDWE and SELinux can ({error})")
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
