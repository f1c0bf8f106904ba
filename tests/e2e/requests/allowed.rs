//! What a profile or a team file lets an agent do without asking.

use amp_mesh_tests::mock::Reply;
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Lab, assert_has, assert_lacks, until};
use serde_json::json;

use super::real_clis::ask_for_permission;
use super::{await_id, await_request};
use crate::code::sh;
use crate::session::for_each_cli;
use crate::worktrees::repository;

for_each_cli!(only_what_is_allowed_runs_unasked: claude Claude, gemini Gemini, opencode OpenCode, copilot Copilot);

const PROJECT: &str = "[project.allow]\ncommands = ['git commit', 'npm test']\nedits = true\n";

fn write(cli: Cli, path: String) -> Reply {
    match cli {
        Cli::Claude => Reply::Call("Write", json!({"file_path": path, "content": "new"})),
        Cli::Gemini => Reply::Call("write_file", json!({"file_path": path, "content": "new"})),
        Cli::OpenCode => Reply::Call("write", json!({"filePath": path, "content": "new"})),
        _ => Reply::Call("create", json!({"path": path, "file_text": "new"})),
    }
}

fn only_what_is_allowed_runs_unasked(cli: Cli) {
    isolated(|isolation| {
        let mut lab = repository();
        let mock = cli.install(&mut lab, isolation);
        ask_for_permission(&mut lab, cli);
        lab.script("bin/npm", "#!/bin/sh\ntouch tested-$2");
        lab.write("work/amp.toml", PROJECT);
        sh(
            &lab,
            "git config user.name t; git config user.email t@example.com; git add .; git commit -qm t",
        );
        lab.amp("project trust").ok();
        lab.amp(format!("spawn a --worktree --provider {} -- {}", cli.name(), cli.flags())).ok();
        let own = sh(&lab, "git worktree list --porcelain | sed -n 's/^worktree //p' | tail -1");
        let runs = |cue: &str, call: Reply| {
            mock.when(cue, move |_| call);
            lab.await_status(&lab.send("a", cue), "delivered");
        };

        runs("first job", write(cli, format!("{own}/made.txt")));
        runs("second job", Reply::Shell("npm test all"));
        runs("third job", Reply::Shell("git commit --allow-empty -m 'Made it'"));
        until("it has committed", || sh(&lab, "git log --all --oneline").contains("Made it"));
        assert_eq!(sh(&lab, &format!("cd {own}; cat made.txt; ls tested-*")), "newtested-all");

        for (cue, command) in
            [("fourth job", "npm test x && touch also"), ("fifth job", "git init also")]
        {
            runs(cue, Reply::Shell(command));
            lab.amp("deny").arg(await_id(&lab, "also")).ok();
            lab.await_state("a", "idle");
        }
        runs("sixth job", write(cli, lab.path("work/outside.txt").display().to_string()));
        // Gemini CLI refuses it without asking.
        if cli == Cli::Gemini {
            mock.await_request("not in workspace");
        } else {
            await_request(&lab, "outside.txt");
        }
        assert_eq!(sh(&lab, &format!("ls . {own} | grep -c 'also\\|outside' || :")), "0");
    });
}

/// What an agent was launched with, for its provider to turn into rules.
fn allowed(lab: &Lab, name: &str) -> String {
    let record = std::fs::read_to_string(lab.home(&format!("mailboxes/{name}/agent.json")));
    let record: serde_json::Value = serde_json::from_str(&record.unwrap()).unwrap();
    record["recipe"]["role"]["allow"].to_string()
}

#[test]
fn nothing_is_allowed_without_trust_nor_edits_outside_a_worktree() {
    let mut lab = repository();
    lab.name_fakes();
    ["early", "shared", "reads", "x"].into_iter().for_each(|name| drop(lab.cast(name, ":")));
    let spawn = |name: &str, flags: &str| {
        let outcome = lab.amp(format!("spawn {name} --provider claude {flags}")).outcome();
        assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
        (allowed(&lab, name), outcome.stderr)
    };
    let nothing = r#"{"commands":[],"edits":false}"#;
    lab.write("work/amp.toml", PROJECT);
    let (rules, warnings) = spawn("early", "--worktree");
    assert_eq!(rules, nothing);
    assert_has(warnings, "amp project trust");
    assert_has(lab.amp("project trust").ok(), r#""git commit", "npm test" and edits"#);
    assert_eq!(spawn("shared", "").0, r#"{"commands":["git commit","npm test"],"edits":false}"#);
    assert_eq!(spawn("reads", "--worktree --profile reviewer").0, nothing);

    lab.write("work/.amp-mesh/profiles/maker.md", "---\nallow: {commands: [make]}\n---\n");
    lab.amp("spawn m --provider claude --profile maker").refused(&["not trusted"]);
    lab.write("work/amp.toml", "[agents.x]\nprovider = 'claude'\nallow.commands = ['make *']\n");
    lab.amp("up").refused(&["line 3", "first words"]);
    lab.write("work/amp.toml", "[agents.x]\nprovider = 'claude'\nallow.commands = ['make']\n");
    lab.amp("up").refused(&[r#"x does not ask before "make""#]);
    lab.amp("up --trust").ok();
    assert_has(allowed(&lab, "x"), "make");
}

#[test]
fn a_worker_is_allowed_no_more_than_its_hirer() {
    let mut lab = Lab::new();
    lab.name_fakes();
    ["lead", "w", "far"].into_iter().for_each(|name| drop(lab.cast(name, ":")));
    lab.write("work/lead.md", "---\nallow: {commands: [git]}\n---\n");
    lab.write("work/wide.md", "---\nallow: {commands: [git add, curl]}\n---\n");
    lab.amp("spawn lead --provider claude --profile ./lead.md").ok();
    let hired = lab.started("lead").amp("spawn w --provider claude --profile ./wide.md").exits(0);
    assert_has(hired.stderr, r#"asks before "curl""#);
    assert_has(allowed(&lab, "w"), "git add");
    assert_lacks(allowed(&lab, "w"), "curl");

    lab.write("other/amp.toml", PROJECT);
    lab.run("sh -c").arg("cd ../other && amp project trust").ok();
    lab.started("lead").amp("spawn far --provider claude --dir ../other").exits(0);
    assert_lacks(allowed(&lab, "far"), "npm");
    lab.started("lead").amp("approvals").refused(&["only the person"]);
}
