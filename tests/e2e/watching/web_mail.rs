//! Reading and writing mail in the web dashboard.

use amp_mesh_tests::browser::Browser;
use amp_mesh_tests::fake::WORKS_ON;
use amp_mesh_tests::{Json, assert_has, assert_lacks, until};

use super::web::with_dashboard;
use crate::short;

fn open_thread(page: &Browser, text: &str) {
    let script = format!(
        "const row = [...document.querySelectorAll('#thread-list .row')].find(it => it.textContent.includes({text:?}));
         row?.click(); return Boolean(row)"
    );
    until(&format!("the thread with {text:?} opens"), || page.evaluate(&script) == true);
    page.await_text("#thread", text);
}

fn write(page: &Browser, text: &str) {
    page.fill("#body", text);
    page.click("#send");
    until("it is sent", || value(page, "#body").is_empty());
}

fn value(page: &Browser, field: &str) -> String {
    page.evaluate(&format!("return document.querySelector('{field}').value"))
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn b1_b3_b4_an_answer_goes_to_the_thread_that_is_open_and_a_draft_stays_with_its_own() {
    with_dashboard(|lab, _, page| {
        let (a, b) = (lab.fake("a", &[]), lab.fake("b", &[]));
        let [_, second] =
            [(&a, "first question"), (&b, "second question")].map(|it| it.0.send("me", it.1));
        open_thread(page, "first question");
        page.fill("#body", "half an answer");
        page.click("#back");
        open_thread(page, "second question");
        write(page, "for the second");
        assert_has(b.await_prompt("for the second"), short(&second));
        assert_lacks(a.received(), "for the second");
        page.evaluate("location.reload()");
        open_thread(page, "first question");
        assert_eq!([value(page, "#to"), value(page, "#body")], ["a", "half an answer"]);

        page.click("#back");
        let mine = lab.send("a", "my own start");
        open_thread(page, "my own start");
        let reply = a.amp(&format!("reply {mine} their-reply --json")).exits(0).json();
        page.await_text("#thread", "their-reply");
        write(page, "to that reply");
        assert_has(a.await_prompt("to that reply"), short(reply.text("id")));

        page.click("#back");
        let task = b.assign("me", "choose-a-name");
        page.await_text("#needs", "choose-a-name");
        open_thread(page, "choose-a-name");
        write(page, "Ada");
        assert_eq!(lab.task_result(&task, 0)["result"], "Ada");
    });
}

#[test]
fn b2_mail_out_of_sight_stays_unread_and_is_counted_until_all_is_marked_as_read() {
    with_dashboard(|lab, _, page| {
        let a = lab.fake("a", &[]);
        let mine = lab.send("a", "my own start");
        open_thread(page, "my own start");
        page.look_like((390, 844), "light");
        let reply = a.amp(&format!("reply {mine} their-reply --json")).exits(0).json();
        let other = a.send("me", "another thread");
        page.await_text("nav", "Messages (2)");
        let has_it = "return document.querySelector('#thread').textContent.includes('their-reply')";
        until("the page has it", || page.evaluate(has_it) == true);
        assert_eq!(lab.status(reply.text("id"))["state"], "stored");
        page.click("#mail-tab");
        lab.await_status(reply.text("id"), "delivered");
        page.click("#back");
        page.click("#all-read");
        lab.await_status(&other, "delivered");
    });
}

#[test]
fn b5_b7_b9_a_task_shows_its_result_and_the_next_message_is_a_plain_one() {
    with_dashboard(|lab, _, page| {
        let a = lab.fake("a", &[WORKS_ON]);
        page.fill("#to", "a");
        page.click("#as-task");
        page.evaluate("document.querySelector('#priority').value = 'urgent'");
        write(page, "count the bugs");
        a.await_prompt("count the bugs");
        assert_eq!(page.evaluate("return document.querySelector('#as-task').checked"), false);
        assert_eq!(value(page, "#priority"), "normal");
        page.click(".card");
        page.await_text("#trace-title", "so far");
        a.amp("done seventeen-bugs").exits(0);
        page.await_text("#trace .result", "seventeen-bugs");
        page.click("#trace-close");

        page.fill("#to", "#empty");
        write(page, "anybody there?");
        page.await_text("#sent.problem", "subscribe");
    });
}

#[test]
fn b6_b8_nothing_of_a_message_or_a_long_thread_is_left_out_unsaid() {
    with_dashboard(|lab, web, page| {
        let a = lab.fake("a", &[]);
        lab.write("work/notes.txt", "notes");
        let first = a.amp(r#"send me the-needle --attach notes.txt --context {"ticket":7} --json"#);
        let first = first.exits(0).json();
        for number in 0..70 {
            let body = format!("later-{number}");
            let reply = serde_json::json!({"to": "a", "body": body, "reply_to": first["id"], "quiet": true});
            web.call("POST /bus/messages", reply).is(201);
        }
        open_thread(page, "later-69");
        page.await_text("#thread", "Show earlier (11)");
        page.fill("#search", "needle");
        open_thread(page, "the-needle");
        for text in ["later-69", "the-needle", "Attached: notes.txt", r#""ticket": 7"#] {
            page.await_text("#thread", text);
        }
    });
}
