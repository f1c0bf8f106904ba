//! Links over the real `ssh` and `sshd`.

use std::fs;

use amp_mesh_tests::fake::Steer;
use amp_mesh_tests::network::{Host, Sshd, networked};
use amp_mesh_tests::{Json, until};

use super::{assert_arrives, assert_converse, noise};

const NO_UDP: &str = "meta l4proto udp drop";

#[test]
fn m5_ssh_links_two_new_hosts_past_a_noisy_profile_opens_no_port_and_reconnects() {
    networked(|network| {
        let [laptop, build] = ["laptop", "build"].map(|name| network.host(name));
        [&laptop, &build].into_iter().for_each(|host| host.filter(NO_UDP));
        let _sshd = Sshd::start(&laptop, [&build]);
        // Only a login shell finds it, behind another program of the same name.
        build.script("user/other/amp", "#!/bin/sh\necho 'a text editor'\n");
        let path = format!("PATH=$HOME/other:$PATH:{}", build.path("bin").display());
        build.write("user/.profile", format!("echo 'Welcome to /build'\n{path}\n"));
        build
            .write("user/.bashrc", "printf 'You have mail.\\n\\0\\377no newline'\necho oops >&2\n");
        let (lead, tester) = (laptop.fake("lead", &[]), build.fake("tester", &[]));

        laptop.amp("mesh ssh build --name laptop").ok();
        assert_eq!(laptop.view_of("build")["route"], "ssh");
        assert_converse((&laptop, &lead), (&build, &tester), "tunnelled");
        for host in [&laptop, &build] {
            assert_eq!(host.tool("ss").arg("-Haun").ok(), "");
        }
        let file = laptop.write("work/data", noise(3 << 20));
        let id = laptop.deliver("tester@build --attach data", "a file");
        let copy = build.amp("read").arg(id).json()["attachments"][0].text("path").to_owned();
        assert!(fs::read(copy).unwrap() == fs::read(file).unwrap());

        laptop.processes_with("BatchMode").into_iter().for_each(|ssh| ssh.kill());
        assert_converse((&build, &tester), (&laptop, &lead), "after-ssh");
        [laptop.broker(), build.broker()].into_iter().for_each(|broker| broker.kill());
        assert_converse((&laptop, &lead), (&build, &tester), "after-brokers");
    });
}

#[test]
fn m4_with_udp_blocked_members_fall_back_to_ssh_through_a_jump_host() {
    networked(|network| {
        let ([laptop, build], gate) = (network.mesh(["laptop", "build"]), network.host("gate"));
        let _sshd = Sshd::start(&laptop, [&build, &gate]);
        build.install_amp();
        let config = fs::read_to_string(laptop.path("user/.ssh/config")).unwrap();
        laptop.write(
            "user/.ssh/config",
            format!("Host build\nProxyJump gate\nRequestTTY force\n{config}"),
        );
        build.filter(&format!("tcp dport 22 ip saddr != {} drop", gate.ip));
        let lead = laptop.fake("lead", &[]);
        build.fake("tester", &[Steer::Report("green".into())]);
        laptop.amp("mesh ssh build").ok();
        assert_eq!(lead.amp("handoff tester@build first").exits(0).stdout, "green\n");

        build.filter(&format!("ip saddr {} drop", laptop.ip));
        assert_eq!(lead.amp("handoff tester@build second").exits(0).stdout, "green\n");
        laptop.await_route("build", "ssh");
    });
}

#[test]
fn ssh_joins_hosts_that_have_each_founded_a_mesh_unless_both_are_in_use() {
    networked(|network| {
        let hosts = ["laptop", "build", "guest"].map(|name| network.host(name));
        let ([laptop, build, guest], [far, _]) = (&hosts, &network.mesh(["far", "farther"]));
        hosts.iter().for_each(|host| host.filter(NO_UDP));
        hosts.iter().for_each(|host| host.init(""));
        let _sshd = Sshd::start(laptop, [build, guest, far]);
        [build, guest, far].into_iter().for_each(Host::install_amp);
        build.invite();

        // The laptop gives way to a mesh that has a ticket out, and then the guest to theirs.
        for host in [build, guest] {
            laptop.amp("mesh ssh").arg(&host.name).ok();
        }
        guest.await_route("build", "relay");
        assert_arrives(guest, build, &build.fake("tester", &[]), "one mesh");
        laptop.amp("mesh ssh far").refused(&["different meshes", "amp mesh leave"]);
    });
}

#[test]
fn m5_each_failure_of_ssh_names_its_cause_and_nothing_waits_at_a_prompt() {
    networked(|network| {
        let [laptop, build, closed] = ["laptop", "build", "closed"].map(|name| network.host(name));
        let _sshd = Sshd::start(&laptop, [&build]);
        let link = |to: &str| laptop.amp(format!("mesh ssh {to} --name laptop"));
        link("build").refused(&["amp is not installed on build"]);
        link(&closed.ip).refused(&["Connection refused"]);
        build.script(
            "user/bin/amp",
            "#!/bin/sh\necho 'a message bus'\necho 'error: unrecognized subcommand' >&2\n",
        );
        link("build").refused(&["unrecognized subcommand", "version"]);
        build.install_amp();
        link("build --remote-name laptop").refused(&["name"]);
        laptop.amp("mesh ls").refused(&["in no mesh"]);

        link("build").ok();
        let tester = build.fake("tester", &[]);
        let keys = build.path("user/.ssh/authorized_keys");
        fs::rename(&keys, keys.with_extension("away")).unwrap();
        laptop.processes_with("BatchMode").into_iter().for_each(|ssh| ssh.kill());
        until("the refusal shows", || laptop.amp("mesh ls").ok().contains("Permission denied"));
        fs::rename(keys.with_extension("away"), keys).unwrap();
        assert_arrives(&laptop, &build, &tester, "let in again");
    });
}
