mod lines;
mod options;
mod reply;
mod transfer;

use std::ffi::OsString;
use std::io::IsTerminal;

use amp_mesh_api::{Context, lookup, presence, remote, within};
use amp_mesh_mailbox::{Draft, Summary};
use amp_mesh_protocol::{Address, Error, Failure, MessageId, Name, Origin, Result, Status, err};
use amp_mesh_tasks::reply::insist;
use serde_json::json;

pub(super) use self::options::Options;
use self::options::Wait;
use crate::{arguments, print};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp send coder 'fix the failing test'
  amp send coder 'How many tests fail?' --wait reply
  amp send lead 'check on the build' --in 30m
  git diff | amp send reviewer - --subject 'please review' --wait delivered")]
pub(crate) struct Args {
    /// An agent, or `me`
    #[arg(required_unless_present = "jsonl")]
    to: Option<Address>,
    /// The body, or `-` to read it from stdin
    #[arg(required_unless_present = "jsonl", allow_hyphen_values = true)]
    text: Option<OsString>,
    /// The message that this one answers
    #[arg(long, value_name = "ID")]
    reply_to: Option<String>,
    #[command(flatten)]
    options: Options,
    /// Read {to, body, priority?} per line, and print {id, state} for each once it is stored
    #[arg(long, conflicts_with_all = ["to", "text", "reply_to", "attach", "key", "replaces"])]
    jsonl: bool,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let caller = context.caller()?;
    let (Some(to), Some(text)) = (args.to, args.text) else {
        if args.options.wait == Some(Wait::Reply) {
            return Err(err!(Usage, "--wait reply is for one message, not --jsonl")
                .hint("`amp inbox --wait` waits for any mail"));
        }
        return lines::run(context, &caller, &args.options).await;
    };
    // The recipient is checked before a body is read or a file is copied.
    let to = remote::locate(context, &arguments::agent(context, &to)?).await?;
    let mut draft = Draft::new(to, args.options.content(arguments::body(text)?));
    if let Some(id) = &args.reply_to {
        draft = draft.in_reply_to(&lookup::find(context, &caller, id).await?);
    }
    send(context, &caller, draft, &args.options).await
}

/// Sends `draft` with `options`, waits if asked to, and reports.
pub(super) async fn send(
    context: &Context,
    caller: &Name,
    draft: Draft,
    options: &Options,
) -> Result<()> {
    let draft = options.apply(context, caller, draft).await?;
    let (to, is_delayed) = (draft.to.clone(), draft.delay.is_some());
    let attached = draft.content.attachments.iter().map(|file| file.size).sum();
    let mut mailbox = context.mailbox(caller);
    let wants_reply = options.wait == Some(Wait::Reply);
    // With a key, the message and its reply may both be from an earlier run.
    let is_new = options.wait.is_some() && draft.key.is_none();
    let since = if is_new { mailbox.changes(u64::MAX).await?.cursor } else { 0 };
    let draft = if wants_reply { insist(draft) } else { draft };
    let ((id, mut status), mut delay) = presence::send(context, &mut mailbox, draft).await?;
    let due =
        if is_delayed { mailbox.summary(id).await.ok().and_then(|it| it.due_at) } else { None };
    print::warnings(delay.as_ref().filter(|_| !status.is_settled()));
    if to.host.is_some() && attached > 0 && !print::wants_json() && std::io::stderr().is_terminal()
    {
        status = transfer::follow(&mut mailbox, id, attached).await.unwrap_or(status);
    }
    // The message is queued even if the wait fails, so no error may keep its id from being printed.
    let (mut failure, mut answer) = (None, None);
    if wants_reply {
        match within(options.timeout, reply::wait(&mut mailbox, id, since)).await {
            Ok(Some(reply)) => answer = Some(reply),
            Ok(None) => failure = Some(still_waiting(context, mailbox.summary(id).await).await),
            Err(error) => failure = Some(error),
        }
        status = mailbox.summary(id).await.map_or(status, |message| message.status);
    } else if let Some(wait) = options.wait {
        match within(options.timeout, mailbox.await_one(id, wait.into())).await {
            Ok(Some(reached)) => (status, failure) = (reached, undelivered(id, reached)),
            Ok(None) => {
                let message = mailbox.summary(id).await;
                status = message.as_ref().map_or(status, |it| it.status);
                failure = Some(still_waiting(context, message).await);
            }
            Err(error) => failure = Some(error),
        }
    }
    if let Some(error) = &mut failure
        && status == Status::Failed(Failure::Unacceptable)
        && let Some(reason) = reply::refusal(&mut mailbox, id, since).await
    {
        error.message += &format!(": {reason}");
    }
    let may_wait = if to.host.is_some() { status == Status::Queued } else { !status.is_settled() };
    let offline = may_wait && presence::is_away(context, &to).await;
    delay.take_if(|_| status.is_settled());
    let value = json!({
        "id": id, "state": status.as_str(), "to": to, "offline": offline, "waits": delay,
        "due_at": due.map(print::utc),
    });
    if let Some((message, more)) = answer {
        let (reply_id, body) = (message.summary.id, &message.content.body);
        if message.summary.origin == Origin::System {
            print::report(&print::merged(value, json!({"reply": null})), String::new)?;
            failure = Some(err!(Other, "{body}").hint(format!("`amp peek {to}` shows its screen")));
        } else {
            let reply = json!({"reply": body, "reply_id": reply_id, "more": more});
            let words = || if caller.is_me() { body.clone() } else { message.shown(body) };
            print::report(&print::merged(value, reply), words)?;
        }
        if more {
            print::note(&format!("{to} may have more to say, which then comes as a message."));
        }
        mailbox.fetched(reply_id).await?;
        return failure.map_or(Ok(()), Err);
    }
    let due = due.map(|due| format!(", due at {}", print::local_time(due))).unwrap_or_default();
    print::report(&value, || match offline {
        true if to.host.is_some() => {
            format!("{} {status}, offline: it goes when its host is back", id.short())
        }
        true => format!("{} {status}, offline: `amp resume {to}` delivers it", id.short()),
        false => format!("{} {status}{due}", id.short()),
    })?;
    failure.map_or(Ok(()), Err)
}

/// An error if the message has ended in any other way than by delivery.
fn undelivered(id: MessageId, status: Status) -> Option<Error> {
    (status.is_settled() && !matches!(status, Status::Delivered(_))).then(|| {
        err!(Other, "the message is {status}").hint(format!("`amp why {}` says more", id.short()))
    })
}

/// The error for a wait that has run out, or else the error from looking the message up.
async fn still_waiting(context: &Context, found: Result<Summary>) -> Error {
    let message = match found {
        Ok(message) => message,
        Err(error) => return error,
    };
    let (id, to) = (message.id.short(), &message.to.address);
    if message.status.is_settled() {
        let doing = presence::describe(to, &presence::glance(context, to).await);
        return err!(TimedOut, "the wait ran out, and {id} has no reply yet; {doing}")
            .hint("do not send it again: the reply comes as a message, which `amp inbox` shows");
    }
    let ran_out = err!(TimedOut, "the wait ran out, and {id} is still {}", message.status);
    let Some(presence) = lookup::obstacle(context, &message).await else { return ran_out };
    err!(TimedOut, "{}; {}", ran_out.message, presence::describe(to, &presence))
        .hint(format!("do not send it again: it is kept. Next: {}", presence.advice))
}
