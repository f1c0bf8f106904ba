//! A whole change, from two developers to `main`, on real Claude Code and Codex.

use amp_mesh_tests::mock::{Mock, Reply};
use amp_mesh_tests::network::{Host, found, networked};
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, assert_has, assert_lacks};
use serde_json::json;

use super::hosts::await_tidy;
use super::{branches, make_shop, sh};
use crate::team::done;

/// The project's tests. They need the variables of its set-up.
const TESTS: &str = r#"#!/bin/sh -e
. ./build/env
for item in *.price; do test "$(cat $item)" -gt 0; done
echo "passed in $CURRENCY with" *.price
"#;

const PROJECT: &str = r#"
[project]
setup = "mkdir build && cp .env build/env"
check = "sh -e tests"
send_ignored_to = ["build"]

[agents.reviewer]
profile = "reviewer"
provider = "codex"
"#;

/// When the model is told `cue` it runs `command`, and then reports what that has printed after `mark`.
fn runs_and_reports(mock: &Mock, cue: &str, command: &'static str, mark: &'static str) {
    mock.when(mark, move |request| {
        done(request.news.lines().find(|it| it.contains(mark)).unwrap())
    });
    mock.when(cue, move |_| Reply::Shell(command));
}

pub(crate) fn allow_the_shell(host: &amp_mesh_tests::Lab) {
    host.write(
        Cli::Claude.settings_file(),
        json!({"permissions": {"allow": ["Bash"], "defaultMode": "default"}}).to_string(),
    );
}

/// Has Codex read the price of cake where its task says that the code is.
fn reads_the_code(codex: &Mock, cue: &str) {
    codex.when(cue, |request| {
        let path =
            request.news.split_once("checked out in ").unwrap().1.split_once(". ").unwrap().0;
        let command = format!(
            "cd {path}; touch spoiled || echo read only; echo cake costs $(cat cake.price), jam $(cat jam.price)"
        );
        Reply::Call("exec_command", json!({"cmd": command}))
    });
}

#[test]
fn two_developers_a_codex_review_and_a_tester_on_another_host_end_on_main() {
    networked(|network| {
        let mut hosts = ["laptop", "build"].map(|name| network.host(name));
        let [claude, codex] = [Cli::Claude, Cli::Codex].map(|it| hosts[0].install_cli(it, network));
        let far_claude = hosts[1].install_cli(Cli::Claude, network);
        found(&hosts);
        let [laptop, build] = &hosts;
        for host in &hosts {
            host.require("git");
            host.configure("[spawn]\nprovider = \"claude\"\n");
            allow_the_shell(host);
        }
        // The person there has answered Claude Code's question about this folder once before.
        let mut state: serde_json::Value =
            serde_json::from_str(&sh(build, "cat ~/.claude.json")).unwrap();
        let copy = laptop_copy(laptop, build);
        state["projects"][copy] = json!({"hasTrustDialogAccepted": true});
        build.write("user/.claude.json", state.to_string());
        laptop.amp("up --trust").ok();

        runs_and_reports(
            &claude,
            "Price the cake.",
            "echo 0 > cake.price && git add -A && git commit -qm cake && echo priced' 'cake",
            "priced cake",
        );
        runs_and_reports(
            &claude,
            "Price the jam.",
            "echo 3 > jam.price && echo priced' 'jam",
            "priced jam",
        );
        claude.when("--- Result of Price the jam.", |_| done("both are in"));
        reads_the_code(&codex, "both are in");
        codex.when("cake costs 0, jam 3", |_| done("Cake must not be free."));
        runs_and_reports(
            &claude,
            "Cake must not be free.",
            "echo 4 > cake.price && git commit -qam 'charge for cake' && echo fixed' 'cake",
            "fixed cake",
        );
        reads_the_code(&codex, "fixed cake");
        codex.when("cake costs 4, jam 3", |_| done("APPROVED"));
        runs_and_reports(&far_claude, "--- Result of developer", "sh -e tests", "passed in");

        let lines = laptop.write("lines", "Price the cake.\nPrice the jam.\n");
        let pipeline = [
            "map(developer, 2) -> review(developer, reviewer) -> tester@build",
            "Extend the menu.",
        ];
        let result =
            laptop.amp("run --worktree --timeout 280s --over").arg(lines).args(pipeline).json();
        assert_has(result.text("result"), "passed in EUR with cake.price jam.price");
        assert_has(codex.await_request("cake costs 0").news, "read only");
        let review = codex.await_request("both are in");
        assert_has(&review.news, "+++ b/cake.price\n@@ -0,0 +1 @@\n+0");

        laptop.amp("land").arg(result.text("run")).ok();
        assert_eq!(sh(laptop, "git status --porcelain; cat cake.price jam.price"), "4\n3");
        assert_has(sh(laptop, "git log --format=%s"), "charge for cake");
        assert_lacks(sh(laptop, "git ls-files"), "spoiled");
        assert_eq!(
            (branches(laptop).len(), sh(laptop, "git worktree list").lines().count()),
            (0, 1)
        );
        await_tidy(laptop, build);
    });
}

/// Makes the project, has it sent to `build` once, and returns the path of the copy there.
fn laptop_copy(laptop: &Host, build: &Host) -> String {
    laptop.write("work/tests", TESTS);
    laptop.write("work/amp.toml", PROJECT);
    laptop.write("work/.worktreeinclude", ".env\n");
    laptop.write("work/.env", "CURRENCY=EUR\n");
    make_shop(laptop);
    laptop.amp("project trust").ok();
    build.amp("mesh rights laptop --code yes").ok();
    laptop.amp("handoff tester@build x --worktree").exits(1);
    build.amp("mesh rights laptop --spawn allow").ok();
    sh(build, &format!("echo {}/*/*", build.home("repositories").display()))
}
