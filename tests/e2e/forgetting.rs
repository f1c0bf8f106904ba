//! A real CLI that loses its context in the middle of its work.

use std::fs;

use amp_mesh_tests::mock::Reply;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, assert_has, assert_lacks};
use serde_json::{Value, json};

use crate::gate::Gate;
use crate::session::{Session, for_each_cli, with_session};
use crate::team::done;

for_each_cli!(c5_one_call_restores_an_agent_after_a_clear_a_compaction_and_a_resume:
    claude Claude, codex Codex);

fn c5_one_call_restores_an_agent_after_a_clear_a_compaction_and_a_resume(cli: Cli) {
    with_session(cli, |_| {}, forget_three_times);
}

fn forget_three_times(session: &Session) {
    let Session { cli, lab, mock, .. } = session;
    let name = cli.name();
    lab.busy_fake("helper");
    // An agent that waits for a task of its own is not reminded of the one that it owes.
    mock.when("the whole job", |_| {
        Reply::Tool("assign", json!({"agent_profile": "helper", "message": "a part"}))
    });
    let owed = lab.assign(name, "the whole job");
    mock.await_request("terminal_id");
    lab.await_state(name, "idle");
    let card = || fs::read(lab.home(&format!("mailboxes/{name}/card.json"))).unwrap();
    let registered = card();
    let assert_restored = |session: &Session, occasion: &str| {
        let (remembered, standing) = whoami(session, occasion);
        assert_eq!((standing.text("you"), &standing["unread"]), (name, &json!(1)));
        assert_eq!(standing["owes"].column("task"), [&owed]);
        assert_eq!(standing["owes"].column("text"), ["the whole job"]);
        assert_eq!(standing["awaits"].column("to"), ["helper"]);
        assert_eq!(lab.amp("ls").json().column("address"), [name, "helper"]);
        assert_eq!(card(), registered);
        remembered
    };

    session.command(if *cli == Cli::Codex { "/new" } else { "/clear" });
    assert_lacks(assert_restored(session, "after the clearing"), "the whole job");

    session.command("/compact");
    assert_lacks(assert_restored(session, "after the compaction"), "the whole job");

    lab.amp("stop").arg(name).ok();
    lab.amp("resume").arg(name).ok();
    let session = Session::of(*cli, lab, mock);
    assert_has(assert_restored(&session, "after the resume"), "after the compaction");

    mock.when("finish now", |_| done("all done"));
    session.tell("finish now");
    assert_eq!(lab.task_result(&owed, 0)["result"], "all done");
}

/// The model's conversation, and what one call then tells it while one message waits.
#[track_caller]
fn whoami(session: &Session, occasion: &str) -> (String, Value) {
    let Session { cli, lab, mock, .. } = session;
    let (asked, told) = (Gate::at(mock, occasion), Gate::at(mock, "seconds_left"));
    let first = lab.send(cli.name(), occasion);
    let remembered = asked.await_request().conversation;
    lab.await_status(&first, "delivered");
    let waiting = lab.send_held(cli.name(), "more mail", "busy");
    asked.answer(Reply::Tool("whoami", json!({})));
    let news = told.await_request().news;
    told.answer(Reply::Text);
    session.assert_arrives(&waiting);
    let json = news.lines().find(|line| line.contains("seconds_left")).unwrap();
    (remembered, serde_json::from_str(json).unwrap())
}
