//! Profiles: finding, importing and spawning them.

use std::fs;

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks};
use serde_json::json;

const FROM_CAO: &str = "---
name: data_analyst
provider: claude_code
role: reviewer
model: haiku
experience_level: senior
mcpServers:
  cao-mcp-server:
    command: uvx
    args: ['--from', 'git+https://example.com/cao.git@main', 'cao-mcp-server']
---
Analyse ${PRODUCT}, for $5.
";

#[test]
fn four_profiles_are_built_in_and_a_users_file_replaces_one() {
    let lab = Lab::new();
    let names = ["developer", "reviewer", "supervisor", "tester"];
    assert_eq!(lab.amp("profile ls").json().column("name"), names);
    lab.write(lab.home("profiles/reviewer.md"), "Only look for typos.");
    lab.write(lab.home("profiles/broken.md"), "---\nmodel: [a]\n---\n");
    let listed = lab.amp("profile ls").json();
    assert_eq!(listed.named("reviewer")["scope"], "user");
    assert_has(listed.named("broken").text("error"), "broken.md, line 2, key `model`");
    assert_eq!(lab.amp("profile show reviewer").ok(), "Only look for typos.\n");
    lab.amp("assign broken x").refused(&["broken.md, line 2, key `model`"]);
}

#[test]
fn caos_profile_imports_unchanged_and_launches_with_our_server() {
    let lab = Lab::new();
    lab.write("user/.aws/cli-agent-orchestrator/.env", "PRODUCT='the shop'\n");
    let saved = format!("\u{feff}{}", FROM_CAO.replace('\n', "\r\n"));
    let file = lab.write("cao/analyst.md", &saved);
    let imported = lab.amp("profile import").arg(&file).arg("--json").exits(0);
    assert_eq!(
        (imported.json().named("data_analyst").text("provider"), &*imported.stderr),
        ("claude", "")
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), saved);
    lab.write(&file, saved.replace("senior", "junior"));
    assert_has(lab.amp("profile import").arg(&file).exits(0).stderr, "data_analyst.md.1.bak");

    let fake = Fake::prepare(&lab, "analyst", &[Steer::ClaudeLook]);
    lab.amp(format!("spawn analyst --profile data_analyst --env {}", fake.variable())).ok();
    let command = fake.launch().args.join(" ");
    ["Analyse the shop, for $5.", "--model=haiku", "mcp__amp"]
        .iter()
        .for_each(|it| assert_has(&command, it));
    assert_lacks(command, "uvx");
}

#[test]
fn a_folder_imports_what_it_can_and_warns_of_what_cannot_be_spawned() {
    let lab = Lab::new();
    lab.write("cao/README.md", "# Not a profile");
    lab.write("cao/flows/daily.md", "---\nname: daily\nagent_profile: x\n---\n");
    lab.write("cao/kimi/agent.md", "---\nprovider: kimi_cli\n---\n");
    lab.write("cao/wizard.md", "---\nrole: wizard\nprovider: claude\n---\n");
    lab.write("cao/broken.md", "---\nname: broken\nallowedTools: {a: b}\n---\n");
    let import = lab.amp("profile import --json").arg(lab.path("cao")).outcome();
    assert_eq!(import.json().column("name"), ["kimi", "wizard"]);
    import.refused(&["\"kimi_cli\"", "\"wizard\"", "broken.md, line 3, key `allowedTools`"]);

    lab.amp("spawn a --profile kimi").refused(&["no provider is named \"kimi_cli\""]);
    lab.amp("handoff wizard x").refused(&["no role is named \"wizard\""]);
    lab.await_agents(&[]);
}

#[test]
fn a_projects_profile_runs_its_commands_only_once_the_person_trusts_it() {
    let lab = Lab::new();
    let (lead, fake) = (lab.fake("lead", &[]), Fake::prepare(&lab, "coder", &[Steer::ClaudeLook]));
    let keys = format!("provider: claude\ndirectory: api\nlauncher: env {}", fake.variable());
    lab.write("work/.amp-mesh/profiles/coder.md", format!("---\n{keys}\n---\n"));
    let elsewhere = lab.write("work/api/src/lib.rs", "").with_file_name("");
    lab.amp("spawn coder --profile coder").refused(&["amp profile trust coder"]);
    lead.amp("profile trust coder").refused(&["only the person"]);
    lab.amp("profile trust coder").ok();
    lab.amp("spawn coder --profile coder").dir(elsewhere).ok();
    assert_eq!(fake.launch().dir, lab.path("work/api"));
}

#[test]
fn a_restriction_that_a_provider_cannot_enforce_is_reported() {
    let lab = Lab::new();
    let fake = Fake::prepare(&lab, "worker", &[Steer::Report("fine".into())]);
    lab.write(lab.home("providers/mine.toml"), "program = 'fake-agent'\nidle = '^>$'");
    let done = lab
        .amp(format!("handoff reviewer x --json --provider mine --env {}", fake.variable()))
        .exits(0);
    assert_has(&done.stderr, "fs_write");
    assert_has(done.json()["warnings"].to_string(), "execute_bash");
}

/// What a fresh worker's task warns of. The worker itself fails to start.
fn warnings(lab: &Lab, profile: &str, provider: &str) -> Vec<String> {
    let assign = format!("assign {profile} x --provider {provider} --env PATH=/nowhere");
    let mut given = lab.amp(assign).json();
    serde_json::from_value::<Option<_>>(given["warnings"].take()).unwrap().unwrap_or_default()
}

#[test]
fn a_built_in_profile_is_warned_about_only_where_it_falls_short() {
    let lab = Lab::new();
    // As `amp provider setup gemini` leaves it.
    let source = lab.write("extension/gemini-extension.json", "{}").with_file_name("");
    let link = "user/.gemini/extensions/amp-mesh/.gemini-extension-install.json";
    lab.write(link, json!({"source": source}).to_string());
    let rules = json!({"amp-mesh": {"overrides": ["!/*"]}});
    lab.write("user/.gemini/extensions/extension-enablement.json", rules.to_string());
    for provider in Cli::ALL.map(Cli::name) {
        for profile in ["developer", "reviewer", "supervisor", "tester"] {
            assert_eq!(warnings(&lab, profile, provider), [""; 0], "{profile} on {provider}");
        }
    }
}

#[test]
fn an_option_that_names_another_provider_is_no_warning() {
    let lab = Lab::new();
    let keys =
        "permissionMode: plan\nclaudeConfig: {effort: low}\ncodexProfile: deep\ncodexSpeed: 1";
    lab.write(lab.home("profiles/any.md"), format!("---\n{keys}\n---\n"));
    assert_eq!(warnings(&lab, "any", "claude"), [""; 0]);
    let ignored =
        ["codexSpeed", "permissionMode"].map(|it| format!("codex ignores the profile's `{it}`"));
    assert_eq!(warnings(&lab, "any", "codex"), ignored);
}

#[test]
fn a_profiles_arguments_follow_a_plain_command_and_its_model_is_reported() {
    let lab = Lab::new();
    lab.write(lab.home("profiles/loud.md"), "---\nargs: [--verbose]\nmodel: big\n---\n");
    let fake = Fake::prepare(&lab, "coder", &[]);
    assert_has(fake.spawn("--profile loud").exits(0).stderr, "ignores the profile's `model`");
    assert_eq!(fake.launch().args.last().unwrap(), "--verbose");
}
