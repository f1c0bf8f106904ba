//! The files that people give amp: in any usual encoding, and not always regular files.

use amp_mesh_tests::fake::Fake;
use amp_mesh_tests::services::{Kind, Service};
use amp_mesh_tests::{Json, Lab, assert_has};

/// As Windows PowerShell's `>` saves text.
fn utf16(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn l13_a_provider_in_utf16_is_read() {
    let lab = Lab::new();
    let provider = "# Grüße\nprogram = 'fake-agent'\nidle = '^>$'\n";
    lab.write(lab.home("providers/mine.toml"), utf16(provider));
    Fake::prepare(&lab, "a", &[]).spawn_idle("--provider mine").assert_reachable("hello");
    assert_eq!(lab.amp("provider show mine").json()["source"], provider);
}

#[test]
fn l13_bodies_and_json_lines_in_utf16_are_read() {
    let lab = Lab::new();
    lab.busy_fake("b");
    let body = |id: &str| lab.amp("read").arg(id).json().text("body").to_owned();
    let lines = "{\"to\": \"b\", \"body\": \"上 1\"}\n\n{\"to\": \"b\", \"body\": \"🙂 2\"}\n";
    let swapped = Vec::from_iter(utf16(lines).chunks(2).flat_map(|unit| [unit[1], unit[0]]));
    let joined = lines.replace('{', "\u{feff}{").into_bytes();
    for bytes in [utf16(lines), swapped, joined] {
        let sent = lab.amp("send --jsonl").stdin(bytes).exits(0).json_lines();
        assert_eq!(Vec::from_iter(sent.column("id").into_iter().map(body)), ["上 1", "🙂 2"]);
    }
    assert_eq!(body(lab.amp("send b -").stdin(utf16("Grüße")).json().text("id")), "Grüße");
}

#[test]
fn l13_a_gateways_secrets_and_settings_in_utf16_are_read_and_kept() {
    let (lab, service) = (Lab::new(), Service::start(Kind::Telegram));
    let secrets = format!("# The bot\nexport TELEGRAM_BOT_TOKEN=\"{}\" # new\n", service.secrets());
    lab.write("work/.env", utf16(&secrets));
    lab.amp(format!("gateway add {} --secrets .env", service.flags())).ok();
    assert_has(lab.amp("gateway test chat").ok(), "has taken a message");

    let file = lab.home("gateways/chat.toml");
    let settings = format!("# Mine\n{}", std::fs::read_to_string(&file).unwrap());
    lab.write(&file, utf16(&settings));
    lab.amp("gateway add telegram --name chat --group 1m").ok();
    assert_has(std::fs::read_to_string(&file).unwrap(), settings);
}

#[test]
fn l19_a_pipe_with_no_writer_is_refused_wherever_a_file_is_read() {
    // Each line is run beside FIFOs under all of these names.
    let pipes = "pipe pipe.md up/amp.toml screens/index.tsv folder/a.md cao/.env \
        $AMP_MESH_HOME/providers/piped.toml $AMP_MESH_HOME/gateways/piped.toml";
    let lines = [
        "amp send b x --attach pipe",
        "amp up pipe",
        "amp up up",
        "amp up uses-pipe.toml --trust",
        "amp import pipe",
        "amp run 'map(developer)' x --over pipe",
        "amp profile import pipe.md",
        "amp profile import folder",
        "CAO_HOME_DIR=cao amp profile import plain.md",
        "amp spawn a --profile pipe.md",
        "amp schedule import pipe.md",
        "amp provider check claude screens",
        "amp spawn a --provider piped",
        "amp gateway add telegram --name piped",
        "amp mesh nats nats://127.0.0.1:1 --token-file pipe",
        "amp mesh nats nats://127.0.0.1:1 --ca pipe",
        "amp web --cert pipe --key pipe",
        "cd project && amp handoff reviewer x",
        "amp --home other ls",
    ];
    let lab = Lab::new();
    lab.write("work/plain.md", "A prompt.");
    let schedule = "[schedules.a]\ncron = '0 0 * * *'\nto = 'me'\ntext = 'x'\nscript = 'pipe'\n";
    lab.write("work/uses-pipe.toml", schedule);
    lab.busy_fake("b");
    let all = format!("{pipes} project/.amp-mesh/profiles/reviewer.md other/config.toml");
    let make = format!("for it in {all}; do mkdir -p $(dirname $it) && mkfifo $it; done");
    lab.run("sh -c").arg(make).ok();
    std::thread::scope(|scope| {
        let lab = &lab;
        for line in lines {
            scope.spawn(move || {
                let refusal = lab.run("sh -c").arg(line).exits(1).stderr;
                assert!(
                    refusal.contains("is a pipe") || refusal.contains("not a regular"),
                    "{refusal}"
                );
            });
        }
    });
    assert_eq!(lab.amp("inbox b").json().list().len(), 0);
}

#[test]
fn l19_a_pipe_that_has_a_writer_is_read() {
    let lab = Lab::new();
    lab.require("bash");
    lab.busy_fake("b");
    let bash = |line: &str| lab.run("bash -c").arg(line).exits(0).json();
    for (line, size) in [
        ("amp send b x --json --attach <(echo one)", 4),
        ("amp send b x --json --attach <(true)", 0),
        ("echo three | amp send b x --json --attach /dev/stdin", 6),
        // This writer is silent for longer than amp waits for one to appear.
        ("amp send b x --json --attach <(sleep 2; echo slow)", 5),
        (
            "mkfifo p; exec 3<>p 4<p 5>p 3<&-; echo ab >&5; exec 5>&-; amp send b x --json --attach p",
            3,
        ),
    ] {
        let mail = lab.amp("read").arg(bash(line).text("id")).json();
        assert_eq!(mail["attachments"][0]["size"], size, "{line}");
    }
    let imported =
        bash("amp profile import --json <(printf -- '---\\nname: piped\\n---\\nHello.')");
    assert_eq!(imported.column("name"), ["piped"]);
    let team = bash("amp up --check --json <(printf '[agents.a]\\nprovider = \"claude\"')");
    assert_eq!(team["agents"].column("name"), ["a"]);
}
