//! Files that cannot be read for a while, clocks that are wrong, and disks that take no writes.

use std::fs;
use std::path::Path;

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::network::networked;
use amp_mesh_tests::process::Signal;
use amp_mesh_tests::{Json, Lab, assert_has, until};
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
fn l1_an_agent_whose_record_cannot_be_read_does_not_pass_for_the_person() {
    let lab = Lab::new();
    let fake = Fake::prepare(&lab, "adopted", &[]);
    lab.amp(format!("adopt adopted --pane {} --idle ^>$", fake.start_bare().id)).ok();
    lab.write(lab.home("mailboxes/adopted/agent.json"), "{");
    fake.amp("unpause").refused(&["only the person"]);
}

#[test]
fn l1_no_command_claims_to_have_ended_a_program_whose_record_cannot_be_read() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    let record = lab.home("mailboxes/a/agent.json");
    let whole = fs::read(&record).unwrap();
    lab.write(&record, "{");
    for line in ["stop a", "rm a --force", "down", "down"] {
        lab.amp(line).refused(&["cannot be ended", "agent.json"]);
    }
    fs::write(&record, whole).unwrap();
    assert_eq!(fake.launches(), 1);
    lab.amp("stop a").ok();
    lab.write(&record, "{");
    lab.amp("rm a --force").ok();
}

#[test]
fn l1_a_role_that_cannot_be_looked_up_does_not_pass_for_a_profile() {
    let lab = Lab::new();
    lab.fake_profile("coder", "", &[]);
    lab.fake("a", &[]);
    lab.amp("role add coder a").ok();
    let card = lab.home("mailboxes/a/card.json");
    let whole = fs::read(&card).unwrap();
    lab.write(&card, "{");
    let task = lab.assign("coder", "for the role");
    fs::write(&card, whole).unwrap();
    lab.await_agents(&["a"]);
    lab.amp("task cancel").arg(task).ok();

    lab.amp("down").ok();
    lab.write(lab.home("mailboxes/amp-team/mail.redb"), "no store");
    for line in ["assign coder text", "schedule add nightly @yearly coder text"] {
        lab.amp(line).refused(&["mail.redb"]);
    }
    lab.await_agents(&["a"]);
    lab.assign("coder --fresh", "for the profile");
}

#[test]
fn l1_amp_is_not_said_to_be_down_while_its_agents_cannot_be_listed() {
    let lab = Lab::new();
    lab.fake("a", &[]);
    let (folder, away) = (lab.home("mailboxes"), lab.home("away"));
    fs::rename(&folder, &away).unwrap();
    lab.amp("down").refused(&["mailboxes"]);
    let _ = fs::remove_dir(&folder);
    fs::rename(&away, &folder).unwrap();
    lab.amp("down").ok();
}

#[test]
fn l1_a_folder_of_mailboxes_that_is_away_for_a_while_costs_nothing() {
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

#[test]
fn l3_amp_up_that_is_refused_for_a_removed_agent_leaves_the_team_as_it_was() {
    let lab = Lab::with_named_fakes();
    let write_file = |schedule: &str, agents: &[&str]| {
        let agent = |name| {
            format!("[agents.{name}]\ncommand = ['fake-agent']\nidle = '^>$'\nroles = ['coder']\n")
        };
        let schedule = format!("[schedules.{schedule}]\ncron = '@yearly'\nto = 'b'\ntext = 'text'");
        lab.write("work/amp.toml", agents.iter().map(agent).collect::<String>() + &schedule);
    };
    let _fakes = ["a", "b", "c"].map(|name| Fake::prepare(&lab, name, &[]));
    write_file("old", &["a", "b"]);
    lab.amp("up --trust").ok();

    // A new agent's launch holds `amp up` between its plan and its declaration.
    write_file("new", &["a", "b", "c"]);
    let tmux = lab.path("bin/tmux").read_link().unwrap();
    let [launching, go_on] = ["launching", "go-on"].map(|name| lab.path(name));
    let pause = format!(
        "touch {}; until [ -e {} ]; do sleep 0.05; done",
        launching.display(),
        go_on.display()
    );
    let script =
        format!("case \"$*\" in *new-session*) {pause};; esac\nexec {} \"$@\"", tmux.display());
    lab.script("bin/tmux", &format!("#!/bin/sh\n{script}\n"));
    std::thread::scope(|scope| {
        let up = scope.spawn(|| lab.amp("up --trust").outcome());
        until("it launches", || launching.exists());
        // With no team service, the declaration waits in the person's outbox until `a` is gone.
        let lock = fs::File::open(lab.home("mailboxes/amp-team/lock")).unwrap();
        until("no team service can start", || {
            lab.processes_with("amp team-service ").iter().for_each(|it| it.signal(Signal::KILL));
            lock.try_lock().is_ok()
        });
        lab.write(&go_on, "");
        until("the declaration waits", || {
            !lab.amp("log --to amp-team --state queued").ok().is_empty()
        });
        lab.amp("rm a").ok();
        drop(lock);
        up.join().unwrap().refused(&["no such agent"]);
    });
    let [roles, _, schedules] = arrangements(&lab);
    assert_has(roles.to_string(), r#"["b"]"#);
    assert_eq!(schedules, serde_json::json!(["old"]));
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
        let task = a.assign("me", "decide");
        let stale = lab.send("a --attach stale.txt --wait stored", "stale");
        let file = |id| lab.amp("read").arg(id).json()["attachments"][0].text("path").to_owned();
        let stale = file(&stale);
        lab.amp("down").ok();

        set_clock(&clock, "+60d");
        lab.await_status(&brief, "expired");
        until("old files are deleted", || !Path::new(&stale).exists());
        let inbox = lab.amp("inbox").json();
        assert!([&kept, &task].iter().all(|id| inbox.column("id").contains(&id.as_str())));
        assert_eq!(fs::read_to_string(file(&kept)).unwrap(), "the notes");
    });
}

#[test]
fn l8_waiting_mail_outlasts_a_clock_that_jumps_forward() {
    networked(|network| {
        let mut lab = network.host("laptop");
        let clock = with_settable_clock(&mut lab, "+0");
        let a = lab.busy_fake("a");
        let ids = ["a", "a --ttl 1d"].map(|to| lab.send(&format!("{to} --wait stored"), "before"));
        set_clock(&clock, "+8d");
        lab.send("a --wait stored", "after");
        a.steer(Steer::Finish);
        ids.iter().for_each(|id| drop(lab.await_status(id, "delivered")));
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

#[test]
fn l19_ls_log_inbox_and_status_work_on_a_full_and_on_a_read_only_disk() {
    isolated(|isolation| {
        let lab = Lab::new();
        let disk = isolation.small_disk(lab.home(""), 32);
        lab.busy_fake("a");
        let first = lab.send("a --wait stored", "a needle");
        lab.amp("log").ok();
        let mut sent = vec![first.clone()];
        let check = |sent: &[String], state: &str| {
            let agent = lab.agent("a");
            assert_eq!((agent.text("state"), &agent["pending"]), (state, &sent.len().into()));
            let log = |flags: &str| lab.amp(format!("log --json {flags}")).exits(0).json_lines();
            assert_eq!(log("--to a").column("id"), sent);
            assert_eq!(log("--search NEEDLE").column("id"), [&first]);
            assert_eq!(log(&format!("--thread {first} -n 1")).column("id"), [&first]);
            for line in ["inbox a --json", "inbox a --all --json"] {
                assert_eq!(lab.amp(line).exits(0).json().column("id"), sent);
            }
            assert_eq!(lab.amp("status --json").arg(&first).exits(0).json()["state"], "stored");
        };

        // The index has to be made anew, for which there is no room.
        let no_broker = lab.without_broker();
        fs::remove_file(lab.home("broker/index.redb")).unwrap();
        disk.fill();
        drop(no_broker);
        check(&sent, "busy");

        disk.free();
        sent.push(lab.send("a --wait stored", "more"));
        lab.amp("down").ok();
        until("nothing writes any more", || disk.make_read_only());
        check(&sent, "stopped");
        assert_has(lab.amp("ls").exits(0).stderr, "Read-only");
    });
}

#[test]
fn l3_rm_is_refused_while_delayed_mail_waits() {
    let lab = Lab::new();
    lab.fake("a", &[]).send("a --in 1h", "a note to itself");
    let delayed = lab.send("a --in 1h --wait stored", "later");
    lab.amp("rm a").refused(&["1 to it"]);
    lab.amp("withdraw").arg(delayed).ok();
    lab.amp("rm a").ok();
}
