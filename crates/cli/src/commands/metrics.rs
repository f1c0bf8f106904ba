use amp_mesh_api::Context;
use amp_mesh_monitor::metrics::Metrics;
use amp_mesh_protocol::Result;

use crate::print;

pub(crate) async fn run(context: &Context) -> Result<()> {
    let metrics = Metrics::read(&context.home).await?;
    print::report(&metrics.to_json(), || metrics.into_text())
}
