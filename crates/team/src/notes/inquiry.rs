//! A search of the notes, from its request to its answer.

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{Envelope, Error};

use super::{NOTES, Note, Search, search};
use crate::answer;

/// As many previews as fit into one answer.
const MOST_FOUND: usize = 500;

/// A search with a copy of the notes that it may find, so that it does not hold up the store.
#[derive(Debug)]
pub struct Inquiry {
    request: Envelope,
    wish: Search,
    notes: Vec<Note>,
}

pub struct Findings(Envelope, Result<Vec<Note>, Error>);

impl Inquiry {
    pub(crate) fn new(store: &Transaction, request: &Envelope, wish: Search) -> Outcome<Self> {
        let mut notes = NOTES.all(store)?;
        notes.retain(|it| {
            it.is_for(&request.from, &wish.project)
                && wish.scope.is_none_or(|scope| scope == it.scope)
        });
        notes.sort_by_key(|note| std::cmp::Reverse(note.written_at));
        Ok(Self { request: request.clone(), wish, notes })
    }

    /// Runs the search, which blocks. The best notes come first, with previews in place of texts.
    pub fn run(self) -> Findings {
        let Self { request, wish, notes } = self;
        let documents = Vec::from_iter(notes.iter().map(|note| (&*note.title, &*note.text)));
        let hits = search::rank(&documents, &wish.words, wish.limit.min(MOST_FOUND));
        let previews = |hits: Vec<(usize, String)>| {
            hits.into_iter().map(|(at, text)| Note { text, ..notes[at].clone() }).collect()
        };
        Findings(request, hits.map(previews))
    }
}

impl Findings {
    pub fn send(self, store: &mut Transaction) -> Outcome<()> {
        answer::send(store, &self.0, &self.1.map(|notes| serde_json::json!(notes)))
    }
}
