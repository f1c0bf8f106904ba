//! Topics, broadcasts, quiet notes and watches.

use amp_mesh_tests::fake::{Dialog, Fake, Steer};
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks};
use serde_json::json;

use super::{assert_stays_idle, kill_team_service};

#[test]
fn a_subscription_outlasts_a_stop_and_a_shutdown_and_not_its_agent() {
    let lab = Lab::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| lab.fake(name, &[]));
    assert_has(lab.amp("topic pub builds unheard").exits(0).stderr, "nobody else subscribes");
    a.amp("topic sub #Builds").exits(0);
    lab.amp("topic sub builds b c").ok();
    lab.amp("stop b").ok();
    kill_team_service(&lab);
    let sent = c.amp("topic pub builds it-is-green --subject main --json").exits(0).json();
    assert_eq!(sent["recipients"], json!(["a", "b"]));
    assert_has(a.await_prompt("it-is-green"), "from c (agent), subject \"#builds main\"");

    lab.amp("rm c").ok();
    lab.amp("down").ok();
    let c = lab.fake("c", &[]);
    assert_eq!(lab.amp("topic pub builds it-is-red").json()["recipients"], json!(["a", "b"]));
    lab.amp("resume b").ok();
    assert_has(b.await_prompt("it-is-red"), "from me (person)");
    assert_eq!(b.words("it-is"), ["it-is-green", "it-is-red"]);
    lab.amp("topic unsub builds a").ok();
    assert_eq!(lab.amp("topic ls").json()[0]["subscribers"], json!(["b"]));
    assert_eq!(c.received(), "");
}

#[test]
fn a_raw_agent_gets_no_broadcast_and_no_topic() {
    let lab = Lab::new();
    let [a, b] = ["a", "b"].map(|name| lab.fake(name, &[]));
    let shell = Fake::prepare(&lab, "shell", &[]).spawn_idle("--raw");
    lab.amp("topic sub news shell").refused(&["would execute"]);
    assert_eq!(a.amp("broadcast hello --json").exits(0).json().column("to"), ["b"]);
    assert_has(b.await_prompt("hello"), "from a (agent)");
    assert_eq!(lab.amp("broadcast everybody").json().column("to"), ["a", "b"]);
    a.await_prompt("everybody");
    assert_eq!(shell.received(), "");
}

#[test]
fn c1_quiet_notes_start_no_turn_and_ride_with_the_next_delivery() {
    let lab = Lab::new();
    let a = lab.fake("a", &[]);
    lab.amp("topic sub loud a").ok();
    for (flag, changes) in [("", true), ("", false), ("--quiet", true), ("--quiet", false)] {
        assert_eq!(lab.amp(format!("topic sub soft a {flag}")).json()[0]["changed"], changes);
    }
    let note = lab.send("a --quiet --priority urgent --wait stored", "note1.");
    for line in
        ["broadcast note2. --quiet", "topic pub loud note3. --quiet", "topic pub soft note4."]
    {
        lab.amp(line).ok();
    }
    assert_stays_idle(&lab, "a");
    assert_eq!((a.received(), lab.amp("inbox a").json().list().len()), (String::new(), 4));
    let prompt = a.assert_reachable("the real mail");
    (1..=4).for_each(|number| assert_has(&prompt, format!("note{number}.")));
    assert_eq!(lab.status(&note)["state"], "delivered");
}

#[test]
fn a_watch_tells_once_of_idleness_a_dialog_an_exit_or_a_removal() {
    let lab = Lab::new();
    let lead = lab.fake("lead", &[]);
    let [idle, blocked, exited, _removed] =
        ["idle", "blocked", "exited", "removed"].map(|name| lab.busy_fake(name));
    for name in ["idle", "blocked", "exited", "removed"] {
        lead.amp(&format!("watch {name}")).exits(0);
    }
    lead.amp("watch lead").refused(&["own address"]);
    kill_team_service(&lab);
    assert_stays_idle(&lab, "lead");
    assert_eq!(lead.received(), "");

    idle.steer(Steer::Finish);
    blocked.steer(Steer::Open(Dialog::Known));
    exited.launch().process.kill();
    lab.amp("rm removed").ok();
    for news in ["idle is idle", "blocked is blocked", "exited has exited", "\nremoved "] {
        assert_lacks(lead.await_prompt(news), "to reply");
    }
    idle.assert_reachable("another turn");
    lab.amp("wait lead --state busy --timeout 2s").exits(3);
    assert_eq!(lead.prompts().concat().matches("asked to be told").count(), 4);
}
