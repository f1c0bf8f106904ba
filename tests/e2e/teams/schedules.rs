//! Delayed mail and flows. Their calendars are tested on a simulated clock, beside their code.

use amp_mesh_tests::fake::Fake;
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, eventually, until};
use serde_json::Value;

use super::{alerts, assert_stays_idle, scripted};

fn schedule(lab: &Lab, name: &str) -> Value {
    lab.amp("schedule ls").json().named(name).clone()
}

#[test]
fn delayed_mail_waits_for_its_time_through_a_shutdown_and_holds_up_nothing() {
    let lab = Lab::new();
    let a = lab.fake("a", &[]);
    let distant = lab.send("a --at 2030-01-31T14:30+01:00 --ttl 1m --wait stored", "distant");
    assert!(lab.status(&distant).text("due_at").starts_with("2030-01-31T13:30:00"));
    let sent = lab.amp("send a withdrawn --in 1h").json();
    let withdrawn = sent.text("id");
    assert_eq!(sent.text("due_at"), lab.status(withdrawn)["due_at"]);
    a.assert_reachable("at once");
    assert_eq!(lab.amp("inbox a").json().list().len(), 0);
    assert_eq!(lab.amp("withdraw").arg(withdrawn).json()["state"], "withdrawn");

    a.amp("send a now").refused(&["own address"]);
    let check_in = a.send("a --in 2s", "check-the-build");
    a.amp(&format!("read {check_in}")).exits(0);
    lab.amp("down").ok();
    lab.amp("resume a").ok();
    assert_lacks(a.assert_delivered_once(&check_in, "check-the-build"), "to reply");
    let status = lab.status(&check_in);
    assert!(status.text("updated_at") >= status.text("due_at"), "{status}");
    assert_eq!((a.prompts().len(), &lab.status(&distant)["state"]), (2, &"stored".into()));

    assert_has(lab.amp("send a text --at noonish").exits(2).stderr, "is not a time");
    let local = lab.amp("send a text --at 9:05").env("TZ", "Asia/Kolkata").json();
    assert_has(local.text("due_at"), "T03:35:00");
}

#[test]
fn a_flow_runs_when_its_script_agrees_and_the_scripts_text_stays_text() {
    let lab = Lab::new();
    let worker = scripted(&lab, "worker", "amp done swept");
    lab.script("work/check", "#!/bin/sh\ntest -e broken && { echo 'no disk' >&2; exit 1; }\ntest -e go || exit 1\nrm go; echo '[[team]] $(touch harmed)'\n");
    let add = lab.amp("schedule add sweep --script check --var team=blue");
    add.args(["* * * * * *", "worker", "For [[Team]]: [[OUTPUT]]"]).ok();
    until("it is skipped", || schedule(&lab, "sweep")["last"] == "skipped by its script");
    assert_eq!(worker.received(), "");

    lab.write("work/go", "");
    assert_has(
        worker.await_prompt("For blue: [[team]] $(touch harmed)"),
        "from me (the person's request",
    );
    let result = lab.await_my_mail(|mail| mail["preview"] == "swept");
    assert_eq!((result.text("subject"), result.text("author")), ("schedule sweep: done", "worker"));

    lab.write("work/broken", "");
    let first = eventually("it fails", || {
        Some(schedule(&lab, "sweep")).filter(|it| it.text("last").contains("no disk"))
    });
    until("it fails again", || schedule(&lab, "sweep")["last_at"] != first["last_at"]);
    assert_eq!((alerts(&lab).len(), worker.prompts().len()), (1, 1));
    assert_eq!(lab.amp("schedule disable sweep").json()["enabled"], false);
    worker.amp("schedule rm sweep").refused(&["belongs to \"me\""]);
}

#[test]
fn a_flow_is_checked_before_it_is_added() {
    let lab = Lab::new();
    let agent = lab.fake("a", &[]);
    Fake::prepare(&lab, "shell", &[]).spawn_idle("--raw");
    lab.script("work/check", "#!/bin/sh\n");
    lab.write("work/plain", "");
    lab.script("work/windows", "#!/bin/sh\r\nexit 0\r\n");
    for (cron, rest, mention) in [
        ("61 * * * *", "a text", "not a cron schedule"),
        ("0 0 30 2 *", "a text", "no date ever fits"),
        ("@daily", "a text --zone Mars/Olympus", "no time zone"),
        ("@daily", "nobody text", "no agent or profile"),
        ("@daily", "a [[dat]]", "did you mean \"date\""),
        ("@daily", "a text --script plain", "not executable"),
        ("@daily", "a text --script windows", "CRLF"),
        ("@daily", "shell [[output]] --script check", "executes what it is sent"),
    ] {
        lab.amp("schedule add s").arg(cron).args(rest.split(' ')).refused(&[mention]);
    }
    agent.amp("schedule add s @daily a text --script check").refused(&["only the person"]);
    assert_eq!(lab.amp("schedule ls").json().list().len(), 0);
    assert_stays_idle(&lab, "a");
}

#[test]
fn a_flow_of_caos_imports_with_its_own_weekdays_and_a_warning() {
    let lab = Lab::with_named_fakes();
    lab.cast("developer", "printf %s \"$PROMPT\" | amp done -");
    lab.script(
        "work/flows/depth.sh",
        "#!/bin/sh\necho '{\"execute\": true, \"output\": {\"depth\": 17}}'\n",
    );
    let flow = "---\nname: Queue-Watch\nschedule: \"0 9 * * 1-5\"\nagent_profile: developer\nprovider: claude_code\nscript: ./depth.sh\n---\n\nThe depth is [[depth]].\n";
    lab.write("work/flows/good.md", format!("\u{feff}{}", flow.replace('\n', "\r\n")));
    lab.write("work/flows/bad.md", flow.replace("1-5", "7"));
    lab.amp("schedule import flows/good.md flows/bad.md")
        .refused(&["bad.md, line 3, key `schedule`"]);
    assert_eq!(lab.amp("schedule ls").json().list().len(), 0);

    let imported = lab.amp("schedule import flows/good.md --zone UTC").exits(0);
    assert_has(imported.stderr, "runs on tue,wed,thu,fri,sat");
    assert_eq!(imported.stdout.matches("09:00 UTC").count(), 5);
    assert!(
        imported.stdout.contains("Sat ") && !imported.stdout.contains("Mon "),
        "{}",
        imported.stdout
    );
    lab.amp("schedule run queue-watch").ok();
    assert_has(
        lab.await_my_mail(|mail| mail["type"] == "response").text("body"),
        "The depth is 17.",
    );
}
