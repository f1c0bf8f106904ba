use amp_mesh_api::Context;
use amp_mesh_api::down::shut_down;
use amp_mesh_protocol::Result;
use serde_json::json;

use crate::{print, signals};

pub(crate) async fn run(context: &Context) -> Result<()> {
    signals::ignore_hangup();
    let stopped = shut_down(context).await?;
    print::report(&json!({"stopped": stopped}), || "amp is down, and all mail is kept".into())
}
