//! A client of `amp web`, which is curl.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;

use serde_json::Value;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::wait::deadline;
use crate::{Json, Lab, Run, Stream, eventually};

#[derive(Clone)]
pub struct Web<'a> {
    lab: &'a Lab,
    pub url: String,
    pub token: Option<String>,
    headers: Vec<String>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// By name in lower case, each a list.
    pub headers: Value,
    pub text: String,
}

impl Lab {
    /// Turns the server on, at a free port unless `flags` name one.
    #[track_caller]
    pub fn web(&self, flags: &str) -> Web<'_> {
        let listen = if flags.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
        let on = self.amp(format!("web {listen} {flags}")).json();
        Web::at(self, on.text("url").into()).bearing(Some(on.text("token")))
    }
}

impl<'a> Web<'a> {
    pub(crate) fn at(lab: &'a Lab, url: String) -> Self {
        Self { lab, url, token: None, headers: Vec::new() }
    }

    pub fn bearing(&self, token: Option<&str>) -> Self {
        Self { token: token.map(Into::into), ..self.clone() }
    }

    pub fn with(&self, name: &str, value: impl std::fmt::Display) -> Self {
        let mut web = self.clone();
        web.headers.push(format!("{name}: {value}"));
        web
    }

    fn curl(&self, path: &str) -> Run {
        let bearer = self.token.iter().map(|token| format!("Authorization: Bearer {token}"));
        let headers = bearer.chain(self.headers.clone()).flat_map(|header| ["-H".into(), header]);
        self.lab.run("curl -sS --globoff").args(headers).arg(format!("{}{path}", self.url))
    }

    /// `request` reads like `GET /bus/agents`.
    #[track_caller]
    pub fn call(&self, request: &str, body: impl ToString) -> Reply {
        let ((method, path), body) = (request.split_once(' ').unwrap(), body.to_string());
        let data = ["-H", "Content-Type: application/json", "--data-binary", "@-"];
        let curl =
            self.curl(path).args(["-X", method, "-w", "%{stderr}[%{http_code},%{header_json}]"]);
        let ran = curl.args(data.iter().filter(|_| !body.is_empty())).stdin(body).exits(0);
        let (status, headers) = serde_json::from_str(&ran.stderr).unwrap();
        Reply { status, headers, text: ran.stdout }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), "").is(200)
    }

    /// Follows server-sent events.
    pub fn events(&self, path: &str) -> Events {
        let file = tempfile::NamedTempFile::new_in(self.lab.path("tmp")).unwrap().keep().unwrap().1;
        Events {
            curl: self.curl(path).args(["--no-buffer", "--silent", "-o"]).arg(&file).stream(),
            file,
        }
    }

    pub fn socket(&self, path: &str) -> Socket {
        let address = self.url.trim_start_matches("http://");
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(deadline())).unwrap();
        Socket(tungstenite::client(format!("ws://{address}{path}"), stream).unwrap().0)
    }
}

impl Reply {
    /// Expects this status, and returns the JSON.
    #[track_caller]
    pub fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:.2000?}");
        crate::run::parse(&self.text)
    }
}

pub struct Events {
    curl: Stream,
    file: PathBuf,
}

impl Events {
    /// Each so far, as its data with the further keys `event` and `event_id`.
    pub fn all(&self) -> Vec<Value> {
        let text = fs::read_to_string(&self.file).unwrap();
        let event = |block: &str| {
            let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
            let mut data: Value = serde_json::from_str(field("data: ")?).unwrap();
            (data["event"], data["event_id"]) = (field("event: ").into(), field("id: ").into());
            Some(data)
        };
        text.split_inclusive("\n\n")
            .filter(|block| block.ends_with("\n\n"))
            .filter_map(event)
            .collect()
    }

    /// Waits for one that has all these keys.
    #[track_caller]
    pub fn find(&self, wanted: Value) -> Value {
        let fits = |event: &Value| {
            wanted.as_object().unwrap().iter().all(|(key, value)| event[key] == *value)
        };
        eventually(&format!("an event is {wanted}"), || self.all().into_iter().find(fits))
    }

    /// Waits for the server to end it, and returns all that came.
    #[track_caller]
    pub fn ended(mut self) -> Vec<Value> {
        self.curl.wait();
        self.all()
    }
}

pub struct Socket(WebSocket<TcpStream>);

impl Socket {
    pub fn say(&mut self, frame: Value) {
        self.0.send(Message::text(frame.to_string())).unwrap();
    }

    /// The next frame, or the code that it is closed with.
    #[track_caller]
    pub fn hear(&mut self) -> Result<Value, u16> {
        loop {
            match self.0.read().unwrap() {
                Message::Text(text) => return Ok(crate::run::parse(&text)),
                Message::Close(frame) => return Err(frame.unwrap().code.into()),
                _ => {}
            }
        }
    }
}
