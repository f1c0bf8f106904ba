//! Tells whoever waits for a task what that task is waiting for.

use std::convert::Infallible;

use amp_mesh_actions::context::Context;
use amp_mesh_patterns::task::{Question, Waiting};
use amp_mesh_protocol::{MessageId, Name};

use crate::print;

/// Each time that it changes, on stderr. `caller` gave the task.
pub(crate) async fn show(context: &Context, caller: &Name, id: MessageId) -> Infallible {
    let (mut tasks, mut known) = (context.tasks(caller), None);
    while let Ok(news) = tasks.waiting(id, known).await {
        news.iter().for_each(|waiting| print::note(&describe(id, waiting)));
        known = news;
    }
    std::future::pending().await
}

pub(crate) fn describe(task: MessageId, waiting: &Waiting) -> String {
    let Waiting { reason, detail, question, .. } = waiting;
    let question = question.iter().map(|Question { id, text }| {
        let text: String = text.lines().map(|line| format!("\n  | {line}")).collect();
        format!("{text}\nAnswer with `amp reply {} TEXT`.", id.short())
    });
    let (task, reason) = (task.short(), reason.as_str());
    format!("Task {task} is waiting for {reason}: {detail}{}", question.collect::<String>())
}
