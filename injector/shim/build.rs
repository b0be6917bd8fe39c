//! Generates an exported stub for every spelling of every routine in the table.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use gpu_offload_common::symbol::{Form, Spelling, Symbol};

fn main() {
    let routines = Symbol::all().map(|symbol| symbol.to_string());
    // NumPy calls sdot as it is imported, which is the earliest sign that a BLAS is in use.
    let cblas = Spelling::ALL
        .iter()
        .filter(|spelling| spelling.form == Form::Cblas);
    let heralds = cblas.map(|spelling| format!("{}sdot{}", spelling.prefix, spelling.suffix));
    let names: Vec<String> = routines.chain(heralds).collect();

    let mut code = format!(
        "/// How many functions are exported.\npub const COUNT: usize = {};\n",
        names.len()
    );
    // One string, since a table of pointers would have to be relocated in every process.
    writeln!(code, "const NAMES: &str = {:?};", names.join(" ")).expect("strings grow");
    for (index, name) in names.iter().enumerate() {
        writeln!(code, "stub!({name}, {index});").expect("strings grow");
    }
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("exports.rs"), code).expect("OUT_DIR is writable");

    println!("cargo::rerun-if-changed=build.rs");
    // Threads and exit handlers run the shim's code, so it must outlive any dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
