//! Whether a host is this machine.

use std::net::IpAddr;

/// `host` has no brackets and no port.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
