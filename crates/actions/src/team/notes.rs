//! The team's notes.

use std::path::Path;

use amp_mesh_crew::Checkout;
use amp_mesh_patterns::team::notes::{Find, Note, Scope, Search, Write};
use amp_mesh_patterns::team::{Project, Query, Request};
use amp_mesh_protocol::{Error, ErrorCode, IdPrefix, Result};
use serde_json::{Value, json};

use super::Desk;
use crate::print;

pub struct Notes<'a> {
    desk: Desk<'a>,
    project: Project,
}

fn prefix(id: &str) -> Result<IdPrefix> {
    id.trim().parse().map_err(|_| {
        Error::new(ErrorCode::UnknownMessage, format!("no note has id {id:?}"))
            .hint("`amp note search` finds notes")
    })
}

impl<'a> Notes<'a> {
    /// As they are seen from the directory `here`.
    pub async fn at(desk: Desk<'a>, here: &Path) -> Self {
        Self { desk, project: Checkout::at(here).await.project }
    }

    pub async fn write(
        &self,
        text: String,
        title: Option<String>,
        scope: Option<Scope>,
        replaces: Option<&str>,
    ) -> Result<Note> {
        if text.trim().is_empty() {
            return Err(
                Error::new(ErrorCode::InvalidInput, "the note is empty").hint("give some text")
            );
        }
        let wish = Write {
            title,
            scope,
            project: self.project.clone(),
            replaces: replaces.map(prefix).transpose()?,
        };
        let team = &self.desk.team;
        let id = team.send(Request::Note(wish), team.with_text(text)).await?;
        self.desk.in_time(team.answer(id)).await.map(|note| self.localise(note))
    }

    pub async fn search(
        &self,
        words: String,
        scope: Option<Scope>,
        limit: usize,
    ) -> Result<Vec<Note>> {
        let search = Search { words, scope, project: self.project.clone(), limit };
        let notes: Vec<Note> = self.desk.ask(Request::Search(search)).await?;
        Ok(notes.into_iter().map(|note| self.localise(note)).collect())
    }

    pub async fn read(&self, id: &str) -> Result<Note> {
        self.desk.query(Query::Note(self.find(id)?)).await.map(|note| self.localise(note))
    }

    pub async fn forget(&self, id: &str) -> Result<Note> {
        self.desk.ask(Request::Forget(self.find(id)?)).await.map(|note| self.localise(note))
    }

    fn find(&self, id: &str) -> Result<Find> {
        Ok(Find { id: prefix(id)?, project: self.project.clone() })
    }

    fn localise(&self, mut note: Note) -> Note {
        note.author = self.desk.localise(&note.author);
        note.presented()
    }
}

/// All that the desk's caller has written, whole and in any project.
pub(crate) async fn own(desk: &Desk<'_>) -> Result<Vec<Note>> {
    let (mut notes, mut after) = (Vec::new(), None);
    loop {
        let page: Vec<Note> = desk.query(Query::OwnNotes { after }).await?;
        let Some(last) = page.last() else { return Ok(notes) };
        after = Some(last.id);
        notes.extend(page);
    }
}

/// Makes them the caller's. One that the team has already is left as it is.
pub(crate) async fn restore(desk: &Desk<'_>, notes: &[Note]) -> Result<()> {
    for note in notes {
        let request = Request::RestoreNote(Box::new(note.clone().without_text()));
        let id = desk.team.send(request, desk.team.with_text(note.text.clone())).await?;
        desk.in_time(desk.team.answer::<()>(id)).await?;
    }
    Ok(())
}

/// `text_key` says what its text is: `text` or `preview`.
pub fn keys(note: &Note, text_key: &str) -> Value {
    let Note { id, title, text, bytes, scope, author, origin, written_at, .. } = note;
    json!({
        "id": id, "title": title, text_key: text, "bytes": bytes, "scope": scope, "author": author,
        "origin": origin, "written_at": print::utc(*written_at),
    })
}
