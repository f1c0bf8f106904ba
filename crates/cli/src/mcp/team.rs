//! The tools for what a team shares. Few, with an `action`, since each costs every model context.

use amp_mesh_actions::brakes;
use amp_mesh_actions::routing::{Preferences, Router};
use amp_mesh_actions::team::board::Conditions;
use amp_mesh_actions::team::notes::{self, Notes};
use amp_mesh_actions::team::{Desk, board, reservation, schedule, topic};
use amp_mesh_patterns::team::notes::{self as shared, Scope};
use amp_mesh_patterns::team::schedule::{Calendar, Change};
use amp_mesh_protocol::{Error, ErrorCode, Name, Result, Timestamp};
use rmcp::schemars;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Server, given};
use crate::arguments::word;
use crate::print;

/// The most rows in one answer.
const BOARD_ROWS: usize = 30;
const PREVIEWS: usize = 8;

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct Board {
    /// add, claim, release or list
    action: String,
    text: Option<String>,
    /// Tasks that must be done first
    after: Option<Vec<String>>,
    /// Its idle members are fed the task
    role: Option<String>,
    task: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct Reserve {
    /// Files, directories or globs. None lists all
    paths: Option<Vec<String>>,
    release: Option<bool>,
}

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct Note {
    /// search, read, save or forget
    action: String,
    /// Words to find, or the note, title first
    text: Option<String>,
    /// For save, the note to replace
    id: Option<String>,
    /// team, project or agent
    scope: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct Subscribe {
    /// #topic, or an agent's name
    to: String,
    stop: Option<bool>,
}

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct Schedule {
    /// add, remove or list
    action: String,
    name: Option<String>,
    cron: Option<String>,
    agent_profile: Option<String>,
    message: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct Pause {
    pub agent: String,
}

fn needed(text: Option<String>, what: &str) -> Result<String> {
    given(text).ok_or_else(|| Error::new(ErrorCode::Usage, format!("that action needs `{what}`")))
}

fn no_such(action: &str, actions: &str) -> Error {
    Error::new(ErrorCode::Usage, format!("{action:?} is no action"))
        .hint(format!("choose {actions}"))
}

fn success(keys: Value) -> Value {
    print::merged(json!({"success": true}), keys)
}

impl Server {
    pub(super) async fn use_board(
        &self,
        Board { action, text, after, role, task }: Board,
    ) -> Result<Value> {
        let (context, caller) = self.caller()?;
        let (desk, role) = (
            Desk::open(&context, &caller, None).await?,
            given(role).map(|it| it.trim().parse()).transpose()?,
        );
        let keys = match action.trim() {
            "add" => {
                let after = after.into_iter().flatten().filter_map(|id| given(Some(id))).collect();
                board::add(
                    &desk,
                    needed(text, "text")?,
                    Conditions { after, role, ..Conditions::default() },
                )
                .await?
            }
            "claim" => {
                let mut claimed = board::claim(&desk, given(task), (role, None)).await?;
                let (text, id) =
                    (print::text_at(&claimed, "text"), print::text_at(&claimed, "lease"));
                if text.len() > context.config.mail.turn_bytes {
                    claimed["text"] = format!(
                        "{} bytes; read them with read_message(id=\"{id:.10}\")",
                        text.len()
                    )
                    .into();
                }
                claimed
            }
            "release" => board::release(&context, &caller, given(task).as_deref()).await?,
            "list" => {
                let rows = board::rows(&desk).await?;
                let listed: Value = rows.iter().take(BOARD_ROWS).map(board::keys).collect();
                json!({"tasks": listed, "more": rows.len().saturating_sub(BOARD_ROWS)})
            }
            other => return Err(no_such(other, "add, claim, release or list")),
        };
        Ok(success(keys))
    }

    pub(super) async fn reserve_paths(&self, Reserve { paths, release }: Reserve) -> Result<Value> {
        let (context, caller) = self.caller()?;
        let (desk, here) = (Desk::open(&context, &caller, None).await?, self.here(&caller)?);
        let paths =
            Vec::from_iter(paths.into_iter().flatten().filter_map(|path| given(Some(path))));
        let lasts = (release != Some(true)).then_some(reservation::LASTS);
        if paths.is_empty() && lasts.is_some() {
            return Ok(success(json!({"reservations": reservation::list(&desk, &here).await?})));
        }
        reservation::change(&desk, &here, &paths, lasts).await.map(success)
    }

    pub(super) async fn use_notes(&self, Note { action, text, id, scope }: Note) -> Result<Value> {
        let (context, caller) = self.caller()?;
        let book =
            Notes::at(Desk::open(&context, &caller, None).await?, &self.here(&caller)?).await;
        let scope: Option<Scope> = given(scope).map(|scope| word(&scope)).transpose()?;
        Ok(success(match action.trim() {
            "search" => {
                let found = book.search(text.unwrap_or_default(), scope, PREVIEWS).await?;
                let brief = |note: &shared::Note| json!({"id": note.id.short(), "title": note.title, "preview": note.text, "bytes": note.bytes, "author": note.author});
                json!({"notes": found.iter().map(brief).collect::<Value>()})
            }
            "read" => notes::keys(&book.read(&needed(id, "id")?).await?, "text"),
            "save" => {
                json!({"id": book.write(needed(text, "text")?, (None, scope), given(id).as_deref()).await?.id})
            }
            "forget" => json!({"id": book.forget(&needed(id, "id")?).await?.id}),
            other => return Err(no_such(other, "search, read, save or forget")),
        }))
    }

    pub(super) async fn subscribe_to(&self, Subscribe { to, stop }: Subscribe) -> Result<Value> {
        let ((context, caller), wanted) = (self.caller()?, stop != Some(true));
        let (address, own) = (topic::parse(&to)?, caller.clone().into());
        let keys = match to.trim().starts_with('#') {
            true => topic::subscribe(&context, &caller, (&address, &own), (wanted, false)).await,
            false => {
                topic::watch(
                    &context,
                    &caller,
                    &address,
                    if wanted { &topic::AT_REST } else { &[] },
                )
                .await
            }
        };
        keys.map(success)
    }

    pub(super) async fn use_schedules(&self, wish: Schedule) -> Result<Value> {
        let (Schedule { action, name, cron, agent_profile, message }, (context, caller)) =
            (wish, self.caller()?);
        let (desk, here) = (Desk::here(&context, &caller).await?, self.here(&caller)?);
        let name = || needed(name, "name")?.trim().parse::<Name>();
        Ok(success(match action.trim() {
            "add" => {
                let calendar = Calendar::new(&needed(cron, "cron")?, None, Timestamp::now())?;
                let mut router =
                    Router::new(&context, (&caller, true), &here, Preferences::default());
                let work = (
                    &*given(agent_profile).unwrap_or(caller.to_string()),
                    needed(message, "message")?,
                );
                let flow = schedule::flow((&context, &mut router), name()?, calendar, work).await?;
                schedule::check_text(&router, &flow)?;
                schedule::add(&context, &caller, router, flow).await?
            }
            "remove" => {
                let name = name()?;
                schedule::change(&desk, &name, Change::Remove(name.clone())).await?
            }
            "list" => {
                let brief = |it: Value| json!({"name": it["name"], "cron": it["cron"], "to": it["to"], "next_at": it["next_at"]});
                json!({"schedules": schedule::all(&desk).await?.iter().take(BOARD_ROWS).map(schedule::keys).map(brief).collect::<Value>()})
            }
            other => return Err(no_such(other, "add, remove or list")),
        }))
    }

    pub(super) async fn pause_agent(&self, agent: &str) -> Result<Value> {
        let ((context, caller), agent) = (self.caller()?, agent.trim().parse()?);
        let braking = brakes::pause(&context, &caller, &agent, Timestamp::now()).await?;
        Ok(success(brakes::keys(&agent, &braking)))
    }
}
