use amp_mesh_monitor::metrics::Metrics;
use amp_mesh_protocol::Result;

use crate::context::Context;

pub(crate) async fn run(context: &Context) -> Result<()> {
    let metrics = Metrics::read(&context.home).await?;
    context.report(&metrics.to_json(), || metrics.into_text());
    Ok(())
}
