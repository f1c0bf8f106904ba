//! The built-in provider files, which `build.rs` puts into the binary.

/// Each file's name and text. The providers come in the order of `order.txt`.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/providers.rs"));

fn providers() -> impl Iterator<Item = (&'static str, &'static str)> {
    FILES.iter().filter_map(|(file, source)| Some((file.strip_suffix(".toml")?, *source)))
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    providers().map(|(name, _)| name)
}

pub(super) fn source(name: &str) -> Option<&'static str> {
    providers().find(|(known, _)| *known == name).map(|(_, source)| source)
}

/// Text that templates put into files, and that is better linted in a file of its own.
pub(super) fn asset(name: &str) -> Option<&'static str> {
    FILES.iter().find(|(file, _)| *file == name).map(|(_, text)| *text)
}
