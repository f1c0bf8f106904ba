//! Lists the files of `builtin/` for `src/builtin.rs`, so that no Rust names a product.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=builtin");
    let mut files = Vec::new();
    for entry in fs::read_dir("builtin")? {
        files.extend(entry?.file_name().into_string());
    }
    // An editor may leave its own files there.
    files.retain(|file| {
        !file.starts_with('.') && (file.ends_with(".toml") || file.ends_with(".js"))
    });

    let order = fs::read_to_string("builtin/order.txt")?;
    let rank = |file: &str| order.lines().position(|name| file.strip_suffix(".toml") == Some(name));
    files.sort_by_key(|file| (rank(file).unwrap_or(usize::MAX), file.clone()));

    let row = |file: &String| {
        let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/builtin/", {file:?})"#);
        format!("({file:?}, include_str!({path})),\n")
    };
    let table = format!("&[{}]", String::from_iter(files.iter().map(row)));
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("providers.rs"), table)?)
}
