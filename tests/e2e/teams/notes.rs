//! The team's notes.

use amp_mesh_tests::fake::Fake;
use amp_mesh_tests::{Json, Lab, assert_has};

use crate::short;
use crate::worktrees::repository;

#[test]
fn a_note_outlives_its_agent_and_is_seen_within_its_scope() {
    let lab = repository();
    let writer = Fake::prepare(&lab, "writer", &[]).spawn_idle("--worktree");
    let other = lab.fake("other", &[]);
    let ids = ["agent", "team", "project"].map(|scope| {
        let note = writer.amp(&format!("note add deploy-for-{scope} --scope {scope} --json"));
        note.exits(0).json().text("id").to_owned()
    });
    lab.amp("rm writer").ok();
    let seen = |agent: &Fake| {
        let found = agent.amp("note search deploying --json").exits(0).json();
        Vec::from_iter(
            found
                .column("scope")
                .into_iter()
                .map(String::from)
                .collect::<std::collections::BTreeSet<_>>(),
        )
    };
    assert_eq!(seen(&other), ["project", "team"]);
    other.amp(&format!("note show {}", ids[0])).refused(&["no note"]);
    other.amp(&format!("note rm {}", ids[0])).refused(&["no note"]);

    let elsewhere = lab.path("user");
    let successor =
        Fake::prepare(&lab, "writer", &[]).spawn_idle(&format!("--dir {}", elsewhere.display()));
    assert_eq!(seen(&successor), ["agent", "team"]);
    lab.amp("down").ok();
    assert_eq!(lab.amp("note ls").json().list().len(), 3);
}

#[test]
fn a_search_is_ranked_and_gives_previews_and_a_note_is_kept_exactly() {
    let lab = Lab::new();
    assert_eq!(lab.amp("note search anything").json().list().len(), 0);
    let add = |flags: &str, text: &str| {
        lab.amp(format!("note add - {flags}")).stdin(text).json().text("id").to_owned()
    };
    let long = format!(
        "Odds and ends\r\n{}\x1b[31m the migration runs at night\n",
        "filler ".repeat(3000)
    );
    let passing = add("", &long);
    let best = add(
        "--title Migrations --scope project",
        "Back up before a migration; migrations cannot be undone.",
    );
    add("", "Lunch is at noon.");
    lab.amp("note add -").stdin("x".repeat(40_000)).refused(&["32 KiB"]);

    let found = lab.amp("note search migration backup").json();
    assert_eq!(found.column("id"), [&best, &passing]);
    assert_has(found[1].text("preview"), "migration runs");
    assert!(found.to_string().len() < 1000, "{found}");
    assert_eq!(lab.amp("note show").arg(short(&passing)).json()["text"], long);

    assert_eq!(add(&format!("--replaces {best}"), "They can be undone now."), best);
    assert_eq!(lab.amp("note search undone").json().column("scope"), ["project"]);
    lab.amp("note rm").arg(&passing).ok();
    assert_eq!(lab.amp("note search migration").json().list().len(), 0);
}
