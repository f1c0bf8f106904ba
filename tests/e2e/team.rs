//! Tasks between real CLIs.

use amp_mesh_tests::fake::{Fake, Launch, Steer};
use amp_mesh_tests::mock::{Reply, Request};
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks};
use serde_json::json;

use crate::gate::Gate;
use crate::session::{Session, for_each_cli};
use crate::short;
use crate::worktrees::repository;

pub(crate) fn done(result: &str) -> Reply {
    Reply::Tool("done", json!({"result": result}))
}

/// Has the model hand off to a fresh worker, and returns how that was launched. Its provider sets
/// no variable, which could hide an inherited one.
pub(crate) fn hand_off_to_a_fake(session: &Session) -> Launch {
    let Session { lab, mock, .. } = session;
    let worker = Fake::prepare(lab, "worker", &[Steer::Report("the worker's words".into())]);
    lab.write(lab.home("providers/plain.toml"), "program = 'fake-agent'\nidle = '^>$'");
    let keys = format!("provider: plain\nenv: {{{}}}", worker.variable().replacen('=', ": ", 1));
    lab.write(lab.home("profiles/worker.md"), format!("---\n{keys}\n---\n"));
    mock.when("get help", |_| {
        Reply::Tool("handoff", json!({"agent_profile": "worker", "message": "help"}))
    });
    session.tell("get help");
    mock.await_request("the worker's words");
    worker.launch()
}

#[test]
fn a_claude_lead_hands_off_to_codex_and_assigns_to_gemini_and_opencode_in_parallel() {
    isolated(|isolation| {
        let mut lab = Lab::new();
        let [claude, codex, gemini, opencode] =
            [Cli::Claude, Cli::Codex, Cli::Gemini, Cli::OpenCode]
                .map(|cli| cli.install(&mut lab, isolation));
        lab.write(lab.home("profiles/coder.md"), "---\nprovider: codex\n---\nYou write widgets.");
        lab.amp("spawn claude --profile supervisor").ok();
        let lead = Session::of(Cli::Claude, &lab, &claude);

        let assign = |profile: &str, provider: &str, job: &str| {
            let call = json!({"agent_profile": profile, "provider": provider, "message": job});
            move |_: &Request| Reply::Tool("assign", call)
        };
        claude.when("ship a widget", |_| {
            Reply::Tool("handoff", json!({"agent_profile": "coder", "message": "write it"}))
        });
        codex.when("write it", |_| done("it is written"));
        claude.when("it is written", assign("reviewer", "gemini", "review it"));
        claude.when("\"to\":\"reviewer-", assign("tester", "opencode", "test it"));
        let (review, test) = (Gate::at(&gemini, "review it"), Gate::at(&opencode, "test it"));
        lab.send("claude", "ship a widget");

        assert_has(codex.await_request("write it").body.to_string(), "You write widgets.");
        assert_has(claude.await_request("it is written").news, "\"success\":true");
        assert_has(review.await_request().body.to_string(), "You review code");
        assert_has(test.await_request().body.to_string(), "You find out whether");
        // Both models are now at work, and the lead is free.
        lab.await_state("claude", "idle");
        review.answer(done("it reads well"));
        test.answer(done("it passes"));

        claude.await_request("it reads well");
        claude.await_request("it passes");
        lab.await_agents(&["claude"]);
        // A second copy of a result would be ahead of this in the queue.
        let conversation = lead.tell("anything else?").conversation;
        for result in ["it is written", "it reads well", "it passes"] {
            assert_eq!(conversation.matches(result).count(), 1, "{result}:\n{conversation}");
        }
        let tasks = lab.amp("task ls").json();
        assert_eq!(tasks.column("cause"), ["reported"; 3]);
        assert_eq!(tasks.column("from"), ["claude"; 3]);
        assert_eq!(lab.panes().len(), 1);
    });
}

for_each_cli!(a_fresh_worker_in_a_worktree_reports_or_is_reminded_once);

/// The user trusts the repository alone, so a dialog about the checkout would hold the task.
fn a_fresh_worker_in_a_worktree_reports_or_is_reminded_once(cli: Cli) {
    isolated(|isolation| {
        let mut lab = repository();
        let mock = cli.install(&mut lab, isolation);
        let settings = cli.settings(&lab);
        let gate = Gate::at(&mock, "the first job");
        mock.when("the second job", |_| Reply::Say("Which widget?".into()));
        mock.when("Reminder: task", |_| Reply::Say("I still cannot tell.".into()));

        let first =
            lab.assign(&format!("developer --worktree --provider {}", cli.name()), "the first job");
        let request = gate.await_request();
        assert_has(request.body.to_string(), "You implement one task at a time.");
        let name = lab.task(&first).text("to").to_owned();
        let checkout = lab.path("work/.amp-mesh/worktrees").join(&name);
        assert_eq!(lab.pane_of(&name).format("#{pane_current_path}"), checkout.to_str().unwrap());
        // A worker stays for as long as it owes anything, so one launch serves for both.
        let second = lab.assign(&name, "the second job");
        gate.answer(if cli == Cli::Aider { Reply::Say("fixed".into()) } else { done("fixed") });

        let reported = lab.task_result(&first, 0);
        assert_eq!(reported.text("result").trim(), "fixed");
        assert_eq!(reported.text("branch"), format!("amp/{name}"));
        if cli == Cli::Aider {
            let answered = lab.task_result(&second, 0);
            assert_eq!([&reported["cause"], &answered["cause"]], ["answered"; 2]);
            assert_eq!(answered.text("result").trim(), "Which widget?");
        } else {
            let silent = lab.task_result(&second, 1);
            assert_eq!([&reported["cause"], &silent["cause"]], ["reported", "unreported"]);
            assert_has(silent.text("result"), "did not report");
            assert_has(silent.text("result"), "Its last answer:\n\nI still cannot tell.");
            assert_has(silent.text("result"), "Its first answer:\n\nWhich widget?");
        }

        lab.await_agents(&[]);
        let conversation = mock.requests().pop().unwrap().conversation;
        let reminders = conversation.matches(&format!("Reminder: task {}", short(&second))).count();
        assert_eq!(reminders, usize::from(cli != Cli::Aider));
        assert_lacks(conversation, format!("Reminder: task {}", short(&first)));
        assert!(lab.panes().is_empty());
        assert!(!checkout.exists(), "{}", lab.amp("inbox").ok());
        assert_eq!(cli.settings(&lab), settings);
    });
}
