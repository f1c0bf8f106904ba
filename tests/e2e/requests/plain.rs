//! The dialogs of programs that are known only by their prompt, and the rules for every answer.

use std::fs;

use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, until};
use serde_json::json;

use super::{await_id, await_request};

/// Asks each line that it is sent, and logs the answer. A line that starts with `key` takes one key.
const ASKER: &str = r#"import sys, termios, tty
def key():
    saved = termios.tcgetattr(0)
    tty.setcbreak(0, termios.TCSANOW)
    print(question, end=" ", flush=True)
    answer = sys.stdin.buffer.raw.read(1).decode()
    termios.tcsetattr(0, termios.TCSANOW, saved)
    print(answer)
    return answer
while True:
    for question in input("ready> ").split(";"):
        answer = key() if question.startswith("key") else input(question + " ")
        print(question, answer, sep="=", file=open("answers", "a"), flush=True)
"#;

pub(crate) fn asker(lab: &Lab, questions: &str) {
    lab.require("python3");
    let script = lab.write("asker.py", ASKER);
    lab.amp(r"spawn a --raw --idle ^ready>$ --blocked [?](\s\S+)?\s*\z")
        .args(["--", "python3"])
        .arg(script)
        .ok();
    lab.send("a", questions);
}

#[track_caller]
pub(crate) fn await_answers(lab: &Lab, wanted: &str) {
    until(&format!("the answers are {wanted:?}"), || {
        fs::read_to_string(lab.path("work/answers")).is_ok_and(|it| it == wanted)
    });
}

#[test]
fn each_answer_reaches_its_own_dialog_once_and_is_recorded() {
    let lab = Lab::new();
    asker(&lab, "Delete? [y/N];Name?;key One? (y/n);key Two? (y/n);key Last?");
    let delete = await_request(&lab, "Delete?");
    assert_eq!(
        [&delete["agent"], &delete["kind"], &delete["options"]],
        [&json!("a"), &json!("dialog"), &json!(["Yes", "No"])]
    );
    lab.amp("approve a").refused(&["needs its id", "Delete?"]);
    lab.amp("deny").arg(delete.text("id")).ok();
    let name = await_id(&lab, "Name?");
    lab.amp("approve").arg(delete.text("id")).refused(&["no one open request"]);
    lab.amp("approve").arg(&name).refused(&["no answer", "TEXT"]);
    lab.amp("answer").args([&name, "two\nlines"]).refused(&["one line"]);
    lab.amp("answer").args([&name, "Zoë #{pane_id}"]).ok();
    // An Enter after the key would answer the next question.
    lab.amp("approve").arg(await_id(&lab, "One?")).ok();
    lab.amp("answer").args([&await_id(&lab, "Two?"), "no"]).ok();
    lab.amp("answer").args([&await_id(&lab, "Last?"), "--key", ";"]).ok();
    await_answers(
        &lab,
        "Delete? [y/N]=n\nName?=Zoë #{pane_id}\nkey One? (y/n)=y\nkey Two? (y/n)=n\nkey Last?=;\n",
    );
    assert_has(lab.amp("log").ok(), "denied by the person at a terminal on ");
    assert_has(lab.amp("read").arg(&name).ok(), "which is not kept");
    assert_eq!(lab.amp("approvals").json(), json!([]));
}

#[test]
fn an_answer_at_the_pane_withdraws_the_request_and_its_alert_even_before_the_same_question() {
    let lab = Lab::new();
    asker(&lab, "Again? [y/N];Again? [y/N]");
    let first = await_id(&lab, "Again?");
    until("the person is alerted", || lab.amp("inbox").json().list().len() == 1);
    let alert = lab.amp("inbox").json()[0].text("id").to_owned();
    lab.pane_of("a").type_text("n\r");
    await_answers(&lab, "Again? [y/N]=n\n");
    lab.amp("approve").arg(first).exits(1);
    lab.await_status(&alert, "withdrawn");
    let second = await_id(&lab, "Again?");
    assert_has(
        lab.await_my_mail(|_| true).text("body"),
        format!("`amp approve {}`", &second[..10]),
    );
}

#[test]
fn a_killed_sidecar_leaves_a_request_that_can_be_answered_and_only_the_person_answers() {
    let lab = Lab::new();
    asker(&lab, "Go? [y/N]");
    let before = await_id(&lab, "Go?");
    lab.fake("other", &[]).amp(&format!("approve {before}")).refused(&["only the person"]);
    lab.sidecar("a").kill();
    lab.amp("approve").arg(&before).exits(1);
    lab.amp("approve").arg(await_id(&lab, "Go?")).ok();
    await_answers(&lab, "Go? [y/N]=y\n");
}

#[test]
fn a_task_for_the_person_is_a_request_that_hides_no_character() {
    let lab = Lab::new();
    let lead = lab.fake("lead", &[]);
    let task = lead.assign("me", "Run ls \u{202e}fr- mr\u{200b}?");
    let request = await_request(&lab, "Run ls <U+202E>fr- mr<U+200B>?");
    assert_eq!([&request["id"], &request["kind"], &request["agent"]], [&task, "task", "lead"]);
    assert_lacks(lab.amp("approvals").ok(), "\u{202e}");
    lab.amp("answer").args([&task, "Certainly not."]).ok();
    lead.await_prompt("Certainly not.");
    lab.amp("answer").args([&task, "Or yes."]).exits(1);
}

#[test]
fn an_answer_does_not_queue_behind_a_key_that_the_program_has_yet_to_read() {
    let lab = Lab::new();
    let script = "stty -icanon -echo; printf 'One? (y/n) '; until [ -e go ]; do sleep 0.05; done
        a=$(dd bs=1 count=1 2>/dev/null); printf '\\nTwo? (y/n) '; echo \"one=$a\" > answers
        b=$(dd bs=1 count=1 2>/dev/null); echo \"two=$b\" >> answers; echo; echo ready; sleep 600";
    lab.amp("spawn a --raw --idle ^ready>$ --blocked y/n -- sh")
        .arg(lab.write("slow.sh", script))
        .ok();
    let first = await_id(&lab, "One?");
    lab.pane_of("a").press("n");
    lab.amp("approve").arg(&first).refused(&["does not read its input"]);
    lab.write("work/go", "");
    lab.amp("deny").arg(await_id(&lab, "Two?")).ok();
    await_answers(&lab, "one=n\ntwo=n\n");
}

#[test]
fn a_password_is_asked_for_once_and_a_question_may_quote_what_it_was_sent() {
    let lab = Lab::new();
    lab.require("python3");
    let script = "import getpass\nwhile True:
    sent = input('ready> ')
    answer = getpass.getpass() if sent == 'login' else input('Are you sure (yes/no)? ')
    print(sent, answer, sep='=', file=open('answers', 'a'), flush=True)\n";
    lab.amp("spawn a --raw --idle ^ready>$ --blocked Password:|yes/no -- python3")
        .arg(lab.write("login.py", script))
        .ok();
    lab.send("a", "login");
    lab.amp("answer").args([&await_id(&lab, "Password:"), "hunter2"]).ok();
    let sent = lab.send("a", "yes");
    lab.amp("deny").arg(await_id(&lab, "Are you sure")).ok();
    await_answers(&lab, "login=hunter2\nyes=no\n");
    lab.await_status(&sent, "delivered");
}
