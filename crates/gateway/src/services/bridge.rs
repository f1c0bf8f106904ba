//! Any program that speaks JSON lines on stdio. `docs/writing-a-gateway.md` has the protocol.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use amp_mesh_host::written;
use amp_mesh_protocol::{Result, limits};
use async_trait::async_trait;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::adapter::{Adapter, Arrival, Intake, Manner, Place, Post, Posted, Trouble};
use crate::fields::Fields;
use crate::{Gateway, Secrets};

/// A body of the largest size, with every byte escaped.
const LINE_BYTES: usize = 7 * limits::BODY_BYTES;

/// A bridge that does not answer a post in this time is started anew.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);

/// We stop reading a bridge's output while it has this many of our lines still to read.
const UNREAD: usize = 4096;

type Exchange = (Value, oneshot::Sender<Value>);

pub(super) struct Bridge {
    command: Vec<String>,
    dir: PathBuf,
    secrets: Secrets,
    limit: usize,
    ask: mpsc::Sender<Exchange>,
    asked: Mutex<mpsc::Receiver<Exchange>>,
}

impl Bridge {
    pub(super) fn new(Gateway { settings, secrets, .. }: &Gateway) -> Result<Self> {
        if settings.command.is_empty() {
            return Err(settings.fault("a bridge needs a program"));
        }
        let (ask, asked) = mpsc::channel(1);
        Ok(Self {
            command: settings.command.clone(),
            dir: settings.dir.clone().unwrap_or_else(|| "/".into()),
            secrets: secrets.clone(),
            limit: settings.limit.map_or(usize::MAX, |limit| limit.max(256)),
            ask,
            asked: Mutex::new(asked),
        })
    }

    async fn converse(
        &self,
        intake: &dyn Intake,
        lines: &mut (impl StreamExt<Item = Result<String, impl std::fmt::Display>> + Unpin),
        say: mpsc::Sender<Value>,
    ) -> Result<Infallible, Trouble> {
        let (mut asked, mut open) = (self.asked.lock().await, None::<Exchange>);
        let mut deadline = None;
        loop {
            let line = tokio::select! {
                line = lines.next() => line.ok_or_else(|| Trouble::outage("the bridge has ended"))?,
                Some((post, answer)) = asked.recv() => {
                    if !answer.is_closed() {
                        deadline = Some(std::time::Instant::now() + ANSWER_WITHIN);
                        open = Some((post["id"].clone(), answer));
                        tell(&say, post).await?;
                    }
                    continue;
                }
                () = amp_mesh_mailbox::sleep_until(deadline) => return Err(silent()),
            };
            let line =
                line.map_err(|cause| Trouble::Outage(format!("the bridge's output: {cause}")))?;
            let said: Value =
                serde_json::from_slice(&written::to_utf8(line.as_bytes())).unwrap_or_default();
            match said["type"].as_str() {
                Some("ready") => intake.connected(),
                Some("revoked") => return Err(Trouble::Revoked(complaint(&said))),
                Some("posted" | "failed") => {
                    if let Some((_, answer)) = open.take_if(|(id, _)| *id == said["id"]) {
                        deadline = None;
                        let _ = answer.send(said);
                    }
                }
                Some("message") if arrival(&said).is_some() => {
                    intake.admit(Vec::from_iter(arrival(&said))).await?;
                    intake.connected();
                    tell(&say, json!({"type": "stored", "id": said["id"]})).await?;
                }
                _ if line.trim().is_empty() => {}
                _ => {
                    let error = "a line must be JSON with a known type; a message needs id, sender and text";
                    tell(&say, json!({"type": "error", "id": said["id"], "error": error})).await?;
                }
            }
        }
    }
}

#[async_trait]
impl Adapter for Bridge {
    fn manner(&self) -> Manner {
        Manner::up_to(self.limit)
    }

    async fn post(
        &self,
        Post { id, place, text, message, .. }: &Post<'_>,
    ) -> Result<Posted, Trouble> {
        let post = json!({
            "type": "post", "id": id, "chat": place.chat, "reply_to": place.reply_to,
            "from": message.summary.author, "text": text,
        });
        let (answer, answered) = oneshot::channel();
        let asking = async { self.ask.send((post, answer)).await.ok().and(answered.await.ok()) };
        let said = timeout(ANSWER_WITHIN, asking).await.ok().flatten().ok_or_else(silent)?;
        match said.at("/retry_after") {
            _ if said["type"] == "posted" => {
                Ok(Posted { id: said.at("/message_id"), ..Posted::default() })
            }
            _ if said["permanent"] == true => Err(Trouble::Rejected(complaint(&said))),
            Some(pause) => Err(Trouble::Limited(super::http::seconds(&pause))),
            None => Err(Trouble::Outage(complaint(&said))),
        }
    }

    async fn listen(&self, intake: &dyn Intake) -> Result<(), Trouble> {
        let program = &self.command[0];
        let path = if program.contains('/') { self.dir.join(program) } else { program.into() };
        let mut command = Command::new(path);
        command.args(&self.command[1..]).current_dir(&self.dir).envs(self.secrets.all());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().map_err(|cause| {
            match (cause.kind(), format!("cannot run {program}: {cause}")) {
                (ErrorKind::NotFound | ErrorKind::PermissionDenied, why) => Trouble::Revoked(why),
                (_, why) => Trouble::Outage(why),
            }
        })?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Ok(());
        };
        let mut lines = FramedRead::new(stdout, LinesCodec::new_with_max_length(LINE_BYTES));
        let mut stderr = FramedRead::new(stderr, tokio_util::codec::BytesCodec::new());
        let ((say, said), mut last_stderr) = (mpsc::channel(UNREAD), String::new());
        let Err(trouble) = tokio::select! {
            biased;
            () = async {
                while let Some(Ok(bytes)) = stderr.next().await {
                    last_stderr = String::from_utf8_lossy(&bytes).into();
                }
                std::future::pending().await
            } => return Ok(()),
            ended = self.converse(intake, &mut lines, say) => ended,
            never = write(stdin, said) => match never {},
        };
        Err(match trouble {
            Trouble::Outage(cause) if !last_stderr.is_empty() => {
                Trouble::Outage(format!("{cause}: {last_stderr}"))
            }
            other => other,
        })
    }
}

/// Writing runs apart from reading, so that neither side can block the other with a full pipe.
async fn write(mut stdin: ChildStdin, mut said: mpsc::Receiver<Value>) -> Infallible {
    while let Some(line) = said.recv().await {
        let _ = stdin.write_all(format!("{line}\n").as_bytes()).await;
    }
    std::future::pending().await
}

async fn tell(say: &mpsc::Sender<Value>, line: Value) -> Result<(), Trouble> {
    say.send_timeout(line, ANSWER_WITHIN).await.map_err(|_| silent())
}

fn silent() -> Trouble {
    Trouble::outage("the bridge does not answer")
}

fn complaint(said: &Value) -> String {
    format!("the bridge says: {}", said.or_empty("/error"))
}

fn arrival(said: &Value) -> Option<Arrival> {
    let (id, sender, text) = (said.at("/id")?, said.at("/sender")?, said.at("/text")?);
    Some(Arrival {
        place: Place::answering(said.at("/chat").unwrap_or(sender.clone()), &id),
        follows: said.all(&["/reply_to", "/thread"]),
        thread: said.at("/thread"),
        direct: said["direct"] != false,
        id,
        sender,
        text,
        ..Arrival::default()
    })
}
