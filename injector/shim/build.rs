//! Generates an exported stub for every spelling of every routine in the table.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use gpu_offload_routines::FlopBound;
use gpu_offload_routines::symbol::{Form, Spelling, Symbol};
use gpu_offload_routines::table::{Kind, Size};

/// The registers that carry the first arguments.
const REGISTERS: [&str; 6] = ["rdi", "rsi", "rdx", "rcx", "r8", "r9"];

/// Assembly that loads the low half of one of a call's sizes into `r11`.
fn load(symbol: Symbol, size: Size) -> String {
    let cblas = symbol.spelling.form == Form::Cblas;
    let mut words = symbol.routine.words(symbol.spelling.form);
    let found = words.find(|(arg, _)| matches!(arg.kind, Kind::Size(it) if it == size));
    let position = usize::from(found.expect("a bound names the routine's own sizes").1);
    let word = match position.checked_sub(REGISTERS.len()) {
        None => REGISTERS[position].to_owned(),
        Some(slot) => format!("[rsp + {}]", 8 * (slot + 1)),
    };
    format!(
        "mov r11, {word}; mov r11d, {}",
        if cblas { "r11d" } else { "[r11]" }
    )
}

/// Assembly for the `stub!` macro's `$bound`.
fn bound(symbol: Symbol) -> String {
    if symbol.routine.is_batch() {
        // Its sizes may not be read until it is known to have a group.
        return "jmp 5f".to_owned();
    }
    let FlopBound { outer, inner, .. } = FlopBound::of(symbol.routine);
    let both = |sizes: [Size; 2]| sizes.map(|size| load(symbol, size));
    let sum = inner.map(both).map_or("mov eax, 1".to_owned(), |[c, d]| {
        format!("{c}; mov eax, r11d; {d}; add rax, r11")
    });
    let ([a, b], times) = (both(outer), "imul rax, r11; jo 5f");
    format!("{sum}; {a}; {times}; {b}; {times}")
}

fn main() {
    let routines = Symbol::all().map(|symbol| (symbol.to_string(), bound(symbol)));
    // NumPy calls sdot as it is imported, which is the earliest sign that a BLAS is in use.
    let cblas = Spelling::ALL
        .iter()
        .filter(|spelling| spelling.form == Form::Cblas);
    let first_signs = cblas.map(|spelling| format!("{}sdot{}", spelling.prefix, spelling.suffix));
    // Their bound is the count of entries.
    let copies = Spelling::copies().map(|(precision, spelling)| {
        let name = format!(
            "{}{}copy{}",
            spelling.prefix,
            precision.letter(),
            spelling.suffix
        );
        (name, "mov eax, [rdi]".to_owned())
    });
    let (names, bounds): (Vec<_>, Vec<_>) = routines
        .chain(copies)
        .chain(first_signs.map(|name| (name, String::new())))
        .unzip();

    // One string, since a table of pointers would have to be relocated in every process.
    let list = format!(
        "/// How many there are.\npub const COUNT: usize = {};\nconst NAMES: &str = {:?};\n",
        names.len(),
        names.join(" ")
    );
    let mut code = String::new();
    for (index, (name, bound)) in names.iter().zip(bounds).enumerate() {
        writeln!(code, "stub!({name}, {index}, {bound:?});").expect("strings grow");
    }
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    for (file, code) in [("names.rs", list), ("stubs.rs", code)] {
        fs::write(Path::new(&out).join(file), code).expect("OUT_DIR is writable");
    }

    println!("cargo::rerun-if-changed=build.rs");
    // Threads and exit handlers run the shim's code, so it must outlive any dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
