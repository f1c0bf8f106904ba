use amp_mesh_api::Context;
use amp_mesh_net::api::{HostStatus, Request, Route};
use amp_mesh_protocol::{Name, Result};
use serde_json::json;

use super::rights;
use crate::print;

pub(super) async fn run(context: &Context) -> Result<()> {
    let hosts: Vec<HostStatus> = context.broker().mesh(Request::Hosts).await?;
    print::report(&hosts, || {
        let heading = ["HOST", "ROUTE", "ROUND TRIP", "AGENTS", "RIGHTS HERE"];
        let rows = hosts.iter().map(|host| {
            let round_trip = host.rtt_ms.map_or("-".into(), |ms| format!("{ms:.1} ms"));
            let rights = host.rights.as_ref().map_or("-".into(), rights::words);
            [host.name.to_string(), route(host), round_trip, host.agents.to_string(), rights]
        });
        let notes = hosts.iter().flat_map(|host| {
            let counts =
                print::list(host.dropped.iter().map(|(why, count)| format!("{count} {why}")));
            let dropped = (!host.dropped.is_empty()).then(|| format!("frames dropped: {counts}"));
            let nats = (!host.nats.is_empty()).then(|| format!("NATS at {}", host.nats.join(", ")));
            let named = |note: String| match note.starts_with(&format!("{} ", host.name)) {
                true => format!("\n{note}"),
                false => format!("\n{}: {note}", host.name),
            };
            [nats, host.problem.clone(), dropped].into_iter().flatten().map(named)
        });
        print::headed(heading, rows) + &String::from_iter(notes)
    })
}

/// Reports a link that has just been made.
pub(super) fn announce(us: &Name, other: &HostStatus) -> Result<()> {
    print::warnings(&other.problem);
    let (name, route) = (&other.name, route(other));
    let words = format!("{us} is in a mesh with {name} ({route}); `amp ls` lists their agents");
    print::report(&json!({"name": us, "linked": other}), || words)
}

fn route(host: &HostStatus) -> String {
    match host.route {
        Route::Local => "this host".into(),
        Route::Direct => "direct".into(),
        Route::Ssh => "ssh".into(),
        Route::Relay => {
            format!("through {}", Vec::from_iter(host.via.iter().map(Name::as_str)).join(", "))
        }
        Route::Nats => "nats".into(),
        Route::None => "unreachable".into(),
    }
}
