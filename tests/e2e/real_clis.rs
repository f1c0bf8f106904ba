//! The real Claude Code and Codex. What their mock models were asked is the ground truth.

use std::cell::OnceCell;

use amp_mesh_tests::mock::{ANSWER, Mock, Reply, Request};
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{AWKWARD_BODIES, Json, Lab, Pane, assert_has, assert_lacks, until};
use serde_json::json;

use crate::harmless::{HARM, assert_shell_unharmed};
use crate::install::use_awkward_home;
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

/// One real CLI, spawned by amp and idle.
struct Session<'a> {
    cli: Cli,
    lab: &'a Lab,
    mock: Mock,
    pane: Pane<'a>,
}

fn with_session(cli: Cli, prepare: impl FnOnce(&mut Lab), test: impl FnOnce(&Session)) {
    isolated(|isolation| {
        let mut lab = Lab::new();
        let mock = cli.install(&mut lab, isolation);
        prepare(&mut lab);
        cli.spawn(&lab);
        test(&Session { cli, lab: &lab, mock, pane: lab.pane_of(cli.name()) });
    });
}

impl Session<'_> {
    const MAIL: &'static str = "1 is the first line of the mail\nand this is the second";

    /// Sends mail that must be held because of `states`, and asserts that none of it shows.
    #[track_caller]
    fn hold(&self, states: &str) -> String {
        let id = self.lab.send_held(self.cli.name(), Self::MAIL, states);
        for text in [short(&id), "[Pasted"] {
            assert_lacks(self.pane.screen(), text);
        }
        assert!(
            !self.mock.requests().iter().any(|request| request.conversation.contains(short(&id)))
        );
        id
    }

    /// Asserts that the model is told the mail once, and returns the request that tells it.
    #[track_caller]
    fn assert_arrives(&self, id: &str) -> Request {
        assert_eq!(self.lab.await_status(id, "delivered")["evidence"], "hook");
        let request = self.mock.await_request(short(id));
        self.lab.await_state(self.cli.name(), "idle");
        let conversation = self.mock.requests().pop().unwrap().conversation;
        assert_eq!(conversation.matches(&format!("[amp {} ", short(id))).count(), 1);
        request
    }
}

fn a_draft_is_kept(session: &Session) {
    session.pane.type_text("half a thought");
    session.pane.await_text("half a thought");
    let id = session.hold("draft");
    // The cursor at the start of the box does not make it empty.
    session.pane.press("Home");
    session.lab.amp(format!("wait {} --state idle --timeout 1s", session.cli.name())).exits(3);

    session.pane.press("Enter");
    assert_lacks(session.mock.await_request("half a thought").news, short(&id));
    assert_has(session.assert_arrives(&id).news, Session::MAIL);
}

fn a_permission_dialog_is_not_answered(session: &Session) {
    session.mock.when("make a file", |_| Reply::Shell("touch approved"));
    session.lab.deliver(session.cli.name(), "make a file");
    let id = session.hold("blocked");
    for (columns, rows) in [(40, 15), (84, 24), (250, 100), (120, 40)] {
        session.pane.resize(columns, rows);
        session
            .lab
            .amp(format!("wait {} --state idle --timeout 500ms", session.cli.name()))
            .exits(3);
    }
    session.pane.await_text("1. Yes");

    session.pane.press("Escape");
    session.assert_arrives(&id);
    assert!(!session.lab.path("work/approved").exists());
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

fn copy_mode_holds_the_mail(session: &Session) {
    session.pane.enter_copy_mode();
    let id = session.hold("blocked");
    session.pane.leave_copy_mode();
    assert_has(session.assert_arrives(&id).news, Session::MAIL);
}

fn a_turn_is_not_cut_short(session: &Session) {
    session.mock.when("think hard", |_| Reply::Hold);
    session.lab.deliver(session.cli.name(), "think hard");
    session.mock.await_request("think hard");
    let id = session.hold("busy");
    session.mock.release();
    assert_has(session.assert_arrives(&id).conversation, ANSWER);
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

fn awkward_bodies_are_only_text(session: &Session) {
    session.lab.write("work/secret.txt", "the content of the secret");
    let (process, mut ids) = (session.pane.process(), Vec::new());
    for body in AWKWARD_BODIES {
        ids.push(session.lab.send(session.cli.name(), body));
        session.assert_arrives(ids.last().unwrap());
    }
    let last = session.mock.requests().pop().unwrap();
    // Had `/clear` run, the earlier ones would be gone.
    ids.iter().for_each(|id| assert_has(&last.conversation, short(id)));
    ["!touch harmed", "/clear", "exit", "secret.txt", "backslash \\"]
        .iter()
        .for_each(|text| assert_has(&last.conversation, text));
    assert_lacks(last.body.to_string(), "the content of the secret");
    assert!(process.is_alive() && !session.lab.path("work/harmed").exists());
}

fn long_mail_is_folded_or_fetched_and_still_whole(session: &Session) {
    let folded = crate::numbered("line ", 300).join("\n");
    let id = session.lab.send(session.cli.name(), &folded);
    assert_has(session.assert_arrives(&id).news, folded);

    let long = format!("{}the very end", "filler ".repeat(1200));
    session.mock.when("filler", |request| {
        let id = &request.news.split_once("[amp ").unwrap().1[..10];
        Reply::Tool("read_message", json!({"id": id, "offset": 4000}))
    });
    let id = session.lab.send(session.cli.name(), &long);
    assert_lacks(session.mock.await_request(short(&id)).news, "the very end");
    session.mock.await_request("the very end");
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
                Cli::Codex => ("› ", "--no-daemon --no-alt-screen"),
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
        Cli::Codex => "notify = [\"sh\", \"-c\", \"touch users-own-ran\"]\n".into(),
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
    a_draft_is_kept,
    a_permission_dialog_is_not_answered,
    the_model_picker_picks_nothing,
    copy_mode_holds_the_mail,
    a_turn_is_not_cut_short,
    esc_ends_the_turn_and_mail_follows,
    esc_ends_the_turn_of_a_folded_paste_and_mail_follows,
    awkward_bodies_are_only_text,
    long_mail_is_folded_or_fetched_and_still_whole,
);
