//! What a host that may only send mail does not get.

use amp_mesh_tests::network::{Host, networked};
use amp_mesh_tests::{Json, assert_has, assert_lacks, until};
use serde_json::json;

/// Gives the host the gateway `chat`, whose program logs each post to `work/posts`, and passes on
/// the lines of `work/said`.
fn add_chat(host: &Host) {
    host.write("work/said", "");
    let script = r#"tail -f said &
        while read -r line; do
            case $line in *'"post"'*) ;; *) continue ;; esac
            printf '%s\n' "$line" >> posts
            id=$(printf %s "$line" | grep -o '"id":"[0-9a-f]*"' | head -n 1)
            echo "{\"type\":\"posted\",$id}"
        done"#;
    host.amp("gateway add bridge --name chat --allow person -- sh -c").arg(script).ok();
}

#[test]
fn l16_another_host_needs_a_right_to_post_through_a_gateway_but_may_answer_its_mail() {
    networked(|network| {
        let [hub, gpu] = network.mesh(["hub", "gpu"]);
        let far = gpu.fake("far", &[]);
        add_chat(&hub);
        let unasked = far.send("chat@hub", "unasked");
        gpu.await_status(&unasked, "failed");
        assert_has(gpu.amp("why").arg(&unasked).ok(), "amp mesh rights gpu --team yes");
        gpu.task_result(&gpu.assign("chat@hub", "unasked task"), 1);
        hub.amp("topic sub news chat").ok();
        let published = gpu.amp("topic pub news@hub unasked-news").json();
        gpu.await_status(published.text("id"), "delivered");
        assert_eq!(hub.amp("log --search unasked-news --to chat --json").ok(), "");

        let said = json!({"type": "message", "id": "1", "chat": "person", "sender": "person", "text": "@far@gpu question", "direct": true});
        hub.write("work/said", format!("{said}\n"));
        far.await_prompt("question");
        let question = gpu.amp("log --search question --json").exits(0).json_lines();
        let reply = format!("reply {} the-answer --json", question[0].text("id"));
        gpu.await_status(far.amp(&reply).exits(0).json().text("id"), "delivered");
        // The question opens only its own thread.
        gpu.await_status(&far.send("chat@hub", "unasked again"), "failed");

        hub.amp("mesh rights gpu --team yes").ok();
        gpu.deliver("chat@hub", "with the right");
        let posts = std::fs::read_to_string(hub.path("work/posts")).unwrap();
        assert_has(&posts, "the-answer");
        assert_lacks(&posts, "unasked");
    });
}

#[test]
fn l16_another_host_gets_a_topic_only_while_it_has_the_right_or_was_subscribed_here() {
    networked(|network| {
        let [hub, gpu] = network.mesh(["hub", "gpu"]);
        let far = gpu.fake("far", &[]);
        hub.amp("topic ls").ok();
        let hint = ["amp mesh rights gpu --team yes"];
        far.amp("topic sub news@hub").refused(&hint);
        far.amp("topic ls --host hub").refused(&hint);

        let publish = |text: &str| hub.amp("topic pub news").arg(text).json()["recipients"].take();
        hub.amp("mesh rights gpu --team yes").ok();
        far.amp("topic sub news@hub").exits(0);
        assert_eq!(publish("granted"), json!(["far@gpu"]));
        hub.amp("mesh rights gpu --team no").ok();
        assert_eq!([publish("secret"), publish("secret")], [json!([]), json!([])]);
        let alert = hub.await_my_mail(|mail| mail["type"] == "alert");
        assert_has(alert.text("body"), "amp topic sub news far@gpu");

        hub.amp("topic sub news far@gpu").ok();
        publish("invited");
        far.await_prompt("invited");
        assert_lacks(far.received(), "secret");
        far.amp("topic unsub news@hub").exits(0);
        until("it has left", || publish("later") == json!([]));
        assert_eq!(hub.amp("inbox").json(), json!([]));
    });
}
