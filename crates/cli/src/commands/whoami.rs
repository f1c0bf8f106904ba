use amp_mesh_actions::context::Context;
use amp_mesh_actions::tasks;
use amp_mesh_protocol::Result;
use serde_json::Value;

use crate::print;

pub(crate) async fn run(context: &Context) -> Result<()> {
    let name = context.caller()?;
    let standing = tasks::standing(context, &name).await?;
    print::report(&standing, || {
        let parent = standing["parent"].as_str().map(|parent| format!(", spawned by {parent}"));
        let (parent, unread) = (parent.unwrap_or_default(), &standing["unread"]);
        let mut lines = vec![format!("You are {name}{parent}. Unread messages: {unread}.")];
        for (key, verb, whom) in [("owes", "owe", "from"), ("awaits", "await", "to")] {
            lines.extend(standing[key].as_array().into_iter().flatten().map(|task: &Value| {
                let [id, whom, text] =
                    ["task", whom, "text"].map(|it| task[it].as_str().unwrap_or_default());
                format!("You {verb} task {id:.10} ({whom}): {text}")
            }));
        }
        lines.join("\n")
    });
    Ok(())
}
