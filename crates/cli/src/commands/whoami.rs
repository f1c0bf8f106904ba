use amp_mesh_api::Context;
use amp_mesh_api::whoami::{OpenTask, Whoami};
use amp_mesh_protocol::Result;

use crate::print;

pub(crate) async fn run(context: &Context) -> Result<()> {
    let whoami = Whoami::of(context, &context.caller()?).await?;
    print::report(&whoami, || {
        let Whoami { you, parent, unread, owes, awaits, .. } = &whoami;
        let parent = String::from_iter(parent.iter().map(|it| format!(", spawned by {it}")));
        let owed = owes.iter().map(|OpenTask { task, .. }| ("owe", task, task.from().clone()));
        let awaited = awaits.iter().map(|OpenTask { task, .. }| ("await", task, task.addressee()));
        let tasks = String::from_iter(owed.chain(awaited).map(|(verb, task, whom)| {
            format!("\nYou {verb} task {} ({whom}): {}", task.public_id().short(), task.gist)
        }));
        format!("You are {you}{parent}. Unread messages: {unread}.{tasks}")
    })
}
