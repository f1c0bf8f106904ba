//! `amp provider setup`, and launches without it.

use std::fs;

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, files_under, until};

use crate::session::Session;
use crate::short;

const COMMAND: &str = "amp provider setup gemini";

#[test]
fn i1_gemini_works_without_its_extension_which_is_linked_and_unlinked_on_request() {
    isolated(|isolation| {
        let (cli, mut lab) = (Cli::Gemini, Lab::new());
        let mock = cli.install_without_setup(&mut lab, isolation);
        let settings = cli.settings(&lab);
        let trust_file = lab.path("user/.gemini/trustedFolders.json");
        let trusted = fs::read_to_string(&trust_file).unwrap();
        let is_set_up = || lab.amp("provider ls").json().named("gemini")["set_up"] == true;
        lab.run(COMMAND).refused(&["extension-enablement.json", "nothing was changed", "--yes"]);
        assert_eq!(
            files_under(&lab.path("user")),
            [lab.path(cli.settings_file()), trust_file.clone()]
        );

        assert_has(lab.amp("spawn gemini").exits(0).stderr, COMMAND);
        lab.await_state("gemini", "idle");
        lab.run(COMMAND).arg("--yes").ok();
        assert!(is_set_up());
        // The agent that is running has gained nothing by that.
        let id = lab.deliver("gemini", "without tools");
        assert_eq!(lab.status(&id)["evidence"], "screen");
        assert_has(mock.await_request("without tools").news, format!("amp reply {}", short(&id)));

        let listed = lab.run("gemini extensions list -o json").exits(0).stderr;
        assert_has(listed, r#""isActive": false"#);
        lab.amp("stop gemini").ok();
        lab.amp("resume gemini").ok();
        assert_has(Session::of(cli, &lab, &mock).tell("with tools").news, "send_message(");

        lab.run(COMMAND).arg("--undo").ok();
        assert!(!is_set_up() && !lab.path("user/.gemini/extensions/amp-mesh").exists());
        assert!(!lab.home("setup/gemini").exists());
        assert_eq!(cli.settings(&lab), settings);
        assert_eq!(fs::read_to_string(trust_file).unwrap(), trusted);
    });
}

/// A provider whose set-up is a file, and whose program runs `script` for it.
fn provider_with_setup(lab: &Lab, script: &str) {
    lab.script(
        "bin/mine",
        &format!("#!/bin/sh\ncase $1 in\n{script}\n*) exec claude \"$@\" ;;\nesac\n"),
    );
    let file = r#"
        extends = "claude"
        program = "mine"
        [setup]
        about = "This writes the link."
        done = '{{ exists(env.HOME ~ "/link") }}'
        apply = "link\nfinish"
        undo = "unlink"
    "#;
    lab.write(lab.home("providers/mine.toml"), file);
}

#[test]
fn a_spawn_at_a_terminal_offers_the_setup_and_no_is_the_default() {
    let lab = Lab::new();
    provider_with_setup(&lab, "link) touch ~/link ;;\nfinish) ;;");
    for (name, answer, linked) in [("a", "", false), ("b", "y", true)] {
        let dir = lab.path(&format!("fakes/{name}"));
        Fake::prepare(&lab, name, &[Steer::ClaudeLook]);
        let pane = lab.shell(&format!("person-{name}"), "$ ");
        pane.enter(&format!("FAKE_AGENT_DIR={} amp spawn {name} --provider mine", dir.display()));
        pane.await_text("This writes the link.\nGo ahead? [y/N]");
        pane.type_text(&format!("{answer}\r"));
        until("the agent is spawned", || pane.screen().contains("is in pane"));
        assert_eq!(lab.path("user/link").exists(), linked);
        assert_eq!(pane.screen().contains("Warning: mine is not set up"), !linked);
    }
}

#[test]
fn a_setup_that_fails_half_way_is_taken_back() {
    let lab = Lab::new();
    let script = "link) touch ~/link ;;\nfinish) echo no room; exit 1 ;;\nunlink) rm ~/link ;;";
    provider_with_setup(&lab, script);
    lab.amp("provider setup mine --yes").refused(&["mine finish", "no room"]);
    assert!(!lab.path("user/link").exists());
}

#[test]
fn an_agent_may_not_run_a_setup() {
    let lab = Lab::new();
    provider_with_setup(&lab, "link) touch ~/link ;;\nfinish) ;;");
    let token = lab.fake_claude("a", &[]).launch().env["AMP_MESH_LAUNCH"].clone();
    for flag in ["--yes", "--undo"] {
        let command = lab.amp("provider setup mine").arg(flag);
        command.env("AMP_MESH_LAUNCH", &token).refused(&["only the person"]);
    }
    assert!(!lab.path("user/link").exists());
    assert_lacks(lab.amp("provider setup claude").ok(), "is set up");
}
