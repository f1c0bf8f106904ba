//! Answering a real Claude Code that runs on another host.

use amp_mesh_tests::browser::Browser;
use amp_mesh_tests::mock::Reply;
use amp_mesh_tests::network::{found, networked};
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::services::{Kind, PERSON, Service};
use amp_mesh_tests::{assert_has, until};
use serde_json::json;

use super::await_id;

#[test]
fn a_person_unblocks_it_from_a_terminal_a_phone_and_each_chat() {
    networked(|network| {
        let mut hosts = ["laptop", "build"].map(|name| network.host(name));
        let mock = hosts[1].install_cli(Cli::Claude, network);
        found(&hosts);
        let [laptop, build] = &hosts;
        Cli::Claude.spawn(build);
        let asks = |command: &'static str| {
            let cue = format!("job {}", &command["touch ".len()..]);
            mock.when(&cue, move |_| Reply::Shell(command));
            build.send("claude", &cue);
            await_id(build, command)
        };
        let has_run = |file: &str| until(file, || build.path("work").join(file).exists());

        let first = asks("touch by-terminal");
        build.amp("mesh rights laptop --approve no").ok();
        assert_eq!(laptop.amp("approvals").json(), json!([]));
        laptop.amp("approve").arg(&first).exits(1);
        build.amp("mesh rights laptop --approve yes").ok();
        assert_eq!(await_id(laptop, "touch by-terminal"), first);
        laptop.amp("approve").arg(&first).ok();
        has_run("by-terminal");
        assert_has(build.amp("log").ok(), "approved by the person at a terminal on laptop");

        let web = laptop.web("--listen 127.0.0.1:7421");
        let page = Browser::start(laptop, network.isolation);
        page.look_like((390, 844), "dark");
        page.sign_in(&web);
        asks("touch by-phone");
        page.await_text("#needs", "touch by-phone");
        page.click(".approve");
        has_run("by-phone");
        until("the request has gone", || page.text("#needs").is_empty());
        drop(page);

        for (kind, command) in [
            (Kind::Slack, "touch by-slack"),
            (Kind::Discord, "touch by-discord"),
            (Kind::Telegram, "touch by-telegram"),
            (Kind::WhatsApp, "touch by-whatsapp"),
        ] {
            let service = laptop.inside(|| Service::start(kind));
            service.state().hook = Some(format!("{}/hooks/chat", web.url));
            laptop.write("work/secrets", service.secrets());
            laptop.amp(format!("gateway add {} --secrets secrets --group 0", service.flags())).ok();
            service.say(PERSON, "approvals", None);
            service.await_post("Nothing waits");
            asks(command);
            service.press(PERSON, &service.await_post(command), "Approve");
            has_run(&command["touch ".len()..]);
            assert_eq!(service.state().breaches, [""; 0]);
            laptop.amp("gateway rm chat --force").ok();
        }
    });
}
