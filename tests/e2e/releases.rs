//! What a release has stored opens, whole, in every later version. Each folder of `tests/releases`
//! was written by [`freeze`], and never changes.

use std::fs;
use std::path::{Path, PathBuf};

use amp_mesh_tests::network::{Host, Network, found, networked};
use amp_mesh_tests::services::now_millis;
use amp_mesh_tests::{Json, Lab, until};
use serde_json::{Value, json};

use crate::manual::in_repository;

const AGENT: &str = "while printf 'ready> ' && read -r line; do echo taken; done";

/// Says the same at each start, and only its gateway's ledger knows that that is nothing new.
const BRIDGE: &str = r#"echo '{"type":"ready"}'
echo '{"type":"message","id":"1","sender":"member","text":"@coder from a chat"}'
while read -r line; do :; done"#;

/// Reservations belong to a directory, and a lab has a new one each time.
const PROJECT: &str = "/usr";

const LISTINGS: [&str; 16] = [
    "inbox --all",
    "inbox coder --all",
    "inbox guest --all",
    "task ls",
    "task board",
    "note ls",
    "topic ls",
    "role ls",
    "reserve",
    "schedule ls",
    "brakes coder",
    "profile show scribe",
    "web token ls",
    "mesh rights build",
    "log --agent coder",
    "log --agent me",
];

/// These go by the clock, or by where the home is.
const VOLATILE: [&str; 2] = ["age_seconds", "path"];

/// Gives the homes a mailbox of each kind, and something of all else that is stored.
fn populate(laptop: &Host, build: &Host) -> Value {
    let config = fs::read_to_string(in_repository("docs/configuration.md")).unwrap();
    laptop.configure(config.split("```toml\n").nth(1).unwrap().split("```").next().unwrap());
    laptop.write(laptop.home("providers/script.toml"), "program = 'sh'\nidle = '^ready>$'\n");
    laptop.write(laptop.home("profiles/scribe.md"), "---\nprovider: script\n---\nYou write.\n");
    laptop.write("work/data.txt", "attached\n");
    for (host, name) in [(laptop, "coder"), (laptop, "mover"), (build, "tester")] {
        host.amp(format!("spawn {name} --dir / --idle ^ready>$ -- sh -c")).arg(AGENT).ok();
    }
    laptop.deliver("coder --subject Grüße", "delivered");
    laptop.deliver("tester@build", "abroad");
    build.send("me@laptop --wait stored", "from abroad");
    laptop.amp("stop coder").ok();
    laptop.amp("stop mover").ok();
    laptop.send("mover --attach data.txt --wait stored", "travels");
    laptop.amp("export mover ../agent.tar").ok();

    let waiting = laptop.send("coder --priority high --attach data.txt --wait stored", "waits");
    laptop.amp("withdraw").arg(laptop.send("coder --wait stored", "taken back")).ok();
    laptop.assign("coder", "a task");
    for line in [
        "send coder later --in 2d --wait stored",
        "brakes coder --rate 30/1m --turns 200/1d",
        "note add remember-this",
        "topic sub builds coder",
        "role add authors coder",
        "reserve src --for 1d",
        "task add on-the-board",
        "mesh rights build --peek yes",
    ] {
        laptop.amp(line).dir(PROJECT).ok();
    }
    laptop.amp("schedule add yearly").args(["0 0 29 2 *", "coder", "leap", "--zone", "UTC"]).ok();
    laptop.amp("gateway add bridge --allow member --dir / -- sh -c").arg(BRIDGE).ok();
    until("the chat's message is stored", || {
        laptop.amp("inbox coder").json().column("from").contains(&"bridge")
    });
    let web = laptop.web("");
    let token = laptop.amp("web token add ci --scope read").json()["token"].clone();
    let key: Value = serde_json::from_str(include_str!("../vectors/public-amp.json")).unwrap();
    let guest = crate::gateways::registration("guest", key["key"].text("public_key_pem"));
    let api_key = web.call("POST /v1/register", guest).is(201)["api_key"].clone();
    laptop.send("guest --wait stored", "for outside");
    json!({"waiting": waiting, "token": token, "api_key": api_key})
}

fn listing(lab: &Lab, line: &str) -> Value {
    let printed = lab.amp(format!("{line} --json")).dir(PROJECT).exits(0);
    if line.starts_with("log") { printed.json_lines() } else { printed.json() }
}

fn freeze(network: &Network, folder: &Path) {
    let hosts = ["laptop", "build"].map(|name| network.host(name));
    // A copy, or the stores would name the directory that amp was built in.
    hosts.iter().for_each(|host| host.upgrade());
    found(&hosts);
    let [laptop, build] = &hosts;
    let mut facts = populate(laptop, build);
    until("all has settled", || laptop.amp("log --state queued --json").ok().is_empty());
    laptop.amp("down").ok();
    let status = format!("status {}", facts.text("waiting"));
    for line in LISTINGS.into_iter().chain([status.as_str()]) {
        facts["printed"][line] = listing(laptop, line);
    }
    facts["frozen_at"] = (now_millis() / 1000).into();

    fs::create_dir_all(folder).unwrap();
    for host in &hosts {
        host.amp("down").ok();
        let left_out = ["logs", "pids", "output", "bell"].map(|it| format!("--exclude={it}"));
        let tar = host.run("tar --owner=0 --group=0 -cz").args(left_out).dir(host.path(""));
        let exported = host.path("agent.tar").exists().then_some("agent.tar");
        tar.arg("-f")
            .arg(folder.join(format!("{}.tar.gz", host.name)))
            .arg("amp")
            .args(exported)
            .ok();
    }
    fs::copy(in_repository("spec/vectors.json"), folder.join("vectors.json")).unwrap();
    fs::write(folder.join("facts.json"), format!("{facts:#}\n")).unwrap();
}

/// Later versions may add keys, and elements at the end of a list.
#[track_caller]
fn assert_kept(then: &Value, now: &Value, place: &str) {
    match then {
        Value::Object(keys) => {
            for (key, value) in keys.iter().filter(|(key, _)| !VOLATILE.contains(&key.as_str())) {
                assert_kept(value, &now[key], &format!("{place}.{key}"));
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                assert_kept(item, &now[index], &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(then, now, "{place}"),
    }
}

fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn thaw(network: &Network, folder: &Path) {
    let vectors = read_json(in_repository("spec/vectors.json"));
    assert_kept(&read_json(folder.join("vectors.json")), &vectors, "vectors");
    let facts = read_json(folder.join("facts.json"));
    let [laptop, build] = ["laptop", "build"].map(|name| {
        let mut host = network.host(name);
        let tar = host.run("tar --no-same-owner -xzf").arg(folder.join(format!("{name}.tar.gz")));
        tar.dir(host.path("")).ok();
        let a_minute_later = facts["frozen_at"].as_i64().unwrap() + 60;
        host.skew_clock(&format!("{:+}", a_minute_later - (now_millis() / 1000).cast_signed()));
        host
    });
    // With the environment of that day, it would miss the clock of that day. The server reads its own.
    let saved =
        ["surroundings", "environment.json"].map(|it| laptop.home("mailboxes/bridge").join(it));
    assert!(saved.iter().any(|it| fs::remove_file(it).is_ok()));
    for (line, then) in facts["printed"].as_object().unwrap() {
        assert_kept(then, &listing(&laptop, line), line);
    }

    let waiting = laptop.amp("read").arg(facts.text("waiting")).json();
    assert_eq!((waiting.text("body"), &waiting["verified"]), ("waits", &json!(true)));
    assert_eq!(waiting["attachments"][0]["intact"], true);
    laptop.amp("resume coder").ok();
    laptop.await_status(facts.text("waiting"), "delivered");
    let web = laptop.web("");
    assert_eq!(web.bearing(Some(facts.text("token"))).call("GET /bus/agents", "").status, 200);
    let pending = web.bearing(Some(facts.text("api_key"))).get("/v1/messages/pending");
    assert_eq!(pending["messages"][0]["payload"]["message"], "for outside");
    until("the gateway runs", || laptop.amp("gateway ls").json()[0]["state"] == "ready");
    assert_eq!(listing(&laptop, "log --from bridge").list().len(), 1);

    let imported = build.amp("import").arg(laptop.path("agent.tar")).json();
    assert_eq!([&imported["pending"], &imported["attachments"]], [1, 1]);
    build.amp("resume tester").ok();
    laptop.deliver("tester@build", "the mesh holds");
}

#[test]
fn what_each_release_wrote_opens_whole() {
    networked(|network| {
        let releases = fs::read_dir(in_repository("tests/releases")).unwrap();
        let opened = releases.map(|entry| thaw(network, &entry.unwrap().path())).count();
        assert!(opened > 0);
    });
}

#[test]
fn what_this_version_writes_can_be_frozen() {
    networked(|network| {
        let scratch = tempfile::tempdir().unwrap();
        let release = std::env::var("AMP_MESH_TEST_FREEZE").ok();
        let folder = release.map(|name| in_repository("tests/releases").join(name));
        let folder = folder.unwrap_or_else(|| scratch.path().into());
        freeze(network, &folder);
        let printed = &read_json(folder.join("facts.json"))["printed"];
        assert!(
            LISTINGS.iter().all(|line| !printed[line].is_null() && printed[line] != json!([])),
            "{printed:#}"
        );
    });
}
