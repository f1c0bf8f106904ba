//! One team on several hosts.

use std::collections::HashMap;
use std::fs;

use amp_mesh_tests::fake::{Fake, Steer, WORKS_ON};
use amp_mesh_tests::network::{Host, Network, found, networked};
use amp_mesh_tests::{Json, assert_has, until};
use serde_json::json;

use crate::teams::{add, kill_team_service};

fn two_hosts(network: &Network) -> [Host; 2] {
    let mut hosts = ["hub", "gpu"].map(|name| network.host(name));
    hosts.iter_mut().for_each(|host| host.name_fakes());
    found(&hosts);
    hosts
}

#[test]
fn twenty_agents_on_two_hosts_do_200_dependent_tasks_once_each_while_much_is_killed() {
    const TASKS: usize = 200;
    networked(|network| {
        let hosts = two_hosts(network);
        let [hub, gpu] = &hosts;
        hub.configure("[team]\nabsent_after = \"5s\"\ncool_off = \"1s\"\n");
        let log = hub.write("log", "");
        // Each attempt has a result of its own, and the log has what the team said of it.
        // A note about an earlier job may come in the same prompt, ahead of the order.
        let script = format!(
            r#"order=$(printf %s "$PROMPT" | sed -n '/done --task/,$p')
               job=$(printf '%s\n' "$order" "$PROMPT" | grep -oE 'job[0-9]+' | head -n1)
               [ -n "$job" ] || exit
               id=$(printf %s "$PROMPT" | sed -n 's/.*done --task \([0-9a-f]*\).*/\1/p')
               echo "begin $job $NAME-$$" >> {log}
               while [ -e stall-$NAME ]; do touch stalled; sleep 0.05; done
               echo "end $job $NAME-$$" >> {log}
               amp done --task $id $NAME-$$ || echo "refused $job $NAME-$$" >> {log}"#,
            log = log.display()
        );
        let agents = Vec::from_iter((0..20).map(|number| {
            let host = &hosts[number % 2];
            (host, host.fake(&format!("w{number}"), &[Steer::Script(script.clone())]))
        }));
        let addresses = agents.iter().map(|(host, agent)| format!("{}@{}", agent.name, host.name));

        let mut random = fastrand::Rng::with_seed(5);
        let (mut ids, mut dependencies) = (Vec::<String>::new(), Vec::new());
        for number in 0..TASKS {
            let after = Vec::from_iter(
                (0..2).filter(|_| number >= 20).map(|_| random.usize(number - 20..number)),
            );
            let flags = String::from_iter(after.iter().map(|it| format!(" --after {}", ids[*it])));
            ids.push(add(hub, &format!("job{number} --role worker --attempts 10{flags}")));
            dependencies.push(after);
        }
        let stall = gpu.write("work/stall-w1", "");
        hub.amp("role add worker").args(addresses).ok();

        // A worker goes on while its host is cut off, and reports after its lease has lapsed.
        until("w1 has begun", || gpu.path("work/stalled").exists());
        [hub, gpu].iter().for_each(|host| host.filter("drop"));
        until("its lease has lapsed", || {
            hub.amp("task board").json().list().iter().all(|it| it["to"] != "w1@gpu")
        });
        fs::remove_file(stall).unwrap();
        until("w1 has reported", || {
            gpu.amp("task ls")
                .json()
                .list()
                .iter()
                .any(|it| it["to"] == "w1" && it["state"] == "done")
        });
        [hub, gpu].iter().for_each(|host| host.filter(""));

        let (mut left, mut rounds) = (TASKS, 0);
        while left > 0 {
            let before = left;
            until("the board gets on", || {
                left = hub.amp("task board").json().list().len();
                left <= before.saturating_sub(8)
            });
            let (host, agent) = &agents[random.usize(..agents.len())];
            match rounds % 6 {
                0 => hub.broker().kill(),
                2 => gpu.broker().kill(),
                4 => kill_team_service(hub),
                5 => host.sidecar(&agent.name).kill(),
                _ => {}
            }
            agent.launch().process.kill();
            host.await_state(&agent.name, "exited");
            host.amp("resume").arg(&agent.name).ok();
            rounds += 1;
        }
        assert!(rounds >= 6, "only {rounds} rounds of killing");

        until("every result is in", || hub.amp("task ls --open").json().list().is_empty());
        let inbox = hub.amp("inbox").json();
        let results = Vec::from_iter(inbox.list().iter().filter(|mail| mail["type"] == "response"));
        let accepted: HashMap<_, _> =
            results.iter().map(|mail| (mail.text("reply_to"), *mail)).collect();
        assert_eq!((results.len(), accepted.len()), (TASKS, TASKS));
        let log = fs::read_to_string(log).unwrap();
        let result = |number: usize| accepted[&*ids[number]].text("preview");
        let line = |start: String| {
            log.lines()
                .position(|line| line.starts_with(&start))
                .unwrap_or_else(|| panic!("no {start} in:\n{log}"))
        };
        for (number, after) in dependencies.iter().enumerate() {
            assert_eq!(accepted[&*ids[number]]["subject"], "task done");
            assert!(!log.contains(&format!("refused job{number} {}\n", result(number))));
            let first_begun = line(format!("begin job{number} "));
            for &earlier in after {
                assert!(
                    line(format!("end job{earlier} {}", result(earlier))) < first_begun,
                    "job{number} began early"
                );
            }
        }
        let lapsed =
            log.lines().find(|line| line.starts_with("end ") && line.contains(" w1-")).unwrap();
        assert!(
            (0..TASKS).all(|number| !lapsed.ends_with(&format!(" {}", result(number)))),
            "{lapsed} was accepted"
        );
    });
}

#[test]
fn a_team_file_starts_restores_and_brakes_agents_on_another_host() {
    networked(|network| {
        let [hub, gpu] = two_hosts(network);
        let remote = gpu.cast("trainer", "");
        gpu.write(gpu.home("profiles/trainer.md"), "---\nprovider: claude\n---\n");
        let file = "[agents.trainer]\nhost = 'gpu'\nprofile = 'trainer'\nroles = ['ml']\nturns = 9\n[topics]\nnews = ['ml']";
        hub.write("work/amp.toml", file);
        hub.amp("up").refused(&["trainer@gpu", "amp mesh rights hub"]);
        gpu.amp("mesh rights hub --spawn allow").ok();
        let up = || hub.amp("up").json()["agents"][0]["action"].clone();
        assert_eq!([up(), up()], ["started", "kept"]);
        assert_eq!(gpu.amp("brakes trainer").json()[0]["turns"], "9");

        // It needs no flag to find the team that spawned it.
        let task = add(&hub, "for-a-claim");
        assert_eq!(remote.amp("task claim --json").exits(0).json()["from"], "me@hub");
        remote.amp("note add learnt-there").exits(0);
        remote.amp("done claimed").exits(0);
        assert_eq!(hub.task_result(&task, 0)["to"], "trainer@gpu");
        assert_eq!(hub.amp("note search learnt").json().column("author"), ["trainer@gpu"]);

        hub.amp("pause").ok();
        assert_eq!(gpu.agent("trainer")["brake"], "paused");
        hub.amp("unpause").ok();
        gpu.reboot();
        hub.amp("topic pub news while-it-was-off").ok();
        gpu.amp("ls").ok();
        hub.amp("wait trainer@gpu --state exited").ok();
        assert_eq!(up(), "resumed");
        assert_has(
            remote.await_prompt("while-it-was-off"),
            "from me@hub via amp-team@hub (person)",
        );

        remote.steer(Steer::Script("amp done trained".into()));
        let ran = hub.amp("run").args(["ml -> trainer@gpu", "train"]).json();
        assert_eq!(ran["result"], "trained");
    });
}

#[test]
fn another_host_may_publish_and_needs_a_right_for_the_rest() {
    networked(|network| {
        let [hub, gpu] = two_hosts(network);
        let (near, far) = (hub.fake("near", &[WORKS_ON]), gpu.fake("far", &[]));
        let shell = Fake::prepare(&hub, "shell", &[]).spawn_idle("--raw");
        far.amp("topic sub news@hub").refused(&["hub has no team yet"]);
        hub.amp("topic sub news near").ok();
        hub.amp("topic sub news far@gpu").ok();
        assert_eq!(
            gpu.amp("topic pub news@hub hello").json()["recipients"],
            json!(["far", "near@hub"])
        );
        assert_has(near.await_prompt("hello"), "from me@gpu (person)");
        for line in [
            "task add x",
            "task claim",
            "task board",
            "note search x",
            "note add x",
            "reserve x",
            "role ls",
        ] {
            gpu.amp(format!("{line} --host hub")).refused(&["amp mesh rights gpu --team yes"]);
        }
        gpu.amp("pause near@hub").refused(&["--team yes"]);

        hub.amp("mesh rights gpu --team yes").ok();
        gpu.configure("[team]\nhost = \"hub\"\n");
        gpu.amp("role add any far").refused(&["only from its own host"]);
        hub.amp("role add any shell near").ok();
        let task = gpu.assign("any", "from-afar");
        far.amp("watch near@hub --state idle").exits(0);
        near.steer(Steer::Script("amp done at-the-hub".into()));
        near.steer(Steer::TurnLength(0));
        near.steer(Steer::Finish);
        assert_eq!(gpu.task_result(&task, 0)["to"], "near@hub");
        far.await_prompt("near@hub is idle");
        assert_eq!(shell.received(), "", "a raw agent takes nothing that comes from another host");
    });
}

#[test]
fn a_host_with_no_right_to_the_team_still_hires_while_the_teams_host_is_away() {
    networked(|network| {
        let [hub, gpu] = &two_hosts(network);
        hub.fake("member", &[]);
        hub.amp("role add coder member").ok();
        gpu.configure("[team]\nhost = \"hub\"\n");
        let writer = gpu.fake_profile("writer", "", &[]);
        until("the team answers", || gpu.amp("assign writer first").outcome().code == Some(0));
        hub.amp("down").ok();
        gpu.assign("writer", "the second job");
        writer.await_prompt("the second job");
    });
}

#[test]
fn l1_while_the_teams_host_is_away_its_last_roles_tell_a_role_from_a_profile() {
    networked(|network| {
        let [hub, gpu] = &two_hosts(network);
        let member = hub.fake("member", &[]);
        hub.amp("role add coder member").ok();
        hub.amp("mesh rights gpu --team yes").ok();
        gpu.configure("[team]\nhost = \"hub\"\n");
        let [_, writer] = ["coder", "writer"].map(|name| gpu.fake_profile(name, "", &[]));
        until("the team is known", || gpu.amp("role ls").outcome().code == Some(0));
        let first = gpu.assign("coder", "while it is there");
        member.await_prompt("while it is there");
        gpu.amp("task cancel").arg(first).ok();

        hub.amp("down").ok();
        let worker_of = |name| gpu.amp("assign --json").args([name, "the job"]).exits(0).json();
        assert_eq!(worker_of("coder")["to"], "coder@hub");
        worker_of("writer");
        writer.await_prompt("the job");
        fs::remove_file(gpu.home("broker/roles-hub.json")).unwrap();
        gpu.amp("assign coder text").refused(&["is a role", "--fresh"]);
    });
}
