//! The chain limit, budgets, rates and pauses.

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::{Json, Lab, assert_has, eventually, until};
use serde_json::json;

use super::{add, alerts, assert_stays_idle, scripted};
use crate::mcp::server_of;
use crate::{QUICK_REMINDER, numbered};

fn turns(agents: &[Fake]) -> usize {
    agents.iter().map(|agent| agent.prompts().len()).sum()
}

fn held(lab: &Lab) -> u64 {
    lab.amp("brakes").json().list().iter().map(|it| it["held"].as_u64().unwrap()).sum()
}

#[test]
fn c1_a_ring_of_three_is_stopped_at_fifty_with_its_mail_kept_and_one_alert() {
    let lab = Lab::new();
    let ring = [("a", "b"), ("b", "c"), ("c", "a")]
        .map(|(name, next)| scripted(&lab, name, &format!("amp send {next} thanks")));
    lab.send("a", "begin");
    let alert = eventually("the person is told", || alerts(&lab).pop());
    assert_has(alert.text("preview"), "a has mail held");
    assert_eq!(turns(&ring), 51);
    assert_eq!(lab.amp("inbox a").json().column("state"), ["stored"]);
    assert_has(lab.amp("why a").ok(), "amp unpause a");

    // Nor does a restart, or an agent, let it through.
    lab.sidecar("a").kill();
    ring[1].amp("unpause a").refused(&["only the person"]);
    assert_stays_idle(&lab, "a");
    assert_eq!((turns(&ring), alerts(&lab).len()), (51, 1));

    lab.configure("[brakes]\nchain = 4\n");
    lab.amp("unpause a").ok();
    until("it is stopped again", || alerts(&lab).len() == 2);
    assert_eq!(turns(&ring), 56);
}

#[test]
fn c1_a_ring_with_several_messages_or_a_topic_in_it_is_one_alert_and_the_person_gets_through() {
    let lab = Lab::new();
    lab.configure("[brakes]\nchain = 5\n");
    let ring = ["a", "b", "c"].map(|name| scripted(&lab, name, "amp topic pub chat thanks"));
    lab.amp("topic sub chat a b c").ok();
    lab.send("a", "begin");
    until("it has died down", || {
        let before = turns(&ring);
        ["a", "b", "c"].iter().for_each(|name| lab.await_state(name, "idle"));
        lab.amp("wait a --state busy --timeout 1s").outcome();
        held(&lab) > 1 && turns(&ring) == before
    });
    assert_eq!(alerts(&lab).len(), 1);
    ring[0].steer(Steer::Script(String::new()));
    ring[0].assert_reachable("from the person");
}

#[test]
fn a_new_task_or_a_persons_own_prompt_starts_the_chain_afresh() {
    let lab = Lab::new();
    lab.configure("[brakes]\nchain = 2\n");
    let (lead, worker) =
        (lab.fake_claude("lead", &[]), lab.fake("worker", &[Steer::Report("ok".into())]));
    for round in 0..4 {
        let task = lead.assign("worker", &format!("job{round}"));
        lead.await_prompt(&format!("re {}", crate::short(&task)));
    }
    assert_eq!((worker.prompts().len(), held(&lab)), (4, 0));

    assert_eq!(lab.amp("brakes lead").json()[0]["chain"], 1);
    lead.pane().type_text("typed by hand");
    lead.pane().press("Enter");
    until("the chain is broken", || lab.amp("brakes lead").json()[0]["chain"] == 0);
}

#[test]
fn a_budget_of_turns_holds_mail_until_it_is_refilled() {
    let lab = Lab::new();
    let agent = lab.fake("a", &[]);
    agent.amp("brakes a --turns off").refused(&["only the person"]);
    lab.amp("brakes a --turns 2").ok();
    ["one", "two"].iter().for_each(|body| drop(agent.assert_reachable(body)));
    let third = lab.send("a", "three");
    assert_has(eventually("an alert", || alerts(&lab).pop()).text("preview"), "budget of turns");
    assert_has(lab.status(&third).text("held"), "budget of turns");
    assert_eq!((agent.prompts().len(), &lab.agent("a")["brake"]), (2, &"turns".into()));

    lab.amp("brakes a --turns 2/3s").ok();
    agent.assert_delivered_once(&third, "three");
    until("the alert is withdrawn", || alerts(&lab).is_empty());
    let all = lab.amp("inbox --all").json();
    assert_eq!(all.list().iter().filter(|mail| mail["type"] == "alert").count(), 1);
}

#[test]
fn a_rate_spaces_out_what_an_agent_sends_in_order_and_never_to_the_person() {
    let lab = Lab::new();
    lab.configure("[brakes]\nrate = \"2/1h\"\n");
    let (chatty, reader) = (lab.fake("chatty", &[]), lab.fake("reader", &[]));
    let ids = Vec::from_iter(numbered("m", 5).iter().map(|body| chatty.send("reader", body)));
    reader.await_prompt("m1.");
    let third = lab.status(&ids[2]);
    assert_eq!((third.text("state"), held(&lab)), ("queued", 3));
    assert_has(third.text("held"), "faster than its rate");
    chatty.amp("topic pub any free --type amp:team").refused(&["amp's own"]);
    chatty.send("me", "help");
    lab.await_my_mail(|mail| mail["preview"] == "help");
    assert_eq!((alerts(&lab).len(), reader.words("m")), (1, numbered("m", 2)));

    lab.sidecar("chatty").kill();
    lab.amp("brakes chatty --rate 1/400ms").ok();
    chatty.send("reader", "m5.");
    reader.await_prompt("m5.");
    assert_eq!(reader.words("m"), numbered("m", 6));

    lab.amp("brakes chatty --rate default").ok();
    numbered("n", 3).iter().for_each(|body| drop(chatty.send("reader", body)));
    assert_eq!(held(&lab), 1);
    lab.amp("unpause chatty").ok();
    reader.await_prompt("n2.");
}

#[test]
fn c1_agents_who_fetch_their_own_mail_are_braked_too() {
    let lab = Lab::new();
    lab.configure("[brakes]\nchain = 3\n");
    let pair = ["a", "b"].map(|name| lab.busy_fake(name));
    let inbox = |agent: &Fake| agent.amp("inbox --json").exits(0).json().list().len();
    let mut last = pair[0].send("b --wait stored", "hello");
    for (turn, reads) in [(1, true), (0, false), (1, true)] {
        if reads {
            pair[turn].amp(&format!("read {last}")).exits(0);
        }
        last = pair[turn]
            .amp(&format!("reply {last} thanks --wait stored --json"))
            .exits(0)
            .json()
            .text("id")
            .into();
    }
    pair[0].amp(&format!("read {last}")).refused(&["long chain"]);
    assert_eq!((inbox(&pair[0]), lab.amp("inbox a").json().list().len()), (1, 2));

    add(&lab, "more-work");
    let mail = lab.send("b --wait stored", "from the person");
    lab.amp("pause b").ok();
    let mut tools = server_of(&lab, &pair[1]);
    assert_eq!(
        (inbox(&pair[1]), &tools.call("inbox", json!({})).unwrap()["messages"]),
        (0, &json!([]))
    );
    assert_has(tools.call("read_message", json!({"id": mail})).unwrap_err(), "is paused");
    assert_eq!(tools.call("wait", json!({"timeout": 0.1})).unwrap()["mail"], json!(null));
    pair[1].amp("task claim").refused(&["is paused"]);
}

#[test]
fn a_pause_of_all_holds_mail_newcomers_and_the_board_and_fails_no_task() {
    let lab = Lab::new();
    lab.configure(QUICK_REMINDER);
    let (a, b) = (lab.fake("a", &[]), lab.busy_fake("b"));
    lab.amp("role add any a").ok();
    let begun = lab.assign("b", "begun");
    b.amp(&format!("read {begun}")).exits(0);
    a.amp("pause b").refused(&["only itself"]);
    lab.amp("pause").ok();
    b.steer(Steer::Finish);

    let (late, task) = (lab.fake("late", &[]), add(&lab, "the-job --role any"));
    let ids = ["a --priority urgent", "late"].map(|to| lab.send(to, "the mail"));
    until("both are held", || held(&lab) == 2 && !alerts(&lab).is_empty());
    lab.sidecar("a").kill();
    assert_stays_idle(&lab, "b");
    assert_has(lab.amp("ls").ok(), "idle (paused)");
    assert_eq!([a.received(), b.received(), late.received()], ["", "", ""]);
    assert_eq!(
        (&lab.task(&task)["state"], &lab.task(&begun)["state"]),
        (&"open".into(), &"running".into())
    );
    assert_eq!(alerts(&lab).len(), 1);

    assert_has(lab.amp("why").arg(&task).ok(), "everything is paused");

    lab.amp("resume late").ok();
    late.assert_delivered_once(&ids[1], "the mail");
    assert_eq!(a.received(), "");
    lab.amp("unpause").ok();
    a.assert_delivered_once(&ids[0], "the mail");
    a.await_prompt("the-job");
    b.await_prompt("Reminder");
}
