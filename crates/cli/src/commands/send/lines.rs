//! `amp send --jsonl`: three stages that run at once, so that a commit is shared by many messages
//! and yet a program that writes one line and waits gets its answer.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Read};

use amp_mesh_api::{Context, remote, within};
use amp_mesh_host::written;
use amp_mesh_mailbox::{Draft, Goal};
use amp_mesh_protocol::{Address, Error, ErrorCode, MessageId, Name, Result, Status, err, limits};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;

use super::{Options, still_waiting, undelivered};
use crate::arguments::{agent, body_too_large, duration};
use crate::print;

/// Enough for the largest body, however it is escaped.
const LINE_BYTES: usize = 8 * limits::BODY_BYTES;

/// The most batches that may be queued and not yet stored. At this limit, stdin is not read.
const BATCHES_AHEAD: usize = 4;

/// The most lines that may be read and not yet queued. Each has at most `LINE_BYTES`.
const LINES_AHEAD: usize = 512;

#[derive(Deserialize)]
struct Line {
    to: String,
    body: String,
    priority: Option<String>,
    subject: Option<String>,
    key: Option<String>,
    ttl: Option<String>,
}

/// A line's number, and the result for that line.
type Numbered<T> = (usize, Result<T>);

pub(super) async fn run(context: &Context, caller: &Name, options: &Options) -> Result<()> {
    let (parsed, lines) = mpsc::channel(LINES_AHEAD);
    std::thread::spawn(move || read(&parsed));
    let (queued, batches) = mpsc::channel(BATCHES_AHEAD);
    let queueing = async {
        queue(context, caller, options, lines, queued).await;
        std::future::pending().await
    };
    tokio::select! {
        never = queueing => never,
        result = confirm(context, caller, options, batches) => result,
    }
}

fn read(parsed: &mpsc::Sender<Numbered<Line>>) {
    let mut stdin = BufReader::new(written::as_utf8(std::io::stdin().lock()));
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        let line = match stdin.by_ref().take(LINE_BYTES as u64).read_until(b'\n', &mut bytes) {
            Ok(0) => return,
            Ok(LINE_BYTES) if !bytes.ends_with(b"\n") => {
                // The error is reported before the rest is skipped, since the line may never end.
                let _ = parsed.blocking_send((number, Err(body_too_large())));
                let _ = stdin.skip_until(b'\n');
                continue;
            }
            // Any line may start with a byte order mark, as after `cat *.jsonl`.
            Ok(_) => match written::to_utf8(&bytes).trim_ascii() {
                [] => continue,
                json => serde_json::from_slice(json).map_err(|cause| {
                    let cause = cause.to_string().replace("at line 1 column", "at column");
                    Error::new(ErrorCode::InvalidInput, cause)
                        .hint(r#"a line is UTF-8 JSON like {"to": "coder", "body": "hello"}"#)
                }),
            },
            Err(cause) => {
                let _ = parsed.blocking_send((number, Err(Error::io("read stdin", &cause))));
                return;
            }
        };
        if parsed.blocking_send((number, line)).is_err() {
            return;
        }
    }
}

fn draft(line: Line, options: &Options) -> Result<Draft> {
    let mut content = options.content(line.body);
    content.subject = line.subject.or(content.subject);
    content.validate()?;
    Ok(Draft {
        priority: line.priority.map_or(Ok(options.priority), |priority| priority.parse())?,
        ttl: line.ttl.as_deref().map(duration).transpose()?.or(options.ttl),
        key: line.key,
        quiet: options.quiet,
        delay: options.delay(),
        ..Draft::new(line.to.trim().parse::<Address>()?, content)
    })
}

async fn queue(
    context: &Context,
    caller: &Name,
    options: &Options,
    mut lines: mpsc::Receiver<Numbered<Line>>,
    queued: mpsc::Sender<Vec<Numbered<MessageId>>>,
) {
    let mut mailbox = context.mailbox(caller);
    while let Some(first) = lines.recv().await {
        let (mut batch, mut drafts, mut bytes) = (Vec::new(), Vec::new(), 0);
        let (mut next, mut meant) = (Some(first), BTreeMap::new());
        while let Some((number, line)) = next {
            let draft = line.and_then(|line| draft(line, options)).and_then(|draft| {
                let to = meant.entry(draft.to.clone()).or_insert_with(|| agent(context, &draft.to));
                Ok(Draft { to: to.clone()?, ..draft })
            });
            batch.push((number, draft.as_ref().map(|it| it.id).map_err(Clone::clone)));
            if let Ok(draft) = draft {
                bytes += draft.content.size() + draft.key.as_ref().map_or(0, String::len);
                drafts.push(draft);
            }
            let has_room = bytes < limits::BATCH_BYTES && batch.len() < limits::BATCH_MESSAGES;
            next = has_room.then(|| lines.try_recv().ok()).flatten();
        }
        for address in BTreeSet::from_iter(drafts.iter().map(|it| &it.to)) {
            // This fetches the record of a new remote agent. Sending reports any error, by line.
            let _ = remote::locate(context, address).await;
        }
        let count = drafts.len();
        let results =
            mailbox.send_all(drafts).await.unwrap_or_else(|error| vec![Err(error); count]);
        for ((_, id), result) in batch.iter_mut().filter(|(_, id)| id.is_ok()).zip(results) {
            *id = result.map(|(id, _)| id);
        }
        if queued.send(batch).await.is_err() {
            return;
        }
    }
}

/// Prints a line of output for each line of input, in order.
async fn confirm(
    context: &Context,
    caller: &Name,
    options: &Options,
    mut batches: mpsc::Receiver<Vec<Numbered<MessageId>>>,
) -> Result<()> {
    let goal = options.wait.map_or(Goal::Stored, Goal::from);
    let mut mailbox = context.mailbox(caller);
    let (mut failures, mut gave_up) = (0, None);
    while let Some(batch) = batches.recv().await {
        let ids: Vec<MessageId> = batch.iter().filter_map(|(_, id)| id.clone().ok()).collect();
        let (mut statuses, mut done) = (Vec::new(), 0);
        let mut output = String::new();
        for (line, id) in batch {
            if id.is_ok() && done == statuses.len() && gave_up.is_none() {
                print::serialised(&std::mem::take(&mut output))?;
                match within(options.timeout, mailbox.await_some(&ids[done..], goal)).await {
                    Ok(Some(reached)) => statuses.extend(reached),
                    Ok(None) => {
                        gave_up =
                            Some(still_waiting(context, mailbox.summary(ids[done]).await).await)
                    }
                    Err(error) => gave_up = Some(error),
                }
            }
            let (value, failure) = match id {
                Ok(id) => {
                    // Once a wait has run out, the rest is still accepted and reported as queued.
                    let status = statuses.get(done).copied().unwrap_or(Status::Queued);
                    done += 1;
                    // The caller asked for `stored`, so report that even if delivery was quicker.
                    let passed = goal == Goal::Stored && matches!(status, Status::Delivered(_));
                    let state = if passed { Status::Stored } else { status }.as_str();
                    (json!({"id": id, "state": state}), undelivered(id, status))
                }
                Err(error) => {
                    let value = json!({"id": null, "state": "failed", "line": line, "error": error.message});
                    (value, Some(error))
                }
            };
            let _ = writeln!(output, "{value}");
            if let Some(error) = failure {
                failures += 1;
                print::error(&error.about(format!("line {line}")));
            }
        }
        print::serialised(&output)?;
    }
    match failures {
        0 => gave_up.map_or(Ok(()), Err),
        _ => Err(err!(InvalidInput, "{failures} of the lines failed")
            .hint("the others were sent, so send only those again")),
    }
}
