//! `amp export` and `amp import`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use amp_mesh_tests::fake::Fake;
use amp_mesh_tests::network::networked;
use amp_mesh_tests::{Json, Lab, assert_has, files_under, until};

/// An agent that needs nothing of the lab that it was spawned in.
fn spawn_mover(lab: &mut Lab) {
    lab.name_fakes();
    Fake::prepare(lab, "mover", &[]);
    lab.amp("spawn mover --idle ^>$ -- fake-agent").ok();
}

fn resume_mover(lab: &Lab) -> Fake<'_> {
    let fake = Fake::prepare(lab, "mover", &[]);
    lab.amp("resume mover").ok();
    fake
}

#[test]
fn an_agent_moves_with_its_key_mail_attachments_and_notes() {
    let (mut old, new) = (Lab::new(), Lab::with_named_fakes());
    spawn_mover(&mut old);
    let (mover, seen) = (old.started("mover"), old.deliver("mover", "seen before"));
    mover.amp("note add private-thought --scope agent").exits(0);
    mover.amp("note add project-fact --scope project").exits(0);
    old.amp("note add not-its-own").ok();
    old.amp("stop mover").ok();
    old.write("work/data.bin", [0, 255, 7]);
    let waiting = old.send("mover --attach data.bin --wait stored", "waits for it");
    let card = fs::read(old.home("mailboxes/mover/card.json")).unwrap();

    let exported = old.amp("export mover").json();
    assert_eq!([&exported["pending"], &exported["attachments"], &exported["notes"]], [1, 1, 2]);
    let file = old.path("work/mover.amp.tar");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    old.await_agents(&[]);
    assert_eq!(old.status(&waiting)["state"], "stored");

    new.amp("import --dir .").arg(&file).ok();
    assert_eq!(fs::read(new.home("mailboxes/mover/card.json")).unwrap(), card);
    assert_eq!(new.amp("read").arg(&seen).json()["verified"], true);
    let attached = new.amp("read").arg(&waiting).json()["attachments"][0].clone();
    assert_eq!(fs::read(attached.text("path")).unwrap(), [0, 255, 7]);
    let mover = resume_mover(&new);
    mover.assert_delivered_once(&waiting, "waits for it");
    assert!(!mover.received().contains("seen before"));
    assert_eq!(mover.launch().dir, new.path("work"));
    let notes = || mover.amp("note ls --scope agent --json").exits(0).json();
    assert_eq!(notes().column("preview"), ["private-thought"]);

    assert_has(new.amp("import").arg(&file).exits(0).stderr, "here already");
    assert_eq!(notes().list().len(), 1);
    mover.assert_reachable("in its new place");
    assert_eq!(mover.words("waits").len(), 1);
}

#[test]
fn in_a_mesh_a_moved_agent_answers_those_it_left() {
    networked(|network| {
        let [mut laptop, mut build] = ["laptop", "build"].map(|name| network.host(name));
        spawn_mover(&mut laptop);
        build.name_fakes();
        laptop.init("");
        build.join(&laptop, "").ok();
        laptop.amp("stop mover").ok();
        let question = laptop.send("mover --wait stored", "a question");
        laptop.amp("export mover copy.tar --keep").ok();
        until("build knows of it", || build.amp("ls").json().column("name") == ["mover"]);
        build.amp("import").arg(laptop.path("work/copy.tar")).refused(&["still on laptop"]);

        laptop.amp("export mover").ok();
        build.await_agents(&[]);
        build.amp("import").arg(laptop.path("work/mover.amp.tar")).ok();
        let mover = resume_mover(&build);
        mover.await_prompt("a question");
        assert_eq!(laptop.await_status(&question, "delivered")["id"], question);
        mover.amp(&format!("reply {question} an-answer")).exits(0);
        let answer = laptop.await_my_mail(|it| it["thread"] == question);
        assert_eq!((answer.text("from"), answer.text("body")), ("mover@build", "an-answer"));
        mover.assert_delivered_once(&laptop.deliver("mover@build", "more"), "more");
    });
}

#[test]
fn l7_mail_that_is_on_its_way_during_an_export_waits_for_the_import() {
    let mut lab = Lab::new();
    spawn_mover(&mut lab);
    let sender = lab.fake("sender", &[]);
    lab.amp("stop mover").ok();
    lab.amp("brakes sender --rate 1/1h").ok();
    let ids = [sender.send("mover --wait stored", "m-0."), sender.send("mover", "m-1.")];
    lab.amp("export mover").ok();
    lab.amp("unpause sender").ok();
    lab.send("sender --wait delivered", "anything");
    assert_has(lab.amp("why").arg(&ids[1]).ok(), "was exported");
    assert_eq!(ids.each_ref().map(|id| lab.status(id)["state"].clone()), ["stored", "queued"]);

    lab.amp("import mover.amp.tar").ok();
    let mover = resume_mover(&lab);
    ids.iter().for_each(|id| drop(lab.await_status(id, "delivered")));
    assert_eq!(mover.words("m-"), crate::numbered("m-", 2));
}

#[test]
fn l7_a_sender_on_another_host_is_never_told_that_exported_mail_has_failed() {
    networked(|network| {
        let [mut laptop, mut build] = ["laptop", "build"].map(|name| network.host(name));
        spawn_mover(&mut laptop);
        build.name_fakes();
        laptop.init("");
        build.join(&laptop, "").ok();
        laptop.amp("stop mover").ok();
        build.await_agents(&["mover"]);
        let waiting = build.send("mover@laptop --wait stored", "m-0.");
        // Each mailbox looks at the list of hosts when it is opened, before it does anything else.
        let after_a_look = |body| {
            build.amp("down").ok();
            build.send("me --in 1ms --wait stored", body);
            until("it has looked", || build.amp("inbox").ok().contains(body));
        };

        laptop.amp("export mover").ok();
        build.await_agents(&[]);
        after_a_look("while-exported");
        assert_eq!(build.status(&waiting)["state"], "stored");
        build.amp("import").arg(laptop.path("work/mover.amp.tar")).ok();
        let later = build.send("mover --wait stored", "m-1.");
        after_a_look("now-on-this-host");
        assert_eq!([&waiting, &later].map(|id| build.status(id)["state"].clone()), ["stored"; 2]);

        let mover = resume_mover(&build);
        [&waiting, &later].iter().for_each(|id| drop(build.await_status(id, "delivered")));
        assert_eq!(mover.words("m-"), crate::numbered("m-", 2));
    });
}

#[test]
fn l3_an_export_that_fails_halfway_leaves_the_agent_running() {
    let lab = Lab::new();
    let spawned = lab.fake("spawned", &[]);
    let adopted = Fake::prepare(&lab, "adopted", &[]);
    lab.amp(format!("adopt adopted --pane {} --idle ^>$", adopted.start_bare().id)).ok();
    lab.write("work/data.txt", "data");
    for name in ["spawned", "adopted"] {
        lab.send(&format!("{name} --attach data.txt --wait delivered"), "a file");
    }
    let kept = files_under(&lab.home("attachments")).remove(0);
    fs::remove_file(&kept).unwrap();
    fs::create_dir(&kept).unwrap();
    for (name, fake) in [("spawned", &spawned), ("adopted", &adopted)] {
        lab.amp("export").arg(name).refused(&["cannot write"]);
        fake.assert_reachable("after the refusal");
        assert_eq!(fake.launches(), 1);
    }
    fs::remove_dir(&kept).unwrap();
    ["spawned", "adopted"].iter().for_each(|name| drop(lab.amp("export").arg(name).ok()));
    lab.await_agents(&[]);
}

#[test]
fn a_backup_leaves_the_agent_running_and_a_refusal_changes_nothing() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    lab.amp("export a backup.tar --keep").ok();
    fake.assert_reachable("after the backup");

    lab.amp("export a backup.tar").refused(&["exists"]);
    lab.amp("export a missing/a.tar").refused(&["missing/a.tar"]);
    lab.amp("export a -").refused(&["pipe"]);
    lab.amp("export me").exits(1);
    fake.amp("export a").refused(&["only the person"]);
    let task = lab.assign("a", "some work");
    lab.amp("export a").refused(&["tasks"]);
    lab.amp("task cancel").arg(task).ok();
    fake.assert_reachable("after the refusals");
    assert_eq!(fake.launches(), 1);

    let other = Lab::new();
    let whole = fs::read(lab.path("work/backup.tar")).unwrap();
    let changed = |from: &str, to: &str| {
        let at = whole.windows(from.len()).position(|it| it == from.as_bytes()).unwrap();
        [&whole[..at], to.as_bytes(), &whole[at + from.len()..]].concat()
    };
    for (bytes, cause) in [
        (Vec::new(), "lacks amp-mesh-agent.json"),
        (b"some text".repeat(200), "lacks amp-mesh-agent.json"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (changed("\"format\": 1", "\"format\": 2"), "newer amp"),
        (changed("redb\x1a", "oops\x1a"), "digests"),
        (changed("\"^>$\"", "\"^<$\""), "digests"),
    ] {
        other.amp("import").arg(other.write("work/bad.tar", bytes)).refused(&[cause]);
    }
    other.await_agents(&[]);
    let namesake = other.fake("a", &[]);
    other.amp("import").arg(lab.path("work/backup.tar")).refused(&["another agent"]);
    namesake.assert_reachable("still itself");
}

#[test]
fn an_adopted_agent_and_one_without_a_pane_are_told_how_to_start() {
    let lab = Lab::new();
    let fake = Fake::prepare(&lab, "adopted", &[]);
    let pane = fake.start_bare();
    lab.amp(format!("adopt adopted --pane {} --idle ^>$", pane.id)).ok();
    lab.amp("mcp --as editor").ok();
    for (name, start) in [("adopted", "--pane %N"), ("editor", "amp mcp --as editor")] {
        lab.amp("export").arg(name).ok();
        assert_has(lab.amp(format!("import {name}.amp.tar")).ok(), start);
    }
    lab.amp(format!("resume adopted --pane {}", pane.id)).ok();
    fake.assert_reachable("back again");
    lab.send("editor --wait stored", "hello");
}
