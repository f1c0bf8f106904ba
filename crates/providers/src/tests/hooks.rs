//! What hook calls mean.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::{HookCall, Provider, Report};

fn report(name: &str, event: Option<&str>, payload: Value, files: &Path) -> Report {
    Provider::load_hooks(name, files).unwrap().report(HookCall { event, payload: &payload, files })
}

#[test]
fn events_are_translated() {
    let told = |name, payload| report(name, None, payload, Path::new(""));
    let of = |name, event| told(name, json!({"hook_event_name": event, "prompt": "hi"}));
    let (nothing, ended) = (Report::default(), Report { turn_ended: true, ..Report::default() });
    assert_eq!(of("claude", "UserPromptSubmit").prompt.unwrap(), "hi");
    assert_eq!(of("claude", "StopFailure"), ended);
    assert!(of("claude", "SessionStart").started);
    assert_eq!(of("codex", "Interrupt"), Report { interrupted: true, ..ended });
    assert_eq!(of("codex", "PreToolUse"), nothing);
    assert_eq!(told("claude", json!(["Stop"])), nothing);
    assert_eq!(told("codex", json!({"hook_event_name": "Stop", "agent_id": "sub"})), nothing);
    assert_eq!(told("claude", json!({"session_id": "--a-flag"})), nothing);

    let jobs = json!({"hook_event_name": "Stop", "background_tasks": [{"id": "a"}], "session_crons": [{"id": "b"}]});
    assert_eq!(told("claude", jobs).background.unwrap(), ["a", "timer:b"]);

    let failed = json!({"hook_event_name": "AfterAgent", "prompt_response": "[no response text]"});
    assert_eq!(told("gemini", failed).answer.unwrap(), "");
}

#[test]
fn a_transcript_gives_the_last_words_of_the_last_turn_alone() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("events.jsonl");
    let answer = |records: &[(&str, &str)]| {
        let line = |(kind, text): &(&str, &str)| {
            format!("{{\"type\":\"{kind}.message\",\"data\":{{\"content\":{}}}}}\n", json!(text))
        };
        let end =
            "{\"type\":\"hook.start\",\"timestamp\":17}\n{\"type\":\"assistant.message\",\"cut";
        fs::write(&path, String::from_iter(records.iter().map(line)) + end).unwrap();
        let payload = json!({"transcriptPath": path, "timestamp": 17});
        report("copilot", Some("agentStop"), payload, dir.path()).answer.unwrap()
    };
    let turn =
        [("user", "go"), ("assistant", "First."), ("assistant", "Last\nwords."), ("assistant", "")];
    assert_eq!(answer(&turn), "Last\nwords.");
    assert_eq!(answer(&[&turn[..], &[("user", "again")]].concat()), "");
}

#[test]
fn a_prompt_that_the_program_has_made_itself_is_no_persons() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("transcript.jsonl");
    let scheduled = r#"{"input":{"cron":"* * * * *","prompt":"say \"tick\""},"name":"CronCreate"}"#;
    fs::write(&path, scheduled).unwrap();
    for (name, event, prompt, is_notice) in [
        ("claude", "UserPromptSubmit", "say \"tick\"", true),
        ("claude", "UserPromptSubmit", "say", false),
        ("claude", "UserPromptSubmit", "<task-notification>", true),
        ("copilot", "userPromptSubmitted", "<system_notification>\nAgent", true),
        ("copilot", "userPromptSubmitted", "hello", false),
        ("gemini", "BeforeAgent", "hello", false),
    ] {
        let payload = json!({"prompt": prompt, "transcript_path": path});
        assert_eq!(report(name, Some(event), payload, dir.path()).is_notice, is_notice, "{prompt}");
    }
}

#[test]
fn a_chat_history_gives_both_prompt_and_answer() {
    let dir = tempfile::tempdir().unwrap();
    let told = |history: &str| {
        fs::write(dir.path().join("history.md"), history).unwrap();
        let report = report("aider", Some("input_wanted"), json!({}), dir.path());
        [report.prompt.unwrap(), report.answer.unwrap()]
    };
    let turn =
        "\n#### old  \n\nOld.\n\n#### one  \n#### two  \n\n#### Title\n> Quote\n\n> Tokens: 1  \n";
    assert_eq!(told(turn), ["#### one  \n#### two", "#### Title\n> Quote"]);
    assert_eq!(told(&format!("{turn}\n#### cut short  \n>  \n> ^C again to exit  \n"))[1], "");
}
