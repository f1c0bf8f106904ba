//! Turning the HTTP server on and off, and what guards every route.

use std::net::{TcpListener, TcpStream};

use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::{Json, Lab, assert_has, until};
use serde_json::json;

use super::process;
use super::public::Outsider;

#[test]
fn m3_every_route_but_health_and_discovery_wants_credentials() {
    let lab = Lab::new();
    let (web, mut open) = (lab.web(""), Vec::new());
    lab.amp("gateway add github --name x").env("WEBHOOK_SECRET", "made-up").ok();
    let document = web.bearing(None).get("/openapi.json");
    let paths = document["paths"].as_object().unwrap();
    let documented = paths.iter().flat_map(|(path, methods)| {
        let path = path.replace("{gateway}", "x").replace(['{', '}'], "");
        methods
            .as_object()
            .unwrap()
            .keys()
            .map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let variants = [
        "GET /v1/inbox",
        "POST /v1/inbox/id/ack",
        "GET /api/v1/v1/messages/pending",
        "POST /api/v1/register",
    ];
    for request in documented.chain(variants.map(String::from)) {
        match [None, Some("amp_web_00")].map(|token| web.bearing(token).call(&request, "{}").status)
        {
            [401, 401] => {}
            statuses => open.push(format!("{request} {}", statuses[0])),
        }
    }
    assert_eq!(
        open,
        ["GET /.well-known/agent-messaging.json 200", "GET /v1/health 200", "GET /v1/info 200"]
    );
    assert!(paths.len() > 25);
}

#[test]
fn m3_other_sites_large_bodies_and_floods_are_refused() {
    let lab = Lab::new();
    let web = lab.web("--allow-host amp.example");
    assert_has(
        web.with("Host", "rebound.example").call("GET /health", "").is(403).text("hint"),
        "--allow-host",
    );
    web.with("Origin", "https://other.example").call("GET /bus/agents", "").is(403);
    web.with("Origin", &web.url).get("/bus/agents");
    web.with("Host", "amp.example").get("/bus/agents");
    let message = |bytes: usize| json!({"to": "me", "body": "x".repeat(bytes)});
    let ci = lab.amp("web token add ci --scope send").json();
    let ci = web.bearing(Some(ci.text("token")));
    ci.call("POST /bus/messages", message(1 << 20)).is(201);
    ci.call("POST /bus/messages", message((1 << 20) + 1)).is(413);
    ci.call("POST /bus/messages", message(9 << 20)).is(413);
    assert_eq!(web.call("PUT /bus/agents", "").is(405)["error"], "invalid_request");

    assert_eq!(lab.web("--rate 2").url, web.url);
    let [.., limited] = [0; 3].map(|_| ci.call("GET /bus/inbox", ""));
    assert_eq!(limited.is(429)["error"], "rate_limited");
    assert!(limited.headers["retry-after"][0].is_string());
    assert_eq!(
        [0; 3].map(|_| web.bearing(None).call("GET /bus/inbox", "").status),
        [401, 401, 429]
    );
    web.get("/bus/inbox");
}

#[test]
fn m3_it_is_off_until_asked_for_and_has_tls_beyond_loopback() {
    isolated(|_| {
        let lab = Lab::new();
        let listening = || lab.run("ss -Hltn").ok();
        lab.amp("ls").ok();
        assert_eq!(listening(), "");
        let squatter = TcpListener::bind("127.0.0.1:7433").unwrap();
        lab.amp("web --listen 7433").refused(&["cannot listen", "--listen"]);
        let first = lab.amp("web").json();
        assert_eq!(lab.amp("web").json(), first);
        let address = first.text("url").strip_prefix("http://").unwrap();
        drop(squatter);

        // The server and the broker bring each other back, except after `amp down`.
        lab.broker().kill();
        let server = process(&lab, "server");
        until("there is a new broker", || lab.processes_with(" broker --home ").len() == 1);
        lab.amp("ls").ok();
        server.kill();
        until("it listens again", || !server.is_alive() && TcpStream::connect(address).is_ok());
        lab.amp("down").ok();
        assert_eq!(listening(), "");

        let secure = lab.amp("web --listen 0.0.0.0:8443").json();
        assert_eq!(
            (secure.text("url"), &secure["token"]),
            ("https://127.0.0.1:8443", &first["token"])
        );
        let curl = |url: &str, trusted: &str| {
            lab.run(&format!("curl -sSf {url}/health --cacert {trusted}"))
        };
        assert_has(curl("https://localhost:8443", secure.text("certificate")).ok(), "healthy");
        assert_ne!(curl("http://127.0.0.1:8443", "none").outcome().code, Some(0));
        let names = "-subj /CN=own -addext subjectAltName=IP:127.0.0.1";
        lab.run(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem {names}"
        ))
        .ok();
        lab.amp("web --cert own.pem --key own.pem").refused(&["own.pem"]);
        lab.amp("web --cert own.pem --key key.pem").ok();
        curl(secure.text("url"), "own.pem").ok();
        lab.amp("web off").ok();
        assert_eq!(listening(), "");
    });
}

#[test]
fn schemathesis_finds_no_server_error() {
    isolated(|_| {
        let lab = Lab::new();
        let web = lab.web("--rate 1000000");
        lab.configure("[spawn]\nprovider = 'no-such-cli'\n");
        lab.amp("web token add ci --scope send").ok();
        let known = format!("id = '{}'\naddress = 'ci'", lab.assign("ci", "something to find"));
        let guest = Outsider::register(&lab, &web, "wren");
        // The event stream never ends, and the other two would lock the run out.
        let leave_out = "^(follow_events|deregister|revoke_api_key)$";
        for (bearer, tags, parameters) in [
            (&web, "--exclude-tag public", ""),
            (&web, "--include-path-regex [{](id|address)[}] --exclude-tag public", &known),
            (&web, "--include-path /v1/register", ""),
            (&guest.web, "--include-tag public", ""),
        ] {
            let flags = "--checks not_a_server_error,response_schema_conformance --phases examples,coverage,fuzzing \
                         --max-examples 10 --seed 1 --generation-database none --suppress-health-check all --no-color";
            lab.write("work/schemathesis.toml", format!("[parameters]\nwait = 0\n{parameters}"));
            let run = lab.run(&format!(
                "env {} run {}/openapi.json {flags} {tags}",
                amp_mesh_tests::real::api_tool("schemathesis").display(),
                web.url
            ));
            let header = format!("Authorization: Bearer {}", bearer.token.as_ref().unwrap());
            assert_has(
                run.args(["--exclude-operation-id-regex", leave_out, "-H", &header]).ok(),
                "passed",
            );
        }
    });
}
