//! `amp gateway pair`.

use amp_mesh_api::Context;
use amp_mesh_gateway::runner::{CODE_LASTS, offer_pairing};
use amp_mesh_gateway::{Gateway, Secrets};
use amp_mesh_protocol::{Name, Result, err};
use serde_json::json;

use crate::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The gateway
    name: Name,
    /// End the pairing instead
    #[arg(long)]
    undo: bool,
}

pub(super) async fn run(context: &Context, Args { name, undo }: Args) -> Result<()> {
    context.require_person("pair a chat")?;
    super::require(context, &name)?;
    let home = &context.home;
    if undo {
        let keys = vec![("person", json!("")), ("person_chat", json!(""))];
        let (gateway, text) = Gateway::draft(home, &name, keys, &Secrets::default())?;
        gateway.save(home, &text)?;
        context.broker().restart(&name).await?;
        let said = || format!("no account on {name} is yours now");
        return print::report(&json!({"name": name, "paired": false}), said);
    }
    if !Gateway::load(home, &name)?.settings.service.can_pair() {
        return Err(err!(InvalidInput, "{name} cannot prove who has written")
            .hint("pair Slack, Discord, Telegram, WhatsApp or a bridge"));
    }
    let (code, minutes) = (offer_pairing(home, &name).await?, CODE_LASTS.as_secs() / 60);
    print::report(&json!({"name": name, "code": code}), || {
        format!(
            "Within {minutes} minutes, send this to the bot in a private chat:\n\n  pair {code}\n\n\
             Whoever sends it first speaks as you from then on, and your notices go to that chat."
        )
    })
}
