//! Writes each parser's examples into its folder below the one that is given, for a fuzzer.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = PathBuf::from(env::args_os().nth(1).expect("a directory is given"));
    for (name, _) in amp_mesh_properties::ALL {
        fs::create_dir_all(root.join(name))?;
        for (number, example) in amp_mesh_properties::examples(name).into_iter().enumerate() {
            fs::write(root.join(format!("{name}/example-{number}")), example)?;
        }
    }
    Ok(())
}
