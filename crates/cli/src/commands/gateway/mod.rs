//! `amp gateway`.

mod add;
mod test;

use amp_mesh_actions::arguments::parsed;
use amp_mesh_actions::context::Context;
use amp_mesh_actions::presence;
use amp_mesh_gateway::web::Site;
use amp_mesh_gateway::{Gateway, door};
use amp_mesh_host::files;
use amp_mesh_mailbox::Presence;
use amp_mesh_protocol::{AgentState, Error, ErrorCode, Name, Result};
use serde::Serialize;
use serde_json::json;

use crate::print;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Connect a chat, a notifier or a source of webhooks, or change one
    Add(Box<add::Args>),
    /// List the gateways, and say how each is doing
    #[command(after_help = "Example:\n  amp gateway ls")]
    Ls,
    /// Send something through a gateway, and say what went wrong
    #[command(after_help = "Example:\n  amp gateway test slack")]
    Test(test::Args),
    /// Remove a gateway with its mailbox, its settings and the secrets that amp keeps for it
    #[command(after_help = "Example:\n  amp gateway rm slack")]
    Rm {
        #[arg(value_parser = parsed::<Name>)]
        name: Name,
        /// Even with undelivered mail. Its senders are told that it failed
        #[arg(long, short)]
        force: bool,
    },
}

pub(crate) async fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Add(args) => add::run(context, *args).await,
        Command::Ls => ls(context).await,
        Command::Test(args) => test::run(context, args).await,
        Command::Rm { name, force } => {
            context.require_person("remove a gateway")?;
            require(context, &name)?;
            if !force {
                let hint = format!("`amp gateway rm --force {name}` drops it");
                super::rm::refuse_with_mail(context, &name)
                    .await
                    .map_err(|error| error.hint(hint))?;
            }
            context.broker().remove(&name).await?;
            files::remove(&Gateway::file(&context.home, &name))?;
            print::report(&json!({"name": name, "removed": true}), || format!("{name} is removed"));
            Ok(())
        }
    }
}

fn require(context: &Context, name: &Name) -> Result<()> {
    if context.directory().is_gateway(name) {
        return Ok(());
    }
    Err(Error::new(ErrorCode::UnknownAddress, format!("no gateway is named \"{name}\""))
        .hint("`amp gateway ls` lists them"))
}

#[derive(Serialize)]
pub(super) struct Row {
    pub name: Name,
    service: String,
    /// ready, starting, waiting, unreachable or stopped.
    pub state: &'static str,
    pub detail: String,
    pub advice: String,
    pending: u64,
    /// Where its service must send webhooks.
    url: Option<String>,
    /// Who last wrote and is not on the allow list.
    stranger: Option<String>,
    allow: Vec<String>,
}

impl Row {
    pub(super) async fn of(context: &Context, name: Name) -> Self {
        let (home, mut mailbox) = (&context.home, context.mailbox(&name));
        let asking = async {
            Ok((
                mailbox.presence(false).await?,
                mailbox.counts().await?.pending,
                door::stranger(home, &name).await?,
            ))
        };
        let (presence, pending, stranger) = presence::answered(asking)
            .await
            .unwrap_or_else(|error| (presence::trouble(error), 0, None));
        let Presence { state, rule: mut detail, mut advice, .. } = presence;
        let mut state = match state {
            AgentState::Idle => "ready",
            AgentState::Starting => "starting",
            AgentState::Limited => "waiting",
            AgentState::Blocked => "stopped",
            _ => "unreachable",
        };
        let settings = Gateway::load(home, &name).ok().map(|gateway| gateway.settings);
        let (site, needs_web) = (
            Site::load(home).ok().flatten(),
            settings.as_ref().is_some_and(|it| it.service.needs_web()),
        );
        if needs_web && site.is_none() && state == "ready" {
            (state, detail, advice) =
                ("waiting", "its webhooks have nowhere to arrive".into(), "run `amp web`".into());
        }
        let door = context.directory().card(&name).ok().and_then(|card| card.door);
        Self {
            allow: settings.as_ref().map(|it| it.allow.clone()).unwrap_or_default(),
            service: door.map(|door| door.source.service).unwrap_or_default(),
            url: site
                .filter(|_| needs_web)
                .map(|site| format!("{}/hooks/{name}", site.public_url())),
            stranger: stranger
                .map(|it| it.id)
                .filter(|id| !settings.is_some_and(|it| it.allows(id))),
            name,
            state,
            detail,
            advice,
            pending,
        }
    }

    /// What the person should do or know.
    fn remarks(&self) -> Vec<String> {
        let Self { name, service, .. } = self;
        let trouble = (self.advice != "nothing")
            .then(|| format!("{name}: {}. Next: {}", self.detail, self.advice));
        let url = self.url.iter().map(|url| format!("{name} takes webhooks at {url}"));
        let stranger = self.stranger.iter().map(|id| {
            let is_plain = id.chars().all(|ch| ch.is_ascii_alphanumeric() || "@.-_+".contains(ch));
            let all = [&self.allow[..], &[if is_plain { id.clone() } else { "ID".into() }]].concat().join(",");
            format!("{name} has ignored {id:?}. To admit them: `amp gateway add {service} --name {name} --allow {all}`")
        });
        trouble.into_iter().chain(url).chain(stranger).collect()
    }
}

async fn ls(context: &Context) -> Result<()> {
    let rows = context.directory().gateways().into_iter().map(|name| Row::of(context, name));
    let rows = futures_util::future::join_all(rows).await;
    print::report(&rows, || {
        let cells = |it: &Row| {
            [it.name.to_string(), it.service.clone(), it.state.into(), it.pending.to_string()]
        };
        let none = "No gateways yet. `amp gateway add --help` says how to connect one.";
        let table =
            print::listing(["NAME", "SERVICE", "STATE", "PENDING"], rows.iter().map(cells), none);
        table + &Vec::from_iter(rows.iter().flat_map(Row::remarks)).join("\n")
    });
    Ok(())
}
