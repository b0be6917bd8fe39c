//! The routines that a file defines.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use gpu_offload_routines::symbol;
use gpu_offload_routines::table::Source;
use iced_x86::Mnemonic;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use crate::exits::instructions;
use crate::file::{Elf, Symbol};
use crate::names::{self, Kind};

/// Of routines and helpers, with any prefix, and of R's marker.
const INITIALS: &[u8] = b"sdcziR";
const MAX_FUNCTIONS: usize = 1024;
const MAX_RESOLVER_BYTES: u64 = 4096;

/// A routine's code.
#[derive(Clone, Copy)]
pub struct Found {
    /// Where it is.
    pub code: Symbol,
    /// Its name. Of several, it is one that promises 64-bit integers if any does.
    pub name: symbol::Symbol,
}

/// What a file has of BLAS and LAPACK.
#[derive(Default)]
pub struct Contents {
    /// By address, each once.
    pub routines: Vec<Found>,
    /// Whether they may be functions of the file's own, with the names of routines but other arguments.
    pub are_doubtful: bool,
    /// How many more it has, whose code cannot be told from other code.
    pub obscure: u64,
    /// Its `idamax`, `dcopy` and `zcopy`, under each of their Fortran names.
    pub helpers: Vec<(String, Symbol)>,
}

impl Contents {
    /// Reads the file that is known as `path`.
    pub fn read(elf: &Elf, path: &str) -> io::Result<Self> {
        let (kind, mut contents) = (Kind::of(path), Self::default());
        let (mut named, mut is_r, mut is_provider) = (Vec::new(), false, kind == Kind::Blas);
        // A library that exports its routines has no others.
        for which in [SHT_DYNSYM, SHT_SYMTAB]
            .into_iter()
            .filter(|_| kind != Kind::Forwarder)
        {
            let Some(table) = elf
                .section(which)
                .filter(|_| kind != Kind::Blas || named.is_empty())
            else {
                continue;
            };
            elf.functions_by_initial(table, INITIALS, |code, name| {
                is_r |= Source::R.marker().is_some_and(|it| it.as_bytes() == name);
                if named.len() + contents.helpers.len() >= 8 * MAX_FUNCTIONS {
                    return;
                }
                named.extend(names::routine(name).map(|name| Found { code, name }));
                if matches!(
                    names::undecorated(name),
                    Some(b"idamax" | b"dcopy" | b"zcopy")
                ) && !code.is_ifunc
                {
                    contents
                        .helpers
                        .push((String::from_utf8_lossy(name).into(), code));
                }
            })?;
            is_provider |= which == SHT_DYNSYM && !named.is_empty() && !elf.is_program();
        }
        named.retain(|it| is_r || it.name.routine.family.row().source != Source::R);

        let (mut by_address, mut shared) = (BTreeMap::<u64, Found>::new(), BTreeSet::new());
        for found in contents.resolve(elf, named)? {
            let known = by_address.entry(found.code.address).or_insert(found);
            // A linker can merge functions whose code is the same, such as those that only fail.
            if (known.name.routine, known.name.spelling.form)
                != (found.name.routine, found.name.spelling.form)
            {
                shared.insert(found.code.address);
            } else if found.name.spelling.is_ilp64() {
                known.name = found.name;
            }
        }
        let is_usable = |it: &Found| {
            !shared.contains(&it.code.address)
                && elf.offset_of(it.code.address, it.code.size).is_some()
        };
        contents.routines = by_address
            .into_values()
            .filter(is_usable)
            .take(MAX_FUNCTIONS)
            .collect();
        contents.obscure += shared.len() as u64;
        contents.are_doubtful = !is_provider && !contents.routines.is_empty() && !has_a_blas(elf)?;
        Ok(contents)
    }

    /// Replaces each IFUNC by every function whose address its resolver takes.
    fn resolve(&mut self, elf: &Elf, named: Vec<Found>) -> io::Result<Vec<Found>> {
        let (resolvers, mut plain): (Vec<_>, Vec<_>) =
            named.into_iter().partition(|it| it.code.is_ifunc);
        let mut choices = BTreeMap::new();
        for Found { code, name } in &resolvers {
            let bytes = elf
                .code(code.address, code.size.min(MAX_RESOLVER_BYTES))
                .unwrap_or_default();
            let loads = instructions(&bytes, code.address)
                .filter(|it| it.mnemonic() == Mnemonic::Lea && it.is_ip_rel_memory_operand());
            choices.extend(loads.take(64).map(|it| (it.ip_rel_memory_address(), *name)));
        }
        let mut resolved = BTreeSet::new();
        for table in [SHT_DYNSYM, SHT_SYMTAB]
            .into_iter()
            .filter_map(|it| elf.section(it))
            .filter(|_| !resolvers.is_empty())
        {
            elf.functions(table, |code, _| {
                if !code.is_ifunc
                    && let Some(name) = choices.remove(&code.address)
                {
                    resolved.insert(name.routine);
                    plain.push(Found { code, name });
                }
            })?;
        }
        self.obscure += resolvers
            .iter()
            .filter(|it| !resolved.contains(&it.name.routine))
            .count() as u64;
        Ok(plain)
    }
}

/// Whether a file has, or uses, what a real BLAS brings along.
fn has_a_blas(elf: &Elf) -> io::Result<bool> {
    let mut is_found = false;
    let mut note = |name: &[u8]| {
        is_found |= matches!(
            names::undecorated(name),
            Some(b"xerbla" | b"lsame" | b"idamax")
        ) || name.starts_with(b"mkl_serv_");
    };
    elf.imports(&mut note)?;
    for table in [SHT_DYNSYM, SHT_SYMTAB]
        .into_iter()
        .filter_map(|it| elf.section(it))
    {
        elf.named_functions(table, |_, name| note(name))?;
    }
    Ok(is_found)
}
