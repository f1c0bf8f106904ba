//! `approvals`, `approve`, `deny` and `answer`.

use std::ffi::OsString;

use amp_mesh_api::{Context, requests, views};
use amp_mesh_protocol::{Answer, Request, RequestKind, Result};
use serde_json::json;

use crate::{arguments, print};

#[derive(clap::Args)]
pub(crate) struct Which {
    /// The request's id. For a spawn, the agent's name works too
    #[arg(value_name = "ID|NAME")]
    request: String,
}

#[derive(clap::Args)]
pub(crate) struct Deny {
    #[command(flatten)]
    which: Which,
    /// Why, for the agent that asked
    #[arg(allow_hyphen_values = true)]
    reason: Option<String>,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp answer 3f2a1c 2
  amp answer 3f2a1c 'Use Postgres.'
  amp answer 3f2a1c --key Down Enter")]
pub(crate) struct AnswerArgs {
    /// The request's id
    #[arg(value_name = "ID")]
    request: String,
    /// An option's number or words, your own words, or - for stdin
    #[arg(
        value_name = "TEXT|NUMBER",
        required_unless_present = "key",
        allow_negative_numbers = true
    )]
    text: Option<OsString>,
    /// Press these keys instead, such as y, Tab, Down, Enter or Escape
    #[arg(long, num_args = 1.., conflicts_with = "text")]
    key: Vec<String>,
}

pub(crate) async fn list(context: &Context) -> Result<()> {
    context.require_person("see what waits for them")?;
    let all = requests::list(context).await?;
    let describe = |it: &Request| {
        // The bar keeps a request's text from passing for another request.
        let text = String::from_iter(it.in_full().lines().map(|line| format!("\n  | {line}")));
        format!("{}  {} {}{text}\n{}", it.id.short(), it.agent, it.wish(), it.how_to_answer())
    };
    print::report(&Vec::from_iter(all.iter().cloned().map(views::Request::from)), || {
        match all.is_empty() {
            true => "Nothing waits for you.".into(),
            false => Vec::from_iter(all.iter().map(describe)).join("\n\n"),
        }
    })
}

pub(crate) async fn approve(context: &Context, Which { request }: Which) -> Result<()> {
    give(context, &request, Answer::Approve).await
}

pub(crate) async fn deny(context: &Context, Deny { which, reason }: Deny) -> Result<()> {
    give(context, &which.request, Answer::Deny(reason.unwrap_or_default())).await
}

pub(crate) async fn answer(
    context: &Context,
    AnswerArgs { request, text, key }: AnswerArgs,
) -> Result<()> {
    let text = text.map(arguments::body).transpose()?;
    give(context, &request, text.map_or(Answer::Keys(key), Answer::Text)).await
}

async fn give(context: &Context, which: &str, answer: Answer) -> Result<()> {
    context.require_person("approve, deny or answer")?;
    let (request, outcome) = (requests::find(context, which).await?, answer.past_tense());
    let approved = (outcome != "answered").then_some(answer == Answer::Approve);
    // An option may itself be a number, so the person is told which one theirs has named.
    let chosen = match &answer {
        Answer::Text(text) => request.options_in(text).ok().flatten().unwrap_or_default(),
        _ => Vec::new(),
    };
    let chosen = Vec::from_iter(chosen.iter().map(|it| format!("{:?}", request.options[*it])));
    requests::answer(context, &request, answer, "the person at a terminal".into(), None).await?;
    let (id, name) = (request.id, &request.agent);
    print::report(&json!({"id": id, "name": name, "agent": name, "approved": approved}), || {
        match request.kind {
            RequestKind::Spawn => format!("{name} is {outcome}"),
            _ if chosen.is_empty() => format!("the request of {name} is {outcome}"),
            _ => format!("the request of {name} is {outcome} with {}", chosen.join(", ")),
        }
    })
}
