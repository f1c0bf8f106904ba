//! Who is working on which files.

use std::path::Path;
use std::time::Duration;

use amp_mesh_crew::Checkout;
use amp_mesh_patterns::team::reservation::{Reservation, Reserve};
use amp_mesh_patterns::team::{Query, Request};
use amp_mesh_protocol::{Address, Result, Timestamp};
use serde::Serialize;

use super::Desk;
use crate::print;

/// Long enough for a task, and short enough that a forgotten one does little harm.
pub const LASTS: Duration = Duration::from_secs(3600);

#[derive(Serialize)]
pub struct Reserved {
    pub path: String,
    pub holder: Address,
    #[serde(serialize_with = "print::as_utc")]
    pub until: Timestamp,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Change {
    Made { reserved: Vec<String>, conflicts: Vec<Reserved> },
    Ended { released: Vec<String> },
}

/// Without `lasts` it releases them, or with no paths all of the caller's.
pub async fn change(
    desk: &Desk<'_>,
    here: &Path,
    paths: &[String],
    lasts: Option<Duration>,
) -> Result<Change> {
    let checkout = Checkout::at(here).await;
    let paths: Vec<_> = paths.iter().map(|path| checkout.relative(path)).collect::<Result<_>>()?;
    let wish = Reserve { project: checkout.project, paths: paths.clone(), lasts };
    let answer: Vec<Reservation> = desk.ask(Request::Reserve(wish)).await?;
    Ok(match lasts {
        Some(_) => Change::Made { reserved: paths, conflicts: still_held(desk, answer) },
        None => Change::Ended { released: answer.into_iter().map(|it| it.path).collect() },
    })
}

/// Those in the project of `here`.
pub async fn list(desk: &Desk<'_>, here: &Path) -> Result<Vec<Reserved>> {
    let (mut all, checkout): (Vec<Reservation>, _) =
        (desk.query(Query::Reservations).await?, Checkout::at(here).await);
    all.retain(|it| it.project.is(&checkout.project));
    Ok(still_held(desk, all))
}

/// Without those of agents that have been removed.
fn still_held(desk: &Desk, reservations: Vec<Reservation>) -> Vec<Reserved> {
    let held = |Reservation { path, holder, until, .. }| {
        Some(Reserved { path, holder: desk.whereabouts(&holder)?, until })
    };
    reservations.into_iter().filter_map(held).collect()
}
