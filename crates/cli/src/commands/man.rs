use std::path::PathBuf;

use amp_mesh_protocol::{IoContext, Result};
use clap::builder::Resettable;
use clap_mangen::Man;
use serde_json::json;

use crate::{help, print};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to put them. It is created if need be
    dir: PathBuf,
}

pub(crate) fn run(Args { dir }: Args) -> Result<()> {
    std::fs::create_dir_all(&dir).cannot("create", &dir)?;
    let (amp, mut pages) = (help::whole_tree(), Vec::new());
    for command in help::family(&amp) {
        // clap_mangen would join the lines of the examples, so they get a section of their own.
        let examples = command.get_after_help().map(ToString::to_string);
        let man = Man::new(command.clone().after_help(Resettable::Reset))
            .source(concat!("amp ", env!("CARGO_PKG_VERSION")));
        let (path, mut page) = (dir.join(man.get_filename()), Vec::new());
        man.render(&mut page).cannot("write", &path)?;
        if let Some(examples) = examples {
            let mut section = clap_mangen::roff::Roff::new();
            section.control("SH", ["EXAMPLES"]).control("nf", []);
            for line in examples.lines().filter(|it| !matches!(*it, "Example:" | "Examples:")) {
                section.text([clap_mangen::roff::roman(line)]);
            }
            section.control("fi", []).to_writer(&mut page).cannot("write", &path)?;
        }
        std::fs::write(&path, page).cannot("write", &path)?;
        pages.push(path.display().to_string());
    }
    let words = || format!("{} pages are in {}", pages.len(), dir.display());
    print::report(&json!({"pages": pages}), words)
}
