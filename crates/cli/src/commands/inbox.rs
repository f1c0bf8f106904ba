use std::time::Duration;

use amp_mesh_actions::arguments::{duration, parsed};
use amp_mesh_actions::context::Context;
use amp_mesh_actions::within;
use amp_mesh_protocol::{Address, Error, ErrorCode, Kind, Result, limits};

use crate::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Whose inbox [default: your own]
    #[arg(value_parser = parsed::<Address>)]
    name: Option<Address>,
    /// Also the mail that is delivered or has ended otherwise, in order of arrival
    #[arg(long, short)]
    all: bool,
    /// Wait until there is some
    #[arg(long)]
    wait: bool,
    /// Exit with 3 if none comes in this time
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration, requires = "wait")]
    timeout: Duration,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let name = args.name.map_or_else(|| context.caller(), |address| context.resolve(&address))?;
    let is_own = context.caller().is_ok_and(|caller| caller == name);
    let mut mailbox = context.mailbox(&name);
    if args.wait && within(args.timeout, mailbox.await_mail()).await?.is_none() {
        return Err(Error::new(
            ErrorCode::TimedOut,
            format!("the wait ran out, and no mail came for {name}"),
        ));
    }
    let mut messages = Vec::new();
    if args.all {
        let mut next = Some(0);
        while let Some(after) = next {
            let page = mailbox.history(after).await?;
            messages.extend(page.items.into_iter().filter(|it| it.kind != Kind::waiting()));
            next = page.next;
        }
    } else {
        let mut next = Some(None);
        while let Some(after) = next {
            let page = match is_own {
                true => mailbox.unheld_inbox(after, limits::BATCH_MESSAGES).await?,
                false => mailbox.inbox(after, limits::BATCH_MESSAGES).await?,
            };
            messages.extend(page.items);
            next = page.next.map(Some);
        }
    }

    if print::wants_json() {
        let objects: Vec<String> = messages.iter().map(|it| print::keys(it).to_string()).collect();
        print::serialised(&format!("[{}]\n", objects.join(",")));
    } else if messages.is_empty() {
        print::text(&format!("No mail waits for {name}."));
    } else {
        print::text(&messages.iter().map(print::line).collect::<Vec<_>>().join("\n"));
    }
    Ok(())
}
