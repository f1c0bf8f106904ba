use amp_mesh_protocol::{Answer, Decision, Request, Source, Timestamp, Trust};
use amp_mesh_providers::{AskedQuestion, Choice, Entry, Reply};

use super::*;

const MS: Duration = Duration::from_millis(1);

struct Pane {
    dialogs: Dialogs,
    now: Instant,
    cleanup: Vec<Cleanup>,
}

fn menu(text: &str) -> Seen {
    let choice =
        |label: &str| Choice { label: label.into(), typed: String::new(), takes_words: false };
    let choices = ["Yes", "Yes, always", "No"].map(choice).into();
    let dialog =
        Dialog { kind: RequestKind::Permission, text: text.into(), choices, entry: Entry::Menu(0) };
    Seen {
        dialog,
        is_unknown: false,
        expects_hook: false,
        printed_at: None,
        redrawn_at: None,
        key: None,
    }
}

impl Pane {
    fn new() -> Self {
        Self { dialogs: Dialogs::default(), now: Instant::now(), cleanup: Vec::new() }
    }

    fn hook(&mut self, command: &str, is_waiting: bool) -> MessageId {
        let (id, ask) = (
            MessageId::random(),
            Ask { text: command.into(), shown: command.into(), ..Ask::default() },
        );
        self.dialogs.on_ask(id, ask, is_waiting, self.now);
        id
    }

    fn look(&mut self, seen: Option<Seen>, after: Duration) -> Option<Request> {
        self.now += after;
        self.cleanup.extend(self.dialogs.on_look(seen, |_| true, self.now));
        self.request()
    }

    fn request(&self) -> Option<Request> {
        self.dialogs.open().map(|it| it.request(&"a".parse().unwrap(), Timestamp(0)))
    }

    fn settled(&mut self, seen: Seen) -> Request {
        self.look(Some(seen.clone()), MS);
        self.look(Some(Seen { redrawn_at: None, ..seen }), 1200 * MS).unwrap()
    }

    fn step(&self, answer: Answer, source: Option<Source>) -> amp_mesh_protocol::Result<Step> {
        let request = self.request().unwrap();
        let decision = Decision { request: request.id, answer, by: String::new(), source };
        self.dialogs.open().unwrap().step(&request, &decision)
    }
}

#[test]
fn whatever_could_mean_another_dialog_gives_another_id() {
    let mut pane = Pane::new();
    assert_eq!(pane.look(Some(menu("rm a")), MS), None, "it may be half drawn");
    let mut ids = vec![pane.settled(menu("rm a")).id];
    let mut moved = menu("rm a");
    moved.dialog.entry = Entry::Menu(2);
    assert_eq!(pane.settled(moved).id, ids[0]);

    ids.push(pane.settled(menu("rm b")).id);
    pane.look(None, MS);
    ids.push(pane.settled(menu("rm b")).id);
    ids.push(pane.settled(Seen { key: Some((7, MS)), ..menu("rm b") }).id);
    ids.push(pane.settled(Seen { redrawn_at: Some(pane.now), ..menu("rm b") }).id);
    pane.hook("rm b", false);
    assert_eq!(pane.settled(menu("rm b")).id, ids[4], "a late hook adds nothing");
    pane.hook("rm b", false);
    ids.push(pane.settled(menu("rm b")).id);
    pane.dialogs.on_answered(pane.now);
    assert_eq!(pane.look(Some(menu("rm b")), 100 * MS), None);
    pane.now += CLOSES_WITHIN;
    ids.push(pane.settled(menu("rm b")).id);
    assert_eq!(std::collections::BTreeSet::from_iter(&ids).len(), 7);
}

#[test]
fn a_hook_that_waits_keeps_its_request_through_a_resize_and_loses_it_to_the_next_dialog() {
    let mut pane = Pane::new();
    let first = pane.hook("ls", true);
    let request = pane.look(Some(menu("Run ls")), MS).unwrap();
    assert_eq!(pane.look(Some(menu("Run\nls")), MS).unwrap().id, request.id);
    pane.hook("ls; rm \u{202e}x", true);
    assert_eq!(
        pane.look(Some(menu("Run ls")), MS).unwrap().id,
        request.id,
        "the second is in line"
    );
    assert_eq!(pane.look(Some(menu("Run ls; rm x")), MS).unwrap().text, "ls; rm <U+202E>x");
    assert_eq!(pane.cleanup, [Cleanup::Remove(first)]);
}

#[test]
fn a_hook_that_holds_its_dialog_back_is_let_go_and_keys_then_answer() {
    let mut pane = Pane::new();
    let long = format!("make {}", "target ".repeat(20));
    let id = pane.hook(&long, true);
    pane.look(None, SHOWN_WITHIN);
    assert_eq!(pane.cleanup, [Cleanup::Release(id)]);
    let request = pane.settled(menu(&format!("{long:.50}…")));
    assert!(request.text.starts_with(&long) && request.text.ends_with('…'), "{}", request.text);
    assert_eq!(pane.step(Answer::Deny(String::new()), None), Ok(Step::Select(2, None)));
}

#[test]
fn keys_are_never_offered_under_the_words_of_a_command_that_only_begins_the_same() {
    let mut pane = Pane::new();
    let start = "x".repeat(40);
    ["harmless", "harmful"].iter().for_each(|end| _ = pane.hook(&format!("{start} {end}"), false));
    assert_eq!(pane.settled(menu(&format!("{start}…"))).text, format!("{start}…"));
}

#[test]
fn several_questions_are_asked_one_by_one_and_answered_together() {
    let mut pane = Pane::new();
    let question = |text: &str| AskedQuestion {
        text: text.into(),
        options: vec!["A".into(), "B".into()],
        several: true,
    };
    let ask = Ask {
        shown: "First?".into(),
        questions: vec![question("First?"), question("Second?")],
        ..Ask::default()
    };
    pane.dialogs.on_ask(MessageId::random(), ask, true, pane.now);
    let first = pane.settled(menu("First?"));
    assert!(pane.step(Answer::Approve, None).is_err());
    let chosen = vec!["B".to_owned(), "A".into()];
    assert_eq!(pane.step(Answer::Text("2,1".into()), None), Ok(Step::Part(chosen.clone())));
    pane.dialogs.on_part_answered(chosen.clone());
    let second = pane.settled(menu("First?"));
    assert!(second.id != first.id && second.text == "Second?");
    let answers = vec![chosen, vec!["my own".into()]];
    assert_eq!(
        pane.step(Answer::Text("my own".into()), None),
        Ok(Step::Reply(Reply { allowed: true, answers, ..Reply::default() }))
    );
}

#[test]
fn nothing_is_typed_that_could_outlast_its_dialog_or_that_is_not_the_persons() {
    let mut pane = Pane::new();
    let mut seen = menu("Name?");
    (seen.dialog.entry, seen.dialog.choices) = (Entry::Line, Vec::new());
    pane.settled(seen);
    let (text, keys) = (
        |it: &str| Answer::Text(it.into()),
        |it: &str| Answer::Keys(it.split(' ').map(Into::into).collect()),
    );
    assert_eq!(pane.step(text("Ada\n"), None), Ok(Step::Type("Ada".into())));
    assert!(pane.step(keys("down ; Enter"), None).is_ok());
    for answer in [
        text("a\nb"),
        text("a\x1b"),
        keys("Enter y"),
        keys("esc Enter"),
        keys("yes"),
        Answer::Approve,
    ] {
        assert!(pane.step(answer.clone(), None).is_err(), "{answer:?}");
    }
    assert!(pane.step(text("Ada"), Some(Source::new("slack", "U1", Trust::Admitted))).is_err());
}

#[test]
fn a_dialog_that_is_being_redrawn_keeps_its_id_and_takes_no_key_meanwhile() {
    let (mut pane, whole) = (Pane::new(), || Seen { expects_hook: true, ..menu("rm a") });
    pane.hook("rm a", false);
    let (first, mut torn) = (pane.settled(whole()), whole());
    torn.dialog.choices.pop();
    for seen in [None, Some(torn)] {
        pane.look(seen, 400 * MS);
        assert_eq!(pane.dialogs.on_screen(), None);
    }
    assert_eq!(pane.look(Some(whole()), MS), Some(first.clone()));

    pane.look(None, MS);
    pane.hook("rm a", false);
    let second = pane.settled(whole());
    assert_ne!(second.id, first.id, "the hook has told of another");
    pane.look(None, MS);
    assert_eq!(pane.look(None, REDRAWN_WITHIN), None);
}

#[test]
fn keys_and_words_go_only_where_they_mean_what_was_shown() {
    let keys = |keys: &[&str]| Answer::Keys(keys.iter().map(ToString::to_string).collect());
    let (mut pane, token) = (Pane::new(), || Some(Source::new("http", "ci", Trust::Admitted)));
    let mut line = menu("Go? [y/N]");
    line.dialog.entry = Entry::Line;
    line.dialog.choices[0].typed = "y".into();
    pane.settled(line);
    assert_eq!(pane.step(Answer::Text("Y".into()), None), Ok(Step::Type("y".into())));
    assert!(pane.step(Answer::Text("you sure?".into()), None).is_err());
    assert!(pane.step(keys(&["y", "Enter"]), token()).is_ok());
    assert!(pane.step(keys(&["r", "m", "Enter"]), token()).is_err());

    pane.hook("rm a", true);
    pane.settled(menu("rm a"));
    assert!(pane.step(keys(&["Enter"]), None).is_err(), "another may be in front");
}
