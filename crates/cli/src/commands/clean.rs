use amp_mesh_api::code::clean::{Cleaned, Ignored, clean};
use amp_mesh_api::{Context, here};
use amp_mesh_protocol::Result;

use crate::print;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  amp clean --dry-run")]
pub(crate) struct Args {
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Also remove a checkout whose only own files are ones that git ignores
    #[arg(long)]
    ignored: bool,
}

pub(crate) async fn run(context: &Context, Args { dry_run, ignored }: Args) -> Result<()> {
    context.require_person("clean up")?;
    let ignored = if ignored { Ignored::Delete } else { Ignored::Keep };
    let cleaned = clean(context, &here()?, ignored, dry_run).await?;
    let Cleaned { workers, swept } = &cleaned;
    print::report(&cleaned, || {
        let done = if dry_run { "would remove" } else { "removed" };
        let mut lines = Vec::from_iter(workers.iter().map(|it| format!("{done} the worker {it}")));
        lines.extend(
            swept.checkouts.iter().map(|it| format!("{done} the checkout {}", print::path(it))),
        );
        lines.extend(swept.branches.iter().map(|it| format!("{done} the branch {it}")));
        lines.extend(swept.kept.iter().map(|kept| {
            let what = kept.checkout.as_deref().map(print::path).or(kept.branch.clone());
            format!("kept {}: {}", what.unwrap_or_default(), kept.because)
        }));
        if lines.is_empty() { "There is nothing to remove.".into() } else { lines.join("\n") }
    })
}
