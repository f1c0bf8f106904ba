use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use amp_mesh_actions::arguments::{duration, parsed};
use amp_mesh_actions::context::Context;
use amp_mesh_actions::{lookup, presence, remote, within};
use amp_mesh_mailbox::{Draft, Goal, attachments};
use amp_mesh_protocol::{
    Address, Content, Error, ErrorCode, Kind, MessageId, Name, Priority, Result, Status, Timestamp,
};
use serde_json::json;

use super::send_lines;
use crate::{arguments, print, transfer};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp send coder 'fix the failing test'
  amp send lead 'check on the build' --in 30m
  git diff | amp send reviewer - --subject 'please review' --wait delivered")]
pub(crate) struct Args {
    /// An agent, or `me`
    #[arg(required_unless_present = "jsonl", value_parser = parsed::<Address>)]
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

// What `send` and `reply` share.
#[derive(clap::Args)]
pub(super) struct Options {
    /// low, normal, high or urgent. The most urgent goes first, and `urgent` may enter a running turn
    #[arg(long, default_value = "normal", value_parser = parsed::<Priority>)]
    pub priority: Priority,
    /// A line for the header and the log
    #[arg(long, allow_hyphen_values = true)]
    subject: Option<String>,
    /// request, response, notification, task, alert and so on, or NAMESPACE:NAME
    #[arg(long = "type", value_name = "TYPE", value_parser = parsed::<Kind>)]
    pub kind: Option<Kind>,
    /// A JSON object that travels with the message
    #[arg(long, value_name = "JSON")]
    context: Option<String>,
    /// Send a copy of a file; may be repeated
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Expire the message if it is not delivered in this time [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub ttl: Option<Duration>,
    /// Deliver it only after this long. It may then be to yourself
    #[arg(long = "in", value_name = "DURATION", value_parser = duration)]
    delay: Option<Duration>,
    /// Or at this time, such as 14:30 or 2030-01-31T14:30Z
    #[arg(long, value_name = "TIME", conflicts_with = "delay")]
    #[arg(value_parser = |text: &str| arguments::until(text).map_err(|it| it.with_hint()))]
    at: Option<Duration>,
    /// Start no turn: it rides along with the next delivery
    #[arg(long)]
    pub quiet: bool,
    /// Makes a repeat harmless: the same key to the same recipient sends nothing new
    #[arg(long)]
    key: Option<String>,
    /// Withdraw this earlier message of yours, unless it has been delivered
    #[arg(long, value_name = "ID")]
    replaces: Option<String>,
    /// Return only once the message has come this far
    #[arg(long, value_name = "STATE")]
    pub wait: Option<Wait>,
    /// Exit with 3 if the wait takes longer. The message is still delivered
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration)]
    pub timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Wait {
    Stored,
    Delivered,
}

impl From<Wait> for Goal {
    fn from(wait: Wait) -> Self {
        match wait {
            Wait::Stored => Self::Stored,
            Wait::Delivered => Self::Delivered,
        }
    }
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let caller = context.caller()?;
    let (Some(to), Some(text)) = (args.to, args.text) else {
        return send_lines::run(context, &caller, &args.options).await;
    };
    // Before a body is read or a file copied.
    let to = remote::locate(context, &to).await?;
    let mut draft = Draft::new(to, args.options.content(arguments::body(text)?));
    if let Some(id) = &args.reply_to {
        draft = draft.in_reply_to(&lookup::find(context, &caller, id).await?);
    }
    args.options.send(context, &caller, draft).await
}

impl Options {
    pub(super) fn content(&self, body: String) -> Content {
        Content {
            kind: self.kind.clone().unwrap_or_default(),
            subject: self.subject.clone(),
            context: self.context.clone(),
            ..Content::text(body)
        }
    }

    pub(super) fn delay(&self) -> Option<Duration> {
        self.delay.or(self.at)
    }

    /// `draft` with these options.
    pub(super) async fn apply(
        &self,
        context: &Context,
        caller: &Name,
        draft: Draft,
    ) -> Result<Draft> {
        let Self { priority, ttl, quiet, .. } = *self;
        let mut draft =
            Draft { priority, ttl, quiet, key: self.key.clone(), delay: self.delay(), ..draft };
        if let Some(id) = &self.replaces {
            draft.replaces = Some(lookup::find(context, caller, id).await?.id);
        }
        let until = Timestamp::now()
            + draft.delay.unwrap_or_default()
            + ttl.unwrap_or(context.config.mail.ttl);
        for path in &self.attach {
            draft.content.attachments.push(attachments::add(&context.home, path, until)?);
        }
        Ok(draft)
    }

    /// Sends `draft` with these options, waits if asked to, and reports.
    pub(super) async fn send(self, context: &Context, caller: &Name, draft: Draft) -> Result<()> {
        let draft = self.apply(context, caller, draft).await?;
        let due = draft.delay.map(|delay| Timestamp::now() + delay);
        let to = draft.to.clone();
        let attached = draft.content.attachments.iter().map(|file| file.size).sum();
        let mut mailbox = context.mailbox(caller);
        // Before the message itself can be what keeps the agent busy.
        let mut delay = presence::delay(context, &to, self.priority).await;
        let (id, mut status) = mailbox.send(draft).await?;
        print::warnings(delay.as_ref().filter(|_| !status.is_settled()));
        if to.host.is_some()
            && attached > 0
            && !print::wants_json()
            && std::io::stderr().is_terminal()
        {
            status = transfer::follow(&mut mailbox, id, attached).await.unwrap_or(status);
        }
        let mut failure = None;
        if let Some(wait) = self.wait {
            match within(self.timeout, mailbox.await_one(id, wait.into())).await {
                Ok(Some(reached)) => (status, failure) = (reached, undelivered(id, reached)),
                Ok(None) => {
                    let message = mailbox.summary(id).await?;
                    (status, failure) =
                        (message.status, Some(still_waiting(context, &message).await));
                }
                // It is accepted all the same, so its id must be printed.
                Err(error) => failure = Some(error),
            }
        }
        let may_wait =
            if to.host.is_some() { status == Status::Queued } else { !status.is_settled() };
        let offline = may_wait && presence::is_away(context, &to).await;
        delay.take_if(|_| status.is_settled());
        let value = json!({
            "id": id, "state": status.as_str(), "to": to, "offline": offline, "waits": delay,
            "due_at": due.map(print::utc),
        });
        let due = due.map(|due| format!(", due at {}", print::local_time(due))).unwrap_or_default();
        print::report(&value, || match offline {
            true if to.host.is_some() => {
                format!("{} {status}, offline: it goes when its host is back", id.short())
            }
            true => format!("{} {status}, offline: `amp resume {to}` delivers it", id.short()),
            false => format!("{} {status}{due}", id.short()),
        });
        failure.map_or(Ok(()), Err)
    }
}

/// An error if the message has ended in any other way than by delivery.
pub(super) fn undelivered(id: MessageId, status: Status) -> Option<Error> {
    (status.is_settled() && !matches!(status, Status::Delivered(_))).then(|| {
        Error::new(ErrorCode::Other, format!("the message is {status}"))
            .hint(format!("`amp why {}` says more", id.short()))
    })
}

pub(super) async fn still_waiting(context: &Context, message: &amp_mesh_mailbox::Summary) -> Error {
    let ran_out =
        format!("the wait ran out, and {} is still {}", message.id.short(), message.status);
    match lookup::obstacle(context, message).await {
        None => Error::new(ErrorCode::TimedOut, ran_out),
        Some(presence) => {
            let held = presence::describe(&message.to.address, &presence);
            Error::new(ErrorCode::TimedOut, format!("{ran_out}; {held}"))
                .hint(format!("do not send it again: it is kept. Next: {}", presence.advice))
        }
    }
}
