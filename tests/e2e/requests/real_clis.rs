//! Permissions, questions and first-run dialogs of the real CLIs.

use amp_mesh_tests::mock::Reply;
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, Lab, assert_has, until};
use serde_json::json;

use super::{await_id, await_request};
use crate::session::{Session, for_each_cli, with_session};

for_each_cli!(a_permission_is_allowed_denied_and_answered_at_the_pane);
for_each_cli!(a_question_is_answered: claude Claude, codex Codex, gemini Gemini, opencode OpenCode, copilot Copilot);
for_each_cli!(a_new_folder_is_trusted: claude Claude, codex Codex);

/// Is wider than the pane, so that only a hook has it in one piece.
const LONG: &str = "touch allowed; : a123456789 b123456789 c123456789 d123456789 e123456789 \
    f123456789 g123456789 h123456789 i123456789 j123456789 k123456789 l123456789 m123456789";

pub(super) fn ask_for_permission(lab: &mut Lab, cli: Cli) {
    if cli == Cli::OpenCode {
        lab.set("OPENCODE_PERMISSION", r#"{"bash": "ask"}"#);
    }
}

/// Has the model ask to run `command`, and returns the id of the request.
#[track_caller]
fn asks(session: &Session, cue: &str, command: &'static str) -> String {
    let (lab, name) = (session.lab, session.cli.name());
    session.mock.when(cue, move |_| Reply::Shell(command));
    lab.send(name, cue);
    // Aider has no hook for it, and its screen breaks the line.
    let request =
        await_request(lab, if session.cli == Cli::Aider { &command[..13] } else { command });
    assert_eq!([&request["agent"], &request["kind"]], [name, "permission"], "{request}");
    request.text("id").to_owned()
}

fn a_permission_is_allowed_denied_and_answered_at_the_pane(cli: Cli) {
    with_session(
        cli,
        |lab| ask_for_permission(lab, cli),
        |session| {
            let (lab, exists) =
                (session.lab, |file: &str| session.lab.path("work").join(file).exists());
            let first = asks(session, "first job", LONG);
            lab.amp("approve").arg(&first).ok();
            lab.amp("approve").arg(&first).exits(1);
            until("it has run", || exists("allowed"));

            let second = asks(session, "second job", "touch refused");
            lab.amp("deny").args([&second, "Not on a Friday."]).ok();
            session.mock.await_request("Not on a Friday.");

            let third = asks(session, "third job", "touch by-hand");
            until("the key is taken", || {
                session.pane.press(if cli == Cli::Aider { "y" } else { "Enter" });
                (cli == Cli::Aider).then(|| session.pane.press("Enter"));
                lab.amp(format!("wait {} --state idle,busy --timeout 10s", cli.name()))
                    .outcome()
                    .code
                    == Some(0)
            });
            until("it has run", || exists("by-hand"));
            let fourth = asks(session, "fourth job", "touch the-next");
            lab.amp("approve").arg(&third).refused(&["names no one open request"]);
            assert_eq!(await_id(lab, "touch the-next"), fourth);
            assert!(!exists("refused") && !exists("the-next"));
            assert_has(lab.amp("log").ok(), "denied by the person at a terminal");
        },
    );
}

fn a_question_is_answered(cli: Cli) {
    with_session(
        cli,
        |_| {},
        |session| {
            let lab = session.lab;
            if cli == Cli::Codex {
                // It asks only in plan mode.
                session.pane.press("BTab");
                session.pane.await_text("Plan mode");
            }
            for (question, answer, told) in [
                ("Which colour?", "2", "Blue"),
                ("Which shade?", "mauve, I think", "mauve, I think"),
            ] {
                let options = json!([{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cold"}]);
                let asked = json!({"question": question, "header": "Colour", "options": options});
                let with = |more: (&str, serde_json::Value)| {
                    let mut asked = asked.clone();
                    asked[more.0] = more.1;
                    json!({"questions": [asked]})
                };
                let call = match cli {
                    Cli::Claude => {
                        Reply::Call("AskUserQuestion", with(("multiSelect", false.into())))
                    }
                    Cli::Codex => Reply::Call("request_user_input", with(("id", "colour".into()))),
                    Cli::Gemini => Reply::Call("ask_user", with(("type", "choice".into()))),
                    Cli::OpenCode => Reply::Call("question", with(("multiple", false.into()))),
                    _ => Reply::Call(
                        "ask_user",
                        json!({"message": question, "requestedSchema": {"properties": {
                            "colour": {"type": "string", "title": "Colour", "enum": ["Red", "Blue"]},
                        }}}),
                    ),
                };
                let cue = format!("find out {}", question.len());
                session.mock.when(&cue, move |_| call);
                lab.send(cli.name(), &cue);
                let request = await_request(lab, question);
                assert_eq!(
                    (request.text("kind"), request["options"].list().len()),
                    ("question", 2),
                    "{request}"
                );
                lab.amp("approve").arg(request.text("id")).refused(&["no answer"]);
                lab.amp("answer").args([request.text("id"), answer]).ok();
                session.mock.await_request(told);
                lab.await_state(cli.name(), "idle");
            }
        },
    );
}

fn a_new_folder_is_trusted(cli: Cli) {
    isolated(|isolation| {
        let mut lab = Lab::new();
        let mock = cli.install(&mut lab, isolation);
        lab.require("git");
        lab.run("git init -q").arg(lab.path("new")).ok();
        lab.amp(format!("spawn a --provider {} --dir ../new", cli.name())).ok();
        lab.send("a", "the first mail");
        let request = await_request(&lab, "Trust this folder?");
        assert_eq!(request["kind"], "dialog");
        assert_has(request.text("text"), lab.path("new").display().to_string());
        lab.amp("approve").arg(request.text("id")).ok();
        mock.await_request("the first mail");
    });
}
