use std::path::PathBuf;

use amp_mesh_api::Context;
use amp_mesh_api::moving::{self, Moved};
use amp_mesh_protocol::Result;

use super::export::contents;
use crate::print;

#[derive(clap::Args)]
#[command(after_help = "Import only your own files: `amp resume` runs the command that is in one.

Example:
  amp import coder.amp.tar --dir ~/src/api && amp resume coder")]
pub(crate) struct Args {
    /// What `amp export` has written
    file: PathBuf,
    /// Where it is to work [default: its old directory if that is here, else the current one]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub(crate) async fn run(context: &Context, Args { file, dir }: Args) -> Result<()> {
    context.require_person("import an agent")?;
    let moved = moving::import(context, &file, dir).await?;
    let Moved { name, start, .. } = &moved;
    print::report(&moved, || format!("{name} is here ({}). `{start}` starts it.", contents(&moved)))
}
