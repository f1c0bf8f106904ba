use std::fs;

use amp_mesh_protocol::{ErrorCode, encode};
use serde_json::json;

use super::*;
use crate::NewMailbox;

const OLD: [&str; 5] = ["running", "stopped", "hire.json", "foreman", "environment"];

/// A home with the agent `a`, as 0.1.0 left it with these `markers` and this `hire.json`.
fn old_home(markers: &[&str], hire: Option<Value>) -> (tempfile::TempDir, Home, Name) {
    let (temp, name) = (tempfile::tempdir().unwrap(), "a".parse().unwrap());
    let home = Home::at(temp.path());
    home.prepare().unwrap();
    for name in [&Name::me(), &name] {
        Directory(&home).create(NewMailbox::named(name), None).unwrap();
    }
    let write =
        |file: &str, bytes: &[u8]| fs::write(home.mailbox(&name).path().join(file), bytes).unwrap();
    let has_run = !markers.is_empty();
    let binding = has_run.then(|| json!({"process": {"pid": 1, "started": u64::MAX}}));
    write("agent.json", json!({"reader": "kept", "binding": binding}).to_string().as_bytes());
    markers.iter().for_each(|marker| write(marker, b""));
    if let Some(hire) = hire {
        write("hire.json", hire.to_string().as_bytes());
        write(
            "environment",
            &encode(&BTreeMap::<OsString, OsString>::from([("KEY".into(), "secret".into())])),
        );
    }
    (temp, home, name)
}

fn hire(approval: Option<MessageId>, due: bool) -> Option<Value> {
    Some(
        json!({"task": MessageId::random(), "approval": approval, "due": due, "failed_attempts": 0, "umask": 0o27}),
    )
}

#[tokio::test]
async fn each_state_reads_the_same_before_a_migration_after_it_and_wherever_it_is_cut_short() {
    for (markers, hire, phase) in [
        (&["running"][..], None, Phase::Running),
        (&["running", "stopped"], None, Phase::Stopped),
        (&["stopped"], hire(None, false), Phase::Stopped),
        (&["running"], hire(None, false), Phase::Running),
        (&[], hire(None, true), Phase::AwaitingTask),
        (&[], hire(Some(MessageId::random()), true), Phase::AwaitingTask),
    ] {
        let (_temp, home, name) = old_home(markers, hire.clone());
        let (file, read) = (
            |it| home.mailbox(&name).path().join(it),
            || Lifecycle::of(&home, &name).unwrap().unwrap(),
        );
        let before = read();
        assert_eq!((before.phase, before.task.is_some()), (phase, hire.is_some()));
        assert_eq!(
            before.approval.is_some(),
            hire.as_ref().is_some_and(|it| !it["approval"].is_null())
        );
        let umask = before
            .launch
            .environment
            .as_ref()
            .filter(|it| it.variables.len() == 1)
            .map(|it| it.umask);
        assert_eq!(umask, (phase == Phase::AwaitingTask).then_some(0o27));

        let old =
            Vec::from_iter(OLD.into_iter().filter_map(|it| Some((it, fs::read(file(it)).ok()?))));
        mailbox(&home, &name).await.unwrap();
        // The record is written first, so a crash leaves any number of the old files beside it.
        for left in 0..=old.len() {
            old[..left].iter().for_each(|(name, bytes)| fs::write(file(name), bytes).unwrap());
            assert!(read() == before);
            mailbox(&home, &name).await.unwrap();
            assert!(read() == before && !OLD.iter().any(|it| file(it).exists()));
        }
        assert_eq!(record::read::<Value>(&home, &name).unwrap().unwrap()["reader"], "kept");
    }
}

#[tokio::test]
async fn y5_a_damaged_hire_is_named_and_nothing_is_deleted() {
    let (_temp, home, name) = old_home(&["running"], Some(json!("not a hire")));
    let error = mailbox(&home, &name).await.unwrap_err();
    assert!(error.message.contains("hire.json") && error.code == ErrorCode::Damaged, "{error}");
    assert!(
        ["running", "hire.json", "environment"].iter().all(|it| home
            .mailbox(&name)
            .path()
            .join(it)
            .exists())
    );
}

#[tokio::test]
async fn a_saved_environment_and_the_mark_of_a_paneless_agent_are_kept() {
    let (_temp, home, name) = old_home(&["paneless"], None);
    let variables = BTreeMap::<OsString, OsString>::from([("PROXY".into(), "there".into())]);
    fs::create_dir(home.web()).unwrap();
    for folder in [home.mailbox(&name).path(), &home.web()] {
        fs::write(folder.join("surroundings"), encode(&(0o22_u32, &variables))).unwrap();
    }
    assert_eq!(is_due(&home), Ok(true));
    mailbox(&home, &name).await.and_then(|()| finish(&home)).unwrap();
    assert_eq!(is_due(&home), Ok(false));
    assert!(Directory(&home).card(&name).unwrap().paneless);
    for path in [home.mailbox(&name).environment(), home.web_environment()] {
        assert!(
            Environment::load(&path).unwrap()
                == Some(Environment { umask: 0o22, variables: variables.clone() })
        );
    }
}

#[test]
fn a_later_format_is_refused() {
    let (_temp, home, name) = old_home(&[], None);
    fs::write(home.format(), "3").unwrap();
    fs::write(home.mailbox(&name).path().join("agent.json"), r#"{"format": 3}"#).unwrap();
    assert_eq!(is_due(&home).unwrap_err().code, ErrorCode::NewerFormat);
    assert_eq!(Lifecycle::of(&home, &name).err().unwrap().code, ErrorCode::NewerFormat);
}
