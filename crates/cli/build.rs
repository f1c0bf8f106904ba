//! Links `amp` at a fixed address where that is possible.
//!
//! Every process of a position-independent program gets a private copy of all its vtables and
//! other tables of pointers. Each sidecar would pay over a megabyte that way, mostly for code that
//! it never runs, and each command the time to write it.

fn main() {
    let is = |key: &str, value: &str| std::env::var(key).is_ok_and(|found| found.contains(value));
    if is("CARGO_CFG_TARGET_OS", "linux")
        && is("CARGO_CFG_TARGET_ENV", "gnu")
        && !is("CARGO_CFG_TARGET_FEATURE", "crt-static")
    {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
