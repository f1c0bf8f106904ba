//! Headless Chromium, driven through `chromedriver` with clicks and keys as a person makes them.

use serde_json::{Value, json};

use crate::http::Web;
use crate::lab::tool;
use crate::namespace::Isolated;
use crate::{Json, Lab, Stream, eventually, until};

/// Free, since a browser has a network namespace to itself.
const PORT: u16 = 9515;

/// WebDriver's characters for keys.
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const CONTROL: &str = "\u{e009}";

pub struct Browser<'a> {
    session: Web<'a>,
    _driver: Stream,
}

impl<'a> Browser<'a> {
    pub fn start(lab: &'a Lab, _: &Isolated) -> Self {
        let driver =
            lab.run(&format!("{} --silent --port={PORT}", tool("chromedriver").display())).stream();
        let mut session = Web::at(lab, format!("http://127.0.0.1:{PORT}"));
        until("chromedriver listens", || {
            lab.run("curl -s").arg(format!("{}/status", session.url)).outcome().code == Some(0)
        });
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --hide-scrollbars \
            --disable-background-networking --disable-component-update --window-size=1440,900";
        // It does not start as root otherwise.
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let options = json!({"binary": tool("chromium"), "args": Vec::from_iter(flags.split(' ').chain(as_root))});
        let wanted =
            json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let opened =
            session.call("POST /session", json!({"capabilities": {"alwaysMatch": wanted}}));
        session.url += &format!("/session/{}", opened.is(200)["value"].text("sessionId"));
        Self { session, _driver: driver }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.session.call(&format!("POST /{path}"), body).is(200)["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.post("url", json!({"url": url}));
    }

    /// Opens the link that `amp web` prints, and waits until the page is live.
    #[track_caller]
    pub fn sign_in(&self, web: &Web) {
        self.open(&format!("{}/#token={}", web.url, web.token.as_ref().unwrap()));
        self.await_text("#link", "live");
    }

    /// Runs the body of a function in the page. A promise is waited for.
    #[track_caller]
    pub fn evaluate(&self, script: &str) -> Value {
        self.post("execute/sync", json!({"script": script, "args": []}))
    }

    /// What is visible of all the elements that fit.
    pub fn text(&self, selector: &str) -> String {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let script = format!(
            "return {all}.filter(it => it.checkVisibility()).map(it => it.innerText ?? it.textContent).join('\\n')"
        );
        self.evaluate(&script).as_str().unwrap().into()
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        until(&format!("{selector} shows {text:?}"), || self.text(selector).contains(text));
    }

    /// Tries until the element is there, since news may replace it between finding and using it.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(&format!("{selector} takes a {action}"), || {
            let found = self.post("elements", json!({"using": "css selector", "value": selector}));
            let id = found.get(0)?.as_object()?.values().next()?.as_str()?;
            (self.session.call(&format!("POST /element/{id}/{action}"), &body).status == 200)
                .then_some(())
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.act(selector, "value", json!({"text": text}));
    }

    /// Presses each key wherever the focus is. [`CONTROL`] stays down for the rest.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            let kinds =
                if CONTROL.contains(key) { &["keyDown"][..] } else { &["keyDown", "keyUp"] };
            kinds.iter().map(move |kind| json!({"type": kind, "value": key}))
        });
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": Value::from_iter(strokes)});
        self.post("actions", json!({"actions": [keyboard]}));
        self.session.call("DELETE /actions", "").is(200);
    }

    /// A command of the DevTools protocol.
    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    /// `scheme` is the system's preference, `light` or `dark`.
    pub fn look_like(&self, (width, height): (u32, u32), scheme: &str) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": width < 700});
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    /// As PNG.
    pub fn screenshot(&self) -> Vec<u8> {
        let encoded = self.session.get("/screenshot");
        data_encoding::BASE64.decode(encoded.text("value").as_bytes()).unwrap()
    }

    /// The errors on the console since the last call, with what the page's policy has refused.
    pub fn errors(&self) -> Vec<String> {
        let entries = self.post("se/log", json!({"type": "browser"}));
        let severe = entries.list().iter().filter(|entry| entry["level"] == "SEVERE");
        severe.map(|entry| entry.text("message").into()).collect()
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({"script": "return document.body.innerText", "args": []});
            eprintln!("--- page\n{:.3000}", self.session.call("POST /execute/sync", script).text);
        }
        // Its helpers hide their environment, by which the janitor would know them.
        self.session.call("DELETE ", "");
    }
}
