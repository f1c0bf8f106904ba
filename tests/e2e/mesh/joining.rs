//! Founding, joining and leaving.

use amp_mesh_tests::network::networked;
use amp_mesh_tests::{Json, assert_has, until};

use super::{assert_arrives, assert_converse};

#[test]
fn m4_a_late_third_host_and_the_first_learn_of_each_other_and_of_all_agents() {
    networked(|network| {
        let [laptop, build] = network.mesh(["laptop", "build"]);
        let gpu = network.host("gpu");
        let (lead, reviewer) = (laptop.fake("lead", &[]), gpu.fake("reviewer", &[]));
        build.busy_fake("lead");
        gpu.join(&build, "").ok();

        let row = laptop.await_route("gpu", "direct");
        assert!(row["rtt_ms"].as_f64() > Some(0.0), "{row}");
        assert_has(laptop.amp("mesh ls").ok(), " ms");
        let agents = laptop.amp("ls").json();
        let mut rows =
            Vec::from_iter(agents.column("address").into_iter().zip(agents.column("state")));
        rows.sort();
        assert_eq!(rows, [("lead", "idle"), ("lead@build", "busy"), ("reviewer@gpu", "idle")]);
        assert_converse((&laptop, &lead), (&gpu, &reviewer), "ready");
        assert_arrives(&laptop, &laptop, &lead, "a host's own name works too");
        laptop.amp("send reviewer@gpo x").refused(&["gpo", "did you mean \"gpu\""]);
        laptop.amp("send reveiwer@gpu x").refused(&["did you mean \"reviewer\""]);
    });
}

#[test]
fn m2_a_used_expired_or_mangled_ticket_a_taken_name_and_a_blocked_port_are_each_named() {
    networked(|network| {
        let [first, second, third] = ["first", "second", "third"].map(|name| network.host(name));
        first.amp("mesh invite").refused(&["in no mesh", "amp mesh init"]);
        first.init("");
        first.amp("mesh init --name again").refused(&["already in a mesh"]);
        let brief = first.amp("mesh invite --ttl 1ms").json().text("ticket").to_owned();
        let ticket = first.invite();
        let join =
            |ticket: &str, name: &str| second.amp(format!("mesh join {ticket} --name {name}"));

        join(&brief, "second").refused(&["expired"]);
        join(&ticket[..ticket.len() - 9], "second").refused(&["mangled"]);
        join(&ticket.replacen('1', "2", 1), "second").refused(&["another version"]);
        join("hello", "second").refused(&["not a ticket"]);
        join(&ticket, "first").refused(&["already has a host named \"first\""]);
        join(&ticket, "second --listen 203.0.113.1:7420").refused(&["203.0.113.1", "--listen"]);
        first.filter("meta l4proto udp drop");
        join(&ticket, "second").refused(&["UDP", &first.ip, "blocked", "amp mesh ssh"]);
        first.filter("");

        // None of that has used the ticket up.
        join("-", "second").stdin(format!("{}\r\n{}\r\n", &ticket[..76], &ticket[76..])).ok();
        third.amp(format!("mesh join {ticket} --name third")).refused(&["already been used"]);
        assert_eq!(first.amp("mesh ls").json().column("name"), ["first", "second"]);
        // Nor has a failed attempt kept the usual port from it.
        assert_eq!(first.view_of("second")["addresses"][0], format!("{}:7420", second.ip));
    });
}

#[test]
fn m3_no_port_is_open_before_a_mesh_or_after_it_and_no_agent_can_change_it() {
    networked(|network| {
        let host = network.host("host");
        let agent = host.fake("agent", &[]);
        let ports = || host.tool("ss").arg("-Hatun").ok().lines().count();
        assert_eq!(ports(), 0);
        agent.amp("mesh init --name mine").refused(&["only the person"]);
        host.init("");
        assert_eq!(ports(), 2);
        agent.amp("mesh invite").refused(&["only the person"]);
        host.busy_fake("other");
        let signed_before = host.send("other --wait stored", "never mind");
        host.amp("mesh leave").ok();
        host.amp("withdraw").arg(&signed_before).ok();
        assert_eq!(host.status(&signed_before)["state"], "withdrawn");
        until("the ports are closed", || ports() == 0);
        until("the standby has gone", || host.processes_with("amp standby").is_empty());
        agent.assert_reachable("still here");
    });
}
