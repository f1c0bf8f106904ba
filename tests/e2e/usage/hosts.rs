//! The usage and transcripts of a real Claude Code on another host, in each place that shows them.

use amp_mesh_tests::browser::Browser;
use amp_mesh_tests::mock::Reply;
use amp_mesh_tests::network::{found, networked};
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, assert_has, assert_lacks, until};
use serde_json::json;

#[test]
fn a_host_sees_the_usage_of_its_own_workers_and_needs_rights_for_more() {
    networked(|network| {
        let mut hosts = ["laptop", "build"].map(|name| network.host(name));
        let mock = hosts[1].install_cli(Cli::Claude, network);
        found(&hosts);
        let [laptop, build] = &hosts;
        let work = build.path("work");
        let profile = format!("---\nprovider: claude\ndirectory: {}\n---\nWork.\n", work.display());
        build.write("amp/profiles/worker.md", profile);
        build.write(
            "amp/prices.toml",
            "[models]\nmock-model = { input = 1000, output = 1000, context = 2000 }\n",
        );
        build.amp("mesh rights laptop --spawn allow").ok();
        Cli::Claude.spawn(build);
        build.deliver("claude", "private-words");
        build.await_state("claude", "idle");

        mock.when("cue-count", |_| Reply::Tool("done", json!({"result": "seven"})));
        let run = laptop.amp("run worker@build cue-count").json();
        let id = run.text("task");
        until("the worker has gone", || build.amp("ls").json().list().len() == 1);
        let (by_agent, by_run) = (laptop.amp("usage").json(), laptop.amp("usage --by run").json());
        assert_eq!((by_agent.list().len(), by_run.column("run")), (1, vec![id]));
        let spent = &by_run[0];
        let tokens = ["input", "output", "cache_read", "cache_write"]
            .map(|it| spent[format!("{it}_tokens")].as_u64().unwrap());
        assert_eq!(spent["cost_usd"], tokens.iter().sum::<u64>() as f64 / 1000.0);
        assert_eq!(
            laptop.amp(format!("task wait {id}")).json()["usage"]["cost_usd"],
            spent["cost_usd"]
        );

        let worker = by_agent[0].text("agent");
        laptop.amp("transcript").arg(worker).refused(&["--transcripts yes"]);
        build.amp("mesh rights laptop --tasks yes --transcripts yes").ok();
        assert_has(laptop.amp("transcript").arg(worker).ok(), "cue-count");
        assert_has(laptop.amp("transcript").arg(id).ok(), "cue-count");
        assert_has(laptop.amp("usage").ok(), "claude@build");
        laptop.fake("nosy", &[]).amp("transcript claude@build").refused(&["only its own"]);
        let metrics = build.amp("metrics").ok();
        assert_has(&metrics, r#"amp_tokens_total{project="",model="mock-model",kind="input"}"#);
        assert_lacks(metrics, "private-words");

        let (web, page) =
            (laptop.web("--listen 127.0.0.1:7421"), Browser::start(laptop, network.isolation));
        let reader = laptop.amp("web token add reader --scope read").json();
        web.bearing(Some(reader.text("token")))
            .call("GET /bus/transcripts/claude@build", "")
            .is(403);
        page.look_like((390, 844), "dark");
        page.sign_in(&web);
        page.click("#usage-open");
        page.await_text(".spent", "claude@build");
        page.await_text(".spent", "context ");
        page.await_text(".chart text", "$");
        page.click("#outcome-close");
        page.evaluate("[...document.querySelectorAll('.agent')].find(it => it.textContent.includes('claude')).click()");
        page.await_text("#pane-of", "claude@build");
        page.click("[data-verb=transcript]");
        page.await_text(".transcript [data-kind=prompt]", "private-words");
        page.await_text(".transcript [data-kind=answer]", "Mock answer.");
        drop(page);

        build.filter("drop");
        assert_has(laptop.amp("usage").exits(0).stderr, "the usage of build is missing");
    });
}
