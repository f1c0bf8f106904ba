//! What the built-in providers make of the user's keymaps, and of what follows a blocked prompt.

use std::fs;

use super::builtin;
use crate::KeyAction::*;
use crate::screen::Screen;
use crate::{Findings, KeyAction, Situation};

const END: &str = "[amp end 0123456789]";

/// The keys for `action`, with these files in the home and the agent in its folder `a/b`.
fn keys(name: &str, action: KeyAction, files: &[(&str, &str)], args: &[&str]) -> String {
    let home = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = home.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let unset = ["XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"];
    let mut env = Vec::from(unset.map(|name| (name.into(), String::new())));
    env.push(("HOME".into(), home.path().display().to_string()));
    let args = Vec::from_iter(args.iter().map(ToString::to_string));
    let situation = Situation::planned(&home.path().join("a/b"), &args, &env);
    match builtin(name).settings.keymap.unwrap().find(action, &situation) {
        Ok(keys) => keys.map_or("usual".into(), |keys| keys.join(" ").replace('\x1b', "^[")),
        Err(error) => error.message,
    }
}

#[test]
fn d6_codexs_flags_outweigh_the_project_which_outweighs_the_user() {
    let user = (".codex/config.toml", "[tui.keymap.global]\nsubmit = 'f2'");
    let project = ("a/.codex/config.toml", "tui.keymap.composer.submit = ['f24', 'f3']");
    let flag = ["-c", "tui.keymap.composer.submit=\"f4\""];
    assert_eq!(keys("codex", Submit, &[], &[]), "\r");
    assert_eq!(keys("codex", Submit, &[user], &[]), "^[[12~");
    assert_eq!(keys("codex", Submit, &[user, project], &[]), "^[[13~");
    assert_eq!(keys("codex", Submit, &[user, project], &flag), "^[[14~");
    assert_eq!(keys("codex", Submit, &[], &["-c", "tui.keymap.composer.submit=f4"]), "^[[14~");
    let unbound = (".codex/config.toml", "tui.keymap.chat.interrupt_turn = []");
    assert!(keys("codex", Interrupt, &[unbound], &[]).contains("`tui.keymap`"));
}

#[test]
fn d6_claude_falls_back_on_its_chord_and_ignores_what_is_not_about_the_chat() {
    let submit = |text: &str| keys("claude", Submit, &[(".claude/keybindings.json", text)], &[]);
    let bound = |context, keys| {
        format!(r#"{{"bindings": [{{"context": "{context}", "bindings": {keys}}}]}}"#)
    };
    assert_eq!(submit(&bound("Chat", r#"{"Return": null}"#)), "\x18 \r");
    assert_eq!(submit(&bound("Chat", r#"{"ctrl+j": "chat:submit"}"#)), "usual");
    assert_eq!(submit(&bound("Select", r#"{"enter": null}"#)), "usual");
    for broken in ["{", "[]", r#"{"bindings": 3}"#] {
        assert_eq!(submit(broken), "usual");
    }
}

#[test]
fn d6_opencodes_keys_may_be_lists_and_follow_a_leader() {
    let user = r#"{"keybinds": {"leader": "ctrl+a", "input_submit": ["f30", {"key": "alt+return"}]}} // mine"#;
    let project = r#"{"keybinds": {"session_interrupt": "<leader>i,escape"}}"#;
    let files = [(".config/opencode/tui.jsonc", user), ("a/.opencode/tui.json", project)];
    assert_eq!(keys("opencode", Submit, &files, &[]), "^[[13;3u");
    assert_eq!(keys("opencode", Interrupt, &files, &[]), "\x01 i \x01 i");
    assert_eq!(keys("opencode", Interrupt, &[], &[]), "^[ ^[");
}

#[test]
fn d6_opencodes_keys_may_be_tables_and_its_leader_a_list() {
    let submit = |binds: &str| {
        let text = format!("\u{feff}{{\"keybinds\": {{{binds}}}}}");
        keys("opencode", Submit, &[("a/tui.json", &text)], &[])
    };
    assert_eq!(submit(r#""input_submit": {"name": "return", "ctrl": true}"#), "^[[13;5u");
    assert_eq!(submit(r#""input_submit": [{"key": {"name": "s", "meta": true}}]"#), "^[[115;3u");
    let leader = r#""leader": ["f30", {"name": "a", "ctrl": true}], "input_submit": "<leader>s""#;
    assert_eq!(submit(leader), "\x01 s");
}

#[test]
fn a_setting_that_turns_hooks_off_is_named() {
    let home = tempfile::tempdir().unwrap();
    let path = |name| home.path().join(name).display().to_string();
    let warning = |name, file, text: &str| {
        fs::write(path(file), text).unwrap();
        let homes = ["HOME", "CODEX_HOME", "COPILOT_HOME", "GEMINI_CLI_HOME"];
        let mut env = Vec::from(homes.map(|name| (name.into(), path(""))));
        env.push(("GEMINI_CLI_SYSTEM_SETTINGS_PATH".into(), path("system.json")));
        builtin(name).hooks_warning(&Situation::planned(home.path(), &[], &env)).unwrap_or_default()
    };
    for (name, file, setting, off, on) in [
        ("codex", "config.toml", "features.codex_hooks", "false", "true"),
        ("gemini", "system-defaults.json", "hooksConfig.enabled", "false", "true"),
        ("gemini", "system.json", "security.allowedExtensions", r#"["^https"]"#, r#"["a", ".*"]"#),
    ] {
        let text = |value| match setting.split_once('.').unwrap() {
            _ if name == "codex" => format!("{setting} = {value}"),
            (table, key) => format!(r#"{{"{table}": {{"{key}": {value}}}}}"#),
        };
        assert!(warning(name, file, &text(off)).contains(setting), "{setting}");
        assert_eq!(warning(name, file, &text(on)), "");
    }
}

fn findings(name: &str, lines: &[&str]) -> Findings {
    let (provider, mut findings) = (builtin(name), Findings::default());
    lines.iter().for_each(|line| provider.transcript().unwrap().read(line, false, &mut findings));
    findings
}

#[test]
fn d2_a_turn_without_an_answer_is_a_refusal_only_if_it_had_no_prompt() {
    let end = r#"{"payload":{"type":"task_complete","last_agent_message":null,"started_at":1}}"#;
    let item = |text| {
        format!(
            r#"{{"type":"response_item","payload":{{"role":"user","content":[{{"text":"{text}"}}]}}}}"#
        )
    };
    assert_eq!(
        findings("codex", &[&item("<environment_context>"), end]).refusal,
        Some(String::new())
    );
    let taken = findings("codex", &[&item(END), end]);
    assert_eq!((taken.refusal, taken.taken.len(), taken.ended), (None, 1, true));
}

#[test]
fn d2_mail_that_quotes_a_refusal_is_not_one() {
    let refusal = r#"{"type":"system","ending":{"kind":"blocked_by_hook","reason":"a \"b\"\nc"}}"#;
    assert_eq!(findings("claude", &[refusal]).refusal.as_deref(), Some("a \"b\"\nc"));
    let quoted = serde_json::json!({"type": "assistant", "text": refusal}).to_string();
    assert_eq!(findings("claude", &[&quoted]), Findings::default());
}

#[test]
fn d2_claude_says_whether_a_prompt_that_it_has_ended_is_kept() {
    let prompt = format!(r#"{{"type":"user","content":"{END}"}}"#);
    let end = |ending, kept| {
        format!(r#"{{"promptSubmitEnding":{{"ending":{{"kind":{ending}}},"promptKept":{kept}}}}}"#)
    };
    let kept = findings("claude", &[&prompt, &end(r#""stopped_by_hook","reason":"{no}""#, true)]);
    assert_eq!((kept.refusal.as_deref(), kept.is_kept), (Some("{no}"), true));
    for kind in [r#""dropped_by_hook""#, r#""not_passed_on""#, r#""no_verdict""#] {
        let dropped = findings("claude", &[&end(kind, false)]);
        assert_eq!((dropped.refusal.as_deref(), dropped.is_kept), (Some(""), false), "{kind}");
    }
}

#[test]
fn what_a_hook_says_in_geminis_turn_neither_ends_it_nor_refuses_its_prompt() {
    let line =
        |kind, text| format!(r#"{{"id":"","timestamp":"","type":"{kind}","content":"{text}"}}"#);
    let turn = [
        line("user", END),
        line("info", "a system message"),
        line("warning", "Agent execution blocked: try again"),
    ];
    let found = findings("gemini", &turn.each_ref().map(String::as_str));
    assert_eq!((found.refusal, found.ended), (None, false));
    assert!(findings("gemini", &[&line("info", "Request cancelled.")]).ended);
}

#[test]
fn d2_a_screen_tells_which_prompt_was_blocked_and_why() {
    for (name, screen) in [
        (
            "claude",
            "∷ UserPromptSubmit operation blocked by hook:\n  no\n\n  Original prompt: a\n  END",
        ),
        ("codex", "› a\n  END\n\n• Blocked by hook\n  └ no"),
        ("gemini", " > a\n   END\n\n⚠  Agent execution blocked: no"),
    ] {
        let screen = Screen::sketch(80, &(screen.replace("END", END) + "\n‸"));
        let refusal = builtin(name).refusal(&screen).unwrap();
        assert_eq!(
            (refusal.claim, refusal.reason.trim()),
            ("0123456789".parse().ok(), "no"),
            "{name}"
        );
    }
}
