//! Command lines and hook events.

use amp_mesh_protocol::{ErrorCode, Result};
use serde_json::{Value, json};

use super::{builtin, own};
use crate::provider::{Hook, LaunchContext, Provider};

const EXE: &str = "/opt/it's \"é\" $x/amp";

fn command(provider: &Provider, exe: &str, args: &[&str]) -> Result<Vec<String>> {
    provider.command(&LaunchContext {
        name: "bob",
        hook: vec![exe.into(), "hook".into()],
        mcp: vec![exe.into(), "mcp".into()],
        instructions: "You are \"bob\".\nReply.",
        model: None,
        args: &args.iter().map(ToString::to_string).collect::<Vec<_>>(),
    })
}

fn flag<'a>(command: &'a [String], prefix: &str) -> Vec<&'a str> {
    command.iter().filter_map(|arg| arg.strip_prefix(prefix)).collect()
}

fn json_flag(command: &[String], prefix: &str) -> Value {
    let [value] = flag(command, prefix)[..] else { panic!("not one {prefix} in {command:?}") };
    serde_json::from_str(value).unwrap()
}

fn words(command: &Value) -> Vec<String> {
    shlex::split(command.as_str().unwrap()).unwrap()
}

#[test]
fn claude_gets_hooks_server_and_instructions_before_the_users_arguments() {
    let command = command(&builtin("claude"), EXE, &["fix it", ""]).unwrap();
    let hooks = &json_flag(&command, "--settings=")["hooks"];
    let events: Vec<_> = hooks.as_object().unwrap().keys().collect();
    let wanted = ["PermissionRequest", "SessionStart", "Stop", "StopFailure", "UserPromptSubmit"];
    assert_eq!(events, wanted);
    assert_eq!(words(&hooks["Stop"][0]["hooks"][0]["command"]), [EXE, "hook"]);
    let server = json!({"mcpServers": {"amp": {"command": EXE, "args": ["mcp"]}}});
    assert_eq!(json_flag(&command, "--mcp-config="), server);
    let instructions = "--append-system-prompt=You are \"bob\".\nReply.";
    assert_eq!(command[3..], ["--allowedTools=mcp__amp", instructions, "fix it", ""]);
}

#[test]
fn claude_keeps_the_users_settings_and_system_prompt() {
    let theirs = r#"{"theme":"light","hooks":{"Stop":["theirs"]}}"#;
    let args = ["--settings", theirs, "--append-system-prompt=Be brief.", "--", "--settings=x"];
    let joined = command(&builtin("claude"), EXE, &args).unwrap();
    let (flags, prompt) = joined.split_at(joined.len() - 2);
    assert_eq!(prompt, ["--", "--settings=x"]);
    let settings = json_flag(flags, "--settings=");
    assert_eq!(settings["theme"], "light");
    assert_eq!(settings["hooks"]["Stop"][0], "theirs");
    assert_eq!(words(&settings["hooks"]["Stop"][1]["hooks"][0]["command"]), [EXE, "hook"]);
    assert_eq!(flag(flags, "--append-system-prompt="), ["Be brief.\n\nYou are \"bob\".\nReply."]);

    let with_file = command(&builtin("claude"), EXE, &["--settings", "mine.json"]).unwrap();
    assert_eq!(with_file[with_file.len() - 2..], ["--settings", "mine.json"]);
}

#[test]
fn codex_gets_valid_toml_and_trusts_just_our_hooks() {
    let config = |exe| {
        let command = command(&builtin("codex"), exe, &["resume", "--last"]).unwrap();
        assert_eq!(command[command.len() - 2..], ["resume", "--last"]);
        let values = command.windows(2).filter(|pair| pair[0] == "-c").map(|pair| &*pair[1]);
        toml::from_str::<Value>(&values.collect::<Vec<_>>().join("\n")).unwrap()
    };
    let odd = config(EXE);
    assert_eq!(odd.as_object().unwrap().keys().collect::<Vec<_>>(), ["hooks", "mcp_servers"]);
    assert_eq!(words(&odd["hooks"]["Stop"][0]["hooks"][0]["command"]), [EXE, "hook"]);
    let server = json!({"command": EXE, "args": ["mcp"], "default_tools_approval_mode": "approve"});
    assert_eq!(odd["mcp_servers"]["amp"], server);

    let state = &config("/a b/amp")["hooks"]["state"];
    assert_eq!(state.as_object().unwrap().len(), 4);
    assert_eq!(
        state["/<session-flags>/config.toml:stop:0:0"]["trusted_hash"],
        "sha256:71f8295d62d6489c3c248f544d401c142e2e7794e9e12647d4cffb80cc40847c"
    );
}

#[test]
fn a_model_is_passed_on_or_refused() {
    let (hook, mcp) = (vec!["amp".into()], vec!["amp".into()]);
    let context =
        LaunchContext { name: "", hook, mcp, instructions: "", model: Some("m 1"), args: &[] };
    for name in ["claude", "codex"] {
        assert_eq!(flag(&builtin(name).command(&context).unwrap(), "--model="), ["m 1"]);
    }
    let plain = own("x", "idle = '>'\nprogram = 'python3'").unwrap();
    assert_eq!(plain.command(&context).unwrap_err().code, ErrorCode::Usage);
    assert_eq!(command(&plain, EXE, &["-q"]).unwrap(), ["python3", "-q"]);
}

#[test]
fn a_template_that_cannot_be_rendered_names_its_line() {
    let provider = own("claude", "\nlaunch = '''\n-a\n{{ modle | shell }}'''").unwrap();
    let error = command(&provider, EXE, &[]).unwrap_err();
    assert!(error.message.contains("claude.toml, line 4, key `launch`: undefined"), "{error}");
}

#[test]
fn hook_events_are_translated() {
    let hook = |name, event| builtin(name).hook(&json!({"hook_event_name": event, "prompt": "hi"}));
    assert_eq!(hook("claude", "UserPromptSubmit"), Some(Hook::Prompt { text: "hi".into() }));
    assert_eq!(hook("claude", "StopFailure"), Some(Hook::TurnEnded { answer: None }));
    assert_eq!(hook("claude", "SessionStart"), Some(Hook::Started));
    assert_eq!(hook("codex", "Interrupt"), Some(Hook::TurnEnded { answer: None }));
    assert_eq!(hook("codex", "PermissionRequest"), Some(Hook::Blocked));
    assert_eq!(hook("codex", "PreToolUse"), None);
    assert_eq!(builtin("claude").hook(&json!(["Stop"])), None);
}
