//! Sets how the shim is linked.

fn main() {
    // Threads, exit handlers and redirected routines run the shim's code, so it must outlive any dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
