//! Following the modules that are loaded, and redirecting their routines.
//!
//! Code is never patched under a running thread. A library is patched before its constructors run, or
//! else while the process has one thread, or else by `attach` while all its threads are stopped.

use std::fs::File;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use gpu_offload_elf::names::Kind;
use gpu_offload_elf::{Contents, Elf, JUMP_BYTES, exits};
use gpu_offload_protocol::control::{Patch, State, Status};
use gpu_offload_router::{host, setup};
use gpu_offload_stub::Filter;

use crate::copy::{self, CopyRoutine};
use crate::entry::{self, Callee};
use crate::known::Known;
use crate::library::{self, Library};
use crate::modules::{self, Module};
use crate::redirection::Redirection;
use crate::switch::{self, STATUS};

static SEEN: Mutex<Seen> = Mutex::new(Seen {
    modules: Vec::new(),
    changes: [0; 2],
    patches: Vec::new(),
});

struct Seen {
    /// Those that have been looked at, each with its redirection if it needs one, or why it has none.
    modules: Vec<(Module, Result<Option<Redirection>, String>)>,
    /// How many had been loaded by then, and unloaded.
    changes: [u64; 2],
    /// The jumps of them all, for [`STATUS`].
    patches: Vec<Patch>,
}

/// Why new modules are looked for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    /// The shim's constructor is running.
    Start,
    /// A library's `_init` is. No constructor has then run in the libraries that came with that one, or it
    /// would have announced them; but one that announces nothing may have come earlier, and be in use.
    Announcement,
    /// `attach` has asked, and will write the jumps.
    Attach,
}

/// Redirects the routines of the modules that are new, and gives those modules.
pub fn new_modules(is_announced: bool) -> Vec<Module> {
    // The loader runs one `_init` at a time. `attach` holds the lock only while no module can be added.
    let Some(mut seen) = SEEN
        .try_lock()
        .ok()
        .filter(|it| it.changes != modules::changes())
    else {
        return Vec::new();
    };
    let occasion = if is_announced {
        Occasion::Announcement
    } else {
        Occasion::Start
    };
    seen.update((STATUS.state() == State::Prepared || switch::is_on()).then_some(occasion))
}

/// Makes stubs for `attach`, and gives all modules. None may be added or unloaded meanwhile.
pub fn prepare() -> Option<Vec<Module>> {
    let mut seen = SEEN.try_lock().ok()?;
    // libc is redirected only for `attach`, which may not be what first saw it.
    seen.modules.retain(|(module, found)| {
        found
            .as_ref()
            .is_ok_and(|it| it.is_some() || !module.is_named("libc.so"))
    });
    seen.update(Some(Occasion::Attach));
    STATUS.state.store(State::Prepared as u64, SeqCst);
    Some(Vec::from_iter(seen.modules.iter().map(|it| it.0.clone())))
}

/// Whether any routine has been redirected.
pub fn has_blas() -> bool {
    let has_routines = |seen: &Seen| seen.redirections().any(Redirection::has_routines);
    SEEN.try_lock().is_ok_and(|seen| has_routines(&seen))
}

impl Seen {
    fn redirections(&self) -> impl Iterator<Item = &Redirection> {
        self.modules
            .iter()
            .filter_map(|it| it.1.as_ref().ok()?.as_ref())
    }

    /// Forgets the modules that have gone, and on an `occasion` looks at the new ones, which it gives.
    fn update(&mut self, occasion: Option<Occasion>) -> Vec<Module> {
        STATUS.patches[1].store(Status::CHANGING, SeqCst);
        let changes = modules::changes();
        let unloaded_before = std::mem::replace(&mut self.changes, changes)[1];
        // Unless one has been unloaded, the list has only grown. `attach` looks again at what failed.
        let new = match unloaded_before == changes[1] && occasion != Some(Occasion::Attach) {
            true => modules::loaded(self.modules.len()),
            false => self.forget_unloaded(),
        };
        for (index, occasion) in (0..new.len()).zip(occasion.iter().cycle()) {
            let found = examine(&new[..index], &new[index], *occasion).inspect_err(|why| {
                let name = new[index].path().file_name();
                let name = name.map_or("the program".into(), |it| it.to_string_lossy());
                setup().report_out_of_reach(&format!(
                    "the routines of {name} run untouched, since {why}"
                ));
            });
            self.patches
                .extend(found.iter().flatten().flat_map(|it| &it.patches));
            self.modules.push((new[index].clone(), found));
        }
        STATUS.patches[0].store(self.patches.as_ptr().expose_provenance() as u64, SeqCst);
        STATUS.patches[1].store(self.patches.len() as u64, SeqCst);
        new
    }

    /// Gives the modules that are loaded and have not been looked at.
    fn forget_unloaded(&mut self) -> Vec<Module> {
        let mut new = modules::loaded(0);
        // Otherwise `attach` has yet to write the jumps, or `detach` has taken them out.
        let are_written = switch::is_on();
        self.modules.retain(|(module, found)| {
            new.iter().any(|it| it.is(module))
                // SAFETY: it is listed.
                && !matches!(found, Ok(Some(it)) if are_written && !unsafe { it.is_applied() })
        });
        self.patches = Vec::from_iter(self.redirections().flat_map(|it| &it.patches).copied());
        new.retain(|module| !self.modules.iter().any(|it| it.0.is(module)));
        new
    }
}

/// Whether a module's `_init` calls the shim. If its file cannot be read, that is in doubt.
fn announces_itself(module: &Module) -> bool {
    let (file, mut is_found) = (
        library::file_of(module).and_then(|it| File::open(it).ok()),
        false,
    );
    if let Some(Ok(Some(elf))) = file.as_ref().map(Elf::open) {
        let _ = elf.imports(|name| is_found |= name == b"__gmon_start__");
    }
    is_found
}

/// `earlier` are the new modules before it.
fn examine(
    earlier: &[Module],
    module: &Module,
    occasion: Occasion,
) -> Result<Option<Redirection>, String> {
    const GONE: &str = "its file has gone or changed since it was loaded";
    let Some(path) = library::file_of(module).filter(|_| !module.is_own()) else {
        return Ok(None);
    };
    let (name, file) = (path.to_string_lossy(), File::open(&path).ok());
    let elf = file.as_ref().and_then(|file| Elf::open(file).ok()?);
    let elf = elf.filter(|it| it.program_headers() == module.headers);
    let Some((file, elf)) = file.as_ref().zip(elf) else {
        return (Kind::of(&name) != Kind::Blas)
            .then_some(None)
            .ok_or(GONE.into());
    };
    if module.is_named("libc.so") {
        let execve = (occasion == Occasion::Attach).then(|| elf.export(b"execve"));
        let wanted = execve
            .flatten()
            .map(|code| (code, Filter::All, Callee::Exec));
        return Ok(Redirection::new(module, &elf, wanted.into_iter()).unwrap_or(None));
    }
    let contents = Contents::read(&elf, &name).unwrap_or_default();
    let is_unused = || {
        occasion == Occasion::Announcement && earlier.iter().chain([module]).any(announces_itself)
    };
    if contents.routines.is_empty() || contents.are_doubtful {
        return Ok(None);
    } else if occasion != Occasion::Attach && host::thread_count() != 1 && !is_unused() {
        return Err("it was loaded unannounced, and other threads may be running them".into());
    } else if let Some(why) = entry::obstacle() {
        return Err(why.into());
    }
    let library = Arc::new(Library::new(module, file, &contents).ok_or(GONE)?);
    let routines = contents.routines.iter().map(|it| {
        let known = Known::new(it.name, Arc::clone(&library));
        (it.code, known.filter(), Callee::Routine(known))
    });
    let copies = contents.helpers.iter().filter_map(|(name, code)| {
        let routine = CopyRoutine::new(name, Arc::clone(&library))?;
        Some((*code, copy::FILTER, Callee::Copy(routine)))
    });
    match Redirection::new(module, &elf, routines.chain(copies))?.filter(Redirection::has_routines)
    {
        Some(it) if occasion == Occasion::Attach => Ok(Some(it)),
        // SAFETY: as has just been seen, it has not been used yet or there is no other thread.
        Some(it) => unsafe { it.apply() }.map(|()| Some(it)),
        // A file with only stubs that jump to another, as some of SciPy's are, has nothing to redirect.
        None if contents.routines.iter().all(|it| {
            it.code.size == JUMP_BYTES as u64 || exits::plain_return(&elf, it.code).is_none()
        }) =>
        {
            Ok(None)
        }
        None => Err("they begin with instructions that cannot be moved".into()),
    }
}
