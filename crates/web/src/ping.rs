//! The test of a gateway that takes webhooks.

use std::time::Duration;

use amp_mesh_gateway::{Gateway, crypto, hooks};
use amp_mesh_protocol::{Result, err};

use crate::Site;

/// Sends our own server an empty event, signed as the gateway's service would sign it.
pub async fn ping(site: &Site, gateway: &Gateway) -> Result<()> {
    let scheme = if site.has_tls() { "https" } else { "http" };
    let url = format!("{scheme}://{}/hooks/{}", site.local_address(), gateway.name);
    let (headers, body) = hooks::ping(gateway);
    let pinging = async {
        crypto::provider();
        // The address is this machine's own, and the certificate need not name it.
        let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        let request = client.timeout(Duration::from_secs(20)).build()?.post(url).headers(headers);
        request.body(body).send().await?.error_for_status()
    };
    pinging.await.map(drop).map_err(|cause| {
        err!(Other, "the HTTP server does not take its webhooks: {cause}")
            .hint("`amp web` starts it, and `amp doctor` checks it")
    })
}
