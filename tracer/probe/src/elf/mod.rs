//! What there is to probe in a mapped file. All places are offsets in the file.

mod code;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::Range;

use gpu_offload_common::Routine;
use gpu_offload_common::symbol::Form;
use gpu_offload_ebpf::Site;
pub use gpu_offload_elf::names;
use gpu_offload_elf::{Contents, Elf, Found, Prologue, Symbol, exits};
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use self::code::{Code, MAX_KEPT};
pub use self::code::{Ends, MAX_TAIL_CALLS};
use self::names::Kind;
use crate::kernel::layout::Convention;

const MAX_HOOKS: usize = 16;
const MAX_HOOK_BYTES: u64 = 64 << 10;

/// A routine, and whether its CBLAS form is meant.
pub type Import = (Routine, bool);

/// A routine's code.
#[derive(Debug)]
pub struct Function {
    pub convention: Convention,
    pub ends: Ends,
    /// Whether the shim can put its jump in it.
    pub is_redirectable: bool,
}

#[derive(Debug, Default)]
pub struct Image {
    pub functions: Vec<Function>,
    /// How many more it has, which cannot be probed safely.
    pub refused: u64,
    /// What else there is to probe, and its [`Site::role`].
    pub hooks: BTreeMap<u64, u8>,
    /// The routines that it takes from other files.
    pub imports: HashSet<Import>,
    /// Whether it takes any of LAPACKE, whose calls of routines count as its own.
    pub imports_lapacke: bool,
    /// Whether it can load more code.
    pub imports_dlopen: bool,
    /// Its BLAS code, in order.
    blas_code: Vec<Range<u64>>,
    /// Its LAPACKE code, in order.
    lapacke_code: Vec<Range<u64>>,
}

fn covers(ranges: &[Range<u64>], offset: u64) -> bool {
    ranges[..ranges.partition_point(|range| range.start <= offset)]
        .last()
        .is_some_and(|range| range.contains(&offset))
}

impl Image {
    pub fn is_blas_code(&self, offset: u64) -> bool {
        covers(&self.blas_code, offset)
    }

    /// Whether a call from here is one that BLAS makes for itself.
    pub fn is_inner_code(&self, offset: u64) -> bool {
        self.is_blas_code(offset) && !covers(&self.lapacke_code, offset)
    }

    /// Reads `file`, which is known as `path`.
    pub fn read(file: &File, path: &str) -> io::Result<Self> {
        let kind = Kind::of(path);
        let mut image = Self::default();
        let (Kind::Blas | Kind::Other, Some(elf)) = (kind, Elf::open(file)?) else {
            return Ok(image);
        };
        let Contents {
            routines,
            obscure,
            are_doubtful,
            ..
        } = Contents::read(&elf, path)?;
        image.refused = obscure;
        image.read_symbols(&elf, kind, !routines.is_empty())?;
        elf.imports(|name| {
            let import =
                names::routine(name).map(|it| (it.routine, it.spelling.form == Form::Cblas));
            image.imports.extend(import);
            image.imports_lapacke |= names::is_lapacke(name);
            image.imports_dlopen |= name == b"dlopen";
        })?;

        if !routines.is_empty() {
            let (mut code, all_wide) = (Code::new(&elf)?, names::file_name(path).contains("ilp64"));
            for found in routines {
                match Function::new(&elf, &mut code, found, all_wide) {
                    // It only jumps to another file, as SciPy's stubs do, and is probed there.
                    Some(function) if function.ends.never_returns() => {}
                    Some(function) => image.functions.push(Function {
                        is_redirectable: function.is_redirectable && !are_doubtful,
                        ..function
                    }),
                    None => image.refused += 1,
                }
            }
        }
        if kind == Kind::Blas || obscure > 0 {
            image.blas_code.clear();
            image.blas_code.push(0..u64::MAX);
        } else if image.functions.is_empty() && image.refused == 0 {
            image.blas_code = Vec::new();
        }
        Ok(image)
    }

    fn add_hook(&mut self, elf: &Elf, symbol: Symbol, offset: u64, role: u8) {
        let code = elf.code(symbol.address, symbol.size.min(MAX_HOOK_BYTES));
        let Some(body) = code.and_then(|code| exits::body(&code, offset)) else {
            return;
        };
        self.hooks.insert(body.entry, role);
        if role == Site::HANDLER {
            self.hooks.extend(
                body.returns
                    .into_iter()
                    .take(MAX_HOOKS)
                    .map(|exit| (exit, Site::HANDLER_EXIT)),
            );
        }
    }

    /// Finds the hooks, and which code is BLAS's or LAPACKE's.
    fn read_symbols(&mut self, elf: &Elf, kind: Kind, has_routines: bool) -> io::Result<()> {
        let mut hooks_left = MAX_HOOKS;
        // A library that exports its routines exports all that matters here.
        let tables =
            &[SHT_DYNSYM, SHT_SYMTAB][..2 - usize::from(kind == Kind::Blas && has_routines)];
        for table in tables.iter().filter_map(|&it| elf.section(it)) {
            elf.named_functions(table, |symbol, name| {
                let Some(offset) = elf.offset_of(symbol.address, symbol.size) else {
                    return;
                };
                let keep = |ranges: &mut Vec<_>| {
                    ranges.extend((ranges.len() < MAX_KEPT).then_some(offset..offset + symbol.size))
                };
                if let Some(role) = hook(name) {
                    if hooks_left > 0 {
                        hooks_left -= 1;
                        self.add_hook(elf, symbol, offset, role);
                    }
                } else if names::is_lapacke(name) {
                    keep(&mut self.lapacke_code);
                } else if kind == Kind::Other
                    && (names::routine(name).is_some() || names::is_blas_code(name))
                {
                    keep(&mut self.blas_code);
                }
            })?;
        }
        self.blas_code
            .sort_unstable_by_key(|range| (range.start, range.end));
        self.lapacke_code
            .sort_unstable_by_key(|range| (range.start, range.end));
        Ok(())
    }
}

/// The [`Site::role`] of a function that is probed although it is no routine.
fn hook(name: &[u8]) -> Option<u8> {
    match name.strip_prefix(b"scipy_").unwrap_or(name) {
        b"_dl_debug_state" => Some(Site::LOADER),
        b"xerbla_" | b"xerbla_64_" | b"cblas_xerbla" => Some(Site::HANDLER),
        _ => None,
    }
}

impl Function {
    fn new(elf: &Elf, code: &mut Code, found: Found, all_wide: bool) -> Option<Self> {
        let (routine, spelling) = (found.name.routine, found.name.spelling);
        let mut ends = code.ends(found.code)?;
        // A jump to the routine's own name in another file forwards the call, which is probed there.
        ends.imports
            .retain(|name| names::routine(name).is_none_or(|it| it.routine != routine));
        (!ends.exits.contains(&ends.entry)).then(|| Self {
            convention: Convention {
                routine,
                cblas: spelling.form == Form::Cblas,
                wide: all_wide || spelling.is_ilp64(),
            },
            is_redirectable: Prologue::of(elf, found.code, true).is_some(),
            ends,
        })
    }
}

/// The ends of those exported functions of `file` that are called one of `names`.
pub fn ends_of(file: &File, names: &HashSet<Vec<u8>>) -> io::Result<HashMap<Vec<u8>, Ends>> {
    let Some(elf) = Elf::open(file)? else {
        return Ok(HashMap::new());
    };
    let mut found = HashMap::new();
    if let Some(table) = elf.section(SHT_DYNSYM) {
        elf.named_functions(table, |symbol, name| {
            found.extend(names.get(name).map(|name| (name, symbol)))
        })?;
    }
    if found.is_empty() {
        return Ok(HashMap::new());
    }
    let mut code = Code::new(&elf)?;
    Ok(found
        .into_iter()
        .filter_map(|(name, symbol)| Some((name.clone(), code.ends(symbol)?)))
        .collect())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::Command;
    use std::sync::LazyLock;

    use proptest::prelude::*;

    use super::*;

    /// A library in which `dpotri_` ends by jumping to a helper, `dgemm_` has an alias, and
    /// `dqrls_` is not R's.
    static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let source = "void dlauum_(int *n) { *n = 1; }
                      void dpotri_(int *n) { *n = 2; dlauum_(n); }
                      void dgemm_(int *n) { *n = 3; }
                      void dgemm_64_(int *n) __attribute__((alias(\"dgemm_\")));
                      void dqrls_(int *n) { *n = 4; }
                      int dgesv_(int *n) { dgemm_(n); return *n; }";
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("l.c"), source).unwrap();
        let flags = "-O2 -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro l.c -o l.so";
        assert!(
            Command::new("cc")
                .args(flags.split(' '))
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        std::fs::read(folder.path().join("l.so")).unwrap()
    });

    fn image(bytes: &[u8]) -> io::Result<Image> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        Image::read(&file, "/lib/l.so")
    }

    #[test]
    fn aliases_come_once_and_tail_calls_are_followed() {
        let image = image(&LIBRARY).unwrap();
        let mut seen: Vec<_> = (image.functions.iter())
            .map(|f| {
                (
                    f.convention.routine.to_string(),
                    f.convention.wide,
                    f.ends.exits.len(),
                    f.ends.shared_exits.len(),
                )
            })
            .collect();
        seen.sort();
        let expected = [
            ("dgemm", true, 1, 0),
            ("dgesv", false, 1, 0),
            ("dpotri", false, 0, 1),
        ];
        assert_eq!(
            seen,
            expected.map(|(name, a, b, c)| (name.to_owned(), a, b, c))
        );
        let mut exits = image
            .functions
            .iter()
            .flat_map(|f| f.ends.exits.iter().chain(&f.ends.shared_exits));
        assert!(exits.all(|&offset| LIBRARY[offset as usize] == 0xc3));
    }

    #[test]
    fn a_file_that_is_not_elf_has_nothing_and_a_cut_one_is_refused() {
        assert!(image(b"").unwrap().functions.is_empty());
        assert_eq!(
            image(&LIBRARY[..LIBRARY.len() - 1]).unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(3000))]

        #[test]
        fn no_damage_puts_a_probe_outside_the_file(
            edits in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![Just(0), Just(255), any::<u8>()], 1..9_usize), 1..12),
        ) {
            let mut bytes = LIBRARY.clone();
            for (index, byte, run) in edits {
                let at = index.index(bytes.len());
                bytes[at..].iter_mut().take(run).for_each(|old| *old = byte);
            }
            for function in image(&bytes).map(|image| image.functions).unwrap_or_default() {
                let mut offsets = function.ends.exits.iter().chain(&function.ends.shared_exits).chain([&function.ends.entry]);
                prop_assert!(offsets.all(|&offset| offset < bytes.len() as u64));
            }
        }
    }
}
