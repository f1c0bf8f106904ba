//! The far end of a link over SSH.

use amp_mesh_host::{Home, daemon};
use amp_mesh_protocol::Result;

use super::hand_over;

pub(super) async fn run(home: &Home, enrol: bool) -> Result<()> {
    if enrol {
        daemon::allow_start(home)?;
    }
    daemon::reach_broker(home).await?;
    let socket = if enrol { home.broker_socket() } else { home.pipe_socket() };
    let (mut from_broker, mut to_broker) = amp_mesh_link::connect_raw(&socket).await?.into_split();
    hand_over(&format!("\n{}\n", amp_mesh_net::ssh::START_LINE));
    let (mut stdin, mut stdout) = (tokio::io::stdin(), tokio::io::stdout());
    tokio::select! {
        _ = tokio::io::copy(&mut stdin, &mut to_broker) => Ok(()),
        _ = tokio::io::copy(&mut from_broker, &mut stdout) => Ok(()),
    }
}
