//! Who is working on which files.

use std::path::Path;
use std::time::Duration;

use amp_mesh_crew::Checkout;
use amp_mesh_patterns::team::reservation::{Reservation, Reserve};
use amp_mesh_patterns::team::{Query, Request};
use amp_mesh_protocol::Result;
use serde_json::{Value, json};

use super::Desk;
use crate::print;

/// Long enough for a task, and short enough that a forgotten one does little harm.
pub const LASTS: Duration = Duration::from_secs(3600);

/// Without `lasts` it releases them, or with no paths all of the caller's.
pub async fn change(
    desk: &Desk<'_>,
    here: &Path,
    paths: &[String],
    lasts: Option<Duration>,
) -> Result<Value> {
    let checkout = Checkout::at(here).await;
    let paths: Vec<_> = paths.iter().map(|path| checkout.relative(path)).collect::<Result<_>>()?;
    let wish = Reserve { project: checkout.project, paths: paths.clone(), lasts };
    let answer: Vec<Reservation> = desk.ask(Request::Reserve(wish)).await?;
    Ok(match lasts {
        Some(_) => json!({"reserved": paths, "conflicts": keys(desk, &answer)}),
        None => json!({"released": Vec::from_iter(answer.iter().map(|it| &it.path))}),
    })
}

/// Those in the project of `here`.
pub async fn list(desk: &Desk<'_>, here: &Path) -> Result<Value> {
    let (mut all, checkout): (Vec<Reservation>, _) =
        (desk.query(Query::Reservations).await?, Checkout::at(here).await);
    all.retain(|it| it.project.is(&checkout.project));
    Ok(keys(desk, &all))
}

fn keys(desk: &Desk, reservations: &[Reservation]) -> Value {
    let keys = |it: &Reservation| {
        Some(
            json!({"path": it.path, "holder": desk.whereabouts(&it.holder)?, "until": print::utc(it.until)}),
        )
    };
    reservations.iter().filter_map(keys).collect()
}
