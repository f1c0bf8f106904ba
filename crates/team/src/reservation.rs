//! Says who is working on which files. Nothing is enforced: both sides of an overlap are warned.

use std::path::Path;
use std::time::Duration;

use amp_mesh_mailbox::{Draft, Outcome, Transaction};
use amp_mesh_protocol::{Content, MessageId, Party, RepositoryId, Result, Timestamp, err, limits};
use amp_mesh_tasks::book::Book;
use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use crate::Context;

const RESERVATIONS: Book<Reservation> = Book::named("team/reservation");

const PATH_BYTES: usize = 4096;

const SHOWN_BYTES: usize = 100;

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

#[derive(Debug, Serialize, Deserialize)]
pub struct Reserve {
    pub project: RepositoryId,
    /// Files, directories or globs, from the project's root.
    pub paths: Vec<String>,
    /// How long to reserve the paths. `None` releases them, or all of the asker's if none is given.
    pub lasts: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    pub project: RepositoryId,
    pub path: String,
    pub holder: Party,
    pub until: Timestamp,
}

impl Reservation {
    fn id(&self) -> MessageId {
        MessageId::derived(&(&self.project, &self.path, self.holder.key))
    }
}

pub(super) fn list(store: &Transaction) -> Outcome<Vec<Reservation>> {
    let mut all = RESERVATIONS.all(store)?;
    all.retain(|it| store.now() < it.until);
    all.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(all)
}

/// Returns the others' reservations that overlap, or the asker's that were released.
pub(super) fn change(cx: &mut Context, asker: &Party, wish: Reserve) -> Outcome<Vec<Reservation>> {
    let Reserve { project, paths, lasts } = wish;
    paths.iter().try_for_each(|path| matcher(path).map(drop))?;
    let now = cx.store.now();
    let is_void = |it: &Reservation| it.until <= now || cx.world.party(&it.holder).is_none();
    let (void, mut live): (Vec<_>, Vec<_>) =
        RESERVATIONS.all(cx.store)?.into_iter().partition(is_void);
    void.iter().try_for_each(|it| RESERVATIONS.remove(cx.store, it.id()))?;
    live.retain(|it| it.project.is(&project));
    let (mut own, mut others): (Vec<_>, Vec<_>) =
        live.into_iter().partition(|it| it.holder.key == asker.key);
    let Some(lasts) = lasts else {
        own.retain(|it| paths.is_empty() || paths.contains(&it.path));
        own.iter().try_for_each(|it| RESERVATIONS.remove(cx.store, it.id()))?;
        return Ok(own);
    };

    let is_new = |path: &str| own.iter().all(|it| it.path != path);
    let more = paths.iter().filter(|path| is_new(path)).count();
    RESERVATIONS.check_room(cx.store, more, limits::TEAM_ENTRIES, "reservations")?;
    others.retain(|theirs| paths.iter().any(|path| overlap(path, &theirs.path)));
    for path in paths {
        // A renewal is no news.
        let is_new = is_new(&path);
        for theirs in others.iter().filter(|theirs| is_new && overlap(&path, &theirs.path)) {
            let (who, yours) = (&asker.address, &theirs.path);
            let text = format!("{who} has reserved {path:?}, which overlaps your {yours:?}.");
            let draft = Draft::new(theirs.holder.address.clone(), Content::text(text));
            cx.store.post(Draft { quiet: true, ttl: Some(lasts), ..draft }, &theirs.holder)?;
        }
        let (project, holder, until) = (project.clone(), asker.clone(), now + lasts);
        let reservation = Reservation { project, path, holder, until };
        RESERVATIONS.put(cx.store, reservation.id(), &reservation)?;
    }
    Ok(others)
}

fn matcher(path: &str) -> Result<GlobSet> {
    let refuse = |cause: &dyn std::fmt::Display| {
        let path = &path[..path.floor_char_boundary(SHOWN_BYTES)];
        err!(InvalidInput, "{path:?} cannot be reserved: {cause}")
            .hint("give a file, a directory, or a glob such as src/**/*.rs")
    };
    if path.len() > PATH_BYTES {
        return Err(refuse(&"it is too long"));
    }
    let glob = GlobBuilder::new(path).literal_separator(true).build();
    // Unlike a lone matcher, a set does not panic on a glob that is too deep to compile.
    glob.and_then(|glob| GlobSet::new([glob])).map_err(|cause| refuse(cause.kind()))
}

/// Whether some file could match both paths. In doubt, the answer is yes.
fn overlap(a: &str, b: &str) -> bool {
    let names = |path| {
        Vec::from_iter(Path::new(path).iter().flat_map(|it| it.to_str()).filter(|it| *it != "."))
    };
    let (a, b) = (names(a), names(b));
    for (index, (one, other)) in a.iter().zip(&b).enumerate() {
        if *one == "**" || *other == "**" {
            let is_file = |rest: &[&str]| {
                rest.last().is_some_and(|it| it.trim_start_matches('.').contains('.'))
            };
            let lasts =
                a.last().zip(b.last()).filter(|_| is_file(&a[index..]) && is_file(&b[index..]));
            return lasts.is_none_or(|(one, other)| may_be_same(one, other));
        }
        if !may_be_same(one, other) {
            return false;
        }
    }
    true
}

/// Whether two components of paths, which may be globs, could match the same name.
fn may_be_same(one: &str, other: &str) -> bool {
    let fits = |glob, name| matcher(glob).map_or(true, |glob| glob.is_match(name));
    match (one.contains(WILDCARDS), other.contains(WILDCARDS)) {
        _ if one == other => true,
        (false, false) => false,
        (true, false) => fits(one, other),
        (false, true) => fits(other, one),
        (true, true) => {
            let ((a, y), (b, z)) = (fixed_ends(one), fixed_ends(other));
            (a.starts_with(b) || b.starts_with(a)) && (y.ends_with(z) || z.ends_with(y))
        }
    }
}

/// The text of a glob before its first wildcard, and after its last.
fn fixed_ends(glob: &str) -> (&str, &str) {
    let start = glob.split(WILDCARDS).next().unwrap_or_default();
    (start, glob.rsplit(['*', '?', ']', '}']).next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::ErrorCode;

    use super::*;

    #[test]
    fn a_glob_that_is_too_deep_or_too_long_is_refused_in_few_words() {
        for path in ["{a,b".repeat(99) + &"}".repeat(99), "x".repeat(PATH_BYTES + 1)] {
            let error = matcher(&path).unwrap_err();
            assert!(error.code == ErrorCode::InvalidInput && error.message.len() < 300, "{error}");
        }
    }

    #[test]
    fn files_directories_and_globs_overlap_whichever_comes_first() {
        for (a, b, expected) in [
            ("src/a.rs", "src/a.rs", true),
            ("src", "src/deep/a.rs", true),
            (".", "README.md", true),
            ("src/*.rs", "src/a.rs", true),
            ("src/**/*.rs", "src/deep", true),
            ("**/*.rs", "src/a*", true),
            ("app/[id]/page.tsx", "app/[id]", true),
            ("src", "src2/a.rs", false),
            ("src/*.rs", "src/a.md", false),
            ("src/*.rs", "src/*.md", false),
            ("**/*.rs", "docs/a.md", false),
            ("src/**", "docs/**", false),
        ] {
            assert_eq!((overlap(a, b), overlap(b, a)), (expected, expected), "{a} and {b}");
        }
    }
}
