//! The built-in provider files, which `build.rs` puts into the binary.

/// Each file's name and text. The providers come in the order of `order.txt`.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/providers.rs"));

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    FILES.iter().filter_map(|(file, _)| file.strip_suffix(".toml"))
}

pub(super) fn source(name: &str) -> Option<&'static str> {
    asset(&format!("{name}.toml"))
}

/// Any built-in file, such as the source of a plugin that a template writes out.
pub(super) fn asset(name: &str) -> Option<&'static str> {
    FILES.iter().find(|(file, _)| *file == name).map(|(_, text)| *text)
}
