//! Usage limits, as the real CLIs show them.

use std::time::{Duration, SystemTime};

use amp_mesh_tests::mock::Reply;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, Lab, assert_lacks, until};
use serde_json::json;

use crate::session::{Session, for_each_cli, with_session};
use crate::short;

const PROBE: &str = "A usage limit stopped your last turn";

for_each_cli!(s7_work_and_mail_wait_for_the_limit: claude Claude, codex Codex, opencode OpenCode, copilot Copilot);

fn s7_work_and_mail_wait_for_the_limit(cli: Cli) {
    let prepare = |lab: &mut Lab| {
        lab.configure("delivery = \"plugin\"\n[timing]\nprobe_after = \"1s\"\n");
        // Only a subscription has such a limit.
        lab.set("ANTHROPIC_API_KEY", "");
        lab.set("CLAUDE_CODE_OAUTH_TOKEN", "made-up");
    };
    with_session(cli, prepare, |session| {
        let Session { lab, mock, .. } = session;
        let probes = || mock.requests().iter().filter(|it| it.news.contains(PROBE)).count();
        // A limit that outlasts the time it names, which a probe then finds out.
        mock.limit(Some(SystemTime::now()));
        let task = lab.assign(cli.name(), "a long job");
        let why = lab.await_why(cli.name(), "limited");
        let names_the_time = matches!(cli, Cli::Claude | Cli::Codex);
        assert_eq!(why.text("rule").contains(", until "), names_the_time);
        let mail = lab.send(cli.name(), "held mail");
        until("the limit is probed twice", || probes() >= 2);
        assert_eq!(lab.status(&mail)["state"], "stored");
        assert_eq!(lab.task(&task)["state"], "running");
        for request in mock.requests() {
            assert_lacks(&request.conversation, short(&mail));
            assert_lacks(&request.conversation, "Reminder: task");
        }

        mock.when("held mail", |_| Reply::Tool("done", json!({"result": "at last"})));
        mock.limit(None);
        assert_eq!(lab.task_result(&task, 0)["result"], "at last");
        let inbox = lab.amp("inbox").json().to_string();
        assert_eq!(inbox.matches("is held up").count(), 1);

        if !names_the_time {
            return;
        }
        lab.await_state(cli.name(), "idle");
        mock.limit(Some(SystemTime::now() + Duration::from_secs(7200)));
        lab.deliver(cli.name(), "one more");
        lab.await_why(cli.name(), "limited");
        let before = mock.requests().len();
        lab.amp(format!("wait {} --state busy --timeout 3s", cli.name())).exits(3);

        // Not even a plugin may then spend mail, when a draft hides the limit.
        session.pane.type_text("x");
        session.hold("draft");
        lab.amp(format!("wait {} --state busy --timeout 1s", cli.name())).exits(3);
        assert_eq!(mock.requests().len(), before);
    });
}
