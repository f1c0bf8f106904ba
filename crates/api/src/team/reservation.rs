//! Who is working on which files.

use std::path::Path;
use std::time::Duration;

use amp_mesh_protocol::{Address, Result, Timestamp};
use amp_mesh_team::reservation::{Reservation, Reserve};
use amp_mesh_team::{Query, Request};
use amp_mesh_workspace::Checkout;
use serde::Serialize;

use super::TeamClient;
use crate::format;

/// How long a reservation lasts by default: enough for a task, and harmless if it is forgotten.
pub const LASTS: Duration = Duration::from_secs(3600);

#[derive(Serialize)]
pub struct Reserved {
    pub path: String,
    pub holder: Address,
    #[serde(serialize_with = "format::as_utc")]
    pub until: Timestamp,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Change {
    Made { reserved: Vec<String>, conflicts: Vec<Reserved> },
    Ended { released: Vec<String> },
}

/// Reserves `paths`. Without `lasts` it releases them, or all of the caller's if there are none.
pub async fn change(
    team: &TeamClient<'_>,
    here: &Path,
    paths: &[String],
    lasts: Option<Duration>,
) -> Result<Change> {
    let checkout = Checkout::at(here).await;
    let paths: Vec<_> = paths.iter().map(|path| checkout.relative(path)).collect::<Result<_>>()?;
    let spec = Reserve { project: checkout.project, paths: paths.clone(), lasts };
    let answer: Vec<Reservation> = team.ask(Request::Reserve(spec)).await?;
    Ok(match lasts {
        Some(_) => Change::Made { reserved: paths, conflicts: still_held(team, answer) },
        None => Change::Ended { released: answer.into_iter().map(|it| it.path).collect() },
    })
}

/// The reservations in the project of `here`.
pub async fn list(team: &TeamClient<'_>, here: &Path) -> Result<Vec<Reserved>> {
    let (mut all, checkout): (Vec<Reservation>, _) =
        (team.query(Query::Reservations).await?, Checkout::at(here).await);
    all.retain(|it| it.project.is(&checkout.project));
    Ok(still_held(team, all))
}

/// Leaves out the reservations of agents that have been removed.
fn still_held(team: &TeamClient, reservations: Vec<Reservation>) -> Vec<Reserved> {
    let held = |Reservation { path, holder, until, .. }| {
        Some(Reserved { path, holder: team.current_address(&holder)?, until })
    };
    reservations.into_iter().filter_map(held).collect()
}
