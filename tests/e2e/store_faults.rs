//! Files that cannot be read for a while, clocks that are wrong, and disks that take no writes.

use std::fs;
use std::path::Path;

use amp_mesh_tests::fake::Steer;
use amp_mesh_tests::network::networked;
use amp_mesh_tests::{Json, Lab, until};
use serde_json::Value;

/// The roles, subscriptions and schedules.
fn arrangements(lab: &Lab) -> [Value; 3] {
    let schedules = lab.amp("schedule ls").json().column("name").into();
    [lab.amp("role ls").json(), lab.amp("topic ls").json(), schedules]
}

/// A team in which `a` has a role, a subscription and a schedule, and the person has a schedule.
fn arrange(lab: &Lab) -> [Value; 3] {
    let a = lab.fake("a", &[]);
    lab.amp("role add coder a").ok();
    lab.amp("topic sub news a").ok();
    lab.amp("schedule add mine @yearly a text").ok();
    a.amp("schedule add its @yearly a text").exits(0);
    arrangements(lab)
}

#[test]
fn l1_a_card_that_is_cut_short_or_missing_for_a_while_costs_nothing() {
    let lab = Lab::new();
    let before = arrange(&lab);
    let b = lab.fake("b", &[]);
    for (name, is_missing) in [("me", false), ("a", false), ("a", true)] {
        let card = lab.home(&format!("mailboxes/{name}/card.json"));
        let whole = fs::read(&card).unwrap();
        if is_missing { fs::remove_file(&card) } else { fs::write(&card, &whole[..9]) }.unwrap();
        // Each of these has the team forget those who were removed.
        for line in ["role add other b", "role rm other b", "topic sub other", "topic unsub other"]
        {
            b.amp(line).exits(0);
        }
        fs::write(&card, whole).unwrap();
        assert_eq!(arrangements(&lab), before, "{name}");
    }
}

#[test]
fn l1_nor_does_a_folder_of_mailboxes_that_is_away_for_a_while() {
    let lab = Lab::new();
    let before = arrange(&lab);
    let (b, c) = (lab.fake("b", &[]), lab.fake("c", &[]));
    // The rate has its mail posted, and the schedule has the team look, while the folder is away.
    lab.amp("brakes b --rate 1/1s").ok();
    lab.amp("schedule add tick").args(["* * * * * *", "me", "text"]).ok();
    let lines = (0..4).map(|number| format!("{{\"to\": \"c\", \"body\": \"m-{number}.\"}}\n"));
    let file = lab.write("work/lines", lines.collect::<String>());
    b.run(&["sh", "-c", &format!("amp send --jsonl < {} > /dev/null 2>&1 &", file.display())])
        .exits(0);
    c.await_prompt("m-0.");
    let (folder, away) = (lab.home("mailboxes"), lab.home("away"));
    fs::rename(&folder, &away).unwrap();
    lab.run("sleep 2").ok();
    let _ = fs::remove_dir(&folder);
    fs::rename(&away, &folder).unwrap();

    c.await_prompt("m-3.");
    assert_eq!(c.words("m-"), crate::numbered("m-", 4));
    lab.amp("schedule rm tick").ok();
    assert_eq!(arrangements(&lab), before);
}

/// Has all that is started from now on read the time that the returned file says.
fn with_settable_clock(lab: &mut Lab, offset: &str) -> std::path::PathBuf {
    lab.require("faketime");
    let library = lab.run("faketime -f +0 printenv LD_PRELOAD").ok();
    let clock = lab.write("clock", offset);
    lab.set("LD_PRELOAD", library.trim());
    lab.set("FAKETIME_TIMESTAMP_FILE", clock.display().to_string());
    ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"]
        .iter()
        .for_each(|name| lab.set(name, "1"));
    clock
}

fn set_clock(clock: &Path, offset: &str) {
    fs::write(clock.with_extension("new"), offset).unwrap();
    fs::rename(clock.with_extension("new"), clock).unwrap();
}

#[test]
fn l6_mail_for_the_person_and_its_file_are_still_there_after_two_months() {
    networked(|network| {
        let mut lab = network.host("laptop");
        let clock = with_settable_clock(&mut lab, "+0");
        lab.write("work/notes.txt", "the notes");
        lab.write("work/stale.txt", "for an agent");
        let a = lab.busy_fake("a");
        let kept = a.send("me --attach notes.txt --wait stored", "read me");
        let brief = a.send("me --ttl 7d --wait stored", "brief");
        let stale = lab.send("a --attach stale.txt --wait stored", "stale");
        let file = |id| lab.amp("read").arg(id).json()["attachments"][0].text("path").to_owned();
        let stale = file(&stale);
        lab.amp("down").ok();

        set_clock(&clock, "+60d");
        lab.await_status(&brief, "expired");
        until("old files are deleted", || !Path::new(&stale).exists());
        assert!(lab.amp("inbox").json().column("id").contains(&kept.as_str()));
        assert_eq!(fs::read_to_string(file(&kept)).unwrap(), "the notes");
    });
}

#[test]
fn l8_a_schedule_and_a_rate_go_on_when_a_fast_clock_is_put_right() {
    networked(|network| {
        let mut lab = network.host("laptop");
        let clock = with_settable_clock(&mut lab, "+8d");
        let (a, b) = (lab.fake("a", &[]), lab.fake("b", &[Steer::Report("ok".into())]));
        lab.amp("brakes a --rate 1/2s").ok();
        lab.amp("schedule add tick").args(["* * * * * *", "b", "tick"]).ok();
        b.await_prompt("tick");
        crate::numbered("m-", 3).iter().for_each(|body| drop(a.send("b", body)));

        set_clock(&clock, "+0");
        a.send("b", "m-3.");
        b.await_prompt("m-3.");
        assert_eq!(b.words("m-"), crate::numbered("m-", 4));
        let ticks = b.words("tick").len();
        until("the schedule runs again", || b.words("tick").len() > ticks + 1);
    });
}
