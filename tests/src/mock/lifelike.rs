//! A model with the habits of real ones. It takes the turns that no rule scripts.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;

use serde_json::json;

use super::{ANSWER, Reply, Request};

/// What it asks, with [`Habit::Asks`].
pub const QUESTION: &str = "Which database should I use?";

/// The command of [`Habit::Background`], which `Cli::prepare_for_habits` writes.
pub const JOB: &str = "./slow-job";

/// That command ends once this file exists in its directory.
pub const JOB_MAY_END: &str = "job-may-end";

/// On each task, the model shows its habits in the order in which they were given, and then reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    /// The API answers with this status until the agent gets a new prompt.
    ApiError(u16),
    /// Runs a command that needs permission.
    Permission,
    /// Starts [`JOB`] in the background, and ends its turn.
    Background,
    /// Sends [`QUESTION`] to whoever gave the task, and ends its turn.
    Asks,
    /// Gives its result in plain text, and reports only when reminded. It also answers messages so.
    PlainText,
    /// Ignores the reminder too, and reports when somebody next writes to it.
    ReportsLate,
}

pub(super) struct Lifelike {
    pub habits: Vec<Habit>,
    /// Where [`JOB`] runs.
    pub work: PathBuf,
    /// The result for the text of a task.
    pub result: Box<dyn Fn(&str) -> String + Send>,
    /// By the id in their headers.
    pub tasks: HashMap<String, Progress>,
}

pub(super) struct Progress {
    habits: VecDeque<Habit>,
    /// How many turns or calls the first of those has taken.
    steps: usize,
    /// How many prompts the conversation had when it began.
    prompts: usize,
    result: Option<String>,
}

impl Lifelike {
    pub(super) fn reply(&mut self, request: &Request) -> Reply {
        let task = between(&request.conversation, "when finished: done(task=\"", "\"");
        let Some(task) = task.filter(|id| self.tasks.get(*id).is_none_or(|it| it.result.is_some()))
        else {
            return self.answer_message(request);
        };
        let progress = self.tasks.entry(task.into()).or_insert_with(|| {
            let order = request.conversation.rsplit(&format!("done(task=\"{task}\"")).next();
            let result = Some((self.result)(order.unwrap_or_default()));
            Progress { habits: self.habits.clone().into(), steps: 0, prompts: 0, result }
        });
        let prompts = request.conversation.matches("[amp end ").count();
        while let Some(&habit) = progress.habits.front() {
            if progress.steps == 0 {
                progress.prompts = prompts;
            }
            let (step, is_prompted) = (progress.steps, prompts > progress.prompts);
            let has_mail = is_prompted && request.news.contains("; to reply: ");
            let say = |text: &str| Some(Reply::Say(text.into()));
            let reply = match (habit, step) {
                (Habit::ApiError(status), _) => (!is_prompted).then_some(Reply::Error(status)),
                (Habit::Permission, 0) => Some(Reply::Shell("touch permitted")),
                (Habit::Background, 0) => Some(Reply::Background(JOB)),
                (Habit::Background, step) if step == 1 || !self.work.join(JOB_MAY_END).exists() => {
                    say("The job is running, and I will report when it ends.")
                }
                (Habit::Asks, 0) => Some(Reply::Tool("send_message", json!({"message": QUESTION}))),
                (Habit::Asks, _) if !has_mail => say("I am waiting for the answer."),
                (Habit::PlainText, 0) => progress.result.clone().map(Reply::Say),
                (Habit::ReportsLate, _) if !has_mail => say("One moment."),
                _ => None,
            };
            progress.steps += 1;
            match reply {
                Some(reply) => return reply,
                None => (_, progress.steps) = (progress.habits.pop_front(), 0),
            }
        }
        Reply::Tool("done", json!({"task": task, "result": progress.result.take()}))
    }

    fn answer_message(&self, request: &Request) -> Reply {
        match between(&request.news, "reply_to=\"", "\"") {
            Some(id) if !self.habits.contains(&Habit::PlainText) => {
                Reply::Tool("send_message", json!({"reply_to": id, "message": ANSWER}))
            }
            _ => Reply::Text,
        }
    }
}

/// What follows the last `start`, up to `end`.
fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.rsplit_once(start)?.1.split_once(end)?.0)
}
