//! Finding the exits of routines that end by jumping into another library, as MKL's do.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use gpu_offload_probe::elf::{self, Image, MAX_TAIL_CALLS};
use gpu_offload_probe::governor::ForeignExits;

use super::files::Mapped;

/// The exits in each of `libraries` that return for a function of `image`. The loader binds a name
/// to one library only, but a probe on the others does no harm.
pub fn foreign_exits(image: &Image, libraries: &[Rc<Mapped>]) -> Vec<ForeignExits> {
    // For each function, the names that it leads to, and how many of them have been followed.
    let mut chains: Vec<_> = image
        .functions
        .iter()
        .map(|function| (function.ends.imports.clone(), 0))
        .collect();
    let mut found = vec![Vec::new(); libraries.len()];
    loop {
        let names: HashSet<_> = chains
            .iter()
            .flat_map(|(names, done)| &names[*done..])
            .cloned()
            .collect();
        if names.is_empty() {
            break;
        }
        libraries
            .iter()
            .for_each(|library| look_up(library, &names));
        for (place, (names, done)) in chains.iter_mut().enumerate() {
            for index in std::mem::replace(done, names.len())..names.len() {
                for (library, exits) in libraries.iter().zip(&mut found) {
                    let known = library.ends.borrow();
                    let Some(Some(ends)) = known.get(&names[index]) else {
                        continue;
                    };
                    exits.extend(
                        ends.exits
                            .iter()
                            .chain(&ends.shared_exits)
                            .map(|&offset| (place, offset)),
                    );
                    for name in &ends.imports {
                        if !names.contains(name) && names.len() < MAX_TAIL_CALLS {
                            names.push(name.clone());
                        }
                    }
                }
            }
        }
    }
    let found = libraries
        .iter()
        .zip(found)
        .filter(|(_, exits)| !exits.is_empty());
    found
        .filter_map(|(library, exits)| {
            Some(ForeignExits {
                file: Arc::clone(library.file.as_ref()?),
                exits,
            })
        })
        .collect()
}

fn look_up(library: &Mapped, names: &HashSet<Vec<u8>>) {
    let mut known = library.ends.borrow_mut();
    let new: HashSet<_> = names
        .iter()
        .filter(|&name| !known.contains_key(name))
        .cloned()
        .collect();
    if let Some(file) = library.file.as_ref().filter(|_| !new.is_empty()) {
        // Without its exits a call is still recorded, as cut at its end.
        let mut found = elf::ends_of(file, &new).unwrap_or_default();
        known.extend(new.into_iter().map(|name| {
            let ends = found.remove(&name);
            (name, ends)
        }));
    }
}
