use std::time::Duration;

use amp_mesh_api::{Context, lookup, presence};
use amp_mesh_broker::offline::Log;
use amp_mesh_protocol::{Result, Status, Timestamp};
use serde_json::json;

use crate::options::MessageArg;
use crate::print;

pub(crate) async fn run(context: &Context, MessageArg { id }: MessageArg) -> Result<()> {
    let found = lookup::find(context, &context.caller()?, &id).await;
    let (message, held, position, transit) = match found {
        Ok(message) => {
            let obstacle = lookup::obstacle(context, &message).await;
            let held = obstacle.map(|presence| presence::describe(&message.to.address, &presence));
            let waits = message.status == Status::Stored;
            let position = if waits { lookup::position(context, &message).await } else { None };
            let transit = lookup::transit(context, &message).await;
            (message, held, position, transit)
        }
        Err(error) if context.cannot_write(&error) => {
            context.resort_to_files(error)?;
            let mut log = Log::read(&context.home, None)?;
            log.problems.iter().for_each(print::error);
            (log.find(&id.trim().parse()?)?, None, None, None)
        }
        Err(error) => return Err(error),
    };
    let age = Duration::from_secs(Timestamp::now().since(message.sent_at).as_secs());
    let sent = transit.map(|it| it.attached_bytes).filter(|bytes| *bytes > 0);
    let more = json!({"held": held, "attached_bytes_sent": sent, "position": position, "age_seconds": age.as_secs()});
    print::report(&print::merged(print::keys(&message), more), || {
        let (from, to) = (message.from.address.shown(), message.to.address.shown());
        let (since, age) = (print::local_time(message.updated_at), humantime::format_duration(age));
        let place = position.map(|place| format!(", number {place} in line, sent {age} ago"));
        let sent = sent.map(|bytes| format!(", with {bytes} bytes of its files sent"));
        let held = held.map(|held| format!("\n{held}"));
        let rest = String::from_iter(place.into_iter().chain(sent).chain(held));
        format!("{} {from} → {to}: {} since {since}{rest}", message.id.short(), message.status)
    })
}
