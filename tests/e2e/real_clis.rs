//! The real Claude Code and Codex, beyond what `conformance` asks of every CLI.
//! What their mock models were asked is the ground truth.

use std::cell::OnceCell;

use amp_mesh_tests::mock::{Reply, Request};
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, until};
use serde_json::json;

use crate::harmless::{HARM, assert_shell_unharmed};
use crate::install::use_awkward_home;
use crate::session::{Session, with_session};
use crate::short;

/// The id in the header of the message from `sender`, as a model would read it.
fn id_from(sender: &str, request: &Request) -> String {
    let (before, _) = request.news.split_once(&format!(" from {sender} (agent)")).unwrap();
    before.rsplit_once("[amp ").unwrap().1.into()
}

#[test]
fn claude_code_and_codex_exchange_mail() {
    isolated(|isolation| {
        let mut lab = Lab::new();
        let [claude, codex] = [Cli::Claude, Cli::Codex].map(|cli| cli.install(&mut lab, isolation));
        claude.when("ask codex", |_| {
            Reply::Tool(
                "send_message",
                json!({"receiver_id": "codex", "message": "What is 6 x 7?"}),
            )
        });
        codex.when("What is 6 x 7?", |request| {
            let id = id_from("claude", request);
            let reply = json!({"receiver_id": "claude", "message": "It is 42.", "reply_to": id});
            Reply::Tool("send_message", reply)
        });
        Cli::Claude.spawn(&lab);
        Cli::Codex.spawn(&lab);

        lab.pane_of("claude").enter("ask codex");
        let question = id_from("claude", &codex.await_request("What is 6 x 7?"));
        let answer = id_from("codex", &claude.await_request("It is 42."));
        let [question, answer] = [question, answer].map(|id| lab.await_status(&id, "delivered"));
        assert_eq!([&question["evidence"], &answer["evidence"]], ["hook"; 2]);
        assert_eq!(answer["reply_to"], question["id"]);
        assert_eq!(lab.amp("read").arg(answer.text("id")).json()["verified"], true);
    });
}

fn the_model_picker_picks_nothing(session: &Session) {
    let before = session.cli.settings(session.lab);
    session.pane.enter("/model");
    let id = session.hold("blocked");
    assert_has(session.pane.screen().to_lowercase(), "select model");

    session.pane.press("Escape");
    session.assert_arrives(&id);
    assert_eq!(session.cli.settings(session.lab), before);
}

fn copy_mode_holds_typed_mail(session: &Session) {
    session.lab.configure("delivery = \"typing\"\n");
    session.pane.enter_copy_mode();
    let id = session.hold("blocked");
    session.pane.leave_copy_mode();
    assert_has(session.assert_arrives(&id).news, Session::MAIL);
}

fn esc_ends_the_turn_and_mail_follows(session: &Session) {
    interrupt(session, "think hard");
}

fn esc_ends_the_turn_of_a_folded_paste_and_mail_follows(session: &Session) {
    session.assert_arrives(&session.lab.send(session.cli.name(), "an earlier turn"));
    interrupt(session, "think hard\nabout\nthese\nfive\nlines");
}

fn interrupt(session: &Session, body: &str) {
    let earlier = session.mock.requests().len();
    session.mock.when("think hard", |_| Reply::Hold);
    let first = session.lab.deliver(session.cli.name(), body);
    session.mock.await_request("think hard");
    let id = session.hold("busy");

    session.pane.press("Escape");
    // Claude Code puts our prompt back into the box, which must neither repeat nor block mail.
    let conversation = session.assert_arrives(&id).conversation;
    assert_eq!(session.mock.requests().len(), earlier + 2);
    assert_eq!(conversation.matches("think hard").count(), usize::from(session.cli == Cli::Codex));
    assert_eq!(session.lab.status(&first)["state"], "delivered");
}

/// The shell's prompt imitates the CLI's, whose last screen stays above it.
fn kill_above_a_shell(cli: Cli) {
    isolated(|isolation| {
        let mut lab = Lab::new();
        let mock = cli.install(&mut lab, isolation);
        lab.set("CLAUDE_CODE_NO_FLICKER", "0");
        let (name, (prompt, flags)) = (
            cli.name(),
            match cli {
                Cli::Claude => ("❯\u{a0}", cli.flags()),
                _ => ("› ", "--no-daemon --no-alt-screen"),
            },
        );
        let pane = lab.shell("user", prompt);
        let shell = pane.process();
        let start = || {
            pane.enter(&format!("clear; {name} {flags}"));
            pane.await_text("─────");
            lab.amp(format!("adopt {name} --pane {} --provider {name}", pane.id)).ok();
            lab.await_state(name, "idle");
        };
        start();
        lab.deliver(name, "while it lives");
        mock.await_request("while it lives");
        lab.await_state(name, "idle");
        shell.kill_foreground_job();
        until("the shell is back", || pane.format("#{pane_current_command}") == "bash");

        let id = lab.send_held(name, HARM, "exited");
        assert_lacks(pane.screen(), short(&id));
        assert_shell_unharmed(&lab, &pane);
        start();
        lab.await_status(&id, "delivered");
        mock.await_request(short(&id));
    });
}

/// Both CLIs get their hooks by flags, next to the user's own, from a home that needs quoting.
fn keep_the_users_set_up(cli: Cli) {
    let own = match cli {
        Cli::Claude => {
            let hook = json!({"type": "command", "command": "touch users-own-ran"});
            json!({"hooks": {"Stop": [{"hooks": [hook]}]}}).to_string()
        }
        _ => "notify = [\"sh\", \"-c\", \"touch users-own-ran\"]\n".into(),
    };
    let saved = OnceCell::new();
    let prepare = |lab: &mut Lab| {
        use_awkward_home(lab);
        lab.write(cli.settings_file(), saved.get_or_init(|| own + &cli.settings(lab)));
    };
    with_session(cli, prepare, |session| {
        session.mock.when("greet me", |_| {
            Reply::Tool("send_message", json!({"receiver_id": "me", "message": "hi"}))
        });
        session.assert_arrives(&session.lab.send(cli.name(), "greet me"));
        assert_eq!(session.lab.await_my_mail(|_| true)["from"], cli.name());
        until("the user's own hook runs", || session.lab.path("work/users-own-ran").exists());
        assert_eq!(Some(&cli.settings(session.lab)), saved.get());
    });
}

/// Makes each scenario a test for each CLI.
macro_rules! with_both {
    ($($scenario:ident),+ $(,)?) => {
        with_both!(claude, Claude: $($scenario),+);
        with_both!(codex, Codex: $($scenario),+);
    };
    ($module:ident, $cli:ident: $($scenario:ident),+) => {
        mod $module {
            use super::Cli;

            $(#[test]
            fn $scenario() {
                super::with_session(Cli::$cli, |_| {}, super::$scenario);
            })+

            #[test]
            fn t6_the_shell_under_a_killed_cli_gets_nothing() {
                super::kill_above_a_shell(Cli::$cli);
            }

            #[test]
            fn i1_the_users_own_hooks_and_settings_are_kept() {
                super::keep_the_users_set_up(Cli::$cli);
            }
        }
    };
}

with_both!(
    the_model_picker_picks_nothing,
    copy_mode_holds_typed_mail,
    esc_ends_the_turn_and_mail_follows,
    esc_ends_the_turn_of_a_folded_paste_and_mail_follows,
);
